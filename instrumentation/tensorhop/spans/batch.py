"""How one execute divides its time among the requests of a batch.

Code that reads one request's inputs, and some time later the next one's, has spent that time on the first alone.
"""

from __future__ import annotations

import threading
from time import time_ns
from typing import Any, NamedTuple

from tensorhop.spans.intervals import BRIEF_NS, Interval, length, merged
from tensorhop.wire import MAX_INTERVALS, MAX_NAME_LENGTH

_MAX_EVENTS = 4096
_RESPONSE = -1


class BatchCall(NamedTuple):
    start_ns: int
    end_ns: int
    model: str
    place: int  # of the request in whose span it is listed
    shared: bool


class _Division(NamedTuple):
    alone: list[tuple[int, Interval]]  # each request's place, with a stretch that was spent on it
    totals: dict[str, int]


class BatchLog:
    def __init__(self) -> None:
        self.calls: list[BatchCall] | None = None  # until execute has returned
        self._thread = threading.get_ident()
        self._events: list[tuple[int, int]] = []  # when, and the place of the request that was read, or _RESPONSE
        self._division: _Division | None = None

    def note(self, place: int = _RESPONSE) -> None:
        """Workers overlap, so only the thread of execute shows turns."""
        events = self._events
        if threading.get_ident() == self._thread and len(events) < _MAX_EVENTS:  # noqa: SIM102
            if not events or events[-1][1] != place:
                events.append((time_ns(), place))

    def describe(self, place: int, end_ns: int) -> dict[str, Any] | None:
        """For the request at `place`. None for one that was answered while the rest of its batch still ran."""
        if self.calls is None:
            return None
        if self._division is None:
            self._division = _divide(self._turns(end_ns), self.calls)
        others = merged((stretch for owner, stretch in self._division.alone if owner != place), BRIEF_NS // 10)
        unlisted = [call for call in self.calls if call.shared and call.place != place][:MAX_INTERVALS]
        return {
            **self._division.totals,
            "others": others[:MAX_INTERVALS],
            "calls": [(call.start_ns, call.end_ns, call.model[:MAX_NAME_LENGTH]) for call in unlisted],
        }

    def _turns(self, end_ns: int) -> list[tuple[int, Interval]]:
        """Code can go through the batch several times, and joint work can follow each pass."""
        passes: list[list[int]] = [[]]
        seen: set[int] = set()
        for number, (_, place) in enumerate(self._events):
            if place in seen:
                passes.append([])
                seen.clear()
            if place != _RESPONSE:
                passes[-1].append(number)
                seen.add(place)
        return [turn for reads in passes if len(reads) > 1 for turn in self._turns_of_pass(reads, end_ns)]

    def _turns_of_pass(self, reads: list[int], end_ns: int) -> list[tuple[int, Interval]]:
        events = [*self._events, (end_ns, _RESPONSE)]
        turns = [(events[read][1], (events[read][0], events[after][0])) for read, after in zip(reads, reads[1:])]
        (start_ns, place), (next_ns, _) = events[reads[-1] : reads[-1] + 2]
        # Unless each turn ends with a response, nothing shows where the last one ends and joint work begins.
        if events[reads[-1] - 1][1] != _RESPONSE:
            usual_ns = sorted(end - start for _, (start, end) in turns)[len(turns) // 2]
            next_ns = min(next_ns, start_ns + usual_ns)
        return [*turns, (place, (start_ns, next_ns))]


def _divide(turns: list[tuple[int, Interval]], calls: list[BatchCall]) -> _Division:
    owned = [(call.place, (call.start_ns, call.end_ns)) for call in calls if not call.shared]
    stretches = [stretch for _, stretch in owned]
    one_by_one = sum(end - start for start, end in stretches) == length(stretches)
    serial = [stretch for _, stretch in turns] + (stretches if one_by_one else [])
    calling_ns = length((call.start_ns, call.end_ns) for call in calls)
    return _Division(turns + owned, {"serial_ns": length(serial), "calling_ns": calling_ns})
