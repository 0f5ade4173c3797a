"""The whole service without HTTP: its sources, and the reads over them. Call it from one thread."""

import asyncio
import contextlib
import dataclasses
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import msgspec

from tensorhop.wire import RELEASE
from tensorhop_app.export.metrics import render_metrics
from tensorhop_app.history.sqlite import Store, TraceFilter
from tensorhop_app.ingest.processes import Cursor
from tensorhop_app.ingest.triton_watch import TritonWatcher, normal_url
from tensorhop_app.model.wire import Snapshot, decode_batch
from tensorhop_app.pipeline.keeper import Keeper
from tensorhop_app.pipeline.recording import Event, Tap, replay
from tensorhop_app.pipeline.source import Finished, Source
from tensorhop_app.totals.keys import OTHER, KeyTable
from tensorhop_app.views.compare import compare
from tensorhop_app.views.detail import detail_view
from tensorhop_app.views.findings import findings_view, list_findings
from tensorhop_app.views.graph import graph_view
from tensorhop_app.views.status import status_view
from tensorhop_app.views.summary import summary_view
from tensorhop_app.views.trace import trace_view
from tensorhop_app.views.window import Json, Scope, Window, source_view

__all__ = ["Hub", "NotFound", "Scope"]

MAX_SOURCES = 256
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class NotFound(LookupError):
    pass


