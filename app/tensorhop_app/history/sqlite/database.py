"""One SQLite database, with one thread that writes and one that reads. Its methods raise SQLite's errors."""

import os
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec

from tensorhop_app.history.archive import Delivery
from tensorhop_app.history.entry import Entry, int64
from tensorhop_app.history.sqlite.connections import Connections, for_rows
from tensorhop_app.history.sqlite.fact_tables import FactTables
from tensorhop_app.history.sqlite.leaps import Leaps
from tensorhop_app.history.sqlite.search import search_statement
from tensorhop_app.history.sqlite.totals_tables import TotalsTables
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.totals.tiers import DAY_S

MAX_CURSORS = 20_000
MAX_LINKED = 10_000
# Without a share of their own, ordinary traces would be evicted on arrival once pinned ones fill the store.
ORDINARY_SHARE = 0.25
_EVICTION_STEP = 500


class Database:
    def __init__(self, path: Path | None) -> None:
        self.path = path
        self._connections = connections = Connections(path)
        self._writer, self._write_lock = connections.writer, connections.write_lock
        try:
            self.totals, self.facts = TotalsTables(connections), FactTables(connections)
            self.leaps = Leaps(connections)
            self.delivered = self._number("SELECT number FROM delivered")
            self._file = path.stat() if path else None
        except BaseException:
            connections.close()
            raise

    def close(self) -> None:
        self._connections.close()

    def is_gone(self) -> bool:
        """SQLite goes on writing to a file that has been deleted, moved or replaced, and says nothing."""
        try:
            return bool(self.path and self._file and not os.path.samestat(self._file, self.path.stat()))
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def trace(self, trace_id: str) -> bytes | None:
        found = self._read("SELECT view FROM traces WHERE id = ?", [trace_id])
        return zlib.decompress(found[0]) if found else None

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]:
        return msgspec.json.decode(self._read(*search_statement(wanted))[0], type=list[api.TraceRow])

    def oldest_ordinary_ns(self) -> int | None:
        with self._connections.reading() as reader:
            row = reader.execute(
                "SELECT received_ns FROM traces WHERE pinned = 0 ORDER BY stored_ns LIMIT 1"
            ).fetchone()
        return int(row[0]) if row else None

    def cursor(self, process_id: str) -> bytes | None:
        found = self._read("SELECT state FROM cursors WHERE process_id = ?", [process_id])
        return found[0] if found else None

    def write(self, entries: Collection[Entry], now_ns: int) -> None:
        with self._connections.writing():
            for_rows(self._writer, "DELETE FROM traces WHERE id IN (VALUES {})", [(entry.id,) for entry in entries])
            numbered = list(enumerate(entries, self._number("SELECT coalesce(max(seq), 0) + 1 FROM traces")))
            for_rows(
                self._writer,
                "INSERT INTO traces (seq, id, stored_ns, pinned, received_ns, source, request_id, duration_ns,"
                " round_trip, error, row, view) VALUES {}",
                [(seq, e.id, now_ns, e.pinned, *e.searchable, e.row, e.packed) for seq, e in numbered],
            )
            for_rows(
                self._writer,
                "INSERT INTO trace_models (model, seq, received_ns, source, request_id, duration_ns, round_trip,"
                " error, version, model_ns) VALUES {}",
                [
                    (model, seq, *e.searchable_for(model), version, e.model_ns.get(model, 0))
                    for seq, e in numbered
                    for model, version in e.models.items()
                ],
            )

    def deliver(self, number: int, delivery: Delivery, now_ns: int) -> None:
        with self._connections.writing() as writer:
            self.totals.write(writer, delivery)
            self.facts.write(writer, delivery)
            cursors = [(process_id, now_ns, state) for process_id, state in delivery.cursors.items()]
            for_rows(writer, "INSERT OR REPLACE INTO cursors (process_id, stored_ns, state) VALUES {}", cursors)
            writer.execute("UPDATE delivered SET number = ?", [number])
        self.totals.keys.saved(delivery.now_s // DAY_S)

    def mark_linked(self, ids: Collection[str]) -> None:
        """Pins them. For as long as this connection lasts, the size limit takes them after all others."""
        rows = [(trace_id,) for trace_id in ids]
        with self._connections.writing():
            # The plus keeps SQLite from reading every ordinary trace by way of the index on `pinned`.
            for_rows(self._writer, "UPDATE traces SET pinned = 1 WHERE +pinned = 0 AND id IN (VALUES {})", rows)
            for_rows(self._writer, "INSERT OR REPLACE INTO linked (id) VALUES {}", rows)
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

    def _number(self, statement: str) -> int:
        return int(self._writer.execute(statement).fetchall()[0][0])

    def _read(self, statement: str, values: Sequence[object]) -> list[bytes]:
        with self._connections.reading() as reader:
            return [row[0] for row in reader.execute(statement, values).fetchall()]
