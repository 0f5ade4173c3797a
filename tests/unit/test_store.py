import os
import random
import resource
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import msgspec
import pytest
from msgspec.structs import replace

from tensorhop_app.history import trace_queue
from tensorhop_app.history.archive import Delivery
from tensorhop_app.history.entry import Storable
from tensorhop_app.history.sqlite import Store, database, leaps, schema
from tensorhop_app.settings import StartupError
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.totals.key_table import KeyTable
from tests.support.answers import answer
from tests.support.hub import Hub, NotFound
from tests.support.wait import until

DAY_S = 86_400
MB = 2**20
TRACE, SPAN, ROUND_TRIP = answer(api.Trace), answer(api.Span), answer(api.RoundTrip)


def view(number, padding=0, **changes):
    fields = {
        "id": f"t{number}",
        "source": "a:8000",
        "model": "entry",
        "models": ["entry", "step"],
        "request_id": "1",
        "start_ns": number,
        "received_ns": number,
        "duration_ns": 1000,
        "spans": [replace(SPAN, instance=os.urandom(padding).hex())],
    }
    return replace(TRACE, **fields | changes)


def deliver_cursor(store, process_id, state):
    store.deliver(Delivery(time.time_ns() // 10**9, KeyTable(), cursors={process_id: state}))


def storable(trace):
    """With the API's answer as its document, as a store of version 1 has it."""
    counts = {"spans": len(trace.spans), "round_trips": len(trace.round_trips)}
    shared = set(api.TraceRow.__struct_fields__) & set(trace.__struct_fields__)
    row = api.TraceRow(**{name: getattr(trace, name) for name in shared} | counts)
    return Storable(row, dict.fromkeys(trace.models, ""), {}, trace)


def got(store, trace_id):
    document = store.get(trace_id)
    return document and msgspec.json.decode(document, type=api.Trace)


def opened(data_dir, max_age_s=DAY_S, max_bytes=64 * MB):
    return closing(Store(data_dir, max_age_s, max_bytes))


def fill(store, views, pinned=False):
    for each in views:
        store.put(storable(each), pinned)
    store.flush()


def ids(store, **wanted):
    return [row.id for row in store.search(TraceFilter(**{"limit": 10**6, **wanted}))]


@pytest.fixture(params=["file", "memory"])
def place(request, tmp_path):
    return tmp_path if request.param == "file" else None


def test_a_trace_is_there_at_once_and_is_replaced_by_its_id(place):
    with opened(place) as store:
        store.put(storable(view(1)), False)
        assert got(store, "t1") == view(1)
        until(lambda: ids(store) == ["t1"])
        replacement = view(1, models=["entry", "late"], round_trips=[ROUND_TRIP])
        fill(store, [replacement])
        assert got(store, "t1") == replacement
        row = api.TraceRow("t1", "a:8000", "entry", "1", 1, 1, 1000, 1, 1, None, False, False)
        assert store.search(TraceFilter(model="late")) == [row]
        assert ids(store, model="step") == []
        assert store.get("t2") is None


def test_closing_writes_what_was_queued(tmp_path):
    with opened(tmp_path) as store:
        store.put(storable(view(1)), False)
        deliver_cursor(store, "process", b"\x00new")
        assert store.get_cursor("process") == b"\x00new"
    with opened(tmp_path) as store:
        assert (got(store, "t1"), store.get_cursor("process"), store.get_cursor("other")) == (view(1), b"\x00new", None)


def test_searches_agree_with_a_plain_filter(place):
    chance = random.Random(7)
    names = ["a", "b", "'; DROP TABLE traces; --", "%", "nul\x00", "模型"]
    views = [
        view(
            number,
            received_ns=received_ns,
            source=chance.choice(names[:3]),
            models=["entry", *chance.sample(names, 2)],
            request_id=chance.choice(names),
            duration_ns=chance.randrange(100),
            error=chance.choice([None, None, "failed"]),
            round_trips=[ROUND_TRIP] * chance.randrange(2),
        )
        for number, received_ns in enumerate(chance.sample(range(1000), 400))
    ]
    filters = {
        "model": (names, lambda v, x: x in v.models),
        "request_id": (names, lambda v, x: v.request_id == x),
        "round_trip": ([True, False], lambda v, x: bool(v.round_trips) == x),
        "error": ([True, False], lambda v, x: bool(v.error) == x),
        "min_duration_ns": (range(100), lambda v, x: v.duration_ns >= x),
        "max_duration_ns": ([0, 50, 10**30], lambda v, x: v.duration_ns <= x),
        "sources": ([(), ("a",), tuple(names[1:3])], lambda v, x: v.source in x),
        "since_ns": (range(1000), lambda v, x: v.received_ns >= x),
        "until_ns": (range(1000), lambda v, x: v.received_ns <= x),
    }
    newest_first = sorted(views, key=lambda v: -v.received_ns)
    with opened(place) as store:
        fill(store, views)
        for _ in range(400):
            wanted = {key: chance.choice(filters[key][0]) for key in chance.sample(list(filters), chance.randrange(4))}
            limit = chance.choice([1, 10, 1000])
            expected = [v.id for v in newest_first if all(filters[key][1](v, x) for key, x in wanted.items())]
            assert ids(store, limit=limit, **wanted) == expected[:limit], wanted


@pytest.mark.parametrize("wanted", [{}, {"model": "a"}, {"request_id": "1"}, {"error": True}, {"round_trip": True}])
def test_a_search_reads_only_an_index_until_it_has_its_rows(wanted):
    statement, values = database.search_statement(TraceFilter(min_duration_ns=5, sources=("a", "b"), **wanted))
    with closing(sqlite3.connect(":memory:")) as connection:
        schema.migrate(connection, 0)
        plan = connection.execute(f"EXPLAIN QUERY PLAN {statement}", values).fetchall()
    [(search, step)] = [(step[1], step[3]) for step in plan if " found " in step[3]]
    assert "COVERING INDEX" in step or "USING PRIMARY KEY (model=?)" in step
    assert "USE TEMP B-TREE FOR ORDER BY" not in [step[3] for step in plan if step[1] == search]


def test_a_trace_that_cannot_be_written_costs_only_itself(place):
    with opened(place) as store:
        fill(store, [view(1), view(2, request_id="\ud800"), view(3, duration_ns=2**63 + 5), view(4, weight=object())])
        assert (ids(store), store.lost, store.status().state) == (["t3", "t1"], 2, "ok")
        assert (ids(store, request_id="\ud800"), store.get("\ud800"), store.status().state) == ([], None, "ok")


def test_a_trace_in_an_unknown_form_is_not_taken_for_damage(tmp_path):
    with opened(tmp_path) as store:
        fill(store, [view(1), view(2, weight="heavy")])
        assert (got(store, "t1"), store.status().state) == (view(1), "ok")
        with pytest.raises(NotFound):
            Hub(store).trace("t2")


def test_a_stuck_writer_fills_a_bounded_queue_and_the_rest_is_counted(monkeypatch):
    monkeypatch.setattr(trace_queue, "MAX_QUEUED_BYTES", 100_000)
    with opened(None) as store:
        with store._flush_lock:
            for number in range(100):
                store.put(storable(view(number, padding=5000)), False)
        store.flush()
        assert 10 <= len(ids(store)) <= 20
        assert len(ids(store)) + store.lost == 100


def test_old_traces_and_cursors_expire_even_when_pinned(place, monkeypatch):
    with opened(place) as store:
        deliver_cursor(store, "old", b"1")
        fill(store, [view(1)])
        fill(store, [view(2)], pinned=True)
        now_ns = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: now_ns() + (DAY_S - 600) * 10**9)
        deliver_cursor(store, "new", b"1")
        fill(store, [view(3)])
        assert ids(store) == ["t3", "t2", "t1"]
        monkeypatch.setattr(time, "time_ns", lambda: now_ns() + (DAY_S + 600) * 10**9)
        monkeypatch.setattr(leaps, "DOUBTED_FOR_S", 0)
        deliver_cursor(store, "new", b"2")
        store.flush()
        assert (ids(store), ids(store, model="step"), store.get_cursor("old")) == (["t3"], ["t3"], None)


def test_cursors_are_bounded_and_the_newest_stay(monkeypatch):
    monkeypatch.setattr(database, "MAX_CURSORS", 3)
    with opened(None) as store:
        for name in "abcde":
            deliver_cursor(store, name, b"1")
            store.flush()
        assert [name for name in "abcde" if store.get_cursor(name)] == ["c", "d", "e"]


def settled(store):
    """Eviction works for a limited time in each flush."""
    until(lambda: store.flush() or not store._database.shrink(store._max_bytes))
    return ids(store)


def test_the_size_limit_evicts_the_oldest_ordinary_traces_first(tmp_path):
    with opened(tmp_path, max_bytes=MB) as store:
        fill(store, (view(number, padding=2000) for number in range(20)), pinned=True)
        fill(store, (view(number, padding=2000) for number in range(20, 2000)))
        kept = settled(store)
        assert 150 < len(kept) < 500
        assert kept == [f"t{number}" for number in [*range(1999, 2019 - len(kept), -1), *range(19, -1, -1)]]
        assert store.lost == 0
    assert (tmp_path / "traces.sqlite").stat().st_size <= MB


def test_pinned_traces_leave_room_for_ordinary_ones(place):
    with opened(place, max_bytes=MB) as store:
        fill(store, (view(number, padding=2000, error="failed") for number in range(1000)), pinned=True)
        fill(store, (view(number, padding=2000) for number in range(1000, 2000)))
        kept = settled(store)
        assert {"t1999", "t999"} <= set(kept)
        assert len(ids(store, error=False)) / len(kept) == pytest.approx(0.25, abs=0.05)


WRITER = """
import itertools, pathlib, sys, time
from tensorhop_app.history.sqlite import Store
from tests.unit.test_store import storable, view
store = Store(pathlib.Path(sys.argv[1]), 1e6, 1e9)
for number in itertools.count():
    store.put(storable(view(number, padding=1000)), False)
    print(number, flush=True)
    time.sleep(0.005)
"""


def test_kill_9_keeps_everything_older_than_two_seconds(tmp_path, pytestconfig):
    command = [sys.executable, "-c", WRITER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=pytestconfig.rootpath) as writer:
        put = [int(writer.stdout.readline()) for _ in range(500)]
        writer.kill()
    # Two seconds of the writer's own sleeps, which leaves out any time for which the machine held it up.
    due = {f"t{number}" for number in put[:-400]}
    with opened(tmp_path) as store:
        assert store.status().state == "ok"
        assert due and due <= set(ids(store))


def test_a_failed_write_is_reported_deletes_nothing_and_ends_when_there_is_room(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    with opened(tmp_path) as store:
        fill(store, [view(1)])
        resource.setrlimit(resource.RLIMIT_FSIZE, ((tmp_path / "traces.sqlite-wal").stat().st_size, before[1]))
        try:
            deliver_cursor(store, "process", b"state")
            fill(store, [view(2), view(3)])
            status, kept = store.status(), ids(store)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert status.state == "failed"
        assert str(tmp_path) in status.message and "the limit on a file's size" in status.message
        assert (kept, store.lost) == (["t1"], 2)
        fill(store, [view(4)])
        assert (ids(store), store.status()) == (["t4", "t1"], api.StoreState("ok", None))
    with opened(tmp_path) as store:
        assert store.get_cursor("process") == b"state"


def overwrite(path, offset, length):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * length)


def another_programs(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs (x)")


DAMAGE = {
    "header": lambda path: overwrite(path, 0, 100),
    "schema": lambda path: overwrite(path, 7000, 500),
    "middle": lambda path: overwrite(path, 40 * 8192, 8192 * 3),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "foreign": another_programs,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_left_alone_and_traces_go_to_memory(tmp_path, damage):
    path = tmp_path / "traces.sqlite"
    with opened(tmp_path) as store:
        fill(store, (view(number, padding=1000) for number in range(500)))
    DAMAGE[damage](path)
    damaged = path.read_bytes()
    with opened(tmp_path) as store:
        assert store.status().state == "failed"
        assert f"{path} is damaged" in store.status().message
        fill(store, [view(900)])
        assert ids(store) == ["t900"]
    assert path.read_bytes() == damaged


def test_damage_while_open_is_noticed_and_nothing_raises(tmp_path):
    path = tmp_path / "traces.sqlite"
    with opened(tmp_path) as store:
        fill(store, (view(number, padding=1000) for number in range(500)))
    with opened(tmp_path) as store:
        size = path.stat().st_size
        overwrite(path, 8192, size - 8192)
        assert store.get("t5") is None
        assert "is damaged" in store.status().message
        fill(store, [view(900)])
        assert ids(store) == ["t900"]
    assert path.stat().st_size == size


NEXT_STEP = "ALTER TABLE traces ADD COLUMN note TEXT; UPDATE traces SET note = 'migrated ' || id"
BREAKS = "UPDATE traces SET id = NULL"


def read(data_dir, statement):
    with closing(sqlite3.connect(data_dir / "traces.sqlite")) as connection:
        return connection.execute(statement).fetchall()


def test_an_older_store_is_migrated_and_a_newer_one_refused_by_name(tmp_path, monkeypatch):
    today = len(schema.MIGRATIONS)
    with opened(tmp_path) as store:
        fill(store, [view(1)])
    assert read(tmp_path, "PRAGMA user_version") == [(today,)]

    with monkeypatch.context() as next_release:
        next_release.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, NEXT_STEP))
        for _ in range(2):
            with opened(tmp_path) as store:
                assert (got(store, "t1"), store.status().state) == (view(1), "ok")
    assert read(tmp_path, "SELECT note FROM traces") == [("migrated t1",)]

    newer = (tmp_path / "traces.sqlite").read_bytes()
    for _ in range(2):
        with pytest.raises(StartupError, match=f"traces.sqlite has store version {today + 1}, .* version {today}: "):
            opened(tmp_path)
    assert (tmp_path / "traces.sqlite").read_bytes() == newer


def test_a_failed_migration_leaves_the_older_store_whole(tmp_path, monkeypatch):
    with opened(tmp_path) as store:
        fill(store, [view(1)])
    with monkeypatch.context() as next_release:
        next_release.setattr(schema, "MIGRATIONS", (*schema.MIGRATIONS, "DELETE FROM trace_models", BREAKS))
        with opened(tmp_path) as store:
            assert store.status().state == "failed"
    with opened(tmp_path) as store:
        assert (got(store, "t1"), ids(store, model="step")) == (view(1), ["t1"])


def test_one_service_at_a_time_uses_a_directory(tmp_path):
    with opened(tmp_path) as store:
        with pytest.raises(StartupError, match=f"Another tensorhop is using {tmp_path}"):
            opened(tmp_path)
        fill(store, [view(1)])
    with opened(tmp_path) as store:
        assert ids(store) == ["t1"]


def test_a_directory_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(StartupError, match="pass a --data-dir that this user can write to"):
        opened(tmp_path / "file" / "below")
