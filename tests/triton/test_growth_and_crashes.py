"""Memory that grows with the requests, and stubs that die, on a real Triton."""

import contextlib
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tensorhop.cli.loopback import answers
from tensorhop.common.processes import is_alive
from tests.support import native
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import grpc_inputs, grpc_stream, nodes
from tests.support.triton import Triton
from tests.support.wait import until

MIB = 2**20
PASS_ON = 'return renamed(get(request), "Y")'
ZERO, ONE = ({"X": np.array([value], "f")} for value in (0, 1))
CALL = 'big = first(bls("big", get(request)).exec())  # call\n'
CRASH = f"if get(request).as_numpy()[0]: __import__('ctypes').string_at(0)  # crash\n{PASS_ON}"
FLOOD = """
class TritonPythonModel:
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for _ in range(200):
            sender.send(respond(tensor("Y", np.ones(2**18, "f"))))
        sender.send(flags=1)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    repository.model("big", 'return tensor("Y", np.ones(2**18, "f"))')
    repository.model("keeps", f"{CALL}self.kept.append(big)\n{PASS_ON}", init="self.kept = []", mixin=True)
    cache = f"{CALL}self.kept = [*self.kept[-49:], np.ones(2**18, 'f')]\n{PASS_ON}"
    repository.model("caches", cache, init="self.kept = []", mixin=True)
    repository.model("leaks", f"self.kept.append(np.ones(2**18, 'f'))\n{PASS_ON}", init="self.kept = []")
    repository.source("floods", FLOOD, config=ON_CPU + DECOUPLED)
    native.model(repository, "slow", delay=100_000)
    repository.ensemble("stream", ["floods", "slow"])
    repository.model("crashes", CRASH, mixin=True)
    repository.model("calls", 'return first(bls("crashes", get(request)).exec())', mixin=True)
    repository.model("handles", CRASH, init="__import__('faulthandler').enable()", mixin=True)
    repository.model("killed", 'return tensor("Y", np.array([os.getpid()], "f"))')
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, flags, grpc=True, tap=True) as triton:
        yield repository, triton, service


def findings(service, model):
    return [found for found in service.get("/api/v1/findings")["findings"] if found["model"] == model]


def finding(service, model, rule, text=""):
    return until(lambda: [f for f in findings(service, model) if f["rule"] == rule and text in f["summary"]])[0]


def fail(triton, model, inputs, request_id, message="not healthy"):
    with pytest.raises(InferenceServerException, match=message):
        triton.infer(model, inputs, request_id)


def test_what_is_kept_is_named_and_a_cache_that_levels_off_is_not(run):
    repository, triton, service = run

    def grow(model):
        for sent in range(1, 1500):
            triton.infer(model, ZERO)
            time.sleep(0.03)
            if sent >= 100 and sent % 10 == 0 and (model == "caches" or findings(service, model)):
                return

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(grow, ["keeps", "caches", "leaks"]))
    kept, leak = finding(service, "keeps", "memory_growth"), finding(service, "leaks", "memory_growth")
    assert (kept["cause"], kept["line"]) == ("kept_outputs", repository.line_of("keeps", "# call"))
    assert "is full in" in kept["summary"] and (leak["cause"], leak["line"]) == ("unknown", None)
    until(lambda: service.metric("tensorhop_shared_memory_bytes", model="keeps") >= 100 * MIB)
    until(lambda: not any(found["rule"] == "memory_growth" for found in findings(service, "caches")))
    assert service.metric("tensorhop_shared_memory_bytes", model="caches") < 10 * MIB


def test_a_producer_that_outruns_its_consumer(run):
    _, triton, service = run
    with grpc_stream(triton, cancel=True) as (client, _):
        client.async_stream_infer("stream", grpc_inputs(ZERO["X"]))
        assert finding(service, "slow", "memory_growth", "floods outruns it")["cause"] == "backlog"
        assert 100 * MIB < service.metric("tensorhop_waiting_bytes", model="slow") <= 200 * MIB


def test_a_dead_stub_is_one_finding_with_its_request_and_line_until_it_is_loaded_again(run):
    repository, triton, service = run
    triton.infer("calls", ZERO)
    os.kill(int(triton.infer("killed", ZERO)["Y"][0]), signal.SIGKILL)
    with ThreadPoolExecutor(1) as pool:
        handled = pool.submit(fail, triton, "handles", ONE, "")
        fail(triton, "calls", ONE, "poison")
        # From 25.12, a BLS call to a model with a dead stub is refused before it is made.
        fail(triton, "calls", ZERO, "innocent", "is not ready" if triton.version() >= (2, 64) else "not healthy")
        handled.result()
    found = finding(service, "crashes", "crashed", "2 requests have failed")
    assert (found["severity"], found["line"]) == ("critical", repository.line_of("crashes", "# crash"))
    assert "SIGSEGV" in finding(service, "crashes", "crashed", "serving request poison")["summary"]
    assert [f["rule"] for model in ("crashes", "calls") for f in findings(service, model)] == ["crashed"]
    assert finding(service, "killed", "crashed", "SIGKILL")["line"] is None
    # Its own handler has written to the log, as it does without tensorhop.
    assert finding(service, "handles", "crashed", "SIGSEGV")["line"] is None
    assert triton.log_text().count("Fatal Python error") == 1

    def control(verb):
        with contextlib.suppress(httpx.HTTPError):
            return httpx.post(
                f"{triton.url}/v2/repository/models/killed/{verb}", trust_env=False, timeout=60
            ).is_success

    assert control("unload") and until(lambda: control("load")) and triton.infer("killed", ZERO)
    until(lambda: not findings(service, "killed"))


def test_without_the_tap_a_lone_stub_that_dies_is_found(tmp_path):
    repository = Repository(tmp_path)
    repository.model("crashes", CRASH, mixin=True)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}) as triton:
        triton.infer("crashes", ZERO)
        until(lambda: service.get("/api/v1/traces")["traces"])
        fail(triton, "crashes", ONE, "poison")
        assert finding(service, "crashes", "crashed")["line"] == repository.line_of("crashes", "# crash")


@pytest.mark.parametrize("tap", [True, False], ids=["tap", "mixin_alone"])
def test_a_dead_stub_is_found_under_a_readiness_probe(tmp_path: Path, tap: bool) -> None:
    """From 25.12, the probe makes Triton collect the dead process."""
    repository = Repository(tmp_path)
    for model in ("killed", "well"):
        repository.model(model, 'return tensor("Y", np.array([os.getpid()], "f"))', mixin=not tap)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=tap) as triton:
        pid = int(triton.infer("killed", ZERO)["Y"][0])
        until(lambda: service.metric("tensorhop_shared_memory_bytes", model="killed"))
        os.kill(pid, signal.SIGKILL)
        until(lambda: not is_alive(pid))
        # It can be collected only once its other threads have ended too.
        until(lambda: answers(f"{triton.url}/v2/models/killed/ready") == (triton.version() < (2, 64)))
        finding(service, "killed", "crashed", f"(pid {pid}) is dead")
        triton.infer("well", ZERO)
        until(lambda: nodes(service).get("well", {}).get("requests") == 1)
        assert [(one["model"], one["rule"]) for one in service.get("/api/v1/findings")["findings"]] == [
            ("killed", "crashed")
        ]
        assert all(one["state"] == "up" for one in service.get("/api/v1/status")["tritons"])
