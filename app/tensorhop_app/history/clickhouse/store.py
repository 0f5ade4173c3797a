"""ClickHouse as the service sees it: writes never wait, and an outage is buffered within a bound and reported."""

import logging
import math
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

from tensorhop.common.urls import without_url_secrets
from tensorhop_app.history.archive import Delivery, Progress, Servers, Sighting, SourceRow, spans_in
from tensorhop_app.history.entry import Entry, Storable, int64
from tensorhop_app.history.trace_queue import TraceQueue
from tensorhop_app.settings import Settings, StartupError
from tensorhop_app.structs import api
from tensorhop_app.structs.loads import Load
from tensorhop_app.structs.queries import TraceFilter, Unavailable
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.tiers import DAY_S, floor_to
from tensorhop_app.totals.totals import Part

# Each insert makes a part, and a fleet must not make them faster than ClickHouse merges them.
DELIVER_EVERY_S = 4.0
TRACES_EVERY_S = 2.0
# By then ClickHouse may have forgotten the token of an insert that got no answer.
IN_DOUBT_FOR_S = 1800
_TRACES_AT_ONCE_BYTES = 2**20
_LOOK_EVERY_S, _RETRY_EVERY_S = 0.25, 1.0
_CLOSE_WITHIN_S = 10

log = logging.getLogger(__name__)
T = TypeVar("T")


