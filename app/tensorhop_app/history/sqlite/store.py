"""The store as the service sees it: writes never wait, and once it is open nothing raises."""

import logging
import sqlite3
import threading
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from tensorhop_app.history.sqlite.database import MAX_CURSORS, Database
from tensorhop_app.history.sqlite.directory import DATABASE_NAME, claim
from tensorhop_app.history.sqlite.entry import Entry, int64, unpack_trace
from tensorhop_app.history.sqlite.schema import NewerSchema
from tensorhop_app.model import api
from tensorhop_app.model.queries import TraceFilter
from tensorhop_app.settings import StartupError

WRITE_EVERY_S = 0.25
MAX_QUEUED_BYTES = 32 * 2**20
_TIDY_FOR_S = 0.25
_CLOSE_WITHIN_S = 10

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass
class _Queue:
    entries: dict[str, Entry] = field(default_factory=dict)
    cursors: dict[str, bytes] = field(default_factory=dict)
    size: int = 0


class Store:
    """Opening raises StartupError for a directory that is in use or unwritable, and for a newer version's store."""

    def __init__(self, data_dir: Path | None, max_age_s: float, max_bytes: float) -> None:
        self.lost = 0  # spans of the traces that could not be written
        self._max_age_ns = int64(max_age_s * 1e9)
        self._max_bytes = int64(max_bytes)
        self._path = data_dir / DATABASE_NAME if data_dir else None
        # The first lasts until a restart, the second until a write succeeds.
        self._abandoned: str | None = None
        self._unwritable: str | None = None
        self._queued, self._being_written = _Queue(), _Queue()
        self._lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._closing = threading.Event()
        with ExitStack() as resources:
            self._database = self._open(resources)
            self._resources = resources.pop_all()
        self._thread = threading.Thread(target=self._keep_writing, name="tensorhop-store", daemon=True)
        self._thread.start()

    def put(self, trace: api.Trace, pinned: bool) -> None:
        try:
            entry = Entry.of(trace, pinned)
        except (TypeError, ValueError, OverflowError):
            log.debug("A trace could not be encoded", exc_info=True)
            entry = None
        with self._lock:
            if entry is None or self._queued.size + entry.size > MAX_QUEUED_BYTES or self._closing.is_set():
                self.lost += len(trace.spans) or 1
            else:
                self._queued.entries[entry.id] = entry
                self._queued.size += entry.size

    def get(self, id: str) -> api.Trace | None:
        with self._lock:
            entry = self._queued.entries.get(id) or self._being_written.entries.get(id)
        return unpack_trace(entry.view) if entry else self._read(lambda database: database.trace(id))

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]:
        """Finds what has been written, which leaves out the last quarter of a second."""
        return self._read(lambda database: database.search(wanted)) or []

    def put_cursor(self, process_id: str, state: bytes) -> None:
        with self._lock:
            cursors = self._queued.cursors
            if process_id in cursors or len(cursors) < MAX_CURSORS:
                cursors[process_id] = state

    def get_cursor(self, process_id: str) -> bytes | None:
        with self._lock:
            state = self._queued.cursors.get(process_id, self._being_written.cursors.get(process_id))
        return state if state is not None else self._read(lambda database: database.cursor(process_id))

    def status(self) -> api.StoreState:
        message = self._abandoned or self._unwritable
        return api.StoreState("failed" if message else "ok", message)

    def flush(self) -> None:
        """Writes what is queued and applies the limits, in the calling thread."""
        with self._flush_lock:
            with self._lock:
                self._being_written, self._queued = self._queued, _Queue()
            database = self._database
            try:
                self._write(database, self._being_written)
                # Nothing is deleted to make room on a full disk: the user chose these limits, not the disk's.
                if not self._unwritable:
                    self._tidy(database)
            except Exception as error:
                self._failed(database, error)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_WITHIN_S)
        # A writer stuck on a dead disk still holds its connection.
        if not self._thread.is_alive():
            self._resources.close()

    def _open(self, resources: ExitStack) -> Database:
        try:
            if self._path:
                resources.enter_context(claim(self._path.parent))
            database = Database(self._path)
        except NewerSchema as error:
            raise StartupError(f"{self._path} {error}: upgrade tensorhop, or pass another --data-dir.") from None
        except (sqlite3.Error, OSError, UnicodeError) as error:
            database = self._abandon(error)
        resources.callback(database.close)
        return database

    def _keep_writing(self) -> None:
        while not self._closing.wait(WRITE_EVERY_S):
            self.flush()
        self.flush()

    def _write(self, database: Database, queue: _Queue) -> None:
        if not (queue.entries or queue.cursors):
            return
        try:
            database.write(queue.entries.values(), queue.cursors, time.time_ns())
        except Exception:
            with self._lock:
                self.lost += sum(entry.spans for entry in queue.entries.values())
                if len(self._queued.cursors) + len(queue.cursors) <= MAX_CURSORS:
                    self._queued.cursors = queue.cursors | self._queued.cursors
            raise
        finally:
            self._being_written = _Queue()
        # A cursor alone may fit where traces still don't.
        if self._unwritable and queue.entries:
            self._unwritable = None
            log.warning("The store %s can be written again.", self._path)

    def _tidy(self, database: Database) -> None:
        # In steps and for a limited time, so that a much lowered limit doesn't hold up new traces.
        deadline = time.monotonic() + _TIDY_FOR_S
        while database.expire(time.time_ns() - self._max_age_ns) and time.monotonic() < deadline:
            pass
        while database.shrink(self._max_bytes) and time.monotonic() < deadline:
            pass

    def _read(self, read: Callable[[Database], T]) -> T | None:
        database = self._database
        try:
            return read(database)
        except UnicodeEncodeError:
            # Text that has no UTF-8 form was never stored.
            return None
        except Exception as error:
            if _is_damage(error):
                self._failed(database, error)
            elif not self._closing.is_set():
                log.warning("The store could not be read: %s", error)
            return None

    def _failed(self, database: Database, error: Exception) -> None:
        with self._lock:
            if database is not self._database:
                return
            if _is_damage(error) and database.path:
                self._database = self._abandon(error)
                self._resources.callback(self._database.close)
            elif not self._unwritable:
                self._unwritable = (
                    f"The store {database.path or 'in memory'} cannot be written ({error}), so new traces are not "
                    "kept: free some space there, and it carries on by itself."
                )
                log.error(self._unwritable)

    def _abandon(self, error: Exception) -> Database:
        problem, remedy = (
            ("is damaged", "move it away") if _is_damage(error) else ("cannot be opened", "check its disk for space")
        )
        self._abandoned = (
            f"The store {self._path} {problem} ({error}), so it is left as it is and new traces are kept in memory: "
            f"{remedy} and restart tensorhop."
        )
        log.error(self._abandoned)
        return Database(None)


def _is_damage(error: Exception) -> bool:
    if isinstance(error, msgspec.ValidationError):
        return False  # sound JSON in a form that this release does not know, which costs only that read
    # SQLite's "corrupt" and "not a database" are the errors that Python gives no subclass of DatabaseError.
    return type(error) is sqlite3.DatabaseError or isinstance(error, zlib.error | msgspec.DecodeError | UnicodeError)
