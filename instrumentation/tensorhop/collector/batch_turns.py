"""How one execute divides its time among the requests of a batch.

Code that reads one request's inputs, and some time later the next one's, has spent that time on the first alone.
"""

from __future__ import annotations

from typing import Any, Mapping, NamedTuple

from tensorhop.collector.intervals import Interval, length, merged
from tensorhop.common.facts import BRIEF_NS, RESPONSE_BUILT
from tensorhop.common.wire import MAX_INTERVALS, MAX_NAME_LENGTH


class BatchCall(NamedTuple):
    start_ns: int
    end_ns: int
    model: str
    place: int  # of the request in whose span it is listed
    shared: bool
    site: str = ""


class _Division(NamedTuple):
    alone: list[tuple[int, Interval]]  # each request's place, with a stretch that was spent on it
    totals: dict[str, int]


class BatchTurns:
    def __init__(self, reads: list[tuple[int, int]], calls: list[BatchCall]) -> None:
        """Each of `reads` is a time, and the place of the request that was read then, or RESPONSE_BUILT."""
        self.calls = calls
        self._events = reads
        self._division: _Division | None = None

    def describe(self, place: int, end_ns: int, trace_ids: Mapping[int, str]) -> dict[str, Any]:
        """For the request at `place`. `trace_ids` are those of the batch's recorded requests, by their places."""
        if self._division is None:
            self._division = _divide(self._turns(end_ns), self.calls)
        others = merged((stretch for owner, stretch in self._division.alone if owner != place), BRIEF_NS // 10)
        unlisted = [call for call in self.calls if call.shared and call.place != place][:MAX_INTERVALS]
        return {
            **self._division.totals,
            "others": others[:MAX_INTERVALS],
            "calls": [(call.start_ns, call.end_ns, call.model[:MAX_NAME_LENGTH]) for call in unlisted],
            "listed": [(call.site, trace_ids.get(call.place, "")) for call in unlisted],
        }

    def _turns(self, end_ns: int) -> list[tuple[int, Interval]]:
        """Code can go through the batch several times, and joint work can follow each pass."""
        passes: list[list[int]] = [[]]
        seen: set[int] = set()
        for number, (_, place) in enumerate(self._events):
            if place in seen:
                passes.append([])
                seen.clear()
            if place != RESPONSE_BUILT:
                passes[-1].append(number)
                seen.add(place)
        return [turn for reads in passes if len(reads) > 1 for turn in self._turns_of_pass(reads, end_ns)]

    def _turns_of_pass(self, reads: list[int], end_ns: int) -> list[tuple[int, Interval]]:
        events = [*self._events, (end_ns, RESPONSE_BUILT)]
        turns = [(events[read][1], (events[read][0], events[after][0])) for read, after in zip(reads, reads[1:])]
        (start_ns, place), (next_ns, _) = events[reads[-1] : reads[-1] + 2]
        # Unless each turn ends with a response, nothing shows where the last one ends and joint work begins.
        if events[reads[-1] - 1][1] != RESPONSE_BUILT:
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
