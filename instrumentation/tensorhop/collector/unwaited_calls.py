"""Finds the calls that a request did not wait for, because its own code was held up by something else.

A thread that is held up stands at one line from before the end of a call until after it, with nothing left running
beside it. Of coroutines, the stub's watch on their event loop tells.
"""

from __future__ import annotations

import ast
from bisect import bisect_left
from typing import Any, Collection, NamedTuple

from tensorhop.collector.drafts import DraftCall, DraftSpan
from tensorhop.collector.line_sampler import Sample
from tensorhop.common import syntax
from tensorhop.common.model_files import ModelFiles

_WAKING_NS = 2_000_000  # Code that did wait has moved on by then.


class _Sighting(NamedTuple):
    at_ns: int
    line: str | None  # None where the code plainly waits for a call or a thread
    is_alone: bool  # No other thread is at work, for which it could be waiting.
    is_beside_a_call: bool


class UnwaitedCalls:
    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        self._in_while: dict[str, bool] = {}

    def mark(self, span: DraftSpan, samples: list[Sample], resting: Collection[Any]) -> None:
        calls = [call for call in span.calls.values() if call.end_ns and call.waits is None]
        if not calls:
            return
        sightings = [_of_thread(sample, span.thread, resting) for sample in samples]
        for call in calls:
            lines = call.outlasted_at if call.is_async else _line_outlasting(call, span, sightings)
            if lines is not None and not any(map(self._may_poll, lines)):
                call.waits = [(call.end_ns, call.end_ns)]

    def _may_poll(self, line: str) -> bool:
        """A `while` loop may be asking again and again whether the call is done."""
        if line not in self._in_while:
            name, _, number = line.rpartition(":")
            source = self._files.hold(name)
            try:
                self._in_while[line] = source is None or any(
                    isinstance(node, ast.While) and node.lineno <= int(number) <= (node.end_lineno or 0)
                    for node in ast.walk(syntax.parse(source))
                )
            except (SyntaxError, ValueError, RecursionError):
                self._in_while[line] = True
        return self._in_while[line]


def _of_thread(sample: Sample, thread: int, resting: Collection[Any]) -> _Sighting:
    own = sample.stacks.get(thread)
    others = [place for other, place in sample.stacks.items() if other != thread and (other, place.line) not in resting]
    line = None if own is None or own.is_parked or own.is_calling else own.line
    return _Sighting(sample.at_ns, line, not others, any(place.is_calling for place in others))


def _line_outlasting(call: DraftCall, span: DraftSpan, sightings: list[_Sighting]) -> list[str] | None:
    after = bisect_left(sightings, (call.end_ns,))
    last = sightings[after - 1] if after else None
    if last is None or last.line is None or not last.is_beside_a_call or last.at_ns < call.fields["start_ns"]:
        return None
    for seen in sightings[after:]:
        if seen.line != last.line:
            break
        if seen.is_alone and not any(
            other.fields["start_ns"] <= seen.at_ns < (other.end_ns or span.end_ns) + _WAKING_NS
            for other in span.calls.values()
        ):
            return [last.line]
    return None
