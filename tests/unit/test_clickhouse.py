"""What only a shared store that can be away must do. test_history.py has what every store must."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from clickhouse_connect.driver.exceptions import DatabaseError

from tensorhop_app.history import backlog, trace_queue
from tensorhop_app.history.clickhouse import ClickHouseStore, schema, server
from tensorhop_app.history.clickhouse import store as store_module
from tensorhop_app.settings import Settings, StartupError
from tensorhop_app.structs.queries import Unavailable
from tests.support.batches import Stub, span
from tests.support.clickhouse import ClickHouse
from tests.support.fleet import DAY_S, Running, tomorrow
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Scope, TraceFilter
from tests.support.service import Service
from tests.support.wait import until, until_equal


@pytest.fixture
def start(clickhouse: ClickHouse, monkeypatch: pytest.MonkeyPatch) -> Iterator[Callable[[], Running]]:
    """Starts one more service on one database."""
    monkeypatch.setattr(store_module, "DELIVER_EVERY_S", 0)
    url, clock = clickhouse.new_database(), tomorrow()
    with ExitStack() as services:
        yield lambda: services.enter_context(closing(Running(lambda: ClickHouseStore(url, None, DAY_S), clock)))


def test_two_services_show_the_same_fleet(start: Callable[[], Running]) -> None:
    one, other = start(), start()
    for batch in GpuTraffic("a:1").request():
        one.hub.ingest(batch)
    other.serve(Stub("caller", "b:1"), 3)
    for service in (one, other):
        service.wait()
    for read in ("graph", "findings", "summary", "timeline", "status"):
        assert getattr(one.hub, read)(Scope()) == getattr(other.hub, read)(Scope()), read
    assert one.hub.sources() == other.hub.sources()
    assert other.requests() == {"caller": 4, "callee": 1}
    assert [instance["source"] for instance in other.hub.status(Scope())["instances"]] == ["a:1", "a:1", "b:1"]
    [example] = other.findings("host_round_trip")[0]["examples"]
    assert other.hub.trace(example) == one.hub.trace(example)
    assert b'tensorhop_requests_total{model="caller"} 3.0' in other.hub.metrics()


@pytest.mark.parametrize(("in_doubt_for_s", "dropped"), [(1800, {}), (0.5, {"history": 3})])
def test_an_insert_that_got_no_answer_counts_once(
    start: Callable[[], Running],
    clickhouse: ClickHouse,
    monkeypatch: pytest.MonkeyPatch,
    in_doubt_for_s: float,
    dropped: dict[str, int],
) -> None:
    service, stub = start(), Stub("model")
    service.wait()
    with clickhouse.fault("unanswered"):
        service.serve(stub, 3)
        service.wait()
        service.wait()
        # The store's own thread connects again, and all is well until its insert has failed too.
        until_equal(lambda: service.hub.status(Scope())["store"]["state"], "failed")
        monkeypatch.setattr(store_module, "IN_DOUBT_FOR_S", in_doubt_for_s)
        until(lambda: not dropped or service.wait() or service.store.lost_totals)
        monkeypatch.setattr(store_module, "IN_DOUBT_FOR_S", 1800)
    # The same numbers again are no retry.
    service.serve(stub, 3)
    service.wait()
    service.wait()
    assert (service.requests(), service.hub.status(Scope())["dropped"]) == ({"model": 6}, dropped)


def test_an_outage_buffers_within_a_bound_and_counts_what_it_loses(
    start: Callable[[], Running], clickhouse: ClickHouse, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(backlog, "MAX_BYTES", 5000)
    monkeypatch.setattr(trace_queue, "MAX_QUEUED_BYTES", 20_000)
    with clickhouse.fault("down"):
        service, stub = start(), Stub("model")
        for _ in range(20):
            service.serve(stub, 2)
            service.wait(2)
        status = service.hub.status(Scope())
        assert (status["store"]["state"], len(status["instances"])) == ("failed", 1)
        assert clickhouse.url in status["store"]["message"]
        assert len(service.hub.traces(Scope(), TraceFilter())["traces"]) == 40
        assert b"tensorhop_store_up 0" in service.hub.metrics()
        with pytest.raises(Unavailable):
            service.hub.graph(Scope())
    service.wait()
    status, kept = service.hub.status(Scope()), service.requests()["model"]
    assert status["store"]["state"] == "ok" and 4 <= kept <= 20
    assert kept + status["dropped"]["history"] == 40
    assert len(service.store.search(TraceFilter())) + status["dropped"]["store"] == 40


def test_a_server_that_takes_no_writes_can_still_be_read(start: Callable[[], Running], clickhouse: ClickHouse) -> None:
    service, stub = start(), Stub("model")
    service.serve(stub, 1)
    service.wait()
    with clickhouse.fault("read_only"):
        service.serve(stub, 2)
        service.wait()
        assert "READONLY" in service.hub.status(Scope())["store"]["message"]
        assert service.requests() == {"model": 1}
    service.wait()
    assert (service.requests(), service.hub.status(Scope())["store"]["state"]) == ({"model": 3}, "ok")


def test_ingest_goes_on_while_reads_wait_and_the_password_is_never_shown(clickhouse: ClickHouse) -> None:
    url, stub = clickhouse.new_database().replace("//", "//user:hunter2@"), Stub("model")
    with Service(["--clickhouse", url]) as service, ThreadPoolExecutor() as pool:
        service.http.post("/api/v1/events", content=stub.batch(span(0, 1))).raise_for_status()
        with clickhouse.fault("frozen"):
            reads = [pool.submit(service.http.get, "/api/v1/graph") for _ in range(5)]
            for _ in range(20):
                service.http.post("/api/v1/events", content=stub.batch(span(0, 1))).raise_for_status()
            assert service.metric("tensorhop_requests_total") == 21
            assert not any(read.done() for read in reads)
        assert {read.result().status_code for read in reads} == {200}
        with clickhouse.fault("down"):
            refusal = service.http.get("/api/v1/graph")
            said = refusal.text + service.get("/api/v1/status")["store"]["message"] + service.log_text()
        assert refusal.status_code == 503 and "hunter2" not in said


def test_clickhouse_itself_ends_a_query_that_takes_too_long(
    clickhouse: ClickHouse, monkeypatch: pytest.MonkeyPatch
) -> None:
    with closing(server.Server(clickhouse.new_database(), None)) as connection:
        connection.connect()
        assert connection.rows("SELECT sum(number) FROM numbers(10)", {}, tuple[int]) == [(45,)]
        # The socket keeps the longer timeout with which it connected.
        monkeypatch.setattr(server, "_ANSWER_S", 0.1)
        with pytest.raises(DatabaseError, match="TIMEOUT_EXCEEDED"):
            connection.rows("SELECT sum(number) FROM system.numbers", {}, tuple[int])


def test_the_tables_of_a_later_release_are_refused_by_name(
    start: Callable[[], Running], monkeypatch: pytest.MonkeyPatch
) -> None:
    with monkeypatch.context() as later_release:
        later_release.setattr(schema, "VERSION", 7)
        start()
    with pytest.raises(StartupError, match="has schema version 7, and this tensorhop reads up to version 1"):
        start()


@pytest.mark.parametrize("given", [{"clickhouse_url": "ch:9000"}, {"clickhouse_url": "http://ch", "data_dir": Path()}])
def test_settings_that_cannot_work_stop_the_start(given: dict[str, str]) -> None:
    with pytest.raises(StartupError, match="--clickhouse"):
        Settings(**given).check()


def test_the_schema_for_a_cluster_is_the_same_one_and_parses(clickhouse: ClickHouse) -> None:
    text = (Path(__file__).parents[2] / "deploy/clickhouse/cluster.sql").read_text()
    statements = text.partition("\n\n")[2].removesuffix(";\n").split(";\n\n")
    assert statements == schema.statements("tensorhop", cluster=True)
    assert all("CreateQuery" in clickhouse.sql(f"EXPLAIN AST {statement}") for statement in statements)
