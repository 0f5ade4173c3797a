"""Each fault of the store's surroundings gets its own true message, or does no harm."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tensorhop_app.structs import api
from tests.support.batches import Stub, span
from tests.support.service import Service
from tests.support.wait import until
from tests.unit.test_store import fill, got, ids, opened, view

OK = api.StoreState("ok", None)


def test_large_writes_need_no_temp_folder_and_a_deleted_data_folder_shows(tmp_path: Path) -> None:
    temp, data = tmp_path / "temp", tmp_path / "data"
    temp.mkdir()
    # SQLite unlinks a temp file as soon as it has made it, which only the folder's time shows.
    untouched_ns, stub = temp.stat().st_mtime_ns, Stub("model")
    with Service(["--max-store-mb", 1], env={"SQLITE_TMPDIR": temp}, data_dir=data) as service:
        for _ in range(2):
            service.http.post("/api/v1/events", content=stub.batch(*(span(0, 1) for _ in range(2000))))
            with closing(sqlite3.connect(data / "traces.sqlite")) as other:
                until(lambda: other.execute("SELECT max(seq) FROM traces").fetchone() == (2000 * stub.sequence,))
        assert (temp.stat().st_mtime_ns, service.metric("tensorhop_store_up")) == (untouched_ns, 1)

        shutil.rmtree(data)
        until(lambda: service.metric("tensorhop_store_up") == 0)
        assert "has been deleted" in service.get("/api/v1/status")["store"]["message"]
        assert service.log_text().count("has been deleted") == 1


def test_a_store_whose_folder_was_deleted_leaves_its_successor_alone(tmp_path: Path) -> None:
    data = tmp_path / "data"
    with opened(data) as old:
        fill(old, [view(1)])
        shutil.rmtree(data)
        with opened(data) as new:
            fill(new, [view(2)])
            fill(old, [view(3)])
            assert (ids(old), old.status().state) == (["t3", "t1"], "failed")
            old.close()
            fill(new, [view(4)])
            assert new.status() == OK
    with opened(data) as again:
        assert ids(again) == ["t4", "t2"]


@pytest.mark.parametrize("arriving", [[], [view(1)]], ids=["idle", "busy"])
def test_a_lock_is_named_loses_nothing_and_ends_by_itself(tmp_path: Path, arriving: list[api.Trace]) -> None:
    with opened(tmp_path) as store:
        with store._flush_lock:
            store._database._writer.execute("PRAGMA busy_timeout = 10")
        with closing(sqlite3.connect(tmp_path / "traces.sqlite")) as other:
            other.execute("BEGIN IMMEDIATE")
            fill(store, arriving)
            assert "is locked by another program" in store.status().message
            assert "space" not in store.status().message
            assert [got(store, trace.id) for trace in arriving] == arriving
        store.flush()
        assert (ids(store), store.lost, store.status()) == ([trace.id for trace in arriving], 0, OK)


def test_a_lock_at_the_start_is_named(tmp_path: Path) -> None:
    with closing(sqlite3.connect(tmp_path / "traces.sqlite")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with opened(tmp_path) as store:
            assert "is locked by another program" in store.status().message


@pytest.mark.parametrize(
    ("cause", "problem", "remedy"),
    [
        ("PRAGMA max_page_count = 1", "is on a full disk", "free some space"),
        ("PRAGMA query_only = 1", "is read-only", "let this user write"),
        ("DROP TABLE trace_models", "cannot be written (no such table", "undo any change"),
    ],
)
def test_other_faults_are_told_apart(tmp_path: Path, cause: str, problem: str, remedy: str) -> None:
    with opened(tmp_path) as store:
        with store._flush_lock:
            store._database._writer.execute(cause)
        fill(store, [view(1, padding=100_000)])
        assert problem in store.status().message and remedy in store.status().message
        assert store.lost == 1
