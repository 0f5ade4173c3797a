"""One collector for each server, started by the tap or by a stub. Whatever becomes of it, no model is harmed."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tensorhop.common.processes import is_alive, parent_of
from tests.support import tap_process
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import X
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

LOOKS_AROUND = """
try:
    os.waitpid(-1, os.WNOHANG)
    children = 1
except ChildProcessError:
    children = 0
ours = [name for name in sys.modules if name.startswith(("tensorhop.source", "tensorhop.collector", "http.client"))]
return tensor("Y", np.array([children, len(ours), len(sys._current_frames())], "f"))
"""


@pytest.fixture(params=[True, False], ids=["tap", "mixin_alone"])
def running(request, tmp_path):
    repository = Repository(tmp_path / "models")
    twice = ON_CPU.replace("kind", "count: 2 kind")
    repository.model("top", 'return first(bls("leaf", get(request)).exec())', mixin=True, config=twice)
    repository.model("leaf", 'assert get(request).shape() != [1]\nreturn renamed(get(request), "Y")', mixin=True)
    repository.model("looks", LOOKS_AROUND, mixin=True, top="import sys")
    (temporary := tmp_path / "tmp").mkdir()
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1", "TMPDIR": temporary}
        with Triton(repository, env, tap=request.param) as triton:
            yield triton, service


def send(triton, count):
    """Every fifth fails."""
    for number in range(count):
        if number % 5:
            assert triton.infer("top", X)["Y"].tolist() == X["X"].tolist()
        else:
            with pytest.raises(Exception, match="AssertionError"):
                triton.infer("top", {"X": np.ones(1, "f")})


def counts(service):
    graph = service.get("/api/v1/graph")
    nodes = {node["model"]: (node["requests"], node["errors"]) for node in graph["nodes"] if node["requests"]}
    return nodes, [edge["calls"] for edge in graph["edges"]], service.metric("tensorhop_requests_total")


def after(requests):
    return dict.fromkeys(("top", "leaf"), (requests, requests // 5)), [requests], 2 * requests


def only_collector(triton, other_than=None):
    def settled():
        """The process that a stub starts forks the collector, and ends."""
        found = tap_process.collectors(triton.pid)
        return len(found) == 1 and found != [other_than] and parent_of(parent_of(found[0])) != triton.pid and found[0]

    return until(settled)


def test_it_is_no_models_child_and_stubs_neither_connect_nor_analyse(running):
    triton, service = running
    send(triton, 10)
    until_equal(lambda: counts(service), after(10))
    assert triton.infer("looks", X)["Y"].tolist() == [0, 0, 2]
    stubs = [instance["pid"] for instance in service.get("/api/v1/status")["instances"]]
    assert parent_of(only_collector(triton)) not in stubs
    files = [os.readlink(path) for pid in stubs for path in Path(f"/proc/{pid}/fd").iterdir()]
    assert len(stubs) == 4 and not [file for file in files if file.startswith("socket:")]


def test_killed_under_traffic_it_is_replaced_and_the_counts_stay_exact(running):
    triton, service = running
    sent, collector = 0, None
    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            sending = pool.submit(send, triton, 150)
            collector = only_collector(triton, other_than=collector)
            until(lambda sent=sent: service.metric("tensorhop_requests_total") > 2 * sent, interval=0.02, timeout=60)
            os.kill(collector, signal.SIGKILL)
            sending.result()
            sent += 150
    until_equal(lambda: counts(service), after(sent))
    triton.infer("top", X, "afterwards")
    until(lambda: [row["spans"] for row in service.get("/api/v1/traces", request_id="afterwards")["traces"]] == [2])
    status = service.get("/api/v1/status")
    assert len(status["instances"]) == 4 and status["dropped"].keys() <= {"collector_ended", "no_tree"}


def test_frozen_it_holds_up_no_request_and_afterwards_reports_them_all(running):
    triton, service = running
    send(triton, 5)
    until_equal(lambda: counts(service), after(5))
    collector = only_collector(triton)
    os.kill(collector, signal.SIGSTOP)
    send(triton, 200)
    os.kill(collector, signal.SIGCONT)
    until_equal(lambda: counts(service), after(205))
    until(lambda: len(service.get("/api/v1/traces", limit=1000)["traces"]) == 205, timeout=60)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_it_sends_the_last_requests_and_ends_with_its_server(running, tmp_path, ending):
    triton, service = running
    collector = only_collector(triton)
    send(triton, 10)
    if ending == signal.SIGKILL:  # A stub's last tenth of a second is not waited for.
        until_equal(lambda: counts(service), after(10))
    os.kill(triton.pid, ending)
    until(lambda: not is_alive(collector), timeout=60)
    until_equal(lambda: counts(service), after(10))
    assert list((tmp_path / "tmp").glob("tensorhop-*")) == []
