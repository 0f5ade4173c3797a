import json
import os
import shlex
import signal
import socket
import sys
import tarfile
from pathlib import Path

import httpx
import pytest

from tensorhop.cli.loopback import answers, free_port
from tensorhop.probe.locate import library_path
from tests.support.command import Running, closed_url, tensorhop
from tests.support.machine import clean_environment
from tests.support.plain_models import X, write_repository
from tests.support.service import Service
from tests.support.triton import FAULT, infer, require_triton
from tests.support.wait import until

PRINT_ENVIRONMENT = [sys.executable, "-c", "import json, os; print(json.dumps({**os.environ, 'pid': os.getpid()}))"]


def http_only(port):
    return [f"--http-port={port}", "--allow-grpc=0", "--allow-metrics=0"]


def call_outer(port, times):
    until(lambda: answers(f"http://127.0.0.1:{port}/v2/models/outer/ready"), timeout=120)
    for _ in range(times):
        assert infer(port, "outer", X)["Y"].tolist() == [2, 4, 6]


def get(url, route):
    return httpx.get(f"{url}/api/v1/{route}", trust_env=False, timeout=60).json()


def calls(url):
    return [(edge["source"], edge["target"], edge["calls"]) for edge in get(url, "graph")["edges"]]


def listening_addresses(pid):
    sockets = {os.path.realpath(descriptor).rpartition("[")[2][:-1] for descriptor in Path(f"/proc/{pid}/fd").iterdir()}
    rows = [line.split() for name in ("tcp", "tcp6") for line in Path("/proc/net", name).read_text().splitlines()[1:]]
    return [row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in sockets]


def test_a_repository_is_served_unedited_on_loopback_and_ctrl_c_ends_it_all(tmp_path):
    require_triton()
    url, port = closed_url(), free_port()
    ports = [f"--http-port={port}", "--grpc-port", free_port(), f"--metrics-port={free_port()}"]
    with Running("run", "--url", url, "--model-repository", write_repository(tmp_path), "--", *ports) as run:
        assert run.dashboard_url() == url
        call_outer(port, 5)
        until(lambda: calls(url) == [("outer", "inner", 5)])
        until(lambda: [triton["state"] for triton in get(url, "status")["tritons"]] == ["up"])
        run.wait_for("Started Metrics Service")
        [server] = [pid for pid, command in run.processes().items() if "/bin/tritonserver " in command]
        addresses = listening_addresses(server)
        assert len(addresses) == 3
        assert all(address.endswith("0100007F") for address in addresses)

        assert run.press_ctrl_c() == 0
        assert "inner was finalized" in run.output()
        assert FAULT not in run.output()
        assert run.processes() == {}


@pytest.mark.parametrize("frozen", ["/collector/__main__.py", " serve "], ids=["collector", "service"])
def test_what_is_frozen_at_the_end_is_woken_and_not_waited_out(tmp_path, frozen):
    require_triton()
    url, port, models = closed_url(), free_port(), write_repository(tmp_path / "models")
    options = ["--url", url, "--data-dir", tmp_path / "data", "--model-repository", models]
    with Running("run", *options, "--", *http_only(port)) as run:
        call_outer(port, 1)
        until(lambda: answers(f"{url}/healthz") and calls(url) == [("outer", "inner", 1)])
        [pid] = [pid for pid, command in run.processes().items() if frozen in command]
        os.kill(pid, signal.SIGSTOP)
        call_outer(port, 4)
        assert run.press_ctrl_c() == 0
        assert run.processes() == {}
    with Service(data_dir=tmp_path / "data") as service:
        assert calls(service.url) == [("outer", "inner", 5)]


