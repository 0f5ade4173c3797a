"""The store as the service sees it: writes never wait, and once it is open nothing raises."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from tensorhop_app.history.archive import Delivery, Progress, Servers, Sighting, SourceRow
from tensorhop_app.history.entry import Storable, int64
from tensorhop_app.history.sqlite import faults
from tensorhop_app.history.sqlite.database import MAX_LINKED, Database
from tensorhop_app.history.sqlite.directory import DATABASE_NAME, claim
from tensorhop_app.history.sqlite.schema import NewerSchema
from tensorhop_app.history.trace_queue import TraceQueue
from tensorhop_app.settings import Settings, StartupError
from tensorhop_app.structs import api
from tensorhop_app.structs.loads import Load
from tensorhop_app.structs.queries import TraceFilter, Unavailable
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.tiers import DAY_S, floor_to
from tensorhop_app.totals.totals import Part

WRITE_EVERY_S = 0.25
TOTALS_SHARE = 0.5
_TIDY_FOR_S = 0.25
_EXPIRE_TOTALS_EVERY_S, _EXPIRE_FACTS_EVERY_S = 10, 300
_CLOSE_WITHIN_S = 10

log = logging.getLogger(__name__)
T = TypeVar("T")


class Store:
    """Opening raises StartupError for a directory that is in use or unwritable, and for a newer version's store."""

    shared = False
    lag_s = 0.0
    lost_totals = 0

    def __init__(
        self, data_dir: Path | None, max_age_s: float, max_bytes: float, history_days: float = Settings.history_days
    ) -> None:
        self._history_s = int64(history_days * DAY_S)
        # The time of the latest delivery, and of the last expiry of totals and of facts.
        self._delivered_s = self._totals_expired_s = self._facts_expired_s = 0
        self._max_age_ns = int64(max_age_s * 1e9)
        self._max_bytes = int64(max_bytes)
        self._path = data_dir / DATABASE_NAME if data_dir else None
        # Why traces are not being kept: until a restart, while the file is away, and until a write succeeds.
        self._abandoned: str | None = None
        self._gone: str | None = None
        self._unwritable: str | None = None
        self._locked_out = self._losing_traces = False
        self._linked: set[str] = set()  # not yet marked in the database
        self._lock = threading.Lock()
        self._flush_lock = threading.Lock()
        self._closing = threading.Event()
        self._unwritten = TraceQueue(self._closing)
        with ExitStack() as resources:
            self._database = self._open(resources)
            self._resources = resources.pop_all()
        self._progress = Progress(self._database.delivered, None)
        self._thread = threading.Thread(target=self._keep_writing, name="tensorhop-store", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> int:
        return self._unwritten.lost

    def put(self, trace: Storable, pinned: bool) -> bool:
        return self._unwritten.put(trace, pinned)

    def mark_linked(self, ids: Iterable[str]) -> None:
        """Someone may have a link to these, so they are the last to make room for others."""
        with self._lock:
            if len(self._linked) < MAX_LINKED:
                self._linked.update(ids)

    def get(self, id: str) -> bytes | None:
        entry = self._unwritten.get(id)
        return entry.document if entry else self._read(lambda database: database.trace(id))

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]:
        """Finds what has been written, which leaves out the last quarter of a second."""
        return self._read(lambda database: database.search(wanted)) or []

    def traces_since_ns(self) -> int:
        oldest_ns = self._read(lambda database: database.oldest_ordinary_ns())
        return oldest_ns or self._now_ns() - self._max_age_ns

    def get_cursor(self, process_id: str) -> bytes | None:
        unwritten = self._progress.unwritten
        state = unwritten.cursors.get(process_id) if unwritten else None
        return state if state is not None else self._read(lambda database: database.cursor(process_id))

    def wants_delivery(self) -> bool:
        return self._progress.unwritten is None

    def deliver(self, delivery: Delivery) -> None:
        self._progress, self._delivered_s = Progress(self._progress.accepted + 1, delivery), delivery.now_s

    def progress(self) -> Progress:
        return self._progress

    def totals(self, servers: Servers, cuts_s: Sequence[int], choice: Choice) -> tuple[Part, int]:
        since_s = self.raised_horizons()[DAY_S]
        kept_s = [max(cut_s, since_s) for cut_s in cuts_s]
        # A damaged store is replaced with one in memory by the first try.
        for _ in range(2):
            if found := self._read(lambda database: database.totals.read(servers, kept_s, choice)):
                return found
        raise Unavailable(f"The store {self._path} cannot be read; the service's log says why.")

    def raised_horizons(self) -> Mapping[int, int]:
        """Totals past their age are hidden at once, although they may be deleted only later."""
        raised = self._database.totals.raised
        return raised | {DAY_S: max(raised[DAY_S], floor_to(self._delivered_s - self._history_s, DAY_S))}

    def sources(self, with_states: bool) -> list[SourceRow]:
        return self._read(lambda database: database.facts.sources()) or []

    def documents(self, numbers: Collection[int]) -> Mapping[int, bytes]:
        return self._read(lambda database: database.facts.documents(numbers)) or {}

    def sightings(self, servers: Servers, now_s: int) -> dict[int, Sighting]:
        return self._read(lambda database: database.facts.sightings(servers)) or {}

    def loads(self, servers: Servers, models: Collection[str] | None, until_s: int, limit: int) -> list[Load]:
        return self._read(lambda database: database.facts.loads(servers, models, until_s, limit)) or []

    def first_loads(self, servers: Servers, until_s: int) -> list[Load]:
        return self._read(lambda database: database.facts.first_loads(servers, until_s)) or []

    def status(self) -> api.StoreState:
        message = self._abandoned or self._gone or self._unwritable
        return api.StoreState("failed" if message else "ok", message)

    def flush(self) -> None:
        """Writes what is queued and applies the limits, in the calling thread."""
        with self._flush_lock:
            with self._lock:
                linked, self._linked = self._linked, set()
            database = self._database
            try:
                self._write(database, linked)
                self._write_delivery(database)
                self._check_file(database)
                # Nothing is deleted to make room on a full disk: the user chose these limits, not the disk's.
                if self._locked_out or not self._unwritable:
                    self._tidy(database)
                    self._writable_again()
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

    def _now_ns(self) -> int:
        """The service's time, which comes with each second's delivery."""
        return self._delivered_s * 10**9 or time.time_ns()

    def _keep_writing(self) -> None:
        while not self._closing.wait(WRITE_EVERY_S):
            self.flush()
        self.flush()
        if left := self._unwritten.waiting():
            log.warning("The last %d traces could not be stored.", len(left))
        if self._progress.unwritten:
            log.warning("The latest totals could not be stored.")

    def _write(self, database: Database, linked: set[str]) -> None:
        # Taken after the links, so that each trace that they name is written before it is marked.
        entries = self._unwritten.waiting()
        try:
            if entries:
                database.write(entries, self._now_ns())
        except Exception as error:
            self.mark_linked(linked)
            # A lock is soon released, whereas trying a full disk again and again would only keep it full.
            if entries and not faults.is_lock(error):
                self._unwritten.remove(entries, written=False)
                self._losing_traces = True
            raise
        if entries:
            self._unwritten.remove(entries, written=True)
            self._writable_again()
        if linked:
            try:
                database.mark_linked(linked)
            except sqlite3.Error:
                self.mark_linked(linked)
                raise

    def _write_delivery(self, database: Database) -> None:
        number, delivery = self._progress
        if delivery is not None:
            database.deliver(number, delivery, delivery.now_s * 10**9)
            self._progress = Progress(number, None)
            # Totals may fit where traces still don't.
            if delivery.periods and not self._losing_traces:
                self._writable_again()

    def _writable_again(self) -> None:
        if self._unwritable:
            self._unwritable, self._locked_out, self._losing_traces = None, False, False
            log.warning("The store %s can be written again.", self._path)

    def _check_file(self, database: Database) -> None:
        gone = faults.why_gone(database.path) if database.is_gone() else None
        if gone and not self._gone:
            log.error(gone)
        self._gone = gone

    def _tidy(self, database: Database) -> None:
        # In steps and for a limited time, so that a much lowered limit doesn't hold up new traces.
        deadline = time.monotonic() + _TIDY_FOR_S
        now_s = self._now_ns() // 10**9
        sure_s = database.leaps.sure_time_s(now_s)
        if self._delivered_s:
            self._tidy_totals(database, now_s, sure_s, deadline)
        while database.expire(sure_s * 10**9 - self._max_age_ns) and time.monotonic() < deadline:
            pass
        while database.shrink(self._max_bytes) and time.monotonic() < deadline:
            pass

    def _tidy_totals(self, database: Database, now_s: int, sure_s: int, deadline: float) -> None:
        while database.totals.roll(now_s) and time.monotonic() < deadline:
            pass
        if abs(now_s - self._totals_expired_s) >= _EXPIRE_TOTALS_EVERY_S:
            database.totals.expire(now_s, sure_s, self._history_s, TOTALS_SHARE * self._max_bytes)
            self._totals_expired_s = now_s
        if abs(now_s - self._facts_expired_s) >= _EXPIRE_FACTS_EVERY_S:
            database.facts.expire(database.totals.raised[DAY_S], self._max_bytes)
            self._facts_expired_s = now_s

    def _read(self, read: Callable[[Database], T]) -> T | None:
        database = self._database
        try:
            return read(database)
        except UnicodeEncodeError:
            # Text that has no UTF-8 form was never stored.
            return None
        except Exception as error:
            if faults.is_damage(error):
                self._failed(database, error)
            elif not self._closing.is_set():
                log.warning("The store could not be read: %s", error)
            return None

    def _failed(self, database: Database, error: Exception) -> None:
        with self._lock:
            if database is not self._database:
                return
            if faults.is_damage(error) and database.path:
                self._database = self._abandon(error)
                self._resources.callback(self._database.close)
            elif (message := faults.why_unwritable(database.path, error)) != self._unwritable:
                self._unwritable, self._locked_out = message, faults.is_lock(error)
                log.error(message)

    def _abandon(self, error: Exception) -> Database:
        self._abandoned = faults.why_abandoned(self._path, error)
        log.error(self._abandoned)
        return Database(None)
