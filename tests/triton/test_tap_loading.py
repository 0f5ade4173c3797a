"""Where the tap is loaded and where it is not, and the Tritons that it leaves alone."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tensorhop.cli.bundled_server import stub_environment
from tensorhop.cli.loopback import answers, free_port
from tensorhop.tap.locate import library_path
from tests.backend.build import SOURCES, shared_library
from tests.support import native, simulated_gpu, tap_process
from tests.support.command import Running, tensorhop
from tests.support.machine import clean_environment
from tests.support.repository import AS_IF_ON_A_GPU_HOST, Repository
from tests.support.service import Service
from tests.support.tap_traffic import outcome, tally
from tests.support.tapped import X, outline, stream, whole_traces
from tests.support.triton import Triton, core_library, infer, require_triton
from tests.support.wait import until, until_equal

Y = X["X"].tolist()
PRELOADS = """
    import subprocess
    child = subprocess.run("echo $LD_PRELOAD; cat /proc/self/maps", shell=True, capture_output=True, text=True).stdout
    seen = [(os.environ.get("LD_PRELOAD"), open("/proc/self/maps").read()), child.split("\\n", 1)]
    found = [[named, "libusers.so" in maps, "libtensorhop_tap.so" in maps] for named, maps in seen]
    return tensor("Y", np.frombuffer(json.dumps(found).encode(), np.uint8).astype("f"))
    """


def maps_of(pid):
    return Path(f"/proc/{pid}/maps").read_text()


@pytest.mark.parametrize("folder", ["plain", "with a space"])
def test_children_get_the_users_preload_and_not_the_tap(tmp_path, folder):
    (tmp_path / "users.c").write_text("int users_own;\n")
    users = str(shared_library("libusers.so", [tmp_path / "users.c"]))
    tap = tap_process.copy_of_tap(tmp_path / folder)
    repository = Repository(tmp_path / "models")
    repository.model("preloads", PRELOADS)
    with Triton(repository, {"LD_PRELOAD": users}, tap=tap) as triton:
        assert json.loads(bytes(map(int, outcome(triton, "preloads")))) == [[users, True, False]] * 2
        assert users in maps_of(triton.pid) and str(tap) in maps_of(triton.pid)
        until(lambda: "cannot reach" in triton.log_text(), timeout=60)  # So its collector was found, and runs.
        until(lambda: tap_process.counts(tap_process.shared_memory(triton)) == tally(preloads=1))


def variables_in_the_manual(url):
    manual = (Path(__file__).parents[2] / "docs" / "install.md").read_text()
    named = re.findall(r"`([A-Z0-9_]+)`", " ".join(re.findall(r"^\|[^|]*", manual, re.MULTILINE)))
    values = {"TENSORHOP_AUTO": "1", "TENSORHOP_URL": url, "TENSORHOP_TAP_PYTHON": sys.executable}
    for name, command in re.findall(r"^\| `(\w+)` \| The output of `([^`]+)`", manual, re.MULTILINE):
        environment = stub_environment(clean_environment())
        values[name] = subprocess.check_output(command, shell=True, env=environment, text=True).strip()
    return {name: values[name] for name in named}


def test_the_variables_in_the_manual_load_the_tap_the_mixin_and_the_probe(tmp_path):
    repository = Repository(tmp_path / "models")
    native.model(repository, "gpu", gpu=True)
    repository.model("caller", 'return first(bls("gpu", get(request)).exec())', top=AS_IF_ON_A_GPU_HOST)
    with Service() as service:
        given, gpu = variables_in_the_manual(service.url), simulated_gpu.environment(tmp_path / "gpu")
        given["LD_PRELOAD"] = f"{gpu['LD_PRELOAD']}:{given['LD_PRELOAD']}"
        with Triton(repository, gpu | simulated_gpu.NO_PROBE | given) as triton:
            until_equal(lambda: [one["probe"]["state"] for one in service.get("/api/v1/status")["servers"]], ["on"])
            triton.infer("caller", X)
            (trace,) = whole_traces(service, 1, "caller")
    assert [(span["model"], sorted(span["witnesses"])) for span in trace["spans"]] == [
        ("caller", ["mixin", "probe", "tap"]),
        ("gpu", ["probe", "tap"]),
    ]
    assert "h2d" in [copy["direction"] for copy in trace["spans"][1]["copies"]]


def of_another_version(_):
    return shared_library("libother_version.so", [SOURCES / "other_version.c"])


def without_a_function(folder):
    """Triton's core with one function renamed. Preloaded, it takes the place of the real one."""
    core = core_library(*require_triton().prepare(folder / "server", clean_environment()))
    copy = folder / core.name
    copy.write_bytes(core.read_bytes().replace(b"TRITONBACKEND_RequestTrace\0", b"TRITONBACKEND_RequestOther\0"))
    return copy


@pytest.mark.parametrize(
    ("make_library", "reason"),
    [
        (of_another_version, "Triton's server API is version 2.0"),
        (without_a_function, "This Triton has no TRITONBACKEND_RequestTrace"),
    ],
)
def test_a_triton_that_it_does_not_know_is_passed_through_and_doctor_says_why(tmp_path, make_library, reason):
    repository = Repository(tmp_path / "models")
    native.model(repository, "plain")
    native.model(repository, "calls", call="plain")
    native.model(repository, "fails", fail="response")
    native.model(repository, "streams", stream=2, final="flags")
    repository.ensemble("both", ["calls", "plain"])
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "LD_PRELOAD": f"{library_path()}:{make_library(tmp_path)}"}
        with Triton(repository, env, grpc=True, tap=True) as triton:
            assert (outcome(triton, "both"), stream(triton, "streams")) == (Y, [Y, Y])
            assert "failed as asked" in outcome(triton, "fails") and "unknown model" in outcome(triton, "absent")
            assert tap_process.counts(tap_process.shared_memory(triton)) == {}
            assert f"tensorhop: the tap is off. {reason}" in triton.log_text()
            (tap,) = until(lambda: service.get("/api/v1/status")["taps"], timeout=60)
            assert tap["state"] == "off" and tap["reason"].startswith(reason)
            checks = tensorhop("doctor", "--url", service.url, "--json").json["checks"]
            (check,) = [check for check in checks if check["name"].startswith("Tap on ")]
            assert check["state"] == "warning" and reason in check["detail"]


def test_a_setting_keeps_it_out_of_the_server_and_python_models_still_report(tmp_path):
    require_triton()
    repository, port = Repository(tmp_path), free_port()
    native.model(repository, "plain")
    repository.model("caller", 'return first(bls("plain", get(request)).exec())')
    command = [
        "run",
        "--model-repository",
        tmp_path,
        "--",
        f"--http-port={port}",
        "--allow-grpc=0",
        "--allow-metrics=0",
    ]
    with Service() as service, Running(*command, env={"TENSORHOP_URL": service.url, "TENSORHOP_TAP": "0"}) as run:
        until(lambda: answers(f"http://127.0.0.1:{port}/v2/health/ready"), timeout=120)
        assert infer(port, "caller", X)["Y"].tolist() == Y
        (trace,) = whole_traces(service, 1, "caller")
        assert outline(trace).startswith("caller") and trace["spans"][0]["witnesses"] == ["mixin"]
        (server,) = [pid for pid, line in run.processes().items() if "/bin/tritonserver " in line]
        assert "libtensorhop_tap.so" not in maps_of(server)
        assert service.get("/api/v1/status")["taps"] == []
