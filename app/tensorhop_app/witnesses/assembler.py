"""Gathers spans by trace, until every span that a call promised has come."""

from collections.abc import Callable, Iterator

from msgspec import Struct, field

from tensorhop.common.wire import MAX_TREE_SPANS
from tensorhop_app.structs.wire import SentSpan

MAX_SPANS_IN_TRACE = MAX_TREE_SPANS
MAX_UNFINISHED_SPANS = 50_000
# Longer than the mixin's longest back-off, and than most streams.
GIVE_UP_NS = 120_000_000_000
PREVIEW_NS = 700_000_000
# A failed or cached call may or may not have reached its model.
_DOUBT_NS = 600_000_000
_REMEMBERED = 10_000


class Pending(Struct, eq=False):
    id: str
    spans: dict[str, SentSpan] = field(default_factory=dict)
    # By call id: spans promised, less spans come.
    balance: dict[str, int] = field(default_factory=dict)
    doubtful: set[str] | None = None
    entry: SentSpan | None = None
    changed_ns: int = 0
    previewed: int = 0

    def add(self, sent: SentSpan) -> None:
        span = sent.span
        self.spans[span.id] = sent
        if span.call_id is None:
            self.entry = sent
        elif not span.rescheduled and (left := self.balance.pop(span.call_id, 0) - 1):
            self.balance[span.call_id] = left
        for call in span.calls:
            if call.expected_spans:
                if left := self.balance.pop(call.id, 0) + call.expected_spans:
                    self.balance[call.id] = left
                if call.error is not None or call.cached:
                    self.doubtful = self.doubtful or set()
                    self.doubtful.add(call.id)

    def lacks_only_doubtful_spans(self) -> bool:
        return self.entry is not None and self.balance.keys() <= (self.doubtful or set())


class Assembler:
    def __init__(self, drop: Callable[[str], None]) -> None:
        self._drop = drop
        self._pending: dict[str, Pending] = {}  # least recently changed first
        self._whole: list[Pending] = []
        self._spans = 0
        # The ids of finished traces' spans. When the first is full, it replaces the second.
        self._finished: dict[str, tuple[str, ...]] = {}
        self._finished_earlier: dict[str, tuple[str, ...]] = {}
        self._next_sweep_ns = 0

    def add(self, sent: SentSpan, now_ns: int) -> None:
        span = sent.span
        trace_id = span.trace_id
        pending = self._pending.pop(trace_id, None)
        if pending is None:
            if counted := self._finished.get(trace_id) or self._finished_earlier.get(trace_id):
                if span.id in counted:
                    return
                # Its trace has been counted and stored. These stragglers make a trace of their own.
                trace_id = f"{trace_id}-{span.id}"
            pending = self._pending.pop(trace_id, None) or Pending(trace_id)
        self._pending[trace_id] = pending
        if span.id in pending.spans:
            return
        if len(pending.spans) >= MAX_SPANS_IN_TRACE and span.call_id is not None:
            self._drop("trace_limit")
            return
        pending.add(sent)
        pending.changed_ns = now_ns
        self._spans += 1
        if pending.entry and not pending.balance:
            self._whole.append(self._finish(pending))
        while self._spans > MAX_UNFINISHED_SPANS:
            self._whole.append(self._finish(next(iter(self._pending.values()))))

    def take_finished(self, now_ns: int, closing: bool) -> list[Pending]:
        finished, self._whole = self._whole, []
        if closing or now_ns >= self._next_sweep_ns:
            self._next_sweep_ns = now_ns + _DOUBT_NS // 4
            finished += [self._finish(pending) for pending in list(self._given_up(now_ns, closing))]
        return finished

    def take_previews(self, now_ns: int, limit: int) -> Iterator[Pending]:
        """Requests that have ended and still lack a span. They are shown now, and counted when finished."""
        for pending in self._pending.values():
            if limit == 0 or now_ns - pending.changed_ns < PREVIEW_NS:
                return
            if pending.entry and pending.previewed != len(pending.spans):
                pending.previewed = len(pending.spans)
                limit -= 1
                yield pending

    def _given_up(self, now_ns: int, closing: bool) -> Iterator[Pending]:
        for pending in self._pending.values():
            quiet_ns = now_ns - pending.changed_ns
            if quiet_ns < _DOUBT_NS and not closing:
                return
            if closing or quiet_ns > GIVE_UP_NS or pending.lacks_only_doubtful_spans():
                yield pending

    def _finish(self, pending: Pending) -> Pending:
        del self._pending[pending.id]
        self._spans -= len(pending.spans)
        self._finished[pending.id] = tuple(pending.spans)[:16]
        if len(self._finished) >= _REMEMBERED:
            self._finished, self._finished_earlier = {}, self._finished
        return pending
