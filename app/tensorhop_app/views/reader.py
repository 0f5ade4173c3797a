"""The reading half of the service: one method for each answer of the API."""

import dataclasses
import time
from collections.abc import Callable

from tensorhop_app.history.protocol import OWN_SOURCE, Between, History, Origin
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import NotFound, Page, Scope, TraceFilter, Unavailable
from tensorhop_app.views.compare import compare
from tensorhop_app.views.detail import detail_view
from tensorhop_app.views.findings import findings_view, list_findings
from tensorhop_app.views.graph import graph_view, source_view
from tensorhop_app.views.latency import latency_view
from tensorhop_app.views.paging import Place, cursor_at, paged, place_of
from tensorhop_app.views.pipelines import pipelines_view
from tensorhop_app.views.problems import problems_in
from tensorhop_app.views.problems.searches import search_problems
from tensorhop_app.views.profile import profile_view
from tensorhop_app.views.status import status_view
from tensorhop_app.views.summary import summary_view
from tensorhop_app.views.timeline import By, timeline_view
from tensorhop_app.views.window import Window, asked_ns, asked_seconds, lacks_findings

_ALL, _WHOLE = Scope(), Page()


class Reader:
    """Any thread may call it. A scope that names an unknown source raises NotFound."""

    def __init__(self, history: History, clock: Callable[[], int] = time.time_ns) -> None:
        self._history = history
        self._clock = clock
        self._started_ns = clock()

    def sources(self, scope: Scope = _ALL, page: Page = _WHOLE) -> api.SourceList:
        now_ns = self._clock()
        try:
            known = self._history.sources(now_ns, asked_seconds(scope, now_ns))
        except Unavailable:  # which the status says
            known = self._history.own_sources()
        places = {(source.kind, source.name): place for place, source in enumerate(known)}
        orders: dict[str, Callable[[SourceRecord], Place]] = {
            "first_seen": lambda s: (
                (0, s.first_ns // 1000) if s.kind == "live" else (1, places[s.kind, s.name]),
                s.name,
            ),
            "last_seen": lambda s: ((-(s.last_ns // 10**9),), s.name),
            "name": lambda s: ((), s.name),
        }
        named = [source for source in known if scope.source in (None, source.name)]
        if scope.version is not None:
            loads = self._history.loads(Origin(), None, now_ns // 10**9 + 1)
            ran = {load.source for load in loads if load.version == scope.version}
            named = [source for source in named if source.name in ran or source.kind != "live"]
        shown, following = paged(named, page, orders)
        return api.SourceList([source_view(source) for source in shown], following)

    def graph(self, scope: Scope) -> api.Graph:
        return graph_view(self._window(scope))

    def detail(self, scope: Scope, model: str, target: str | None = None, tensor: str | None = None) -> api.Detail:
        window = self._window(scope)
        return detail_view(window, model, target, tensor, list_findings(window))

    def findings(self, scope: Scope, page: Page = _WHOLE) -> api.Findings:
        return findings_view(self._window(scope), page)

    def pipelines(self, scope: Scope) -> api.Pipelines:
        return pipelines_view(self._window(scope))

    def latency(self, scope: Scope, model: str) -> api.Latency:
        return latency_view(self._window(scope), model)

    def profile(self, scope: Scope, model: str) -> api.Profile:
        return profile_view(self._window(scope), model)

    def summary(self, scope: Scope) -> api.Summary:
        return summary_view(self._whole_window(scope))

    def compare(self, before: Scope, after: Scope) -> api.Comparison:
        old, new = self._whole_window(before), self._whole_window(after)
        return compare(
            summary_view(old), summary_view(new), list_findings(old), list_findings(new), lacks_findings(new.shed)
        )

    def timeline(self, scope: Scope, model: str | None = None, by: By | None = None) -> api.Timeline:
        return timeline_view(self._window(scope), model, by)

    def status(self, scope: Scope, refusing_batches: bool = False) -> api.Status:
        try:
            window = self._whole_window(scope)
            status = status_view(window, refusing_batches)
        except Unavailable:
            # This is where an outage is explained, so it makes do with what this service knows.
            return status_view(self.all_live(), refusing_batches)
        if not window.recording and any(source.first_ns < self._started_ns for source in window.sources):
            status.resumed_at = self._started_ns // 10**9
        return status

    def traces(self, scope: Scope, wanted: TraceFilter, cursor: str | None = None) -> api.TraceList:
        history, now_ns = self._history, self._clock()
        own = history.own_sources()
        chosen = [source for source in own if source.name == scope.source][-1:] if scope.source else _by_default(own)
        recording = next((source for source in chosen if source.kind == "recording"), None)
        if recording and not scope.source:  # the fleet may have servers, although none reports here
            recording = self._window(scope).recording
        since_ns, until_ns = asked_ns(scope, recording.last_ns if recording else now_ns)
        sources = None if scope.source is None else (scope.source,)
        wanted = dataclasses.replace(
            wanted,
            sources=sources,
            since_ns=since_ns,
            until_ns=until_ns and until_ns - (scope.until is not None),
            version=scope.version,
            after=place_of(cursor, wanted.sort, tuple[int, str]) if cursor else None,
            limit=wanted.limit + 1,
        )
        rows = history.traces(wanted, recording.name if recording else None)
        # A store of version 1 has traces of servers that it knows nothing else of.
        if sources and not (rows or chosen or history.traces(TraceFilter(sources=sources, limit=1), None)):
            self._sources_in(scope)
        shown = rows[: wanted.limit - 1]
        if not rows and not cursor:
            return api.TraceList([], problems=self._search_problems(scope))
        if not shown or len(rows) == len(shown):
            return api.TraceList(shown)
        last = shown[-1]
        return api.TraceList(shown, cursor_at(wanted.sort, wanted.place(last.received_ns, last.duration_ns, last.id)))

    def trace_recording(self, trace_id: str) -> bytes:
        recording = self._history.trace_recording(trace_id)
        if recording is None:
            raise NotFound(f"No recording of {trace_id!r} is kept: it may have aged out, or be from an older release.")
        return recording

    def trace(self, trace_id: str) -> api.Trace:
        trace = self._history.trace(trace_id)
        if trace is None:
            raise NotFound(f"No trace {trace_id!r} is kept: it may have aged out, or the store may have had no room.")
        return trace

    def all_live(self) -> Window:
        """Every live server since the start, with the service's own losses, and never a recording."""
        live = [source for source in self._history.own_sources() if source.kind == "live"]
        window = Window(self._history, live, Scope(), self._clock())
        window.totals = self._history.since_start()
        return window

    def _search_problems(self, scope: Scope) -> list[api.Problem]:
        try:
            return list(search_problems(self._whole_window(scope)))
        except Unavailable:
            return [found for found in problems_in(self.all_live()) if found.cause == "store_failed"]
        except NotFound:  # a server of which a store of version 1 has only traces
            return []

    def _window(self, scope: Scope) -> Window:
        return Window(self._history, self._sources_in(scope), scope, self._clock())

    def _whole_window(self, scope: Scope) -> Window:
        """With the state of every process in a fleet, and with the service's own losses, which take longer to read."""
        origin = Origin(None if scope.source is None else (scope.source, OWN_SOURCE))
        return Window(self._history, self._sources_in(scope, True), scope, self._clock(), origin)

    def _sources_in(self, scope: Scope, with_states: bool = False) -> list[SourceRecord]:
        own = self._history.own_sources() if scope.source else []
        # A recording needs nothing of the store, which may be away.
        if recorded := [source for source in own if (source.kind, source.name) == ("recording", scope.source)]:
            return recorded
        now_ns = self._clock()
        since_s, until_s = asked_seconds(scope, now_ns)
        known = self._history.sources(now_ns, Between(since_s - int(self._history.lag_s), until_s), with_states)
        if scope.source is None:
            return _by_default(known)
        named = [source for source in known if source.name == scope.source]
        named = named or [source for source in self._history.sources(now_ns) if source.name == scope.source]
        if not named:
            raise _no_such_source(scope)
        return named


def _by_default(known: list[SourceRecord]) -> list[SourceRecord]:
    live = [source for source in known if source.kind == "live"]
    recordings = [source for source in known if source.kind == "recording"]
    there = (source for source in live if not source.gone or source.reports)
    return recordings[:1] if recordings and not any(source.catalog.configs for source in there) else live


def _no_such_source(scope: Scope) -> NotFound:
    return NotFound(f"No server or recording is called {scope.source!r}.")
