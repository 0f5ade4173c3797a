"""Traces in memory are bounded in bytes, whatever makes them large."""

import gc
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import pytest

from tensorhop_app.history import keeper
from tests.support.batches import MS, Clock, Stub, call, span, tensor
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Hub, Scope, TraceFilter

LIMIT = 2**20
WIDE = {"inputs": [{"name": f"feature_{number}", "dtype": "FP32", "dims": [2**70]} for number in range(500)]}


def stream(stub: Stub) -> bytes:
    responses = [tensor("TEXT", "output", shape=(size,)) for size in range(1, 301)]
    return stub.batch(span(0, 1, responses, responses=len(responses)))


def long_errors(stub: Stub) -> bytes:
    calls = [call("absent", 0, 1, expected_spans=0, error="x" * 4000) for _ in range(25)]
    return stub.batch(span(0, 1, calls=calls))


def wide_config(stub: Stub) -> bytes:
    stub.process["config"] = {**WIDE, "max_batch_size": stub.sequence}  # one that stays the same is held only once
    return stub.batch(span(0, 1))


def held_by_traces(hub: Hub) -> int:
    """The bytes that are freed with them."""
    for pipeline in hub._live.values():
        hub._patterns.forget(pipeline.catalog)
    gc.collect()
    before = tracemalloc.get_traced_memory()[0]
    hub._history._keeper = None
    gc.collect()
    return before - tracemalloc.get_traced_memory()[0]


def serve(hub: Hub, clock: Clock, batches: list[bytes]) -> None:
    for batch in batches:
        clock.now_ns += 100 * MS
        hub.ingest(batch)
        hub.tick()


def recorded(folder: Path, batches: list[bytes]) -> Path:
    hub = Hub(clock=(clock := Clock()))
    with hub.subscribe(None) as subscription:
        serve(hub, clock, batches)
        (folder / "traffic").write_bytes(subscription.read())
    return folder / "traffic"


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(keeper, "RECENT_BYTES", LIMIT)
    monkeypatch.setattr(keeper, "RECORDING_BYTES", LIMIT)


@pytest.mark.parametrize("kind", ["live", "recording"])
@pytest.mark.parametrize("large", [stream, long_errors, wide_config])
def test_large_traces_take_no_more_than_the_limit(tmp_path: Path, large: Callable[[Stub], bytes], kind: str) -> None:
    batches = list(map(large, [Stub("model")] * 40))
    path = recorded(tmp_path, batches)
    hub = Hub(clock=(clock := Clock()))
    tracemalloc.start()
    try:
        source = hub.open_recording(path) if kind == "recording" else serve(hub, clock, batches)
        assert hub.summary(Scope(source))["models"][0]["requests"] == 40
        assert LIMIT / 10 < held_by_traces(hub) < LIMIT
    finally:
        tracemalloc.stop()


def test_a_recordings_finding_keeps_its_example_when_older_traces_go(tmp_path: Path) -> None:
    hub = Hub()
    scope = Scope(hub.open_recording(recorded(tmp_path, [*GpuTraffic().request(), *map(stream, [Stub("model")] * 30)])))
    assert hub.traces(scope, TraceFilter(model="caller"))["traces"] == []
    [example] = hub.findings(scope)["findings"][0]["examples"]
    assert hub.trace(example)["round_trips"]
