"""One SQLite database, with one thread that writes and one that reads. Its methods raise SQLite's errors."""

import os
import sqlite3
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path

import msgspec

from tensorhop_app.history.sqlite import schema
from tensorhop_app.history.sqlite.entry import Entry, int64, unpack_trace
from tensorhop_app.history.sqlite.search import search_statement
from tensorhop_app.model import api
from tensorhop_app.model.queries import TraceFilter

MAX_CURSORS = 10_000
MAX_LINKED = 10_000
# Without a share of their own, ordinary traces would be evicted on arrival once pinned ones fill the store.
ORDINARY_SHARE = 0.25
_MAX_VARIABLES = 999
_EVICTION_STEP = 500


class Database:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._write_lock = threading.Lock()
        with ExitStack() as connections:
            self._writer = connections.enter_context(closing(_connect(path)))
            _prepare(self._writer)
            if path is None:
                # A database in memory has only one connection, so its reader and writer take turns.
                self._reader, self._read_lock = self._writer, self._write_lock
            else:
                self._reader = connections.enter_context(closing(_connect(path)))
                self._read_lock = threading.Lock()
                # A first read opens the log by its name, which later may be gone or another service's.
                schema.stored_version(self._reader)
            self._file = path.stat() if path else None
            self._connections = connections.pop_all()

    def close(self) -> None:
        self._connections.close()

    def is_gone(self) -> bool:
        """SQLite goes on writing to a file that has been deleted, moved or replaced, and says nothing."""
        try:
            return bool(self.path and self._file and not os.path.samestat(self._file, self.path.stat()))
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def trace(self, trace_id: str) -> api.Trace | None:
        found = self._read("SELECT view FROM traces WHERE id = ?", [trace_id])
        return unpack_trace(found[0]) if found else None

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]:
        return [msgspec.json.decode(row, type=api.TraceRow) for row in self._read(*search_statement(wanted))]

    def cursor(self, process_id: str) -> bytes | None:
        found = self._read("SELECT state FROM cursors WHERE process_id = ?", [process_id])
        return found[0] if found else None

    def write(self, entries: Collection[Entry], cursors: Mapping[str, bytes], now_ns: int) -> None:
        with self._write_lock, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            self._for_rows("DELETE FROM traces WHERE id IN (VALUES {})", [(entry.id,) for entry in entries])
            numbered = list(enumerate(entries, self._number("SELECT coalesce(max(seq), 0) + 1 FROM traces")))
            self._for_rows(
                "INSERT INTO traces (seq, id, stored_ns, pinned, received_ns, source, request_id, duration_ns,"
                " round_trip, error, row, view) VALUES {}",
                [(seq, e.id, now_ns, e.pinned, *e.searchable, e.row, e.view) for seq, e in numbered],
            )
            self._for_rows(
                "INSERT INTO trace_models (model, seq, received_ns, source, request_id, duration_ns, round_trip,"
                " error) VALUES {}",
                [(model, seq, *entry.searchable) for seq, entry in numbered for model in entry.models],
            )
            self._for_rows(
                "INSERT OR REPLACE INTO cursors (process_id, stored_ns, state) VALUES {}",
                [(process_id, now_ns, state) for process_id, state in cursors.items()],
            )

    def mark_linked(self, ids: Collection[str]) -> None:
        """Pins them. For as long as this connection lasts, the size limit takes them after all others."""
        rows = [(trace_id,) for trace_id in ids]
        with self._write_lock, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            # The plus keeps SQLite from reading every ordinary trace by way of the index on `pinned`.
            self._for_rows("UPDATE traces SET pinned = 1 WHERE +pinned = 0 AND id IN (VALUES {})", rows)
            self._for_rows("INSERT OR REPLACE INTO linked (id) VALUES {}", rows)
            self._writer.execute(
                "DELETE FROM linked WHERE rowid IN (SELECT rowid FROM linked ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                [MAX_LINKED],
            )

    def expire(self, before_ns: int) -> bool:
        """Deletes some of what was stored before then, and says whether more is left to delete."""
        with self._write_lock:
            self._writer.execute(
                "DELETE FROM cursors WHERE stored_ns < ? OR rowid IN"
                " (SELECT rowid FROM cursors ORDER BY stored_ns DESC LIMIT -1 OFFSET ?)",
                [int64(before_ns), MAX_CURSORS],
            )
            deleted = self._writer.execute(
                "DELETE FROM traces WHERE seq IN"
                " (SELECT seq FROM traces WHERE pinned IN (0, 1) AND stored_ns < ? LIMIT ?)",
                [int64(before_ns), _EVICTION_STEP],
            )
            return deleted.rowcount == _EVICTION_STEP

    def shrink(self, max_bytes: int) -> bool:
        """Takes one step towards the size limit, and says whether there was one to take."""
        with self._write_lock:
            page_size, pages = self._number("PRAGMA page_size"), self._number("PRAGMA page_count")
            if pages * page_size <= max_bytes:
                return False
            if (pages - self._number("PRAGMA freelist_count")) * page_size > max_bytes:
                return self._evict()
            # executescript, because this pragma frees one page for each step of the statement.
            self._writer.executescript(f"PRAGMA incremental_vacuum({_EVICTION_STEP})")
            return self._number("PRAGMA page_count") < pages

    def _evict(self) -> bool:
        traces = self._number("SELECT count(*) FROM traces")
        ordinary = self._number("SELECT count(*) FROM traces WHERE pinned = 0")
        pinned_first = ordinary <= traces * ORDINARY_SHARE
        oldest = "DELETE FROM traces WHERE seq IN (SELECT seq FROM traces WHERE {} ORDER BY stored_ns LIMIT ?)"
        unlinked = "pinned = 1 AND id NOT IN linked"
        return any(
            self._writer.execute(oldest.format(condition), [min(traces // 50 + 1, _EVICTION_STEP)]).rowcount
            for condition in ((unlinked, "pinned = 0", "pinned = 1") if pinned_first else ("pinned = 0",))
        )

    def _for_rows(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        # Not executemany: it gives up the GIL for each row, and a busy event loop takes 5 ms to hand it back.
        if not rows:
            return
        marks = f"({', '.join('?' * len(rows[0]))})"
        step = _MAX_VARIABLES // len(rows[0])
        for start in range(0, len(rows), step):
            part = rows[start : start + step]
            self._writer.execute(statement.format(", ".join([marks] * len(part))), list(chain.from_iterable(part)))

    def _number(self, statement: str) -> int:
        return int(self._writer.execute(statement).fetchall()[0][0])

    def _read(self, statement: str, values: Sequence[object]) -> list[bytes]:
        with self._read_lock:
            return [row[0] for row in self._reader.execute(statement, values).fetchall()]


def _connect(path: Path | None) -> sqlite3.Connection:
    # Few cached statements: those that insert many rows differ in length and are large.
    connection = sqlite3.connect(
        path or ":memory:", timeout=1, isolation_level=None, check_same_thread=False, cached_statements=16
    )
    # A large statement would spill its journal to a temp folder, and a container with a read-only root has none.
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


def _prepare(connection: sqlite3.Connection) -> None:
    version = schema.stored_version(connection)
    # Writing to a damaged file would spread the damage.
    if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("it fails SQLite's integrity check")
    if version == 0:
        connection.executescript("PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL")
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608"
    )
    schema.migrate(connection, version)
    connection.execute("CREATE TEMP TABLE linked (id TEXT PRIMARY KEY)")
