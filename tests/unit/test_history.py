"""What every store must do. Each test runs on SQLite and on ClickHouse."""

import random
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from tensorhop_app.history.archive import Archive
from tensorhop_app.history.clickhouse import ClickHouseStore
from tensorhop_app.history.clickhouse import store as clickhouse_store
from tests.support.batches import Stub, call, span, tensor
from tests.support.fleet import DAY_S, Running
from tests.support.gpu_traffic import GpuTraffic
from tests.support.hub import Hub, NotFound, Scope, Store, TraceFilter

HOSTILE = "'; DROP TABLE totals; -- {x:String} %s \\ \t\n\"模型"


@pytest.fixture(params=["sqlite", "clickhouse"])
def open_store(
    request: pytest.FixtureRequest, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> Callable[[], Archive]:
    if request.param == "sqlite":
        return lambda: Store(tmp_path, 100 * DAY_S, 2**28)
    # The tests have a clock of their own, and write when they have moved it.
    monkeypatch.setattr(clickhouse_store, "DELIVER_EVERY_S", 0)
    monkeypatch.setattr(ClickHouseStore, "lag_s", 0)
    url = request.getfixturevalue("clickhouse").new_database()
    return lambda: ClickHouseStore(url, None, 100 * DAY_S)


@pytest.fixture
def service(open_store: Callable[[], Archive]) -> Iterator[Running]:
    with closing(Running(open_store)) as running:
        yield running


def round_trip(service: Running, traffic: GpuTraffic, times: int = 1) -> None:
    for _ in range(times):
        for batch in traffic.request():
            service.hub.ingest(batch)


def test_every_answer_is_the_same_after_a_restart(service: Running) -> None:
    round_trip(service, GpuTraffic(), times=3)
    service.wait()

    def answers() -> list[Any]:
        hub, scope = service.hub, Scope(until=service.now_s)
        graph, detail = hub.graph(scope), hub.detail(scope, "caller", "callee")
        return [graph["nodes"], graph["edges"], detail, hub.findings(scope), hub.summary(scope), hub.timeline(scope)]

    before = answers()
    [finding] = before[3]["findings"]
    assert (finding["rule"], finding["count"], len(finding["examples"])) == ("host_round_trip", 3, 3)
    assert service.hub.status(Scope())["resumed_at"] is None
    service.restart()
    assert answers() == before
    assert service.requests(since=service.hub.status(Scope())["resumed_at"]) == {}
    assert all(service.hub.trace(example)["round_trips"] for example in finding["examples"])
    assert b"tensorhop_requests_total{" not in service.hub.metrics()


def test_a_kill_counts_nothing_twice_and_the_next_batch_makes_up_for_what_it_lost(service: Running) -> None:
    stub = Stub("model")
    stored = service.send(stub, span(0, 1), span(0, 1))
    service.wait()
    service.serve(stub, 3)
    service.restart(cleanly=False)
    assert service.requests() == {"model": 2}
    service.hub.ingest(stored)
    service.serve(stub, 1)
    service.wait()
    assert service.requests() == {"model": 6}


def test_any_window_holds_exactly_the_traffic_of_the_time_that_it_names(service: Running) -> None:
    stub, served, chance = Stub("model"), {}, random.Random(3)
    for gap_s in [9 * DAY_S, 13 * DAY_S, 4 * DAY_S, DAY_S + 5, 70_000, 9000, 2000, 700, 61, 59, 11, 1, 1, 8]:
        served[service.now_s] = 1 + len(served)
        service.serve(stub, served[service.now_s])
        service.wait(gap_s + 0.001)
    edges = [at_s + offset for at_s in served for offset in (0, 1)]
    for _ in range(25):
        since_s, until_s = sorted(chance.sample(sorted(set(edges)), 2))
        graph = service.hub.graph(Scope(since=since_s, until=until_s))
        expected = sum(count for at_s, count in served.items() if graph["since"] <= at_s < graph["until"])
        assert sum(node["requests"] for node in graph["nodes"]) == expected
        if since_s > service.now_s - 900:
            assert (graph["since"], graph["until"], graph["seconds"]) == (since_s, until_s, until_s - since_s)
        if until_s - since_s > 2 * DAY_S:
            assert since_s <= graph["since"] < graph["until"] <= until_s
    timeline = service.hub.timeline(Scope(), "model")
    assert sum(timeline["series"][0]["requests"]) == service.requests()["model"] == sum(served.values())
    assert (timeline["step"], len(timeline["t"])) == (DAY_S, 29)

    service.wait(3 * DAY_S)
    assert service.requests() == {"model": sum(served.values()) - 1}


def test_a_minute_is_sixty_seconds(service: Running) -> None:
    stub = Stub("model")
    for _ in range(10):
        service.serve(stub, 1)
        service.hub.tick()
        service.clock.now_ns += 10 * 10**9
    service.wait(1)
    for ago in (0, 30):
        graph = service.hub.graph(Scope(window=60, ago=ago))
        assert graph["until"] - graph["since"] == 60 and 59 < graph["seconds"] <= 60
    assert service.requests(window=60, ago=30) == {"model": 6}


def test_servers_and_versions_read_together_apart_and_side_by_side(service: Running) -> None:
    for server, version, requests in (("a:1", "1", 1), (HOSTILE, "1", 2), (HOSTILE, HOSTILE, 4)):
        service.serve(Stub(HOSTILE, server, version=version), requests, tensors=[tensor(HOSTILE, "input")])
    service.wait()
    service.restart()
    for scope, requests in [({}, 7), ({"source": HOSTILE}, 6), ({"version": "1"}, 3), ({"version": HOSTILE}, 4)]:
        assert service.requests(**scope) == {HOSTILE: requests}
        assert len(service.hub.traces(Scope(**scope), TraceFilter(model=HOSTILE))["traces"]) == requests
        assert service.hub.detail(Scope(**scope), HOSTILE)["tensors"][0]["cpu"] == requests
    assert service.requests(source="a:1", version=HOSTILE) == {}
    for by, expected in (("source", {"a:1": 1, HOSTILE: 6}), ("version", {"1": 3, HOSTILE: 4})):
        series = service.hub.timeline(Scope(), HOSTILE, by)["series"]
        assert {one[by]: sum(one["requests"]) for one in series} == expected
    with pytest.raises(NotFound):
        service.hub.graph(Scope("b:1"))


def test_the_timeline_of_a_model_and_of_all_clients(service: Running) -> None:
    traffic, since_s = GpuTraffic(), service.now_s
    round_trip(service, traffic, times=2)
    service.wait(2)
    service.send(traffic.caller, span(0, 30, calls=[call("unseen", 1, 2, expected_spans=0)], error="no"))
    service.wait(2)
    scope = Scope(since=since_s - 1, until=since_s + 3)
    [clients], [callee], [unseen] = (service.hub.timeline(scope, m)["series"] for m in (None, "callee", "unseen"))
    assert (clients["requests"], clients["errors"]) == ([2, 0, 1], [0, 0, 1])
    assert [latency and latency["p50"] for latency in clients["latency_ns"]] == [10**7, None, 3 * 10**7]
    assert (callee["requests"], callee["round_trips"], callee["host_bytes"]) == ([2, 0, 0], [2, 0, 0], [2**24, 0, 0])
    assert unseen["requests"] == [0, 0, 1]


def test_loads_versions_and_edits_are_changes(service: Running, monkeypatch: pytest.MonkeyPatch) -> None:
    revision = {"version": "1", "config_digest": "m1", "code_digest": "1"}
    for edit in ({}, {}, {"code_digest": "2"}, {"config_digest": "m2"}, {"version": "2"}):
        revision |= edit
        stubs = [Stub("model", server, **revision) for server in ("a:1", "a:1", "b:1")]
        for stub in stubs:
            service.send(stub)
        service.wait(100)
    service.restart()
    service.send(stubs[0])
    service.send(Stub("model", "new-pod:1", **revision))
    service.wait()
    changes = service.hub.timeline(Scope())["changes"]
    assert [change["kind"] for change in changes] == ["load", "load", "source", "config", "version"]
    assert [change["sources"] for change in changes] == [["a:1", "b:1"]] * 4 + [["a:1", "b:1", "new-pod:1"]]
    assert (changes[-1]["previous_version"], changes[-1]["at"]) == ("1", service.now_s - 101)
    assert service.hub.timeline(Scope(window=150))["changes"] == changes[-1:]
    assert service.hub.timeline(Scope(), "other")["changes"] == []

    assert service.hub.timeline(Scope())["changes_since"] is None
    for module in ("history.local", "views.changes"):
        monkeypatch.setattr(f"tensorhop_app.{module}.MAX_LOADS_READ", 6)
    cut = service.hub.timeline(Scope())
    assert changes[2]["at"] < cut["changes_since"] <= changes[-1]["at"] and len(cut["changes"]) < len(changes)
    assert service.hub.timeline(Scope(window=50))["changes_since"] is None


@pytest.mark.parametrize(
    ("meanwhile", "later"), [({}, []), ({"code_digest": "2"}, ["source"]), ({"version": "3"}, ["version"])]
)
def test_versions_that_a_restarted_service_sees_again_are_no_change(
    service: Running, meanwhile: dict[str, str], later: list[str]
) -> None:
    first, second = (Stub("model", version=version, code_digest="1") for version in "12")
    for stub in (first, second):
        service.send(stub)
        service.wait(100)
    service.restart()
    if meanwhile:
        second = Stub("model", **{"version": "2", "code_digest": "1"} | meanwhile)
        second.sequence = 5
    for stub in (first, second):
        service.send(stub)
        service.wait(2)
    assert [change["kind"] for change in service.hub.timeline(Scope())["changes"]] == ["load", "version", *later]


@pytest.mark.parametrize(
    ("apart_s", "earlier_batches", "kind"), [(3, 5, "seen"), (3, 0, "version"), (300, 5, "version")]
)
def test_versions_that_are_found_running_together_do_not_follow_each_other(
    service: Running, apart_s: int, earlier_batches: int, kind: str
) -> None:
    for version, sequence in ("2", 5), ("1", earlier_batches):
        stub = Stub("model", version=version)
        stub.sequence = sequence
        service.send(stub)
        service.wait(apart_s)
    assert [change["kind"] for change in service.hub.timeline(Scope())["changes"]] == ["seen", kind]


def test_a_finding_is_not_resolved_by_requests_that_all_fail(service: Running) -> None:
    traffic = GpuTraffic()
    round_trip(service, traffic, times=10)
    service.wait(30)
    service.serve(traffic.callee, 40, error="no")
    service.wait(5)
    assert [finding["state"] for finding in service.findings("host_round_trip")] == ["active"]


@pytest.mark.parametrize(
    ("later_requests", "weight", "state"),
    [(40, 1, "resolved"), (5, 1, "active"), (40, 16, "resolved"), (5, 16, "active")],
)
def test_a_finding_that_stops_is_resolved_only_if_traffic_goes_on(
    service: Running, later_requests: int, weight: int, state: str
) -> None:
    traffic, first_s = GpuTraffic(), service.now_s
    for _ in range(2):
        round_trip(service, traffic, times=5)
        service.wait(30)
    service.restart()
    service.serve(traffic.callee, later_requests, weight=weight)
    service.wait(1)
    assert service.findings("host_round_trip")[0]["state"] == "active"  # Its pipeline has not been tried again.
    service.serve(traffic.caller, later_requests, weight=weight, probed=True, tensors=[tensor("X", "input", "gpu:0")])
    service.wait(5)
    answer = service.hub.findings(Scope())
    [finding] = answer["findings"]
    assert (finding["state"], answer["verdict"]["level"]) == (state, "ok" if state == "resolved" else "warning")
    # Each trace ended a second before its batch was sent.
    assert (finding["first_seen"], finding["last_seen"]) == (first_s - 1, first_s + 29)
    assert service.findings("host_round_trip", until=first_s + 31)[0]["state"] == "active"


def test_a_slower_version_on_a_new_pod_is_a_regression_until_it_is_rolled_back(service: Running) -> None:
    def roll_out(pod: str, version: str, ms: float) -> None:
        service.serve(Stub("model", pod, version=version), 40, ms)
        service.wait(2)

    roll_out("old:1", "1", 2)
    service.wait(DAY_S)
    service.restart()
    roll_out("new:1", "2", 18)
    for scope in ({}, {"window": 60}):
        [finding] = service.findings("regression", **scope)
        assert (finding["model"], finding["state"], finding["cost_ns"]) == ("model", "active", 16 * 10**6)
        assert finding["regression"].items() >= {"version": "2", "sources": ["new:1"], "change": "version"}.items()
    service.wait(100)
    roll_out("newer:1", "1", 2)
    assert [finding["state"] for finding in service.findings("regression")] == ["resolved"]


@pytest.mark.parametrize("outage_s", [0, 600])
def test_a_server_has_time_to_return_to_a_restarted_service_before_its_regression_ends(
    service: Running, outage_s: int
) -> None:
    steady = Stub("model", "steady:1")
    for stub, ms in (Stub("model", "a:1"), 2), (Stub("model", "a:1", version="2"), 18), (steady, 2):
        service.serve(stub, 40, ms)
        service.wait(2)
    service.restart()
    service.clock.now_ns += outage_s * 10**9
    states = [service.findings("regression")[0]["state"]]
    for pause_s in (2, 70):
        service.wait(pause_s)
        service.send(steady)
        service.wait()
        states.append(service.findings("regression")[0]["state"])
    assert states == ["active", "active", "resolved"]


def test_a_regression_is_not_resolved_by_other_versions_that_run_beside_it(service: Running) -> None:
    first, slow, third = (Stub("model", version=version) for version in "123")
    for stub, ms in (first, 2), (slow, 18):
        service.serve(stub, 40, ms)
        service.wait(2)
    service.restart()
    service.send(first)
    service.wait(2)
    assert [finding["state"] for finding in service.findings("regression")] == ["active"]
    service.send(third)
    service.wait(100)
    service.serve(slow, 1, 18)
    service.wait(2)
    assert [finding["state"] for finding in service.findings("regression")] == ["active"]


@pytest.mark.parametrize("sort", ["newest", "oldest", "slowest"])
def test_pages_list_every_request_once_while_more_arrive(service: Running, sort: Any) -> None:
    stub = Stub("model")
    for restart in (True, False):
        service.send(stub, *(span(0, 1 + number % 3) for number in range(10)))
        service.wait(2)
        if restart:
            service.restart()
    scope, wanted = Scope(until=service.now_s), TraceFilter(limit=3, sort=sort)
    whole = service.hub.traces(scope, TraceFilter(sort=sort))["traces"]
    pages = [service.hub.traces(scope, wanted)]
    while pages[-1]["next"]:
        service.serve(stub, 1)
        service.hub.tick()
        pages.append(service.hub.traces(scope, wanted, pages[-1]["next"]))
    assert [row for page in pages for row in page["traces"]] == whole and len(whole) == 20
    values = [row["duration_ns" if sort == "slowest" else "received_ns"] for row in whole]
    assert values == sorted(values, reverse=sort != "oldest")


def test_a_search_by_the_start_of_an_id_and_by_one_models_time(service: Running) -> None:
    top, inner = Stub("top"), Stub("inner")
    for request_id, inner_ms in ("job-1", 2), ("job-模%", 80), ("jab", 80):
        made = call("inner", 1, 90)
        entry = span(0, 100, calls=[made], request_id=request_id)
        service.send(top, entry)
        service.send(inner, span(2, 2 + inner_ms, parent=entry, call=made))

    def found(**wanted: Any) -> list[str]:
        return sorted(row["request_id"] for row in service.hub.traces(Scope(), TraceFilter(**wanted))["traces"])

    service.wait(2)
    for _ in ("from memory", "from the store"):
        assert (found(request_id_prefix="job-"), found(request_id_prefix="j%")) == (["job-1", "job-模%"], [])
        assert found(model="inner", max_duration_ns=50_000_000, times_model=True) == ["job-1"]
        assert found(model="inner", max_duration_ns=50_000_000) == []
        service.restart()


def test_a_stored_request_can_be_analysed_again(service: Running, tmp_path: Path) -> None:
    round_trip(service, GpuTraffic())
    service.restart()
    [row] = service.hub.traces(Scope(), TraceFilter(round_trip=True))["traces"]
    (tmp_path / "again").write_bytes(service.hub.trace_recording(row["id"]))
    later = Hub()
    later.open_recording(tmp_path / "again")
    assert later.trace(row["id"])["spans"] == service.hub.trace(row["id"])["spans"]


def test_a_server_that_is_forgotten_keeps_its_history_and_its_place_in_the_metrics(service: Running) -> None:
    stub = Stub("model", "pod:1")
    service.serve(stub, 2)
    service.wait(3601)
    service.wait()
    assert service.hub._history.own_sources() == []
    assert [(source["name"], source["gone"]) for source in service.hub.sources()["sources"]] == [("pod:1", True)]
    assert service.hub.graph(Scope(window=60))["sources"] == []
    service.serve(stub, 1)
    service.wait()
    assert service.requests(source="pod:1") == {"model": 3}
    assert b'tensorhop_requests_total{model="model"} 3.0' in service.hub.metrics()
    assert [source["gone"] for source in service.hub.sources()["sources"]] == [False]


def test_a_search_for_a_models_errors_finds_those_that_its_caller_handled(service: Running) -> None:
    stub = Stub("caller")
    for request_id, error in ("handled", "no"), ("fine", None):
        service.send(
            stub, span(0, 9, calls=[call(HOSTILE, 1, 2, expected_spans=0, error=error)], request_id=request_id)
        )
    service.wait(2)
    service.restart()

    def found(**wanted: Any) -> list[str]:
        return [row["request_id"] for row in service.hub.traces(Scope(), TraceFilter(**wanted))["traces"]]

    assert (found(model=HOSTILE, error=True), found(model=HOSTILE, error=False)) == (["handled"], ["fine"])
    assert found(model="caller", error=True) == found(error=True) == []
