"""The parts of a pipeline's picture that need no Triton. tests/triton/test_pictures.py has the rest."""

import random

import numpy as np
import pytest

from tensorhop.collector.sameness import Sameness
from tensorhop.stub.tensors import _mark_of
from tensorhop_app.analysis.turns import turns_of
from tensorhop_app.cli.gathering import gather
from tensorhop_app.cli.inputs import RecordedInput
from tensorhop_app.export.reports import html, markdown
from tensorhop_app.resources import gpu_recording
from tests.support.batches import Stub, call, hub_with, span, tensor, traces_of
from tests.support.fleet import Running
from tests.support.hub import Scope
from tests.support.tap_batches import Tapped, served


@pytest.mark.parametrize(
    ("calls", "turns"),
    [
        ("a b a", "0 0 1"),
        ("a b a b a b", "0 0 0 0 0 0"),
        ("a b a b a", "0 0 0 0 0"),
        ("a a b a a b", "0 0 0 0 0 0"),
        ("a b a c a", "0 0 1 0 2"),
        ("a:1 b:2 a:1 c:3 a:1", "0 0 0 0 0"),
    ],
)
def test_a_loop_is_one_step_and_another_use_of_a_model_is_another(calls, turns):
    assert turns_of([one.partition(":")[::2] for one in calls.split()]) == list(map(int, turns.split()))


@pytest.mark.parametrize("size", [16, 2**20])
def test_only_memory_and_content_make_two_tensors_the_same(size):
    def mark(array):
        return array.nbytes, _mark_of(array, array.ctypes.data)

    sameness = Sameness()
    varied, twin = np.random.default_rng(0).random((2, size))
    got = [varied, np.zeros(size), twin, twin.copy()]
    for index, array in enumerate(got):
        sameness.came_in(index, *mark(array), is_input=False)
    assert [sameness.of_outgoing(*mark(array))[0] for array in got] == [0, 1, None, 3]
    assert sameness.of_outgoing(*mark(varied.copy())) == (0, False)
    assert sameness.of_outgoing(*mark(np.zeros(size))) == sameness.of_outgoing(*mark(twin.copy())) == (None, False)
    varied += 1
    assert sameness.of_outgoing(*mark(varied)) == (None, True)


def test_without_the_mixin_a_tensor_that_may_have_been_passed_on_is_unknown():
    def request(model, start_ms, end_ms, made, parent=None):
        tensors = [tensor("X", "input", at_ms=start_ms, shape=(4,)), tensor("X", "output", at_ms=end_ms, shape=(made,))]
        return served(model, start_ms, end_ms, parent=parent, tensors=tensors)

    tapped, top = Tapped(top={"backend": "python"}, leaf={}), request("top", 0, 10, 99)
    tapped.send([top, request("leaf", 1, 9, 8, top)], rises={"models": {"top": {"requests": 1, "from_clients": 1}}})
    [pipeline] = tapped.hub.pipelines(Scope())["pipelines"]
    assert {(wire["source"], wire["target"]): wire["certainty"] for wire in pipeline["wires"]} == {
        (None, "top/leaf"): "possible",
        ("top/leaf", "leaf"): "possible",
        ("leaf", "top/"): "observed",
        ("top/", None): "observed",
    }


def test_in_a_flood_every_request_still_counts_for_its_own_branch():
    service, stub = Running(lambda: None), Stub("router")
    ways = [("rare", 40)] * 300 + [("usual", 3)] * 2700
    random.Random(0).shuffle(ways)
    service.send(stub, *(span(0, ms, calls=[call(model, 0, ms, expected_spans=0)]) for model, ms in ways))
    service.wait()
    [pipeline] = [one for one in service.hub.pipelines(Scope())["pipelines"] if one["model"] == "router"]
    found = {step["id"]: (step["share_of_requests"], step["share"]) for step in pipeline["steps"]}
    assert found == {"rare": pytest.approx((0.1, 4 / 6.7)), "usual": pytest.approx((0.9, 2.7 / 6.7))}


