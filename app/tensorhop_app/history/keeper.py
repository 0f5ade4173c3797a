"""Which traces are kept to be looked at.

Memory holds the latest. The store gets the telling ones, a sample, and those that someone may have a link to.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from tensorhop_app.history.finished import Finished, matches
from tensorhop_app.history.footprint import Footprints
from tensorhop_app.history.recent import Held, Recent
from tensorhop_app.history.rendering import render_row, render_trace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.history.sqlite import Store
from tensorhop_app.model import api
from tensorhop_app.model.queries import TraceFilter
from tensorhop_app.totals.keys import Occurrences

# In spans, which is what rendering and storing cost. A large one, such as a long stream, counts as several.
_BYTES_PER_SPAN = 16 * 2**10
SAMPLE_PER_SECOND, SAMPLE_BURST = 150, 5000
TELLING_PER_SECOND, TELLING_BURST = 300, 5000
RECENT_SPANS, RECORDING_SPANS = 5000, 200_000
RECENT_BYTES, RECORDING_BYTES = 32 * 2**20, 256 * 2**20
EXAMPLES = 3
_EXAMPLE_EVERY_NS = 30_000_000_000
_MAX_GROUPS = 5000
_MAX_OPENED_PREVIEWS = 5000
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


class Keeper:
    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._footprints = Footprints()
        self._live = Recent(RECENT_SPANS, RECENT_BYTES)
        # Under load the latest are gone within a second, which is sooner than anyone clicks on a list.
        self._listed = Recent(RECENT_SPANS, RECENT_BYTES)
        self._recorded: dict[str, Recent] = {}
        self._recorded_examples = Recent(RECENT_SPANS, RECENT_BYTES)
        self._opened_previews: dict[str, None] = {}
        self._examples: dict[tuple[str, Occurrences], deque[tuple[str, int]]] = {}
        self._usual_ns: dict[str, float] = {}
        self._sample = _Allowance(SAMPLE_PER_SECOND, SAMPLE_BURST)
        self._telling = _Allowance(TELLING_PER_SECOND, TELLING_BURST)

    def add(self, finished: Finished) -> None:
        source, trace, now_ns = finished.source, finished.trace, finished.received_ns
        held = Held(finished, self._footprints.of(trace))
        example = False
        # Each new example is stored, which for a recording costs nothing. Its last are past any warm-up.
        every_ns = _EXAMPLE_EVERY_NS if source.kind == "live" else 0
        for group in finished.findings:
            example |= self._note_example((source.name, group), trace.id, now_ns, every_ns)
        if source.kind == "recording":
            self._add_recorded(held)
            return
        self._live.add(held)
        # A trace that was listed or opened as a preview comes again when it has more spans.
        if self._listed.get(trace.id):
            self._listed.add(held)
        if self._store is None:
            return
        if example or trace.id in self._opened_previews:
            self._put(held, pinned=True)
            self._store.mark_linked([trace.id])
        elif not finished.preview:
            spans = max(len(trace.nodes), held.size // _BYTES_PER_SPAN)
            telling = self._is_slow(trace.model, trace.end_ns - trace.start_ns) or trace.weight == 0 or trace.error
            pinned = bool(telling and self._telling.take(spans, now_ns))
            if pinned or self._sample.take(spans, now_ns):
                self._put(held, pinned)

    def examples(self, sources: Sequence[SourceRecord], group: Occurrences) -> list[str]:
        found = chain.from_iterable(self._examples.get((source.name, group), ()) for source in sources)
        cited = [trace_id for trace_id, _ in sorted(found, key=lambda example: -example[1])[:EXAMPLES]]
        if self._store is not None and any(source.kind == "live" for source in sources):
            self._store.mark_linked(cited)
        return cited

    def open(self, trace_id: str) -> api.Trace | None:
        """A live trace that is opened is stored, so that its link lasts."""
        if held := self._live.get(trace_id) or self._listed.get(trace_id):
            self._keep_opened(held)
            return render_trace(held.finished)
        for recent in (*self._recorded.values(), self._recorded_examples):
            if held := recent.get(trace_id):
                return render_trace(held.finished)
        if self._store is None or (stored := self._store.get(trace_id)) is None:
            return None
        self._store.mark_linked([trace_id])
        return stored

    def search(self, wanted: TraceFilter, recording: SourceRecord | None) -> list[api.TraceRow]:
        if recording is not None:
            return _first(_rows(self._recorded.get(recording.name, ()), wanted), wanted.limit)
        stored = self._store.search(wanted) if self._store else []
        rows = _first([*stored, *_rows(self._live, wanted)], wanted.limit)
        for row in reversed(rows):
            if held := self._live.get(row.id):
                self._listed.add(held)
        return rows

    def store_recent(self) -> None:
        """Stores every live trace that is only in memory."""
        for held in chain(self._listed, self._live):
            if not held.stored:
                self._put(held, pinned=False)

    def _put(self, held: Held, pinned: bool) -> None:
        if self._store is not None:
            self._store.put(render_trace(held.finished), pinned)
            held.stored = True

    def _keep_opened(self, held: Held) -> None:
        if self._store is None:
            return
        trace_id = held.finished.trace.id
        if not held.stored:
            self._put(held, pinned=True)
        self._store.mark_linked([trace_id])
        if held.finished.preview:
            self._opened_previews[trace_id] = None
            if len(self._opened_previews) > _MAX_OPENED_PREVIEWS:
                del self._opened_previews[next(iter(self._opened_previews))]

    def _add_recorded(self, held: Held) -> None:
        name = held.finished.source.name
        if name not in self._recorded:
            self._recorded[name] = Recent(RECORDING_SPANS, RECORDING_BYTES)
        for evicted in self._recorded[name].add(held):
            cited = chain.from_iterable(self._examples.get((name, group), ()) for group in evicted.finished.findings)
            if any(trace_id == evicted.finished.trace.id for trace_id, _ in cited):
                self._recorded_examples.add(evicted)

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


def _rows(recent: Iterable[Held], wanted: TraceFilter) -> list[api.TraceRow]:
    newest_first = sorted((held.finished for held in recent), key=lambda one: (-one.received_ns, one.trace.id))
    matching = (finished for finished in newest_first if matches(finished, wanted))
    return [render_row(finished) for finished in islice(matching, max(wanted.limit, 0))]


def _first(rows: list[api.TraceRow], limit: int) -> list[api.TraceRow]:
    """Of two with the same id, the later one counts."""
    return sorted({row.id: row for row in rows}.values(), key=lambda row: (-row.received_ns, row.id))[:limit]
