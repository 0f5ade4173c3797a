"""A wrong clock deletes nothing, and time that has really passed still does. tests/triton has it with a real server."""

import sqlite3
import time
from contextlib import closing

import pytest

from tensorhop_app.clock import SteadyClock
from tensorhop_app.history.clickhouse import ClickHouseStore
from tensorhop_app.history.clickhouse import store as clickhouse_store
from tests.support.batches import Stub
from tests.support.fleet import DAY_S, SECOND_NS, Running
from tests.support.hub import Scope, Store, TraceFilter

WRONG_S = 40 * DAY_S


@pytest.fixture
def service(tmp_path):
    with closing(Running(lambda: Store(tmp_path, 3 * DAY_S, 2**28))) as running:
        yield running


@pytest.fixture(params=["sqlite", "clickhouse"])
def either(request, monkeypatch):
    if request.param == "sqlite":
        yield request.getfixturevalue("service")
        return
    monkeypatch.setattr(clickhouse_store, "DELIVER_EVERY_S", 0)
    monkeypatch.setattr(ClickHouseStore, "lag_s", 0)
    url = request.getfixturevalue("clickhouse").new_database()
    with closing(Running(lambda: ClickHouseStore(url, None, 3 * DAY_S))) as running:
        yield running


def sql(folder, statement, *values):
    with closing(sqlite3.connect(folder / "traces.sqlite")) as connection, connection:
        return connection.execute(statement, values).fetchall()


def stored_ids(service):
    return {row.request_id for row in service.store.search(TraceFilter())}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("wrong_s", [WRONG_S, -WRONG_S])
def test_hours_of_a_wrong_clock_cost_nothing_from_before_or_after(either, wrong_s, restarts):
    service, stub = either, Stub("model")
    began_s = service.now_s
    service.serve(stub, 3, request_id="before")
    service.wait(20)
    for step_s, request_id in ((wrong_s, "meanwhile"), (-wrong_s, "after")):
        if restarts:
            service.restart()
        service.clock.now_ns += step_s * SECOND_NS
        service.wait()
        service.serve(stub, 2, request_id=request_id, error="it broke")
        service.wait(20)
        service.wait(7200 if request_id == "meanwhile" else 20)
    # The batch is sent again to a service that knows only from the store that it has been counted.
    last = service.send(stub)
    service.serve(stub, 1, request_id="last")
    service.wait()
    service.restart()
    service.hub.ingest(last)
    service.serve(stub, 1, request_id="last")
    service.wait()
    assert service.requests() == {"model": 7}
    assert service.requests(window=600) == {"model": 4}
    assert service.requests(since=began_s - 3600, until=began_s + 3600) == {"model": 3}
    assert stored_ids(service) == {"before", "meanwhile", "after", "last"}
    assert [source["gone"] for source in service.hub.sources()["sources"]] == [False]
    [finding] = service.findings("failing_requests")
    assert service.now_s - 600 < finding["last_seen"] <= service.now_s


def test_what_was_stored_under_a_clock_that_ran_ahead_expires_in_its_time(service):
    service.wait()
    service.wait(WRONG_S)
    service.serve(Stub("model"), 1, request_id="meanwhile")
    service.wait()
    service.wait(-WRONG_S)
    for days, left in ((1, {"meanwhile"}), (1, {"meanwhile"}), (2, {"meanwhile"}), (1, set())):
        service.wait(days * DAY_S)
        assert stored_ids(service) == left


@pytest.mark.parametrize("restarts", [False, True])
def test_a_real_pause_hides_old_totals_at_once_and_deletes_all_a_day_later(service, tmp_path, restarts):
    service.serve(Stub("model"), 3, request_id="old")
    service.wait()
    service.wait(WRONG_S)
    assert service.requests() == {} and sql(tmp_path, "SELECT 1 FROM periods") and stored_ids(service) == {"old"}
    if restarts:
        service.restart()
    service.wait(DAY_S)
    assert sql(tmp_path, "SELECT 1 FROM periods") == [] and stored_ids(service) == set()


def test_a_store_that_a_wrong_clock_had_ended_keeps_totals_again(service, tmp_path):
    service.wait()
    sql(tmp_path, "UPDATE tiers SET since_s = ? WHERE length_s = ?", (service.now_s // DAY_S + 10) * DAY_S, DAY_S)
    service.restart()
    service.serve(Stub("model"), 2)
    service.wait(20)
    service.wait(20)
    assert service.requests() == {"model": 2}
    assert service.hub.status(Scope())["history_since"] < service.now_s


def test_the_services_clock_takes_a_step_once_that_has_lasted_a_minute(monkeypatch):
    host = {"steady": 0, "ahead": 10**9}
    monkeypatch.setattr(time, "monotonic_ns", lambda: host["steady"] * SECOND_NS)
    monkeypatch.setattr(time, "time_ns", lambda: int((host["steady"] + host["ahead"]) * SECOND_NS))
    clock = SteadyClock()

    def ahead_at(steady, ahead):
        host.update(steady=steady, ahead=10**9 + ahead)
        return clock() / SECOND_NS - steady - 10**9

    readings = [(1, 0.5), (2, 900), (61, 900), (62, 0), (63, 900), (100, -900), (159, -900), (160, -900)]
    assert [ahead_at(*reading) for reading in readings] == [0.5, 0.5, 0.5, 0, 0, 0, 0, -900]
