"""A secret in a URL is shown nowhere, and files that nobody asked for are private."""

import json
import os
import stat

import pytest

from tensorhop.cli.loopback import free_port
from tests.support.command import tensorhop
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import X
from tests.support.triton import Triton
from tests.support.wait import until

SECRET = "hunter2"


def with_secrets(url, path=""):
    return f"{url.replace('//', f'//ada:{SECRET}@')}{path}?key={SECRET}"


def closed():
    return f"http://127.0.0.1:{free_port()}"


def shown(service):
    answers = [json.dumps(service.get(f"/api/v1/{path}")) for path in ("status", "summary", "sources")]
    return "\n".join([*answers, service.metrics(), service.log_text()])


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def test_the_urls_of_triton_the_collector_and_the_service(tmp_path):
    repository, port, triton_port, absent = Repository(tmp_path / "models"), free_port(), free_port(), closed()
    own_url = (
        f'parameters {{ key: "TENSORHOP_URL" value: {{ string_value: "{closed().replace("//", f"//:{SECRET}@")}" }} }}'
    )
    repository.model("echo", "return renamed(get(request), 'Y')", mixin=True)
    repository.model("astray", "return renamed(get(request), 'Y')", config=ON_CPU + own_url, mixin=True)
    repository.model("broken", "pass", init=f"key = {SECRET!r}\nraise OSError(f'no weights for {{key}}')")
    watched = f"http://127.0.0.1:{triton_port}"
    args = ["--triton", with_secrets(watched), "--triton", with_secrets(absent), "--otlp", with_secrets(closed())]
    env = {"TENSORHOP_URL": f"http://127.0.0.1:{port}/?token={SECRET}"}
    with (
        Service(args, {"OTEL_EXPORTER_OTLP_TIMEOUT": "1"}, port=port) as service,
        Triton(repository, env, ["--exit-on-error=0", "--strict-readiness=0"], port=triton_port) as triton,
    ):
        triton.infer("echo", X)
        until(lambda: service.metric("tensorhop_triton_up", url=watched) == 1)
        until(lambda: "OSError: no weights for …" in json.dumps(service.get("/api/v1/status"), ensure_ascii=False))
        until(lambda: "OTLP receiver" in service.log_text() and "tensorhop: cannot reach" in triton.log_text())
        report = tensorhop("report", f"{service.url}?token={SECRET}", "-o", tmp_path / "report.html", "--markdown")
        ours = [line for line in triton.log_text().splitlines() if line.startswith("tensorhop:")]
        everything = "\n".join([shown(service), report.stdout, (tmp_path / "report.html").read_text(), *ours])
        assert absent in everything and SECRET not in everything


def test_the_url_of_clickhouse():
    url = closed()
    with Service(["--clickhouse", with_secrets(url, "/history")]) as service:
        until(lambda: "ClickHouse" in service.log_text())
        assert f"{url}/history" in service.log_text() and SECRET not in service.log_text()
        assert SECRET not in service.http.get("/api/v1/status").text


@pytest.mark.parametrize(
    "command",
    [
        "serve --port 0 --triton http://127.0.0.1:1/{}@127.0.0.1:1",
        "serve --port 0 --tritno http://ada:{}@127.0.0.1:1",
        "serve --port 0 --clickhouse http://127.0.0.1:1/{}@127.0.0.1:1",
        "record ada:{}@127.0.0.1:1",
        "record http://ada:a/{}@127.0.0.1:1",
        "record ftp://127.0.0.1:1/?token={}",
        "check ada:{}@127.0.0.1:1 --max-error-rate 0",
    ],
)
def test_a_refused_url_is_not_quoted_whole(command):
    done = tensorhop(*command.format(SECRET).split())
    assert done.returncode == 3 and done.stderr and SECRET not in done.stdout + done.stderr


def modes(folder):
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()}


def test_a_store_is_private_in_an_open_folder_and_an_older_one_is_made_so(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "notes.txt").touch()
    wanted = {
        "notes.txt": 0o644,
        **dict.fromkeys(("lock", "traces.sqlite", "traces.sqlite-wal", "traces.sqlite-shm"), 0o600),
    }
    for _ in range(2):
        with Service(data_dir=tmp_path) as service:
            assert modes(tmp_path) == wanted
            service.kill()  # This leaves the side files.
        for path in tmp_path.iterdir():
            path.chmod(0o644)
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755


def test_a_private_file_stays_private_when_it_is_written_again(tmp_path):
    (tmp_path / "private.html").touch(0o600)
    for name in ("private.html", "new.html"):
        assert tensorhop("report", "models/recording.jsonl.gz", "-o", tmp_path / name).returncode == 0
    assert modes(tmp_path) == {"private.html": 0o600, "new.html": 0o644}
