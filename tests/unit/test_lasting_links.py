"""A request that someone may hold a link to is stored, also when the store has no room for ordinary ones."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from tensorhop_app.history import trace_queue
from tests.support.batches import MS, Clock, Stub, call, span
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Hub, Scope, Store, TraceFilter
from tests.support.service import Service
from tests.support.wait import until

MORE_THAN_MEMORY_HOLDS = 6000


def flood(service: Service, stub: Stub) -> None:
    starts_ms = (10 * stub.sequence + number / 1000 for number in range(MORE_THAN_MEMORY_HOLDS))
    spans = [span(start_ms, start_ms + 1) for start_ms in starts_ms]
    service.http.post("/api/v1/events", content=stub.batch(*spans)).raise_for_status()
    until(lambda: listed(service, limit=1) == [spans[-1]["id"]])


def listed(service: Service, **filters: Any) -> list[str]:
    return [row["id"] for row in service.get("/api/v1/traces", **filters)["traces"]]


def broken(service: Service, ids: list[str]) -> list[str]:
    assert ids
    return [each for each in ids if service.http.get(f"/traces/{each}").status_code != 200]


def test_what_was_listed_opens_after_a_clean_restart(tmp_path: Path) -> None:
    stub = Stub("busy")
    with Service(data_dir=tmp_path) as service:
        flood(service, stub)
        on_a_paused_page = listed(service)
        flood(service, stub)
        latest = listed(service)
        service.stop()
        service.start()
        assert listed(service) == latest
        assert broken(service, on_a_paused_page + latest) == []
        assert service.metric("tensorhop_dropped_spans_total") == 0


def test_what_was_opened_or_cited_opens_after_kill_9(tmp_path: Path) -> None:
    with Service(data_dir=tmp_path) as service:
        flood(service, Stub("busy"))
        opened = listed(service)[-20:]
        assert broken(service, opened) == []
        GpuTraffic().post(service.http)
        cited = until(lambda: service.get("/api/v1/findings")["findings"])[0]["examples"]
        with closing(sqlite3.connect(tmp_path / "traces.sqlite")) as file:
            until(lambda: {*opened, *cited} <= {stored for (stored,) in file.execute("SELECT id FROM traces")})
        service.kill()
        service.start()
        assert broken(service, opened + cited) == []


@pytest.fixture
def store(tmp_path: Path) -> Iterator[Store]:
    with closing(Store(tmp_path, 3600, 2**20)) as opened:
        yield opened


def send(hub: Hub, *batches: bytes) -> None:
    for batch in batches:
        hub.ingest(batch)
    hub.tick()


def test_a_request_opened_while_incomplete_is_stored_again_when_whole(
    store: Store, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(trace_queue, "_ORDINARY_SHARE", 0)
    clock = Clock()
    hub, outer = Hub(store, clock=clock), span(0, 5, calls=[bls := call("callee", 1, 4)])
    send(hub, Stub("caller").batch(outer))
    clock.now_ns += 1000 * MS
    hub.tick()
    assert hub.trace(outer["id"])["incomplete"] and Hub(store).trace(outer["id"])["incomplete"]
    send(hub, Stub("callee").batch(span(2, 3, parent=outer, call=bls)))
    assert len(Hub(store).trace(outer["id"])["spans"]) == 2


def test_a_flood_of_errors_evicts_neither_what_was_opened_nor_what_is_cited(store: Store) -> None:
    hub, stub = Hub(store, clock=Clock()), Stub("busy")
    send(hub, stub.batch(opened := span(0, 1)), *GpuTraffic().request())
    store.flush()
    Hub(store).trace(opened["id"])
    send(hub, stub.batch(*(span(0, 1, error="failed") for _ in range(3000))))
    until(lambda: store.flush() or len(store.search(TraceFilter(limit=3000))) < 1500)
    [[cited]] = [one["examples"] for one in hub.findings(Scope())["findings"] if one["rule"] == "host_round_trip"]
    assert store.get(opened["id"]) and store.get(cited)
