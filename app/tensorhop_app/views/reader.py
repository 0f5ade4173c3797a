"""The reading half of the service: one method for each answer of the API."""

import dataclasses
import time
from collections.abc import Callable

from tensorhop_app.history.protocol import History
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api
from tensorhop_app.model.queries import NotFound, Scope, TraceFilter
from tensorhop_app.views.compare import compare
from tensorhop_app.views.detail import detail_view
from tensorhop_app.views.findings import findings_view, list_findings
from tensorhop_app.views.graph import graph_view, source_view
from tensorhop_app.views.latency import latency_view
from tensorhop_app.views.status import status_view
from tensorhop_app.views.summary import summary_view
from tensorhop_app.views.window import Window


class Reader:
    """A scope that names an unknown source raises NotFound."""

    def __init__(self, history: History, clock: Callable[[], int] = time.time_ns) -> None:
        self._history = history
        self._clock = clock

    def sources(self) -> api.SourceList:
        return api.SourceList([source_view(source) for source in self._history.sources()])

    def graph(self, scope: Scope) -> api.Graph:
        return graph_view(self._window(scope))

    def detail(self, scope: Scope, model: str, target: str | None = None, tensor: str | None = None) -> api.Detail:
        window = self._window(scope)
        return detail_view(window, model, target, tensor, list_findings(window))

    def findings(self, scope: Scope) -> api.Findings:
        return findings_view(self._window(scope))

    def latency(self, scope: Scope, model: str) -> api.Latency:
        return latency_view(self._window(scope), model)

    def summary(self, scope: Scope) -> api.Summary:
        return summary_view(self._window(scope))

    def compare(self, before: Scope, after: Scope) -> api.Comparison:
        old, new = self._window(before), self._window(after)
        return compare(summary_view(old), summary_view(new), list_findings(old), list_findings(new))

    def status(self, scope: Scope) -> api.Status:
        sources = self._sources_in(scope)
        if all(source.kind == "live" for source in sources):
            sources.append(self._history.own_source())
        return status_view(Window(self._history, sources, scope, self._clock()))

    def traces(self, scope: Scope, wanted: TraceFilter) -> api.TraceList:
        history = self._history
        # A server that has not reported since a restart still has its traces in the store.
        stored_only = scope.source is not None and all(source.name != scope.source for source in history.sources())
        window = Window(history, [], scope, self._clock()) if stored_only else self._window(scope)
        until_ns = window.until_ns if scope.ago else None
        sources = None if scope.source is None else (scope.source,)
        wanted = dataclasses.replace(wanted, sources=sources, since_ns=window.since_ns, until_ns=until_ns)
        rows = history.traces(wanted, window.recording)
        if stored_only and not rows and not history.traces(TraceFilter(sources=sources, limit=1), None):
            raise _no_such_source(scope)
        return api.TraceList(rows)

    def trace(self, trace_id: str) -> api.Trace:
        trace = self._history.trace(trace_id)
        if trace is None:
            raise NotFound(f"No trace {trace_id!r} is kept: it may have aged out, or not have been in the sample.")
        return trace

    def all_live(self) -> Window:
        """Every live server since the start, with the service's own losses, and never a recording."""
        live = [source for source in self._history.sources() if source.kind == "live"]
        return Window(self._history, [*live, self._history.own_source()], Scope(), self._clock())

    def _window(self, scope: Scope) -> Window:
        return Window(self._history, self._sources_in(scope), scope, self._clock())

    def _sources_in(self, scope: Scope) -> list[SourceRecord]:
        known = self._history.sources()
        if scope.source is not None:
            named = [source for source in known if source.name == scope.source]
            if not named:
                raise _no_such_source(scope)
            return named[-1:]
        live = [source for source in known if source.kind == "live"]
        recordings = [source for source in known if source.kind == "recording"]
        return recordings[:1] if recordings and not any(source.catalog.configs for source in live) else live


def _no_such_source(scope: Scope) -> NotFound:
    return NotFound(f"No server or recording is called {scope.source!r}.")
