"""Traffic is neither invented nor lost in silence."""

import gc
import json
import time
import weakref
from pathlib import Path
from typing import Any

import pytest

from tensorhop.common.triton_poller import TritonPoller, _describe
from tensorhop_app.intake import intake
from tensorhop_app.structs.wire import Config, ModelStatistics, Snapshot, VersionStatistics
from tensorhop_app.totals import key_table
from tests.support.batches import MS, START_NS, Stub, call, span, tensor
from tests.support.fleet import Running
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Hub, Scope


@pytest.fixture
def service() -> Running:
    return Running(lambda: None)


def polled(url: str = "http://a:1", just_started: bool = False, **requests: int) -> Snapshot:
    versions = {name.removeprefix("v"): VersionStatistics(count) for name, count in requests.items()}
    model = ModelStatistics(Config("onnxruntime"), sum(requests.values()), versions=versions, config_digest="t1")
    return Snapshot(url, "up", None, {"model": model}, just_started)


@pytest.mark.parametrize(("earlier_batches", "counted"), [(1, 2), (0, 5002)])
def test_a_mixins_counters_count_only_if_it_was_heard_from_its_start(
    service: Running, earlier_batches: int, counted: int
) -> None:
    stub = Stub("model")
    stub.sequence, stub.counters["requests"] = earlier_batches, 5000
    for _ in range(2):
        service.serve(stub, 1)
    assert service.requests() == {"model": counted}


@pytest.mark.parametrize(("just_started", "counted"), [(False, 2), (True, 5002)])
def test_tritons_counters_count_only_if_it_has_just_started(service: Running, just_started: bool, counted: int) -> None:
    for snapshot in (
        Snapshot("http://a:1", "down", "refused"),
        polled(just_started=just_started, v1=5000),
        polled(v1=5002),
    ):
        service.hub.add_snapshot(snapshot)
    assert service.requests() == {"model": counted}


@pytest.mark.parametrize(("idle_s", "busy_s", "is_new"), [(0, 0.5, True), (600, 0.5, False), (0, 600, False)])
def test_a_triton_that_was_only_out_of_reach_has_not_just_started(idle_s: float, busy_s: float, is_new: bool) -> None:
    poller = TritonPoller("http://127.0.0.1:1", str)
    poller._unready_at, poller._configs.described = time.time() - 1, {"model": _describe({"name": "model"})}
    batches = [{"compute_infer": {"ns": busy_s * 1e9}}]
    version = {"name": "model", "last_inference": (time.time() - idle_s) * 1000, "batch_stats": batches}
    assert poller._served_since_last_poll(version) == is_new


@pytest.mark.parametrize(("away_s", "in_the_last_minute"), [(600, 100), (50, 1000)])
def test_what_was_served_during_an_outage_is_spread_over_it(
    service: Running, away_s: int, in_the_last_minute: int
) -> None:
    stub = Stub("model")
    service.send(stub)
    service.wait(away_s)
    stub.counters |= {"requests": 1000, "errors": 7}
    service.hub.ingest(stub.batch(sent_ns=START_NS + 100 * MS + away_s * 1000 * MS))
    assert service.requests(window=60) == {"model": in_the_last_minute}
    assert [(node["requests"], node["errors"]) for node in service.hub.graph(Scope())["nodes"]] == [(1000, 7)]


def test_unloading_one_version_does_not_count_the_other_again(service: Running) -> None:
    for snapshot in (polled(v1=700), polled(v1=700, v2=3), polled(v1=701)):
        service.hub.add_snapshot(snapshot)
        service.wait(2)
    assert (service.requests(), service.requests(version="2")) == ({"model": 4}, {"model": 3})
    assert [change["kind"] for change in service.hub.timeline(Scope())["changes"]] == ["seen", "version"]


@pytest.mark.parametrize("new", [0, 3])
def test_a_recording_of_two_tritons_has_only_what_they_served_meanwhile(
    service: Running, tmp_path: Path, new: int
) -> None:
    def poll(more: int) -> None:
        service.hub.add_snapshot(polled("http://a:1", v1=100 + more))
        service.hub.add_snapshot(polled("http://b:1", v1=38_000))

    poll(0)
    with service.hub.subscribe(None) as subscription:
        poll(0)
        poll(new)
        (tmp_path / "recording").write_bytes(subscription.read())
    later = Hub()
    assert later.summary(Scope(later.open_recording(tmp_path / "recording")))["requests"] == new


def crowd(service: Running, name: str, tensors: int, shapes: int) -> None:
    seen = [tensor(f"t{number}", "input", shape=[size]) for number in range(tensors) for size in range(1, shapes + 1)]
    service.send(Stub(name), span(0, 1, seen))
    service.wait(2)


def with_a_round_trip(service: Running) -> dict[str, Any]:
    for batch in GpuTraffic().request():
        service.hub.ingest(batch)
    service.wait(2)
    return service.hub.findings(Scope(window=4))


