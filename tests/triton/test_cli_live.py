"""The shell verbs against a service, behind a token, that a real Triton reports to."""

import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.command import Running, tensorhop
from tests.support.plain_models import X, write_repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until

TOKEN = {"TENSORHOP_TOKEN": "a-test-token"}


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    repository = write_repository(tmp_path_factory.mktemp("models"))
    with Service(env=TOKEN) as service:
        env = {**TOKEN, "TENSORHOP_URL": service.url}
        with Triton(repository, env={**env, "TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}) as triton:

            def send(count):
                def traces():
                    return len(service.get("/api/v1/traces", limit=1000)["traces"])

                expected = traces() + count
                for _ in range(count):
                    triton.infer("outer", X)
                until(lambda: traces() == expected)

            send(4)
            yield SimpleNamespace(service=service, env=env, send=send)


def test_record_saves_exactly_the_traffic_of_its_stretch_when_ctrl_c_ends_it(live, tmp_path):
    file = tmp_path / "a b.jsonl.gz"
    with Running("record", "-o", file, "--seconds", 600, env=live.env) as record:
        record.wait_for("Recording")
        live.send(7)
        # The service feeds its recordings in turn, so once a later one has ended, ours has been sent those requests.
        live.service.http.get("/api/v1/record", params={"seconds": 1})
        # It sleeps again only when it has read them.
        until(lambda: "State:\tS" in Path(f"/proc/{record.process.pid}/status").read_text())
        assert record.press_ctrl_c() == 0
        assert "Saved 7 requests" in record.output()
    assert list(tmp_path.iterdir()) == [file]
    assert all(json.loads(line) for line in gzip.decompress(file.read_bytes()).splitlines())
    graph = tensorhop("report", file, "--json").json["graph"]
    assert [(edge["source"], edge["target"], edge["calls"]) for edge in graph["edges"]] == [("outer", "inner", 7)]

    compared = tensorhop("compare", file, live.service.url, "--json", env=live.env).json
    [outer] = compared["models"]
    assert outer["before"]["requests"] == 7
    assert outer["after"]["requests"] == live.service.get("/api/v1/summary")["requests"] > 7


def test_a_recording_of_nothing_does_not_replace_an_earlier_file(live, tmp_path):
    file = tmp_path / "earlier.jsonl.gz"
    file.write_text("earlier")
    done = tensorhop("record", "-o", file, "--seconds", 0.3, "--json", env=live.env)
    assert (done.returncode, done.json["file"], file.read_text()) == (2, None, "earlier")
    assert list(tmp_path.iterdir()) == [file]


def test_check_judges_traffic_and_not_an_idle_stretch(live):
    broken = tensorhop("check", "--max-p99", "1 ns", "--max-host-bytes", 0, "--json", env=live.env)
    assert (broken.returncode, broken.json["with_traffic"]) == (1, ["outer"])
    assert [check["state"] for check in broken.json["checks"]] == ["unverified", "broken"]
    idle = tensorhop("check", "--max-round-trips", 0, "--seconds", 0.3, env=live.env)
    assert (idle.returncode, idle.stdout) == (2, "No traffic was seen, so nothing was checked.\n")


def test_report_shows_a_request_when_there_is_no_finding(live, tmp_path):
    done = tensorhop("report", cwd=tmp_path, env=live.env)
    page = (tmp_path / "tensorhop-report.html").read_text()
    assert done.returncode == 0
    assert 'id="trace-' in page
    assert ">inner</text>" in page
    assert TOKEN["TENSORHOP_TOKEN"] not in page


def test_doctor_lists_each_instances_probe(live):
    done = tensorhop("doctor", env=live.env)
    assert done.returncode == 0
    for model in ("inner", "outer"):
        assert any(f"({model}, version 1)" in line and "The probe is" in line for line in done.stdout.splitlines())


@pytest.mark.parametrize("command", [["check", "--max-round-trips", 0], ["record"], ["doctor"]], ids=lambda c: c[0])
def test_a_wrong_token_is_explained(live, command, tmp_path):
    done = tensorhop(*command, env={**live.env, "TENSORHOP_TOKEN": "wrong"}, cwd=tmp_path)
    assert done.returncode != 0
    assert "TENSORHOP_TOKEN to the service's token" in done.stdout + done.stderr


def test_an_unknown_source_is_named(live):
    done = tensorhop("check", "--max-round-trips", 0, "--source", "elsewhere", env=live.env)
    assert done.returncode == 3
    assert "elsewhere" in done.stderr


def test_record_keeps_what_it_has_when_the_service_dies(live, tmp_path):
    """The last test here, because it ends the module's service."""
    file = tmp_path / "cut.jsonl.gz"
    with Running("record", "-o", file, "--seconds", 600, env=live.env) as record:
        record.wait_for("Recording")
        live.send(2)
        live.service.http.get("/api/v1/record", params={"seconds": 1})
        live.service.kill()
        assert record.process.wait(60) == 3
        assert "ended early" in record.output()
        assert "Saved 2 requests" in record.output()
    assert tensorhop("report", file, "--json").json["summary"]["requests"] == 2