def test_without_the_tap_an_unsampled_failure_is_joined_to_the_caller_that_handled_it():
    def unsampled(start_ms, end_ms, callee=None, **more):
        calls = [call(callee, start_ms + 1, end_ms - 1, expected_spans=0, error="no")] if callee else []
        return span(start_ms, end_ms, calls=calls, weight=0, **more)

    hub = hub_with(
        Stub("leaf").batch(unsampled(4, 5, error="no"), unsampled(20, 21, error="no")),
        Stub("top").batch(unsampled(0, 10, "middle")),
        Stub("middle").batch(unsampled(2, 8, "leaf", error="no")),
    )
    assert [[one["model"] for one in trace["spans"]] for trace in traces_of(hub)] == [
        ["top", "middle", "leaf"],
        ["leaf"],
    ]
    found = {(f["model"], f["severity"], f["count"], *f["pipelines"]) for f in hub.findings(Scope())["findings"]}
    assert found == {("leaf", "info", 1, "top"), ("leaf", "critical", 1, "leaf")}


def test_an_edit_that_moves_a_callers_lines_adds_no_step():
    service = Running(lambda: None)
    for digest, sites in ("old", "ab"), ("new", "dc"):
        calls = [call("guard", 3 * n, 3 * n + 2, expected_spans=0, site=site) for n, site in enumerate(sites)]
        service.send(Stub("top", code_digest=digest), span(0, 5, calls=calls))
        service.wait()
    [pipeline] = [one for one in service.hub.pipelines(Scope())["pipelines"] if one["model"] == "top"]
    steps = [(step["id"], step["share_of_requests"]) for step in pipeline["steps"] if not step["is_caller"]]
    assert steps == [("guard", 1), ("guard#2", 1)]


def test_a_callees_new_version_is_on_its_callers_timeline():
    service, caller = Running(lambda: None), Stub("caller")
    service.serve(Stub("stranger"), 1)
    for version, ms in ("1", 5), ("2", 50):
        top = span(0, ms + 2, calls=[made := call("callee", 1, ms + 1)])
        service.send(Stub("callee", version=version), span(1, ms + 1, parent=top, call=made))
        service.send(caller, top)
        service.wait(30)
    for model in "caller", None:
        timeline = service.hub.timeline(Scope(), model, "version")
        assert [(c["model"], c["version"]) for c in timeline["changes"] if c["kind"] == "version"] == [("callee", "2")]
        slowest = {(s["model"], s["version"]): max(p["p50"] for p in s["latency_ns"] if p) for s in timeline["series"]}
        assert slowest == {("callee", "2"): pytest.approx(50e6, 0.1), ("callee", "1"): pytest.approx(5e6, 0.1)}
    assert {change["model"] for change in service.hub.timeline(Scope(), "stranger")["changes"]} == {"stranger"}


def test_both_reports_have_each_steps_tensors_and_time():
    report = gather(RecordedInput(gpu_recording()))
    for text in html.render(report), markdown.render(report).replace("\\", ""):
        assert "FRAME FP32[3,720,1280], 10.5 MiB, on the CPU, copy " in text and "Triton handling inputs" in text


def test_a_loop_of_thousands_of_calls_is_one_step():
    calls = [call("leaf", n, n + 0.5, expected_spans=0) for n in range(2000)]
    ends = ("call_input", 0, 4), ("call_output", 0.5, 8)
    tensors = [tensor("X", role, at_ms=n + ms, shape=(size,), call=n) for n in range(2000) for role, ms, size in ends]
    service = Running(lambda: None)
    service.send(Stub("top"), span(0, 2000, tensors, calls))
    service.wait()
    [pipeline] = [one for one in service.hub.pipelines(Scope())["pipelines"] if one["model"] == "top"]
    assert [(step["id"], step["runs"]) for step in pipeline["steps"] if not step["is_caller"]] == [("leaf", 2000)]


def test_without_the_tap_a_callees_earlier_work_for_others_does_not_make_it_the_bottleneck():
    """`top` has a queue for a second, in which `shared` works for a tenth of the time."""
    service, top, shared = Running(lambda: None), Stub("top"), Stub("shared")
    service.serve(shared, 3000, ms=1)
    service.wait(600)
    for number in range(100):
        outer = span(10 * number, 10 * number + 10, calls=[made := call("shared", 10 * number, 10 * number + 1)])
        service.send(shared, span(10 * number, 10 * number + 1, parent=outer, call=made))
        service.send(top, outer | {"idle_since_ns": outer["start_ns"] - 1000})
    service.wait()
    [pipeline] = [one for one in service.hub.pipelines(Scope())["pipelines"] if one["model"] == "top"]
    assert pipeline["bottleneck"]["model"] == "top"
    assert pipeline["bottleneck"]["max_rate"] == pytest.approx(100, 0.05)