def test_your_own_server_reports_to_a_running_service_and_a_bare_environment_is_named(tmp_path):
    # Triton sources bin/activate, and this one leaves the stub on a Python that has NumPy but not tensorhop.
    bare = tmp_path / "bare"
    site = bare / "lib" / "python{}.{}".format(*sys.version_info) / "site-packages"
    site.mkdir(parents=True)
    (bare / "bin").mkdir()
    (bare / "bin" / "python3").symlink_to(os.path.realpath(sys.executable))
    (bare / "bin" / "activate").write_text(f"export PATH={shlex.quote(str(bare / 'bin'))}:$PATH\n")
    (bare / "pyvenv.cfg").write_text(f"home = {os.path.dirname(os.path.realpath(sys.executable))}\n")
    (site / "packages.pth").write_text(str(Path(pytest.importorskip("numpy").__file__).parent.parent))
    with tarfile.open(tmp_path / "bare.tar.gz", "w:gz") as archive:
        archive.add(bare, ".")
    repository = write_repository(tmp_path / "models", tmp_path / "bare.tar.gz")
    command, environment = require_triton().prepare(tmp_path / "server", clean_environment())
    port = free_port()
    command += ["--model-repository", repository, "--http-address=127.0.0.1", *http_only(port)]

    with (
        Service(["--triton", f"http://127.0.0.1:{port}"]) as service,
        Running("run", "--", *command, env={**environment, "TENSORHOP_URL": service.url}) as run,
    ):
        call_outer(port, 3)
        until(lambda: calls(service.url) == [("outer", "inner", 3)])
        assert "EXECUTION_ENV_PATH of inner" in run.output()
        assert "does not hold tensorhop" in run.output()
        assert run.processes()[run.process.pid].startswith(command[0]), "the server takes the process over"

        until(lambda: service.get("/api/v1/status")["unreported"], timeout=60)
        doctor = tensorhop("doctor", "--url", service.url, "--model-repository", repository, "--json")
        problems = [check["name"].split(" on ")[0] for check in doctor.json["checks"] if check["state"] == "problem"]
        assert (doctor.returncode, problems) == (1, ["EXECUTION_ENV_PATH of inner", "inner"])


def test_killing_run_outright_leaves_no_server(tmp_path):
    require_triton()
    port = free_port()
    arguments = ["--url", closed_url(), "--model-repository", write_repository(tmp_path / "models")]
    with Running("run", *arguments, "--", *http_only(port), env={"TMPDIR": tmp_path}) as run:
        call_outer(port, 1)
        run.process.kill()
        run.process.wait()
        until(lambda: run.processes() == {}, timeout=90)


def test_tritons_port_in_use_gets_one_sentence(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = tensorhop("run", "--model-repository", tmp_path, "--", *http_only(port))
    assert done.returncode == 3
    assert done.stderr == f"tensorhop: Port {port} is in use; give Triton another with `-- --http-port=N`.\n"


def test_the_server_gets_the_hook_the_address_and_the_probe():
    url = closed_url()
    done = tensorhop("run", "--no-service", "--no-check", "--url", url, "--", *PRINT_ENVIRONMENT)
    environment = json.loads(done.stdout)
    assert (environment["TENSORHOP_AUTO"], environment["TENSORHOP_URL"]) == ("1", url)
    assert environment.get("CUDA_INJECTION64_PATH") == library_path()
    assert f"No service answers at {url}" in done.stderr


def test_a_users_own_injection_is_kept():
    done = tensorhop("run", "--no-service", "--", *PRINT_ENVIRONMENT, env={"CUDA_INJECTION64_PATH": "/mine.so"})
    assert json.loads(done.stdout)["CUDA_INJECTION64_PATH"] == "/mine.so"


@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill -KILL $$", 128 + signal.SIGKILL)])
def test_the_servers_status_is_ours_and_the_service_ends_with_it(script, status):
    with Running("run", "--no-check", "--", "sh", "-c", script) as run:
        assert run.process.wait(90) == status
        assert "dashboard is at" in run.output()
        assert run.processes() == {}


def test_a_server_that_its_launcher_leaves_behind_keeps_running():
    with Running("run", "--no-check", "--", "sh", "-c", "(sleep 1; echo still here; exec sleep 600) &") as run:
        run.wait_for("still here")
        assert answers(run.dashboard_url() + "/healthz")
        run.press_ctrl_c()
        assert run.processes() == {}
