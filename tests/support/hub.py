"""Both halves of the service without HTTP. Its reads return the API's answers as plain JSON values."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tensorhop_app.export.metrics import render_metrics
from tensorhop_app.history.archive import Archive
from tensorhop_app.history.local import LocalHistory
from tensorhop_app.history.sqlite import Store
from tensorhop_app.intake.intake import Intake, TraceListener
from tensorhop_app.structs import api
from tensorhop_app.structs.decoding import decode_batch
from tensorhop_app.structs.queries import NotFound, Scope, TraceFilter
from tensorhop_app.views.reader import Reader
from tensorhop_app.views.timeline import By

__all__ = ["Hub", "NotFound", "Scope", "Store", "TraceFilter"]

Json = dict[str, Any]
JsonListener = Callable[[Callable[[], Json], int], None]


class Hub(Intake):
    """Call it from one thread."""

    def __init__(
        self,
        store: Archive | None = None,
        triton_urls: Sequence[str] = (),
        on_trace: JsonListener | None = None,
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        history = LocalHistory(store)
        super().__init__(history, triton_urls, None if on_trace is None else _given_json(on_trace), clock)
        self._reader = Reader(history, clock)

    def close(self) -> None:
        super().close()
        self._history.hand_over(self._clock())

    def ingest(self, body: bytes) -> None:
        self.add(decode_batch(body), body, self._history.cursor)

    def sources(self) -> Json:
        return _json(self._reader.sources())

    def graph(self, scope: Scope) -> Json:
        return _json(self._reader.graph(scope))

    def detail(self, scope: Scope, model: str, target: str | None = None, tensor: str | None = None) -> Json:
        return _json(self._reader.detail(scope, model, target, tensor))

    def findings(self, scope: Scope) -> Json:
        return _json(self._reader.findings(scope))

    def pipelines(self, scope: Scope) -> Json:
        return _json(self._reader.pipelines(scope))

    def latency(self, scope: Scope, model: str) -> Json:
        return _json(self._reader.latency(scope, model))

    def timeline(self, scope: Scope, model: str | None = None, by: By | None = None) -> Json:
        return _json(self._reader.timeline(scope, model, by))

    def summary(self, scope: Scope) -> Json:
        return _json(self._reader.summary(scope))

    def compare(self, before: Scope, after: Scope) -> Json:
        return _json(self._reader.compare(before, after))

    def status(self, scope: Scope) -> Json:
        return _json(self._reader.status(scope))

    def traces(self, scope: Scope, wanted: TraceFilter, cursor: str | None = None) -> Json:
        return _json(self._reader.traces(scope, wanted, cursor))

    def trace(self, trace_id: str) -> Json:
        return _json(self._reader.trace(trace_id))

    def trace_recording(self, trace_id: str) -> bytes:
        return self._reader.trace_recording(trace_id)

    def metrics(self) -> bytes:
        return render_metrics(self._reader.all_live())


def _json(answer: api.Answer) -> Json:
    values: Json = msgspec.to_builtins(answer)
    return values


def _given_json(listener: JsonListener) -> TraceListener:
    return lambda render, spans, *_: listener(lambda: _json(render()), spans)
