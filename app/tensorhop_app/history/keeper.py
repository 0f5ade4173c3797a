"""Which traces are kept to be looked at: the latest in memory, and in the store the telling ones and a sample."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain

from tensorhop_app.history.finished import Finished, matches
from tensorhop_app.history.rendering import render_row, render_trace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.history.sqlite import Store
from tensorhop_app.model import api
from tensorhop_app.model.queries import TraceFilter
from tensorhop_app.totals.keys import Occurrences

# In spans, which is what rendering and storing cost.
SAMPLE_PER_SECOND, SAMPLE_BURST = 150, 5000
TELLING_PER_SECOND, TELLING_BURST = 300, 5000
RECENT_SPANS, RECORDING_SPANS = 5000, 200_000
EXAMPLES = 3
_EXAMPLE_EVERY_NS = 30_000_000_000
_MAX_GROUPS = 5000
_SLOW_FACTOR = 3


class _Allowance:
    def __init__(self, per_second: int, burst: int) -> None:
        self._per_ns, self._burst = per_second / 1e9, burst
        self._left, self._at_ns = float(burst), 0

    def take(self, spans: int, now_ns: int) -> bool:
        if now_ns > self._at_ns:
            self._left, self._at_ns = min(self._burst, self._left + (now_ns - self._at_ns) * self._per_ns), now_ns
        if self._left <= 0:
            return False
        self._left -= spans
        return True


class _Recent:
    def __init__(self, limit: int) -> None:
        self.traces: dict[str, Finished] = {}
        self._order: deque[tuple[str, int]] = deque()
        self._spans, self._limit = 0, limit

    def add(self, finished: Finished) -> None:
        trace = finished.trace
        if trace.id not in self.traces:
            self._order.append((trace.id, len(trace.nodes)))
            self._spans += len(trace.nodes)
        self.traces[trace.id] = finished
        while self._spans > self._limit and len(self._order) > 1:
            oldest, spans = self._order.popleft()
            del self.traces[oldest]
            self._spans -= spans


class Keeper:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._live = _Recent(RECENT_SPANS)
        self._recorded: dict[str, _Recent] = {}
        self._examples: dict[tuple[str, Occurrences], deque[tuple[str, int]]] = {}
        self._usual_ns: dict[str, float] = {}
        self._sample = _Allowance(SAMPLE_PER_SECOND, SAMPLE_BURST)
        self._telling = _Allowance(TELLING_PER_SECOND, TELLING_BURST)

    def add(self, finished: Finished) -> None:
        source, trace, now_ns = finished.source, finished.trace, finished.received_ns
        example = False
        # Each new example is stored, which for a recording costs nothing. Its last are past any warm-up.
        every_ns = _EXAMPLE_EVERY_NS if source.kind == "live" else 0
        for group in finished.findings:
            example |= self._note_example((source.name, group), trace.id, now_ns, every_ns)
        if source.kind == "recording":
            self._recorded.setdefault(source.name, _Recent(RECORDING_SPANS)).add(finished)
            return
        self._live.add(finished)
        if self._store is None or finished.preview:
            return
        spans = len(trace.nodes)
        telling = self._is_slow(trace.model, trace.end_ns - trace.start_ns) or trace.weight == 0 or trace.error
        pinned = example or bool(telling and self._telling.take(spans, now_ns))
        if pinned or self._sample.take(spans, now_ns):
            self._store.put(render_trace(finished), pinned)

    def examples(self, sources: Sequence[SourceRecord], group: Occurrences) -> list[str]:
        found = chain.from_iterable(self._examples.get((source.name, group), ()) for source in sources)
        return [trace_id for trace_id, _ in sorted(found, key=lambda example: -example[1])[:EXAMPLES]]

    def get(self, trace_id: str) -> api.Trace | None:
        for recent in (self._live, *self._recorded.values()):
            if trace_id in recent.traces:
                return render_trace(recent.traces[trace_id])
        return self._store.get(trace_id) if self._store else None

    def search(self, wanted: TraceFilter, recording: SourceRecord | None) -> list[api.TraceRow]:
        recent = self._live if recording is None else self._recorded.get(recording.name, _Recent(0))
        rows = {row.id: row for row in self._store.search(wanted)} if self._store and recording is None else {}
        rows.update((row.id, row) for row in _search(recent, wanted))
        return sorted(rows.values(), key=lambda row: (-row.received_ns, row.id))[: wanted.limit]

    def _note_example(self, key: tuple[str, Occurrences], trace_id: str, now_ns: int, every_ns: int) -> bool:
        examples = self._examples.get(key)
        if examples is None:
            if len(self._examples) >= _MAX_GROUPS:
                del self._examples[next(iter(self._examples))]
            examples = self._examples[key] = deque(maxlen=EXAMPLES)
        elif examples[-1][0] == trace_id or (len(examples) == EXAMPLES and now_ns - examples[-1][1] < every_ns):
            return False
        examples.append((trace_id, now_ns))
        return True

    def _is_slow(self, model: str, duration_ns: int) -> bool:
        if len(self._usual_ns) >= _MAX_GROUPS:
            self._usual_ns.clear()
        usual_ns = self._usual_ns.get(model, duration_ns)
        # Steps towards the median, so that one very slow request does not hide the next.
        self._usual_ns[model] = usual_ns * (1.05 if duration_ns > usual_ns else 0.95) + 1
        return duration_ns > _SLOW_FACTOR * usual_ns


def _search(recent: _Recent, wanted: TraceFilter) -> Iterator[api.TraceRow]:
    found = 0
    for finished in sorted(recent.traces.values(), key=lambda finished: -finished.received_ns):
        if found >= wanted.limit:
            return
        if matches(finished, wanted):
            found += 1
            yield render_row(finished)
