"""Ties the copies of a stub to its spans and tensors. What the evidence doesn't place is counted, not guessed."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from typing import Any, Callable

from tensorhop.collector.copy_sites import CopySite
from tensorhop.collector.drafts import BoundaryTensor, DraftExecute, DraftSpan, PlacedCopy
from tensorhop.probe.copies import DIRECTIONS, CopyRecord

_MAX_COPIES = 4000
_MAX_UPLOAD_SITES = 4096
# How far back a copy's tensor is looked for, so that a span of many calls costs linear time.
_NEARBY = 64
_H2D, _D2H = 0, 1


class StubAttribution:
    def __init__(self, site_of: Callable[[int], CopySite], unattributed: dict[str, list[int]]) -> None:
        """`unattributed` gets a count and a sum of bytes for each direction."""
        self._site_of = site_of
        self._unattributed = unattributed
        self._last_uploads: dict[tuple[str | None, int], int] = {}
        # By thread: from when it worked on which request alone, if on any.
        self._turns: dict[int, tuple[list[int], list[DraftSpan | None]]] = {}

    def turned(self, thread: int, at_ns: int, span: DraftSpan | None) -> None:
        times, spans = self._turns.setdefault(thread, ([], []))
        position = bisect_right(times, at_ns)
        times.insert(position, at_ns)
        spans.insert(position, span)

    def place(self, records: list[CopyRecord], executes: list[DraftExecute], until_ns: int) -> None:
        """`records` are all that were asked for before `until_ns`, in that order."""
        executes.sort(key=lambda execute: execute.start_ns)
        running: list[DraftSpan] = []
        started = 0
        for record in records:
            at = record.asked_ns
            while started < len(executes) and executes[started].start_ns <= at:
                running += executes[started].spans
                started += 1
            running = [span for span in running if span.end_ns == 0 or span.end_ns >= at]
            site = self._site_of(record.stack)
            if running:
                span, shared = _owner_among(running, record, self._turn_at(record.thread, at))
            else:
                span = _owner_of_output(executes[started - 1], record) if started and not site.line else None
                shared = False
            if span is not None and span.weight is None:
                continue
            if span is None or span.exported or len(span.placed) >= _MAX_COPIES:
                self._count_unattributed(record)
                if span is not None:
                    span.truncated = True
            else:
                span.placed.append(PlacedCopy(record, site, shared))
        for thread, (times, spans) in list(self._turns.items()):
            passed = max(0, bisect_right(times, until_ns) - 1)
            del times[:passed], spans[:passed]
            if len(spans) == 1 and (spans[0] is None or 0 < spans[0].end_ns < until_ns):
                del self._turns[thread]

    def _turn_at(self, thread: int, at_ns: int) -> DraftSpan | None:
        times, spans = self._turns.get(thread, ([], []))
        position = bisect_right(times, at_ns)
        return spans[position - 1] if position else None

    def finish(self, span: DraftSpan) -> None:
        """Gives the span a copy for each of its records. Its tensors are all known by now."""
        placed = span.placed
        span.exported = True
        if span.truncated:
            span.probed = False
        if not span.probed:
            for record, _, _ in placed:
                self._count_unattributed(record)
            span.placed = []
            return
        span.copies = []
        times = [seen.at_ns for seen in span.tensors]
        occurrences: Counter[str | None] = Counter()
        for record, site, shared in placed:
            copy = record.to_wire()
            copy.update(_tensors_of(record, site, span, bisect_right(times, record.asked_ns)))
            if site.line and copy["by"] == "model":
                copy["line"] = site.line
            if site.library and copy["by"] == "model" and record.direction in (_H2D, _D2H):
                copy["library"] = site.library
            if shared:
                copy["shared"] = True
            if record.fingerprint and record.direction == _H2D:
                occurrences[site.line] += 1
                copy["repeat"] = self._repeats((site.line, occurrences[site.line]), record.fingerprint)
            span.copies.append(copy)

    def _repeats(self, site: tuple[str | None, int], fingerprint: int) -> bool | None:
        if len(self._last_uploads) >= _MAX_UPLOAD_SITES:
            self._last_uploads.clear()
        previous = self._last_uploads.get(site)
        self._last_uploads[site] = fingerprint
        return None if previous is None else previous == fingerprint

    def _count_unattributed(self, record: CopyRecord) -> None:
        totals = self._unattributed.setdefault(DIRECTIONS[record.direction], [0, 0])
        totals[0] += 1
        totals[1] += record.bytes


def _owner_among(running: list[DraftSpan], record: CopyRecord, turn: DraftSpan | None) -> tuple[DraftSpan | None, bool]:
    if len(running) == 1:
        return running[0], False
    by_tensor = [span for span in running if any(_is_source(seen, record) for seen in span.tensors[-_NEARBY:])]
    # An unsampled neighbour could hold the same bytes, but not the same address.
    if len(by_tensor) == 1 and (record.direction != _H2D or all(span.weight is not None for span in running)):
        return by_tensor[0], False
    if turn is not None and turn in running:
        return turn, False
    if all(span.execute is running[0].execute for span in running):
        return running[0], True
    return None, False


def _owner_of_output(execute: DraftExecute, record: CopyRecord) -> DraftSpan | None:
    """The stub copies GPU outputs after execute has returned."""
    if record.direction == _H2D:
        return None
    for span in execute.spans:
        if any(seen.role == "output" and _is_source(seen, record) for seen in span.tensors[-_NEARBY:]):
            return span
    return next((span for span in execute.spans if span.weight is None), None)


def _is_source(seen: BoundaryTensor, record: CopyRecord) -> bool:
    if seen.at_ns > record.asked_ns or (seen.device == "cpu") != (record.direction == _H2D):
        return False
    if seen.fingerprint and record.fingerprint and seen.bytes == record.bytes:
        return seen.fingerprint == record.fingerprint
    return 0 < seen.address <= record.source and record.source + record.bytes <= seen.address + seen.bytes


def _tensors_of(record: CopyRecord, site: CopySite, span: DraftSpan, seen_before: int) -> dict[str, Any]:
    found: dict[str, Any] = {"by": "model"}
    for index in reversed(range(max(0, seen_before - _NEARBY), seen_before)):
        seen = span.tensors[index]
        if _is_source(seen, record):
            found["source"] = index
            if record.direction != _H2D and seen.bytes == record.bytes and _stub_sends(seen, record, site):
                found["by"] = "stub"
                return found
            break
    for index in range(seen_before, min(len(span.tensors), seen_before + _NEARBY)):
        seen = span.tensors[index]
        if seen.outgoing and (seen.address, seen.bytes) == (record.target, record.bytes):
            found["target"] = index
            break
    return found


def _stub_sends(seen: BoundaryTensor, record: CopyRecord, site: CopySite) -> bool:
    if seen.role == "call_input" and seen.call is not None:
        # The model's code runs on during an async call, but the stub's copy is then made on a thread without it.
        during_call = not seen.call.end_ns or record.asked_ns <= seen.call.end_ns
        return during_call and not (seen.call.is_async and site.line)
    return seen.role == "output" and (not seen.sent_ns or record.asked_ns <= seen.sent_ns)
