"""The parts of a pipeline's picture that need no Triton. tests/triton/test_pictures.py has the rest."""

import random

import numpy as np
import pytest

from tensorhop.collector.sameness import Sameness, Verdict
from tensorhop.stub import marks
from tensorhop_app.analysis.turns import turns_of
from tensorhop_app.cli.gathering import gather
from tensorhop_app.cli.inputs import RecordedInput
from tensorhop_app.export.reports import html, markdown
from tensorhop_app.resources import gpu_recording
from tensorhop_app.structs.wire import Config, ModelStatistics, Snapshot, Step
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


class Caller:
    """A stub and its collector, as far as they tell tensors apart."""

    def __init__(self):
        self._marks, self._edited = marks.Marks(), set()

    def gets(self, *arrays):
        self._sameness = Sameness(self._edited)
        for index, array in enumerate(arrays):
            self._sameness.came_in(index, array.nbytes, self._mark(array, True))

    def sends(self, array, way_out="next"):
        return self._sameness.of_outgoing(array.nbytes, self._mark(array, False), way_out)

    def _mark(self, array, incoming):
        address = self._marks.address_if_shared(array, array.ctypes.data, incoming)
        if array.dtype == object:
            return self._marks.of_strings(array.tolist(), address, sum(map(len, array)), incoming)
        if array.dtype == np.uint16:  # as BF16 is read
            return self._marks.of_memory(array.ctypes.data, array.nbytes, incoming)
        return self._marks.of_array(array, address, incoming)


@pytest.mark.parametrize("size", [16, 2**16])
def test_only_memory_and_content_make_two_tensors_the_same(size):
    caller, (varied, twin) = Caller(), np.random.default_rng(0).random((2, size))
    caller.gets(*(got := [varied, np.zeros(size), twin, twin.copy()]))
    assert [caller.sends(array).same_as for array in got] == [0, 1, 2, 3]
    assert caller.sends(varied.copy()) == Verdict(0)
    assert caller.sends(np.zeros(size)) == caller.sends(twin.copy()) == Verdict()
    varied += 1
    assert caller.sends(varied) == Verdict(is_new=True)


def test_a_constant_that_was_given_an_equal_tensors_freed_memory_is_not_that_tensor():
    caller, memory = Caller(), bytearray(np.int32(1).tobytes())
    caller.gets(got := np.frombuffer(memory, np.int32))
    assert caller.sends(got[:]) == Verdict(0)
    del got
    assert caller.sends(np.frombuffer(memory, np.int32)) == Verdict()


@pytest.mark.parametrize("dtype", ["f8", "u2", "O"])
def test_a_swap_of_two_elements_that_no_sample_has_makes_a_new_tensor(dtype):
    caller, got = Caller(), np.array([b"%d" % n for n in range(9000)], dtype)
    caller.gets(got)
    assert caller.sends(got) == Verdict(0)
    got[[4001, 4002]] = got[[4002, 4001]]
    assert caller.sends(got) == caller.sends(got.copy()) == Verdict(is_new=True)


@pytest.mark.parametrize("passes_on", [True, False])
def test_past_its_allowance_a_stub_claims_no_more_than_samples_show(monkeypatch, passes_on):
    got, now_s = np.random.default_rng(0).random(2**16), [1.0]
    touched = got + (np.arange(len(got)) == 1)
    monkeypatch.setattr(marks, "_READ_BYTES", 3 * got.nbytes)
    monkeypatch.setattr(marks, "monotonic", lambda: now_s[0])
    caller = Caller()
    for _ in range(3):
        caller.gets(got)
        caller.sends(touched if passes_on else got + 1, "touched")
    now_s[0] += 0 if passes_on else 60  # Only a model that passes tensors on gets more.
    caller.gets(got)
    assert caller.sends(got) == Verdict(0, by_samples=True)
    assert caller.sends(touched, "touched") == (Verdict() if passes_on else Verdict(0, by_samples=True))
    now_s[0] += 60
    caller.gets(got)
    assert caller.sends(got) == Verdict(0)


@pytest.mark.parametrize(("compared_whole", "certainty"), [(0, "possible"), (1, "observed")])
def test_a_wire_that_only_samples_show_is_unknown(compared_whole, certainty):
    service = Running(lambda: None)
    for by_samples in [True] * 3 + [False] * compared_whole:
        sent = tensor("X", "call_input", at_ms=1, call=0, same_as=0, by_samples=by_samples)
        service.send(Stub("top"), span(0, 9, [tensor("X", "input"), sent], [call("leaf", 1, 8, expected_spans=0)]))
    service.wait()
    [pipeline] = [one for one in service.hub.pipelines(Scope())["pipelines"] if one["model"] == "top"]
    assert [(w["source"], w["target"], w["certainty"], w["per_request"]) for w in pipeline["wires"]] == [
        (None, "leaf", certainty, 1)
    ]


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


def test_each_change_has_the_server_on_which_it_happened():
    service = Running(lambda: None)
    for stub in Stub("a", server="one"), Stub("a", server="two"), Stub("b", server="two"):
        service.serve(stub, 1)
    for stub in Stub("a", server="one", version="2"), Stub("b", server="two", version="2"):
        service.wait(100 if stub.process["model"] == "a" else 3)
        service.serve(stub, 1)
    service.wait()
    changes = service.hub.timeline(Scope())["changes"]
    assert [(c["model"], c["sources"]) for c in changes if c["kind"] == "version"] == [("a", ["one"]), ("b", ["two"])]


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


@pytest.mark.parametrize(
    ("errors", "more", "calls"),
    [
        ({"first": 30, "second": 0}, {}, [20, 15, 15]),
        ({"first": 0, "second": 30}, {}, [20, 20, 15]),
        ({"first": 3, "second": 2, "one": 5, "other": 0}, {}, [20, 17, 15]),
        ({"first": 30, "second": 30}, {}, [20, None, 15]),
        ({"first": 0, "second": 0}, {}, [20, None, None]),  # Triton refused a tensor on the way.
        ({"one": 0, "other": 0}, {"cached": True}, [None, None, None]),
        ({"one": 0, "other": 0}, {"decoupled": True}, [20, 20, None]),
    ],
)
def test_without_the_tap_the_calls_of_a_shared_step_are_exact_or_unknown(errors, more, calls):
    """Two ensembles have the same steps, which clients call too."""
    names = ["first", "second", "third"]
    steps = tuple(Step(name, {"X": f"T{n}"}, {"Y": f"T{n + 1}"}) for n, name in enumerate(names))
    configs = {name: Config("onnxruntime", decoupled=name == "second" and "decoupled" in more) for name in names}
    configs |= dict.fromkeys(["one", "other"], Config("ensemble", steps=steps, **more))
    requests, errors = {"one": 20, "other": 70}, {"one": 5, "other": 9} | errors
    models = {name: ModelStatistics(configs[name], requests.get(name, 200), errors.get(name, 0)) for name in configs}
    service = Running(lambda: None)
    service.hub.add_snapshot(Snapshot("http://a:1", "up", None, models, True))
    service.wait()
    edges = {edge["target"]: edge for edge in service.hub.graph(Scope())["edges"] if edge["ensemble"] == "one"}
    assert [edges[name]["calls"] for name in names] == calls
    assert [edges[name]["rate"] is None for name in names] == [count is None for count in calls]
