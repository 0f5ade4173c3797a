"""Ties the copies of this stub to its spans and tensors. What the evidence doesn't place is counted, not guessed."""

from __future__ import annotations

from bisect import bisect_right
from typing import Any, Callable

from tensorhop.spans.copies import DIRECTIONS, CopyRecord
from tensorhop.spans.span import Execution, Sighting, Span

_MAX_COPIES = 4000
_MAX_UPLOAD_SITES = 4096
# How far back a copy's tensor is looked for, so that a span of many calls costs linear time.
_NEARBY = 64
_H2D, _D2H = 0, 1


class Attribution:
    def __init__(self, file_name: Callable[[int], str | None]) -> None:
        self._file_name = file_name
        self._last_uploads: dict[tuple[int, ...], int] = {}
        self.unattributed: dict[str, list[int]] = {}

    def place(self, records: list[CopyRecord], executions: list[Execution]) -> None:
        """`records` are in the order in which they were asked for."""
        if not records:
            return
        executions.sort(key=lambda execution: execution.start_ns)
        running: list[Span] = []
        started = 0
        for record in records:
            at = record.asked_ns
            while started < len(executions) and executions[started].start_ns <= at:
                running += executions[started].spans
                started += 1
            running = [span for span in running if span.end_ns == 0 or span.end_ns >= at]
            if running:
                span, shared = _owner_among(running, record)
            else:
                span, shared = (_owner_of_output(executions[started - 1], record) if started else None), False
            if span is not None and span.weight is None:
                continue
            if span is None or span.exported or len(span.records) >= _MAX_COPIES:
                self._count_unattributed(record)
                if span is not None:
                    span.truncated = True
            else:
                span.records.append((record, shared))

    def finish(self, span: Span) -> None:
        """Gives the span a copy for each of its records. Its tensors are all known by now."""
        records = span.records
        span.exported = True
        if span.truncated:
            span.probed = False
        if not span.probed:
            for record, _ in records:
                self._count_unattributed(record)
            span.records = []
            return
        span.copies = []
        times = [sighting.at_ns for sighting in span.tensors]
        occurrences: dict[tuple[int, ...], int] = {}
        for record, shared in records:
            copy = record.to_wire()
            copy.update(_tensors_of(record, span, bisect_right(times, record.asked_ns)))
            file = self._file_name(record.file) if record.file else None
            if file and copy["by"] == "model":
                copy["line"] = f"{file}:{record.line}"
            if shared:
                copy["shared"] = True
            if record.fingerprint and record.direction == _H2D:
                site = (record.file, record.line)
                occurrences[site] = occurrences.get(site, 0) + 1
                copy["repeat"] = self._repeats((*site, occurrences[site]), record.fingerprint)
            span.copies.append(copy)

    def _repeats(self, site: tuple[int, ...], fingerprint: int) -> bool | None:
        if len(self._last_uploads) >= _MAX_UPLOAD_SITES:
            self._last_uploads.clear()
        previous = self._last_uploads.get(site)
        self._last_uploads[site] = fingerprint
        return None if previous is None else previous == fingerprint

    def _count_unattributed(self, record: CopyRecord) -> None:
        totals = self.unattributed.setdefault(DIRECTIONS[record.direction], [0, 0])
        totals[0] += 1
        totals[1] += record.bytes


def _owner_among(running: list[Span], record: CopyRecord) -> tuple[Span | None, bool]:
    if len(running) == 1:
        return running[0], False
    by_tensor = [span for span in running if any(_is_source(seen, record) for seen in span.tensors[-_NEARBY:])]
    # An unsampled neighbour could hold the same bytes, but not the same address.
    if len(by_tensor) == 1 and (record.direction != _H2D or all(span.weight is not None for span in running)):
        return by_tensor[0], False
    turns = [(at, span) for span in running for at in span.turn_at(record.thread, record.asked_ns)]
    if turns:
        return max(turns, key=lambda turn: turn[0])[1], False
    if all(span.execution is running[0].execution for span in running):
        return running[0], True
    return None, False


def _owner_of_output(execution: Execution, record: CopyRecord) -> Span | None:
    """The stub copies GPU outputs after execute has returned."""
    if record.line or record.direction == _H2D:
        return None
    for span in execution.spans:
        if any(seen.role == "output" and _is_source(seen, record) for seen in span.tensors[-_NEARBY:]):
            return span
    return next((span for span in execution.spans if span.weight is None), None)


def _is_source(seen: Sighting, record: CopyRecord) -> bool:
    if seen.at_ns > record.asked_ns or (seen.device == "cpu") != (record.direction == _H2D):
        return False
    if seen.fingerprint and record.fingerprint and seen.bytes == record.bytes:
        return seen.fingerprint == record.fingerprint
    return 0 < seen.address <= record.source and record.source + record.bytes <= seen.address + seen.bytes


def _tensors_of(record: CopyRecord, span: Span, seen_before: int) -> dict[str, Any]:
    found: dict[str, Any] = {"by": "model"}
    for index in reversed(range(max(0, seen_before - _NEARBY), seen_before)):
        seen = span.tensors[index]
        if _is_source(seen, record):
            found["source"] = index
            if record.direction != _H2D and seen.bytes == record.bytes and _stub_sends(seen, record):
                found["by"] = "stub"
                return found
            break
    for index in range(seen_before, min(len(span.tensors), seen_before + _NEARBY)):
        seen = span.tensors[index]
        if seen.outgoing and (seen.address, seen.bytes) == (record.target, record.bytes):
            found["target"] = index
            break
    return found


def _stub_sends(seen: Sighting, record: CopyRecord) -> bool:
    if seen.role == "call_input" and seen.call is not None:
        # The model's code runs on during an async call, but the stub's copy is then made on a thread without it.
        during_call = not seen.call.end_ns or record.asked_ns <= seen.call.end_ns
        return during_call and not (seen.call.is_async and record.line)
    return seen.role == "output" and (not seen.sent_ns or record.asked_ns <= seen.sent_ns)