class ClickHouseStore:
    """It opens even while ClickHouse is away. Opening raises StartupError for a later release's tables."""

    shared = True
    lag_s = DELIVER_EVERY_S + 2

    def __init__(
        self, url: str, password: str | None, max_age_s: float, history_days: float = Settings.history_days
    ) -> None:
        try:
            from clickhouse_connect.driver.exceptions import OperationalError

            from tensorhop_app.history.clickhouse.fact_tables import FactTables
            from tensorhop_app.history.clickhouse.server import Server
            from tensorhop_app.history.clickhouse.totals_table import TotalsTable
            from tensorhop_app.history.clickhouse.traces_table import TracesTable
        except ImportError as error:
            raise StartupError(
                f"--clickhouse needs {error.name}: install tensorhop with its clickhouse extra."
            ) from None
        self.lost_totals = 0
        self._no_answer = OperationalError
        self._max_age_s, self._history_s = int64(math.ceil(max_age_s)), int64(history_days * DAY_S)
        self._server = Server(url, password)
        self._totals, self._facts = TotalsTable(self._server, self._history_s), FactTables(self._server)
        self._traces = TracesTable(self._server, self._max_age_s)
        self._writer_id = uuid.uuid4().hex
        self._progress, self._now_s = Progress(0, None), int(time.time())
        self._delivered_at = self._traces_written_at = -math.inf
        self._in_doubt_since: float | None = None
        self._wanted_soon = False
        # Why it cannot be read, and why it cannot be written.
        self._away: str | None = "ClickHouse has not answered yet."
        self._unwritable: str | None = None
        self._flush_lock = threading.Lock()
        self._closing = threading.Event()
        self._unwritten = TraceQueue(self._closing)
        self._connect(starting=True)
        self._thread = threading.Thread(target=self._keep_writing, name="tensorhop-store", daemon=True)
        self._thread.start()

    @property
    def lost(self) -> int:
        return self._unwritten.lost

    def put(self, trace: Storable, pinned: bool) -> bool:
        return self._unwritten.put(trace, pinned)

    def mark_linked(self, ids: Iterable[str]) -> None:
        """Only age deletes a trace here. But the link may be followed on another service at once."""
        self._wanted_soon |= any(map(self._unwritten.get, ids))

    def get(self, id: str) -> bytes | None:
        entry = self._unwritten.get(id)
        return entry.document if entry else self._read(lambda: self._traces.read(id))

    def search(self, wanted: TraceFilter) -> list[api.TraceRow]:
        return self._read(lambda: self._traces.search(wanted))

    def traces_since_ns(self) -> int:
        return self._read(self._traces.oldest_ns) or (self._now_s - self._max_age_s) * 10**9

    def get_cursor(self, process_id: str) -> bytes | None:
        unwritten = self._progress.unwritten
        return (unwritten and unwritten.cursors.get(process_id)) or self._read(lambda: self._facts.cursor(process_id))

    def wants_delivery(self) -> bool:
        # Totals that wait in the service are merged and bounded there.
        due = time.monotonic() - self._delivered_at >= DELIVER_EVERY_S - 0.5
        return due and self._progress.unwritten is None and not self._away

    def deliver(self, delivery: Delivery) -> None:
        self._delivered_at, self._now_s = time.monotonic(), delivery.now_s
        self._progress = Progress(self._progress.accepted + 1, delivery)

    def progress(self) -> Progress:
        return self._progress

    def totals(self, servers: Servers, cuts_s: Sequence[int], choice: Choice) -> tuple[Part, int]:
        since_s = self.raised_horizons()[DAY_S]
        kept_s = [max(cut_s, since_s) for cut_s in cuts_s]
        return self._read(lambda: self._totals.read(servers, kept_s, choice)), 0

    def raised_horizons(self) -> Mapping[int, int]:
        return {DAY_S: max(0, floor_to(self._now_s - self._history_s, DAY_S))}

    def sources(self, with_states: bool) -> list[SourceRow]:
        return self._read(lambda: self._facts.sources(with_states, self.raised_horizons()[DAY_S], self._now_s))

    def documents(self, numbers: Collection[int]) -> Mapping[int, bytes]:
        return self._read(lambda: self._facts.documents(numbers))

    def sightings(self, servers: Servers, now_s: int) -> dict[int, Sighting]:
        # What was seen more than a day ahead was dated by a wrong clock.
        examples_since_ns, until_s = (now_s - self._max_age_s) * 10**9, now_s + DAY_S
        return self._read(lambda: self._facts.sightings(servers, examples_since_ns, until_s))

    def loads(self, servers: Servers, models: Collection[str] | None, until_s: int, limit: int) -> list[Load]:
        return self._read(lambda: self._facts.loads(servers, models, until_s, limit))

    def first_loads(self, servers: Servers, until_s: int) -> list[Load]:
        return self._read(lambda: self._facts.first_loads(servers, until_s))

    def status(self) -> api.StoreState:
        message = self._away or self._unwritable
        return api.StoreState("failed" if message else "ok", message, "clickhouse")

    def flush(self, with_traces: bool = True) -> None:
        with self._flush_lock:
            if self._away and not self._connect():
                return
            try:
                wrote = self._write_delivery()
                for entries in self._waiting_traces() if with_traces else ():
                    self._write_traces(entries)
                    wrote = True
            except Exception as error:
                self._failed(error, writing=True)
                return
            if wrote and self._unwritable:
                self._unwritable = None
                log.warning("ClickHouse at %s can be written again.", self._server.address)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_WITHIN_S)
        if (left := self._unwritten.waiting()) or self._progress.unwritten:
            log.warning("The latest totals, and %d traces, could not be stored.", len(left))
        self._server.close()

    def _keep_writing(self) -> None:
        while not self._closing.wait(_RETRY_EVERY_S if self._away or self._unwritable else _LOOK_EVERY_S):
            due = time.monotonic() - self._traces_written_at >= TRACES_EVERY_S
            self.flush(with_traces=due or self._wanted_soon or self._progress.unwritten is not None)
        self.flush()

    def _connect(self, starting: bool = False) -> bool:
        try:
            self._server.connect()
        except Exception as error:
            if starting and isinstance(error, StartupError):
                raise
            self._note_away(error, log_it=starting)
            return False
        if not starting:
            log.warning("ClickHouse at %s answers again.", self._server.address)
        self._away = None
        return True

    def _write_delivery(self) -> bool:
        """The totals go last. A kill in between loses them, where the other order would count them again."""
        number, delivery = self._progress
        if delivery is None:
            return False
        if self._in_doubt_since is None:
            self._totals.write_keys(delivery)
            self._facts.write(delivery, self._totals.expiry(delivery.now_s))
            self._in_doubt_since = time.monotonic()
        if time.monotonic() - self._in_doubt_since <= IN_DOUBT_FOR_S:
            self._totals.write(delivery, f"{self._writer_id}-{number}")
        else:
            self.lost_totals += round(sum(spans_in(period, delivery.table) for _, _, period in delivery.periods))
        self._progress, self._in_doubt_since = Progress(number, None), None
        return bool(delivery.periods or delivery.sources)

    def _waiting_traces(self) -> list[list[Entry]]:
        """In inserts of a bounded size, since each is unpacked to be sent."""
        self._wanted_soon = False
        entries = self._unwritten.waiting()
        inserts: defaultdict[int, list[Entry]] = defaultdict(list)
        for entry, size in zip(entries, accumulate(entry.size for entry in entries), strict=True):
            inserts[size // _TRACES_AT_ONCE_BYTES].append(entry)
        return list(inserts.values())

    def _write_traces(self, entries: list[Entry]) -> None:
        self._traces.write(entries)
        self._traces_written_at = time.monotonic()
        self._unwritten.remove(entries, written=True)

    def _read(self, read: Callable[[], T]) -> T:
        """While it is away, no read waits to find that out again."""
        if self._away:
            raise Unavailable(self._away)
        try:
            return read()
        except Exception as error:
            self._failed(error, writing=False)
            raise Unavailable(f"ClickHouse at {self._server.address} could not be read ({_reason(error)}).") from None

    def _failed(self, error: Exception, writing: bool) -> None:
        # The tables may have been dropped, in which case connecting makes them again.
        if isinstance(error, self._no_answer) or "UNKNOWN_DATABASE" in str(error):
            self._note_away(error, log_it=not self._away)
        elif writing:
            message = (
                f"ClickHouse at {self._server.address} cannot be written ({_reason(error)}), so the history waits in "
                "memory: correct that, and it carries on by itself."
            )
            if not self._unwritable:
                log.error(message)
            self._unwritable = message

    def _note_away(self, error: Exception, log_it: bool) -> None:
        self._away = (
            f"ClickHouse at {self._server.address} cannot be used ({_reason(error)}), so the history waits in memory: "
            "check that server and --clickhouse, and it carries on by itself."
        )
        if log_it:
            log.error(self._away)


def _reason(error: Exception) -> str:
    cause = error.__cause__ or error
    return " ".join(without_url_secrets(str(getattr(cause, "reason", cause))).split())[:300] or type(error).__name__