def test_shapes_and_tensors_are_shed_before_findings_and_it_is_said(
    service: Running, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(key_table, "MAX_KEYS", 1000)
    crowd(service, "few", 5, 5)
    assert service.hub.status(Scope())["shed"] == {}
    for number in range(4):
        crowd(service, f"wide{number}", 150, 5)
    answer = with_a_round_trip(service)
    assert [(f["rule"], f["tensor"]) for f in answer["findings"]] == [("host_round_trip", "X")]
    assert set(service.hub.status(Scope())["shed"]) == {"shapes", "tensors", "batch_sizes"}
    assert "no room" not in answer["verdict"]["text"]
    assert b'tensorhop_shed_total{what="shapes"}' in service.hub.metrics()
    assert sum(entry["cpu"] for entry in service.hub.detail(Scope(), "wide3")["tensors"]) == 750


def test_findings_that_had_no_room_are_neither_ok_nor_fixed(service: Running, monkeypatch: pytest.MonkeyPatch) -> None:
    assert with_a_round_trip(service)["verdict"]["level"] == "warning"
    service.wait(10)
    monkeypatch.setattr(key_table, "MAX_KEYS", 1)
    traffic = GpuTraffic()
    for _ in range(5):
        for batch in traffic.request():
            service.hub.ingest(batch.replace(b'"X"', b'"RENAMED"'))
    service.wait(2)
    answer = service.hub.findings(Scope(window=5))
    assert (answer["findings"], answer["verdict"]["level"], answer["shed"]["findings"] > 0) == ([], "info", True)
    assert "may be missing" in answer["verdict"]["text"]
    comparison = service.hub.compare(Scope(ago=8), Scope(window=5))
    assert (comparison["fixed"], len(comparison["not_exercised"])) == ([], 1)


@pytest.mark.parametrize(("silent_s", "name"), [(20, "new:1"), (5, "other")])
def test_a_new_server_takes_the_place_of_a_silent_one(
    service: Running, monkeypatch: pytest.MonkeyPatch, silent_s: int, name: str
) -> None:
    monkeypatch.setattr(intake, "MAX_SOURCES", 3)
    for number in range(3):
        service.serve(Stub("model", f"pod{number}:1"), 1)
    service.wait(silent_s)
    service.serve(Stub("model", "new:1"), 1)
    assert service.requests(source=name) == {"model": 1}
    assert b'tensorhop_requests_total{model="model"} 4.0' in service.hub.metrics()


def test_a_forgotten_server_leaves_memory_without_the_garbage_collector(service: Running) -> None:
    service.serve(Stub("model", "pod:1"), 1)
    pipeline = weakref.ref(service.hub._live["pod:1"])
    gc.disable()
    try:
        service.wait(3000)
        assert pipeline() is not None
        service.wait(700)
        assert pipeline() is None
    finally:
        gc.enable()


def test_a_batch_out_of_order_makes_up_for_a_first_one_in_mid_life(service: Running) -> None:
    stub = Stub("model")
    stub.counters["requests"] = 7
    first, second = (json.loads(stub.batch(span(0, 1))) for _ in range(2))
    service.hub.ingest(json.dumps(second).encode())
    assert service.requests() == {"model": 1}
    service.hub.ingest(json.dumps(first).encode())
    assert service.requests() == {"model": 9}


@pytest.mark.parametrize("open_at_first", [0, 2])
def test_spans_that_come_before_their_counts_are_not_counted_again(service: Running, open_at_first: int) -> None:
    stub = Stub("model")
    stub.sequence, stub.counters["requests"] = 9, 500
    service.hub.ingest(stub.batch())
    early = json.loads(stub.batch(*(span(0, 1) for _ in range(16 + open_at_first)), counters_lag=True))
    early["counters"]["requests"], stub.counters["requests"] = 504, 516
    service.hub.ingest(json.dumps(early).encode())
    service.hub.ingest(stub.batch())
    assert service.requests() == {"model": 16 + open_at_first}


@pytest.mark.parametrize("in_order", [True, False])
def test_a_request_that_is_open_when_its_mixin_is_first_heard_counts_once(service: Running, in_order: bool) -> None:
    def failing(start_ms: int, end_ms: int) -> dict[str, Any]:
        calls = [call("callee", at_ms, at_ms + 1, expected_spans=0) for at_ms in (start_ms + 1, end_ms - 2)]
        return span(start_ms, end_ms, calls=calls, error="no")

    stub = Stub("model")
    stub.sequence, stub.counters = 9, {"requests": 500, "errors": 50, "calls": {"callee": 700}}
    # It has begun, and made one of its two calls.
    open_one = {"requests": 501, "errors": 50, "calls": {"callee": 701}}
    service.hub.ingest(stub.batch(sent_ns=START_NS + 100 * MS, counters=open_one))
    later = [stub.batch(one) for one in (failing(90, 110), failing(120, 130))]
    for batch in later if in_order else reversed(later):
        service.hub.ingest(batch)
    counted = service.hub.metrics().decode().splitlines()
    assert 'tensorhop_requests_total{model="model"} 2.0' in counted
    assert 'tensorhop_request_errors_total{model="model"} 2.0' in counted
    assert 'tensorhop_bls_calls_total{callee="callee",caller="model"} 4.0' in counted
