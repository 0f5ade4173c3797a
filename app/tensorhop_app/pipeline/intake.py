"""The writing half of the service: hands each batch, snapshot and recording to its source's pipeline."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path

import msgspec

from tensorhop_app.history.finished import Finished
from tensorhop_app.history.footprint import footprint
from tensorhop_app.history.local import LocalHistory
from tensorhop_app.history.rendering import render_trace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.ingest.triton_watch import TritonWatcher, normal_url
from tensorhop_app.model import api
from tensorhop_app.model.queries import NotFound
from tensorhop_app.model.tap import Rises, TapBatch, decode_any_batch
from tensorhop_app.model.wire import Batch, Snapshot
from tensorhop_app.pipeline.recording import Event, Subscription, replay
from tensorhop_app.pipeline.source import SourcePipeline
from tensorhop_app.pipeline.triton_names import source_name
from tensorhop_app.totals import keys

MAX_SOURCES = 256
_UPKEEP_EVERY_NS = 1_000_000_000

# Is given a function that renders a finished live trace, the number of its spans, and the bytes that it holds on to.
TraceListener = Callable[[Callable[[], api.Trace], int, int], None]


class Intake:
    """Call it from the thread that reads the history. `revision` rises whenever an answer may have changed."""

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
        self._live: dict[str, SourcePipeline] = {}
        self._tritons: dict[str, Snapshot] = {}
        self._subscriptions: list[Subscription] = []
        self._unstored_spans = 0
        self._next_upkeep_ns = 0
        for url in triton_urls:
            self._note_triton(Snapshot(normal_url(url), "starting"))

    def ingest(self, body: bytes) -> None:
        batch, now_ns = decode_any_batch(body), self._clock()
        source = self._add_tap_batch(batch, now_ns) if isinstance(batch, TapBatch) else self._add_batch(batch, now_ns)
        for subscription in self._subscriptions if source else ():
            subscription.add(Event(now_ns, source or "", batch=msgspec.Raw(body)))

    def _add_tap_batch(self, batch: TapBatch, now_ns: int) -> str | None:
        """Returns the name of its source, unless it had been counted already."""
        pipeline = self._pipeline_of(batch.tap.server)
        source = pipeline.record
        before = source.tap and (source.tap.tap, source.tap.loaded, source.tap.open)
        if not pipeline.add_tap_batch(batch, now_ns, self._history.cursor) or source.tap is None:
            return None
        if batch.rises != Rises() or batch.trees or batch.last or before != (batch.tap, source.tap.loaded, batch.open):
            self.revision += 1
            self._history.put_cursor(batch.tap.id, source.tap.cursor)
        return source.name

    def _add_batch(self, batch: Batch, now_ns: int) -> str | None:
        pipeline = self._pipeline_of(batch.process.server)
        source, process_id = pipeline.record, batch.process.id
        state = source.processes.get(process_id)
        before = state and (state.cursor.counters, state.process.probe)
        if not pipeline.add_batch(batch, now_ns, self._history.cursor):
            return None
        if batch.spans or batch.last or before != (batch.counters, batch.process.probe):
            self.revision += 1
            self._history.put_cursor(process_id, source.processes[process_id].cursor)
        return source.name

    def add_snapshot(self, snapshot: Snapshot) -> None:
        now_ns = self._clock()
        self.revision += snapshot != self._tritons.get(snapshot.url)
        self._note_triton(snapshot)
        pipeline = self._pipeline_of(source_name(snapshot, self._live_sources(), len(self._tritons) == 1))
        source = pipeline.record
        for other in self._live_sources():
            if other is not source and other.snapshot and other.snapshot.url == snapshot.url and not other.reports:
                # What it was called before any of its models reported.
                del self._live[other.name]
                self._history.forget_source(other)
        pipeline.add_snapshot(snapshot, now_ns)
        for subscription in self._subscriptions:
            subscription.add(Event(now_ns, source.name, snapshot=snapshot))

    def tick(self) -> None:
        now_ns = self._clock()
        if now_ns >= self._next_upkeep_ns:
            self._next_upkeep_ns = now_ns + _UPKEEP_EVERY_NS
            self._history.own_timeline.coarsen(now_ns)
        for pipeline in self._live.values():
            pipeline.tick(now_ns)
        if (unstored := self._history.unstored_spans()) > self._unstored_spans:
            self.count_dropped("store", unstored - self._unstored_spans)
            self._unstored_spans = unstored

    def close(self) -> None:
        for pipeline in self._live.values():
            pipeline.tick(self._clock(), closing=True)

    async def watch(self) -> None:
        """Polls the Tritons until it is cancelled."""
        loop = asyncio.get_running_loop()

        def deliver(snapshot: Snapshot) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.add_snapshot, snapshot)

        with contextlib.ExitStack() as watching:
            for url in self._tritons:
                watcher = TritonWatcher(url, deliver)
                watcher.start()
                watching.callback(watcher.stop)
            await loop.create_future()

    def count_dropped(self, reason: str, spans: int) -> None:
        self._history.own_timeline.add(self._clock(), keys.Dropped(reason), spans)
        self.revision += 1

    def open_recording(self, path: Path) -> str:
        """Returns the name of the source that it has become."""
        stem = Path(path).name.removesuffix(".gz").removesuffix(".jsonl") or "recording"
        taken = {source.name for source in self._history.sources()}
        names = (stem if number == 1 else f"{stem} ({number})" for number in range(1, len(taken) + 2))
        source = SourceRecord(next(name for name in names if name not in taken), "recording")
        timeline = self._history.new_timeline()
        replay(Path(path), SourcePipeline(source, timeline, self._finished))
        self._history.add_source(source, timeline)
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
        return [pipeline.record for pipeline in self._live.values()]

    def _pipeline_of(self, name: str) -> SourcePipeline:
        if name not in self._live and len(self._live) >= MAX_SOURCES:
            name = keys.OTHER
        if name not in self._live:
            source, timeline = SourceRecord(name, "live"), self._history.new_timeline()
            self._history.add_source(source, timeline)
            self._live[name] = SourcePipeline(source, timeline, self._finished)
        return self._live[name]

    def _note_triton(self, snapshot: Snapshot) -> None:
        self._tritons[snapshot.url] = snapshot
        self._history.put_triton(api.TritonState(snapshot.url, snapshot.state, snapshot.error))

    def _finished(self, finished: Finished) -> None:
        self.revision += 1
        self._history.add_trace(finished)
        if self._on_trace is not None and finished.source.kind == "live" and not finished.preview:
            self._on_trace(partial(render_trace, finished), len(finished.trace.observed), footprint(finished.trace))
