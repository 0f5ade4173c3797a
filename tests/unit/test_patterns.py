"""A trace that is taken for one of a pattern gets just what its own analysis would give.

`tests.support.replay.Replay` checks the same on every recording. Here, traces differ from their pattern in one field.
"""

import copy as copying
import gc
import tracemalloc
from collections.abc import Iterator
from typing import Any, NamedTuple

import pytest
from msgspec import Struct
from msgspec.structs import force_setattr

from tensorhop_app.analysis import patterns
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.pattern_key import key_of
from tensorhop_app.analysis.patterns import Patterns
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.intake.intake import FORGET_AFTER_NS
from tensorhop_app.structs.wire import Config, Link, ModelStatistics, Snapshot, Way
from tests.support.batches import Clock, Stub, call, copy, span, tensor
from tests.support.gpu_traffic import MIB_4, GpuTraffic
from tests.support.hub import Hub, Scope
from tests.support.patterns import assert_as_if_analysed
from tests.support.replay import RECORDINGS
from tests.support.tap_batches import Tapped, served

# For fields whose values in a trace are no guide to what else they can be.
OTHERS: dict[str, list[Any]] = {
    "links": [None, (), (Link("tensor", 0, "traced"),)],
    "rewrites": [("edit",)],
    "missing": [("X",)],
    "shape": [(3,)],
    "gpu_numbers": [(None,)],
    "direction": ["h2d", "d2h"],
    "role": ["input", "output"],
    "dtype": ["BYTES"],
    "by": ["model", "stub", "server"],
    "kind": ["CPU", "GPU", "numpy_error"],
    "memory": ["pinned", "cuda_shm"],
    "preferred_memory": ["cpu", None],
    "repeat": [True, False],
    "duration_ns": [None, 0, 1000],
    **{name: ["cpu", "gpu:1"] for name in ("device", "from_device", "to_device", "held_on")},
    **{name: [None, 0, 1] for name in ("source", "target", "same_as")},
}
# A hop holds on to the call that its tensor names.
JOINED = {
    "tensors",
    "calls",
    "copies",
    "notes",
    "execution",
    "batch",
    "waits",
    "response_ns",
    "config",
    "probe",
    "call",
}


class Sample(NamedTuple):
    trace: Trace
    catalog: Catalog


class Sampling(Patterns):
    """Keeps one trace of each pattern that came again."""

    def __init__(self) -> None:
        super().__init__()
        self.samples: dict[int, Sample] = {}

    def follow(self, trace: Trace, catalog: Catalog) -> Trace:
        trace = copying.deepcopy(trace, {id(node.config): node.config for node in trace.nodes})
        given = super().follow(trace, catalog)
        if given.memo:
            self.samples[id(given.memo)] = Sample(trace, catalog)
        return given

    def forget(self, catalog: Catalog) -> None:
        """A recording's are wanted after its end."""


def tapped_traffic(hub: Hub) -> None:
    """An ensemble whose step on the CPU stands between two on the GPU."""
    steps = [{"model": m, "inputs": {"X": a}, "outputs": {"Y": b}} for m, a, b in ("aXP", "bPQ", "cQY")]
    tap = Tapped(whole={"backend": "ensemble", "steps": steps}, a={"kind": "GPU"}, b={}, c={"kind": "GPU"})
    tap.hub = hub
    for _ in range(3):
        ends = [tensor("X", "input", memory="cpu"), tensor("Y", "output", at_ms=10)]
        tree = [served("whole", 0, 10, execution=None, has_steps=True, tensors=ends)]
        for model, at_ms, came, left in ("a", 1, "cpu", "gpu:0"), ("b", 4, "gpu:0", "cpu"), ("c", 7, "cpu", "gpu:0"):
            moved = copy("d2h" if left == "cpu" else "h2d", MIB_4, at_ms + 0.5, "server", source=0, phase="input")
            own = {"tensors": [tensor("X", "input", came, at_ms), tensor("Y", "output", left, at_ms + 2)]}
            own |= {"copies": [moved], "probed": True, "execution": {"kind": "CPU" if left == "cpu" else "GPU"}}
            tree.append(served(model, at_ms, at_ms + 2, parent=tree[0], step=True, **own))
        hub.ingest(tap.batch(tree))
    hub.close()


def wasteful_traffic(hub: Hub) -> None:
    """A caller asks for a tensor on the CPU and uploads it and a constant. Its callee's GPU stands idle."""
    top, idle = Stub("top", kind="GPU"), Stub("idle", kind="GPU")
    for _ in range(3):
        asked = call("unseen", 1, 3, expected_spans=0, preferred_memory="cpu", line="top.py:1")
        uploads = [copy("h2d", MIB_4, 4, source=0), copy("h2d", MIB_4, 5, repeat=True, links=[])]
        tensors = [tensor("Y", "call_output", at_ms=3, call=0), tensor("Z", "output", "gpu:1", 9)]
        outer = span(0, 9, tensors, [asked, other := call("idle", 6, 8)], copies=uploads, probed=True)
        hub.ingest(top.batch(outer))
        hub.ingest(idle.batch(span(6, 7, parent=outer, call=other, probed=True)))
        hub.add_snapshot(
            Snapshot("http://test:8000", "up", None, {"unseen": ModelStatistics(Config("pytorch", "GPU"))})
        )
    hub.close()


def cpu_traffic(hub: Hub) -> None:
    stub = Stub("top", config={"outputs": [{"name": "Y", "dtype": "FP32", "dims": [1024, 1024]}]})
    for _ in range(3):
        tensors = [tensor("X", "input"), tensor("X", "call_input", at_ms=1, call=0), tensor("Y", "output", at_ms=9)]
        hub.ingest(stub.batch(span(0, 9, tensors, [call("unseen", 1, 8, expected_spans=0)])))
    hub.close()