class Hub:
    def __init__(
        self,
        store: Store | None = None,
        triton_urls: Sequence[str] = (),
        on_trace: Callable[[Callable[[], Json], int], None] | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self.revision = 0
        self._store = store
        self._on_trace = on_trace
        self._clock = clock
        self._table = KeyTable()
        self._keeper = Keeper(store)
        self._live: dict[str, Source] = {}
        self._recordings: dict[str, Source] = {}
        # Losses of the service's own, which belong to no server.
        self._own = Source("", "live", self._table, self._finished)
        self._tritons: dict[str, Snapshot] = {url: Snapshot(url, "starting") for url in map(normal_url, triton_urls)}
        self._taps: list[Tap] = []
        self._store_lost = 0

    def ingest(self, body: bytes) -> None:
        batch, now_ns = decode_batch(body), self._clock()
        source = self._live_source(batch.process.server)
        state = source.processes.get(batch.process.id)
        before = state and (state.cursor.counters, state.process.probe)
        if not source.add_batch(batch, now_ns, self._stored_cursor):
            return
        if batch.spans or batch.last or before != (batch.counters, batch.process.probe):
            self.revision += 1
            if self._store is not None:
                self._store.put_cursor(batch.process.id, msgspec.json.encode(source.processes[batch.process.id].cursor))
        for tap in self._taps:
            tap.add(Event(now_ns, source.name, batch=msgspec.Raw(body)))

    def add_snapshot(self, snapshot: Snapshot) -> None:
        now_ns = self._clock()
        self.revision += snapshot != self._tritons.get(snapshot.url)
        self._tritons[snapshot.url] = snapshot
        source = self._live_source(self._name_of_triton(snapshot.url))
        for other in list(self._live.values()):
            if other is not source and other.snapshot and other.snapshot.url == snapshot.url and not other.processes:
                del self._live[other.name]  # what it was called before any of its models reported
        source.add_snapshot(snapshot, now_ns)
        for tap in self._taps:
            tap.add(Event(now_ns, source.name, snapshot=snapshot))

    def tick(self) -> None:
        now_ns = self._clock()
        for source in (self._own, *self._live.values()):
            source.tick(now_ns)
        if self._store is not None and self._store.lost > self._store_lost:
            self.count_dropped("store", self._store.lost - self._store_lost)
            self._store_lost = self._store.lost

    def close(self) -> None:
        for source in self._live.values():
            source.tick(self._clock(), closing=True)

    async def watch(self) -> None:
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
        self._own.timeline.add(self._clock(), ("dropped", reason), spans)
        self.revision += 1

    def open_recording(self, path: Path) -> str:
        stem = Path(path).name.removesuffix(".gz").removesuffix(".jsonl") or "recording"
        names = (stem if number == 1 else f"{stem} ({number})" for number in range(1, len(self._recordings) + 3))
        name = next(name for name in names if name not in self._recordings and name not in self._live)
        source = Source(name, "recording", self._table, self._finished)
        replay(Path(path), source)
        self._recordings[name] = source
        self.revision += 1
        return name

    @contextlib.contextmanager
    def tap(self, source: str | None) -> Iterator[Tap]:
        if source is not None and source not in self._live:
            raise NotFound(f"No live server is called {source!r}.")
        sources = [live for live in self._live.values() if source in (None, live.name)]
        cursors = {key: state.cursor for live in sources for key, state in live.processes.items()}
        tap = Tap(source, datetime.now(timezone.utc).isoformat(timespec="seconds"), cursors)
        for live in sources:
            if live.snapshot is not None:
                tap.add(Event(self._clock(), live.name, snapshot=live.snapshot))
        self._taps.append(tap)
        try:
            yield tap
        finally:
            self._taps.remove(tap)

    def sources(self) -> Json:
        return {"sources": [source_view(source) for source in (*self._live.values(), *self._recordings.values())]}

    def graph(self, scope: Scope) -> Json:
        return graph_view(self._window(scope))

    def detail(self, scope: Scope, model: str, target: str | None = None, tensor: str | None = None) -> Json:
        window = self._window(scope)
        findings = list_findings(window, partial(self._keeper.examples, window.sources))
        return detail_view(window, model, target, tensor, findings)

    def findings(self, scope: Scope) -> Json:
        window = self._window(scope)
        return findings_view(window, partial(self._keeper.examples, window.sources))

    def summary(self, scope: Scope) -> Json:
        return summary_view(self._window(scope))

    def compare(self, before: Scope, after: Scope) -> Json:
        findings = [self.findings(scope)["findings"] for scope in (before, after)]
        return compare(self.summary(before), self.summary(after), findings[0], findings[1])

    def status(self, scope: Scope) -> Json:
        window = self._window(scope, with_own=True)
        return {
            **status_view(window),
            "tritons": self._triton_states(),
            "store": self._store_state(),
            "version": RELEASE,
        }

    def traces(self, scope: Scope, wanted: TraceFilter) -> Json:
        # A server that has not reported since a restart still has its traces in the store.
        stored_only = scope.source is not None and scope.source not in self._live | self._recordings
        window = Window([], self._table, scope, self._clock()) if stored_only else self._window(scope)
        until_ns = window.until_ns if scope.ago else None
        sources = None if scope.source is None else (scope.source,)
        wanted = dataclasses.replace(wanted, sources=sources, since_ns=window.since_ns, until_ns=until_ns)
        rows = self._keeper.search(wanted, window.recording)
        if stored_only and not rows and not self._keeper.search(TraceFilter(sources=sources, limit=1), None):
            self._window(scope)
        return {"traces": rows}

    def trace(self, trace_id: str) -> Json:
        view = self._keeper.get(trace_id)
        if view is None:
            raise NotFound(f"No trace {trace_id!r} is kept: it may have aged out, or not have been in the sample.")
        return view

    def metrics(self) -> bytes:
        window = Window([*self._live.values(), self._own], self._table, Scope(), self._clock())
        return render_metrics(window, self._triton_states(), self._store_state()["state"] == "ok")

    def _window(self, scope: Scope, with_own: bool = False) -> Window:
        known = self._live | self._recordings
        if scope.source is not None and scope.source not in known:
            raise NotFound(f"No server or recording is called {scope.source!r}.")
        everything = list(self._live.values())
        if self._recordings and not any(source.catalog.configs for source in everything):
            everything = list(self._recordings.values())[:1]
        sources = everything if scope.source is None else [known[scope.source]]
        if with_own and all(source.kind == "live" for source in sources):
            sources = [*sources, self._own]
        return Window(sources, self._table, scope, self._clock())

    def _live_source(self, name: str) -> Source:
        if name not in self._live and len(self._live) >= MAX_SOURCES:
            name = OTHER
        if name not in self._live:
            self._live[name] = Source(name, "live", self._table, self._finished)
        return self._live[name]

    def _name_of_triton(self, url: str) -> str:
        """A mixin names its server host:port, as the server sees itself. A URL may reach it under other ones."""
        parts = urlsplit(url)
        try:
            port = parts.port or 80
        except ValueError:
            return url
        own_name = f"{socket.gethostname() if parts.hostname in _LOOPBACK else parts.hostname}:{port}"
        served = self._tritons[url].models.keys()
        reporting = [source for source in self._live.values() if source.processes]
        if any(source.name == own_name for source in reporting):
            return own_name
        unwatched = [source for source in reporting if source.snapshot is None or source.snapshot.url == url]
        alike = [s for s in unwatched if s.snapshot is not None or not served.isdisjoint(s.catalog.instrumented)]
        same_port = [source for source in alike if source.name.endswith(f":{port}")]
        candidates = same_port or (alike if len(self._tritons) == 1 else [])
        return candidates[0].name if len(candidates) == 1 else own_name

    def _finished(self, finished: Finished) -> None:
        self.revision += 1
        self._keeper.add(finished)
        if self._on_trace is not None and finished.source.kind == "live" and not finished.preview:
            self._on_trace(partial(trace_view, finished), len(finished.trace.observed))

    def _stored_cursor(self, process_id: str) -> Cursor | None:
        stored = self._store.get_cursor(process_id) if self._store else None
        try:
            return msgspec.json.decode(stored, type=Cursor) if stored else None
        except msgspec.DecodeError:
            return None

    def _triton_states(self) -> list[Json]:
        return [{"url": url, "state": seen.state, "error": seen.error} for url, seen in self._tritons.items()]

    def _store_state(self) -> Json:
        return dict(self._store.status()) if self._store else {"state": "ok", "message": None}
