"""The writing half of the service: hands each batch, snapshot and recording to its source's intake."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tensorhop_app.analysis.patterns import Patterns
from tensorhop_app.clock import SteadyClock
from tensorhop_app.history.finished import FinishedTrace
from tensorhop_app.history.local import LocalHistory
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.intake.recording import Subscription, replay
from tensorhop_app.intake.source import SourceIntake
from tensorhop_app.intake.triton_names import source_name
from tensorhop_app.structs import api
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.queries import NotFound
from tensorhop_app.structs.recording import Event
from tensorhop_app.structs.tap import CounterIncreases, TapBatch
from tensorhop_app.structs.wire import Batch, Snapshot
from tensorhop_app.totals import keys
from tensorhop_app.witnesses.processes import SILENT_AFTER_NS
from tensorhop_app.witnesses.triton_watch import TritonWatcher, normal_url

MAX_SOURCES = 256
# With more in all, silent servers are forgotten at once.
MANY_PROCESSES = 10_000
FORGET_AFTER_NS = 3600 * 1_000_000_000
_UPKEEP_EVERY_NS = 1_000_000_000
_LARGE_STEP_NS = 60 * 1_000_000_000

# Is given a function that renders a finished live trace, the number of its spans, and the bytes that it holds on to.
TraceListener = Callable[[Callable[[], api.Trace], int, int], None]
_Cursors = Callable[[str], Cursor | None]


def _has_news(before: Snapshot | None, now: Snapshot | None) -> bool:
    return before is not now and (before is None or now is None or replace(before, read_ns=now.read_ns) != now)


class Intake:
    """Call it from one thread. `revision` rises whenever an answer may have changed."""

    def __init__(
        self,
        history: LocalHistory,
        triton_urls: Sequence[str] = (),
        on_trace: TraceListener | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self.revision = 0
        self._history = history
        self._on_trace = on_trace
        self._clock = clock
        self._live: dict[str, SourceIntake] = {}
        self._patterns = Patterns()  # one for all servers, so that its memory does not grow with them
        self._tritons: dict[str, Snapshot] = {}
        self._watchers: dict[str, TritonWatcher] = {}
        self._subscriptions: list[Subscription] = []
        self._unstored_spans: Counter[str] = Counter()
        self._next_upkeep_ns = self._latest_ns = self._clock_steps = 0
        for url in triton_urls:
            self._note_triton(Snapshot(normal_url(url), "starting"))

    def stranger_in(self, batch: Batch | TapBatch) -> str | None:
        """The id of its sender, if taking the batch needs that one's cursor from the store."""
        if isinstance(batch, TapBatch):
            intake = self._live.get(batch.tap.server) or self._live.get(keys.OTHER)
            return None if intake and intake.knows_tap(batch.tap.id) else batch.tap.id
        intake = self._live.get(batch.process.server) or self._live.get(keys.OTHER)
        return None if intake and batch.process.id in intake.record.processes else batch.process.id

    def add(self, batch: Batch | TapBatch, body: bytes, stored_cursor: _Cursors) -> None:
        """`body` is the batch as it was sent, for those who record."""
        now_ns = self._now_ns()
        with self._history.lock:
            if isinstance(batch, TapBatch):
                source = self._add_tap_batch(batch, now_ns, stored_cursor)
            else:
                source = self._add_batch(batch, now_ns, stored_cursor)
        for subscription in self._subscriptions if source else ():
            subscription.add(Event(now_ns, source or "", batch=msgspec.Raw(body)))

    def _add_tap_batch(self, batch: TapBatch, now_ns: int, stored_cursor: _Cursors) -> str | None:
        """Returns the name of its source, unless it had been counted already."""
        intake = self._intake_of(batch.tap.server)
        source = intake.record
        # Its overhead differs in every heartbeat, and is no reason for pages to read again.
        state = source.tap
        before = state and (replace(state.tap, overhead=batch.tap.overhead), state.loaded, state.open, state.failed)
        if not intake.add_tap_batch(batch, now_ns, stored_cursor) or source.tap is None:
            return None
        if (
            batch.increases != CounterIncreases()
            or batch.trees
            or batch.last
            or before != (batch.tap, source.tap.loaded, batch.open, batch.failed)
        ):
            self.revision += 1
        # A heartbeat's too, so that after a restart a skipped number means a batch that was taken and never stored.
        self._history.put_cursor(batch.tap.id, source.tap.cursor)
        return source.name

    def _add_batch(self, batch: Batch, now_ns: int, stored_cursor: _Cursors) -> str | None:
        intake = self._intake_of(batch.process.server)
        source, process_id = intake.record, batch.process.id
        state = source.processes.get(process_id)
        before, snapshot = state and (state.cursor.counters, state.process.probe), source.snapshot
        if not intake.add_batch(batch, now_ns, stored_cursor):
            return None
        self.revision += _has_news(snapshot, source.snapshot)
        if batch.spans or batch.last or before != (batch.counters, batch.process.probe):
            self.revision += 1
            self._history.put_cursor(process_id, source.processes[process_id].cursor)
        return source.name

    def add_snapshot(self, snapshot: Snapshot) -> None:
        now_ns = self._now_ns()
        with self._history.lock:
            self._add_snapshot(snapshot, now_ns)

    def _add_snapshot(self, snapshot: Snapshot, now_ns: int) -> None:
        self.revision += snapshot != self._tritons.get(snapshot.url)
        self._note_triton(snapshot)
        intake = self._intake_of(source_name(snapshot, self._live_sources(), len(self._tritons) == 1))
        source = intake.record
        for other in self._live_sources():
            if other is not source and other.snapshot and other.snapshot.url == snapshot.url and not other.reports:
                # What it was called before any of its models reported.
                del self._live[other.name]
                self._patterns.forget(other.catalog)
                self._history.forget_source(other)
        intake.add_snapshot(snapshot, source.name, now_ns)
        if watcher := self._watchers.get(snapshot.url):
            watcher.tapped = source.tapped_models() if source.tap and source.tap.state(now_ns) == "on" else None
        for subscription in self._subscriptions:
            subscription.add(Event(now_ns, source.name, snapshot=snapshot))

    def tick(self) -> None:
        now_ns = self._now_ns()
        for subscription in self._subscriptions:
            subscription.mark_silence(now_ns)
        with self._history.lock:
            for intake in self._live.values():
                intake.tick(now_ns)
            for reason, unstored in self._history.unstored_spans().items():
                if unstored > self._unstored_spans[reason]:
                    self.count_dropped(reason, unstored - self._unstored_spans[reason])
                    self._unstored_spans[reason] = unstored
            if not 0 < self._next_upkeep_ns - now_ns <= _UPKEEP_EVERY_NS:
                self._next_upkeep_ns = now_ns + _UPKEEP_EVERY_NS
                self._forget_silent(now_ns)
                self._history.upkeep(now_ns)
                # What other services have written, and what this one has, shows only later.
                self.revision += bool(self._history.lag_s)

    def close(self) -> None:
        with self._history.lock:
            for intake in self._live.values():
                intake.tick(self._clock(), closing=True)

    async def watch(self) -> None:
        """Polls the Tritons until it is cancelled."""
        loop = asyncio.get_running_loop()

        def deliver(snapshot: Snapshot) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.add_snapshot, snapshot)

        with contextlib.ExitStack() as watching:
            for url in self._tritons:
                watcher = self._watchers[url] = TritonWatcher(url, deliver)
                watcher.start()
                watching.callback(watcher.stop)
            await loop.create_future()

    def count_dropped(self, reason: str, spans: int) -> None:
        with self._history.lock:
            self._history.own_timeline.add(self._clock(), keys.Dropped(reason), spans)
        self.revision += 1

    def open_recording(self, path: Path) -> str:
        """Returns the name of the source that it has become."""
        stem = Path(path).name.removesuffix(".gz").removesuffix(".jsonl") or "recording"
        taken = {source.name for source in self._history.own_sources()}
        names = (stem if number == 1 else f"{stem} ({number})" for number in range(1, len(taken) + 2))
        source = SourceRecord(next(name for name in names if name not in taken), "recording")
        with self._history.lock:
            try:
                replay(Path(path), self._new_intake(source))
            except BaseException:
                self._history.forget_source(source)
                raise
            finally:
                self._patterns.forget(source.catalog)
        self.revision += 1
        return source.name

    @contextlib.contextmanager
    def subscribe(self, source: str | None) -> Iterator[Subscription]:
        """To the events of one live server, or of all, from now on."""
        if source is not None and source not in self._live:
            raise NotFound(f"No live server is called {source!r}.")
        sources = [live for live in self._live_sources() if source in (None, live.name)]
        cursors = {key: state.cursor for live in sources for key, state in live.processes.items()}
        subscription = Subscription(source, datetime.now(timezone.utc).isoformat(timespec="seconds"), cursors)
        for live in sources:
            if live.snapshot is not None:
                subscription.add(Event(self._clock(), live.name, snapshot=live.snapshot))
        self._subscriptions.append(subscription)
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)

    def _live_sources(self) -> list[SourceRecord]:
        return [intake.record for intake in self._live.values()]

    def _intake_of(self, name: str) -> SourceIntake:
        if name not in self._live:
            self._forget_silent(self._clock())
            name = name if len(self._live) < MAX_SOURCES else keys.OTHER
        if name not in self._live:
            self._live[name] = self._new_intake(SourceRecord(name, "live"))
        return self._live[name]

    def _new_intake(self, source: SourceRecord) -> SourceIntake:
        timeline = self._history.add_source(source)
        return SourceIntake(source, timeline, self._patterns, self._finished, partial(self._history.add_load, source))

    def _forget_silent(self, now_ns: int) -> None:
        """The longest silent go first, and sooner where room is short. The store keeps their history."""
        sources = sorted(self._live_sources(), key=lambda source: source.last_ns)
        processes = sum(len(source.processes) for source in sources)
        for source in sources:
            crowded = len(self._live) >= MAX_SOURCES or processes > MANY_PROCESSES
            silent_ns = now_ns - source.last_ns
            if silent_ns > FORGET_AFTER_NS or (crowded and (silent_ns > SILENT_AFTER_NS or source.has_ended)):
                processes -= len(source.processes)
                self._release(source, now_ns)
            elif not crowded:
                return

    def _release(self, source: SourceRecord, now_ns: int) -> None:
        self._live.pop(source.name).tick(now_ns, closing=True)
        self._patterns.forget(source.catalog)
        self._history.release_source(source)
        self.revision += 1

    def _now_ns(self) -> int:
        """Where the clock is set anew, the servers begin again as after a restart, since all their waits are off."""
        now_ns, steps = self._clock(), self._clock.steps if isinstance(self._clock, SteadyClock) else 0
        passed_ns = now_ns - self._latest_ns
        if passed_ns < -_LARGE_STEP_NS or (passed_ns > _LARGE_STEP_NS and steps != self._clock_steps):
            with self._history.lock:
                for source in self._live_sources():
                    self._release(source, self._latest_ns)
        self._latest_ns, self._clock_steps = now_ns, steps
        return now_ns

    def _note_triton(self, snapshot: Snapshot) -> None:
        self._tritons[snapshot.url] = snapshot
        self._history.put_triton(api.TritonState(snapshot.url, snapshot.state, snapshot.error))

    def _finished(self, finished: FinishedTrace) -> None:
        self.revision += 1
        held = self._history.add_trace(finished)
        if self._on_trace is not None and held is not None and held.source.kind == "live" and not held.preview:
            self._on_trace(held.rendered, held.row.spans, held.size)