def parts_of(sample: Sample) -> Iterator[Struct]:
    for node in sample.trace.nodes:
        own, served = node.span, node.served
        yield from filter(None, (own, node.process, served, served and served.execution))
        yield from (*own.tensors, *own.calls, *own.copies, *own.notes)


def other_values(name: str, value: Any, start_ns: int, near_ns: list[int]) -> list[Any]:
    if name in OTHERS:
        return OTHERS[name]
    if name in ("at_ns", "asked_ns"):
        # Level with each of its neighbours in time, and just past them.
        before = max((ns for ns in near_ns if ns < value), default=value)
        after = min((ns for ns in near_ns if ns > value), default=value)
        return [before, before - 1, after, after + 1, value - 1, value + 1]
    if name.endswith("_ns"):
        return [0 if value else start_ns]
    if isinstance(value, bool):
        return [not value]
    return [2 if value == 1 else 1] if isinstance(value, int | float) else ["another"]


def try_near_twins(known: Patterns, sample: Sample) -> int:
    """Returns how many were taken for one of the pattern."""
    configs = {id(node.config): node.config for node in sample.trace.nodes}
    trace = copying.deepcopy(sample.trace, configs)
    twin, key = Sample(trace, sample.catalog), key_of(trace)
    near_ns = [getattr(part, "asked_ns", None) or getattr(part, "at_ns", 0) for part in parts_of(twin)]
    taken = 0
    for part in parts_of(twin):
        for name in set(part.__struct_fields__) - JOINED:
            value = getattr(part, name)
            for other in other_values(name, value, trace.start_ns, near_ns):
                force_setattr(part, name, other)
                if other != value and key_of(trace) == key:
                    given = Patterns.follow(known, *twin)
                    assert given.memo
                    assert_as_if_analysed(given, *twin)
                    taken += 1
            force_setattr(part, name, value)
    return taken


@pytest.mark.parametrize(
    ("traffic", "models"),
    [
        ("ensemble_slow_no_id", None),
        ("unprobed", {"pipeline_model_code"}),
        ("pytorch_run", None),
        (tapped_traffic, None),
        (wasteful_traffic, None),
        (cpu_traffic, None),
    ],
)
def test_a_near_twin_is_either_told_apart_or_no_different(traffic: Any, models: set[str] | None) -> None:
    hub = Hub(clock=Clock())
    known = hub._patterns = Sampling()
    hub.open_recording(RECORDINGS / f"{traffic}.jsonl.gz") if isinstance(traffic, str) else traffic(hub)
    by_model = {sample.trace.model: sample for sample in known.samples.values()}
    chosen = [sample for model, sample in by_model.items() if models is None or model in models]
    assert chosen and all(try_near_twins(known, sample) for sample in chosen)


def test_a_changed_config_is_another_pattern() -> None:
    hub, traffic = Hub(clock=Clock()), GpuTraffic()
    for gpu_inputs in (False, False, False, False, True):
        traffic.callee.process["config"] = {"kind": "GPU", "gpu_inputs": gpu_inputs}
        for batch in traffic.request():
            hub.ingest(batch)
        hub.tick()
    found = sorted((one["rule"], one["count"]) for one in hub.findings(Scope())["findings"])
    assert found == [("host_round_trip", 4), ("pool_fallback", 1)]


def test_the_instances_of_a_model_share_its_patterns() -> None:
    hub = Hub(clock=Clock())
    known = hub._patterns = Sampling()
    for stub in [Stub("model"), Stub("model"), Stub("model")] * 2:
        hub.ingest(stub.batch(span(0, 1)))
        hub.tick()
    assert len(known.samples) == 1


def test_a_way_that_is_learned_late_shows_in_its_pattern() -> None:
    hub, stub = Hub(clock=Clock()), Stub("model")
    known = hub._patterns = Sampling()
    link = {"origin": "copy", "index": 0, "certainty": "traced", "way": "w"}
    for _ in range(3):
        copies = [copy("d2h", MIB_4, 1, line="m.py:1"), copy("h2d", MIB_4, 2, line="m.py:2", links=[link])]
        hub.ingest(stub.batch(span(0, 3, copies=copies, probed=True)))
    hub.tick()
    [(trace, catalog)] = known.samples.values()
    later = Catalog(ways={"w": Way(start="helper.py:7")})
    assert [known.follow(trace, one).round_trips[0].start for one in (catalog, later, later)] == [
        None,
        "helper.py:7",
        "helper.py:7",
    ]


def test_a_server_that_is_forgotten_takes_its_patterns_along() -> None:
    hub, stub = Hub(clock=(clock := Clock())), Stub("model")
    hub.ingest(stub.batch(span(0, 1), span(1, 2), span(2, 3)))
    hub.tick()
    assert hub._patterns.bytes
    clock.now_ns += 2 * FORGET_AFTER_NS
    hub.tick()
    assert not (hub._patterns.bytes or hub._patterns._known)


def test_patterns_take_no_more_than_their_limit(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(patterns, "MAX_BYTES", limit := 2**19)
    hub, traffic = Hub(clock=Clock()), GpuTraffic()
    tracemalloc.start()
    try:
        for number in range(4 * 40):
            for batch in traffic.request(missing=[str(number // 4)]):
                hub.ingest(batch)
        hub.close()
        gc.collect()
        before = tracemalloc.get_traced_memory()[0]
        hub._patterns.forget(hub._live["test:8000"].catalog)
        assert limit / 4 < before - tracemalloc.get_traced_memory()[0] < limit
    finally:
        tracemalloc.stop()
