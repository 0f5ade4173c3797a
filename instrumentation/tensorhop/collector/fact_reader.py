"""Makes spans of a stub's facts. There is one method for each kind in common/facts.py, which takes its fields."""

from __future__ import annotations

import weakref
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Callable, Hashable, Iterable, Sequence

from tensorhop.collector.batch_turns import BatchCall, BatchTurns
from tensorhop.collector.drafts import BoundaryTensor, DraftCall, DraftExecute, DraftSpan, TensorUse
from tensorhop.common import faults
from tensorhop.common.facts import BRIEF_NS, MAX_NOTES, Fact, FrameFacts, Preference, TensorFacts
from tensorhop.common.wire import MAX_INTERVALS, MAX_NAME_LENGTH
from tensorhop.tap.looks import Look

if TYPE_CHECKING:
    from tensorhop.collector.stub_copies import StubCopies

MAX_TENSORS = 8000
_FOLD_LOOKBACK = 16
_looks = attrgetter("name", "role", "call", "dtype", "shape", "bytes", "device", "verdict")


class FactReader:
    def __init__(self, drop: Callable[[str], None], copies: StubCopies | None, is_replacement: bool = False) -> None:
        self._drop = drop
        self._copies = copies
        self._open: dict[str, DraftSpan] = {}
        self._executes: weakref.WeakValueDictionary[int, DraftExecute] = weakref.WeakValueDictionary()  # by start
        self._finished: list[DraftSpan] = []
        self._edited: set[Hashable] = set()
        self._why_unknown = "collector_ended" if is_replacement else "fault"

    def read(self, facts: list[Fact]) -> list[DraftSpan]:
        """Returns the recorded spans that have ended."""
        for fact in facts:
            try:
                getattr(self, fact[0])(*fact[1:])
            except Exception:
                self._abandon(fact[1:2], "fault")  # or its span would be sent with a part missing
                with faults.contained():
                    raise
        finished, self._finished = self._finished, []
        return finished

    def open_spans(self) -> Iterable[DraftSpan]:
        return self._open.values()

    def began(
        self,
        span_id: str,
        start_ns: int,
        idle_since_ns: int,
        batch_size: int,
        index: int,
        weight: float | None = None,
        origin: tuple[str, str, str | None, bool] = ("", "", None, False),
        request_id: str = "",
        inputs: Sequence[TensorFacts] = (),
    ) -> None:
        """A request that was first told of as a neighbour begins again when it turns out to be worth recording."""
        span = self._open.get(span_id)
        if span is None:
            execute = self._executes.get(start_ns)
            if execute is None:
                execute = self._executes[start_ns] = DraftExecute(start_ns, idle_since_ns, batch_size)
            span = self._open[span_id] = DraftSpan(execute, index, self._edited)
            if self._copies is not None:
                self._copies.began(span)
        trace_id, call_id, otel_trace_id, repeated_id = origin
        span.weight = weight
        span.fields = {
            "id": span_id,
            "trace_id": trace_id or call_id or span_id,
            "call_id": call_id,
            "otel_trace_id": otel_trace_id,
            "repeated_id": repeated_id,
            "request_id": request_id[:MAX_NAME_LENGTH],
        }
        if weight and batch_size > 1:
            span.execute.trace_ids[index] = span.fields["trace_id"]
        _add_tensors(span, inputs, "input", start_ns)

    def responded(self, span_id: str, at_ns: int, sent_ns: int, outputs: list[TensorFacts]) -> None:
        span = self._open.get(span_id)
        if span is not None:
            known, span.responses = len(span.tensors), span.responses + 1
            _add_tensors(span, outputs, "output", at_ns, is_repeat=span.responses > 1)
            for seen in span.tensors[known:]:
                seen.sent_ns = sent_ns

    def left(self, span_id: str, inputs: list[TensorFacts]) -> None:
        """The inputs as the model left them. A GPU's are never read, and so have no digest."""
        span = self._open.get(span_id)
        for seen, (*_, mark) in zip(span.tensors, inputs) if span is not None else ():
            if mark and seen.mark and mark[1]:
                seen.unchanged = mark == seen.mark or (mark[:3] == seen.mark[:3] and None in (mark[3], seen.mark[3]))

    def noted(
        self, span_id: str, kind: str, tensor: TensorFacts, at_ns: int, end_ns: int, frames: tuple[FrameFacts, ...]
    ) -> None:
        span = self._open.get(span_id)
        if span is not None and len(span.uses) < MAX_NOTES:
            span.uses.append(TensorUse(kind, tensor, at_ns, end_ns, frames))

    def looked(self, span_id: str, role: str, looks: dict[str, tuple[int, ...]]) -> None:
        """At the tensors of the fact before."""
        span = self._open.get(span_id)
        for seen in reversed(span.tensors) if span is not None else ():
            if not looks:
                break
            if seen.role == role and seen.name in looks:
                seen.looks += (Look._make(looks.pop(seen.name)),)

    def ended(self, span_id: str, is_recorded: bool, end_ns: int, outcome: dict[str, Any] | None = None) -> None:
        """`outcome` has those fields of the span that only its end shows."""
        span = self._open.pop(span_id, None)
        if span is None:
            return self._drop(self._why_unknown) if is_recorded else None
        span.end_ns = max(end_ns, span.start_ns)
        if is_recorded and outcome is not None:
            span.error, span.responses = outcome.pop("error"), outcome.pop("responses")
            span.raisers, span.thread = outcome.pop("raisers") or (), outcome.pop("thread")
            span.truncated |= outcome.pop("truncated")
            span.fields.update(outcome)
            self._finished.append(span)

    def called(
        self,
        span_id: str,
        fields: dict[str, Any],
        is_async: bool,
        preference: Preference | None,
        inputs: list[TensorFacts],
    ) -> None:
        span = self._open.get(span_id)
        if span is not None:
            call = span.calls[fields["id"]] = DraftCall(len(span.calls), fields, is_async, preference)
            _add_tensors(span, inputs, "call_input", fields["start_ns"], call)

    def answered(
        self, span_id: str, call_id: str, at_ns: int, error: str | None, outputs: list[TensorFacts] | None
    ) -> None:
        """Without `outputs`, the call has ended with no further response."""
        span = self._open.get(span_id)
        if span is not None:
            call = span.calls[call_id]
            call.end_ns, call.error = at_ns, error or call.error
            if outputs is not None:
                call.responses += 1
                _add_tensors(span, outputs, "call_output", at_ns, call, call.responses > 1)

    def waited(self, span_id: str, call_id: str, start_ns: int, end_ns: int) -> None:
        span = self._open.get(span_id)
        if span is not None:
            waits = span.calls[call_id].waits = span.calls[call_id].waits or []
            if waits and (start_ns - waits[-1][1] < BRIEF_NS or len(waits) >= MAX_INTERVALS):
                waits[-1] = (waits[-1][0], end_ns)
            elif end_ns - start_ns >= BRIEF_NS or not waits:
                waits.append((start_ns, end_ns))

    def unawaited(self, span_id: str, call_id: str, lines: list[str]) -> None:
        span = self._open.get(span_id)
        if span is not None:
            span.calls[call_id].outlasted_at = lines

    def returned(self, execute_ns: int, reads: list[tuple[int, int]], calls: list[tuple[Any, ...]]) -> None:
        execute = self._executes.get(execute_ns)
        if execute is not None:
            execute.batch = BatchTurns(reads, list(map(BatchCall._make, calls)))

    def loop_ran(self, execute_ns: int, start_ns: int, end_ns: int) -> None:
        execute = self._executes.get(execute_ns)
        if execute is None:
            return
        earlier = execute.loop_ran
        if earlier and earlier[-1][1] >= start_ns:
            execute.loop_ran = (*earlier[:-1], (min(start_ns, earlier[-1][0]), end_ns))
        elif len(earlier) < MAX_INTERVALS:
            execute.loop_ran = (*earlier, (start_ns, end_ns))

    def awaited(self, execute_ns: int, at_ns: int, line: str | None) -> None:
        execute = self._executes.get(execute_ns)
        if execute is not None:
            execute.awaited.append((at_ns, line))

    def open(self, at_ns: int, requests: int) -> None:
        if self._copies is not None and requests > len(self._open):
            self._copies.distrust_until(at_ns + 1)  # A copy could be that of a request which is not known here.

    def turned(self, thread: int, at_ns: int, span_id: str) -> None:
        if self._copies is not None:
            self._copies.attribution.turned(thread, at_ns, self._open.get(span_id))

    def rested(self, at_ns: int) -> None:
        if self._copies is not None:
            self._copies.rested(at_ns)

    def gap(self) -> None:
        """Facts are missing here, which any open span may have had a part in."""
        self._abandon(list(self._open), "buffer_full")

    def _abandon(self, span_ids: Sequence[Any], reason: str) -> None:
        """Each counts as dropped when it ends. Left open, it would be taken for the owner of later copies."""
        self._why_unknown = reason
        for span_id in span_ids:
            span = self._open.pop(span_id, None)
            if span is not None:
                span.end_ns = span.start_ns


def _add_tensors(
    span: DraftSpan,
    described: Sequence[TensorFacts],
    role: str,
    at_ns: int,
    call: DraftCall | None = None,
    is_repeat: bool = False,
) -> None:
    for facts in described:
        seen = BoundaryTensor(facts, role, at_ns, call)
        if seen.outgoing:
            way_out = call and (call.fields["model"], call.fields.get("site")), seen.name
            seen.verdict = span.sameness.of_outgoing(seen.bytes, seen.mark, way_out)
        # GPU tensors stay apart: each has copies of its own.
        index = _fold(seen, span.tensors) if is_repeat and seen.device == "cpu" else None
        if index is None:
            if len(span.tensors) >= MAX_TENSORS:
                span.truncated = True
                break
            index = len(span.tensors)
            span.tensors.append(seen)
        if not seen.outgoing:
            span.sameness.came_in(index, seen.bytes, seen.mark)


def _fold(seen: BoundaryTensor, earlier: list[BoundaryTensor]) -> int | None:
    """Counts a stream's like tensors in one, and returns its index."""
    for index in reversed(range(len(earlier))[-_FOLD_LOOKBACK:]):
        if _looks(earlier[index]) == _looks(seen):
            earlier[index].count += 1
            return index
    return None
