"""A stored trace is analysed again when it is read, and must read as it did when it was live."""

import gzip
from collections.abc import Iterator
from contextlib import closing

import msgspec
import pytest

from tensorhop_app.history import keeper, trace_queue
from tensorhop_app.structs.recording import Event
from tensorhop_app.structs.wire import Config, ModelStatistics, Snapshot, Step, TensorConfig
from tests.support.batches import MS, Clock, Stub, call, span, tensor, traces_of
from tests.support.hub import Hub, Store
from tests.support.replay import RECORDINGS
from tests.support.tap_batches import Tapped, at, served


@pytest.fixture
def store() -> Iterator[Store]:
    with closing(Store(None, 3600, 2**28)) as opened:
        yield opened


def read_again(hub: Hub, store: Store) -> list[dict]:
    """Returns the traces. Opening one stores it, if it was not yet."""
    live = traces_of(hub)
    assert live and [Hub(store).trace(trace["id"]) for trace in live] == live
    return live


def polled(**configs: Config) -> Snapshot:
    return Snapshot("http://test:8000", "up", None, {name: ModelStatistics(one) for name, one in configs.items()})


@pytest.mark.parametrize("name", ["ensemble_slow_no_id", "pool_full", "pytorch_run", "unprobed"])
def test_gpu_traffic_reads_the_same_from_the_store(store: Store, name: str) -> None:
    hub = Hub(store, clock=(clock := Clock()))
    for line in gzip.decompress((RECORDINGS / f"{name}.jsonl.gz").read_bytes()).splitlines()[1:]:
        event = msgspec.json.decode(line, type=Event)
        clock.now_ns = event.at_ns
        hub.tick()
        hub.add_snapshot(event.snapshot) if event.snapshot else hub.ingest(bytes(event.batch))
    hub.close()
    assert any(own["copies"] for trace in read_again(hub, store) for own in trace["spans"])


def test_a_trace_that_is_stored_after_a_fix_still_shows_the_fault(
    store: Store, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(trace_queue, "_ORDINARY_SHARE", 0)
    monkeypatch.setattr(keeper.Sightings, "note", lambda *_: False)
    hub, stub = Hub(store, clock=Clock()), Stub("caller")
    hub.ingest(stub.batch())
    hub.add_snapshot(polled(on_cpu=Config("onnxruntime", "CPU"), on_gpu=Config("onnxruntime", "GPU")))
    tensors = [
        tensor("X", "call_input", "gpu:0", 1, call=0),
        tensor("Y", "call_output", "cpu", 3, call=0),
        tensor("Y", "call_input", "cpu", 4, call=1, same_as=1),
    ]
    calls = [call("on_cpu", 1, 3, expected_spans=0), call("on_gpu", 4, 6, expected_spans=0)]
    hub.ingest(stub.batch(request := span(0, 7, tensors, calls)))
    hub.tick()
    hub.add_snapshot(polled(on_cpu=Config("onnxruntime", "GPU"), on_gpu=Config("onnxruntime", "GPU")))
    assert store.get(request["id"]) is None
    [trace] = read_again(hub, store)
    assert [trip["cause"] for trip in trace["round_trips"]] == ["cpu_step"]


def test_an_assumed_tensor_need_not_fit_in_a_batch(store: Store) -> None:
    hub, stub = Hub(store, clock=Clock()), Stub("caller")
    steps = (Step("first", {"X": "X"}, {"Y": "Y"}), Step("vast", {"Y": "Y"}, {"Z": "Z"}))
    vast = Config("onnxruntime", "GPU", outputs=(TensorConfig("Z", "FP32", (2**70,)),))
    bls = call("ensemble", 1, 5)
    outer = span(0, 6, [tensor("X", "call_input", "gpu:0", 1, call=0)], [bls])
    hub.ingest(stub.batch(outer))
    hub.add_snapshot(polled(ensemble=Config("ensemble", steps=steps), vast=vast))
    inner = span(2, 3, [tensor("X", "input", "cpu", 2), tensor("Y", "output", "cpu", 3)], parent=outer, call=bls)
    hub.ingest(Stub("first").batch(inner))
    hub.close()
    assert read_again(hub, store)[0]["models"] == ["caller", "ensemble", "first", "vast"]


def test_a_taps_tree_keeps_what_it_queued_behind(store: Store) -> None:
    tap = Tapped(model={})
    tap.hub = Hub(store, clock=tap.clock)
    tap.send([served("model", 0, 50)], [served("model", 1, 60, 50, execution={"idle_since_ns": at(50)})])
    first, second = read_again(tap.hub, store)
    assert [(one["trace_id"], one["waited_ns"]) for one in second["spans"][0]["behind"]] == [(first["id"], 49 * MS)]
