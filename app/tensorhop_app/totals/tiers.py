"""The lengths of the periods in which totals are kept, and which periods make up a stretch of time."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

DAY_S = 86_400
# Each length divides the next, and is kept for so many seconds. Days are kept for as long as the history.
KEPT_S = {1: 960, 10: 3900, 60: 7 * 3600, 600: 26 * 3600, 3600: 8 * DAY_S}
LENGTHS_S = (*KEPT_S, DAY_S)
COARSER = dict(pairwise(LENGTHS_S))


class Piece(NamedTuple):
    """The periods of one length that begin from `since_s` and before `until_s`."""

    length_s: int
    since_s: int
    until_s: int


def floor_to(time_s: int, length_s: int) -> int:
    return time_s - time_s % length_s


def ceil_to(time_s: int, length_s: int) -> int:
    return floor_to(time_s + length_s - 1, length_s)


class Horizons:
    """Since when there are periods of each length. `raised` has those that a store had to give up sooner."""

    def __init__(self, now_s: int, raised: Mapping[int, int] | None = None) -> None:
        raised = raised or {}
        self.since_s = {DAY_S: raised.get(DAY_S, 0)}
        for length_s in reversed(KEPT_S):
            coarser_s = COARSER[length_s]
            by_age_s = floor_to(now_s - KEPT_S[length_s], coarser_s)
            self.since_s[length_s] = max(by_age_s, raised.get(length_s, 0), self.since_s[coarser_s])

    def resolution_at(self, time_s: int) -> int:
        return next((length_s for length_s in KEPT_S if self.since_s[length_s] <= time_s), DAY_S)

    def within(self, since_s: int, until_s: int) -> tuple[int, int]:
        """Narrows a range to whole periods. If no whole period lies in it, widens it to the periods that it touches."""
        first_s, last_s = self.resolution_at(since_s), self.resolution_at(until_s)
        inner = ceil_to(since_s, first_s), floor_to(until_s, last_s)
        if inner[0] < inner[1] or since_s >= until_s:
            return inner[0], max(inner)
        return floor_to(since_s, first_s), ceil_to(until_s, last_s)


def pieces_of(cuts_s: Sequence[int]) -> list[Piece]:
    """The fewest periods that cover the time from the first cut to the last, and cross no cut."""
    pieces: list[Piece] = []
    for since_s, until_s in pairwise(cuts_s):
        for piece in _cover(since_s, until_s, LENGTHS_S):
            if pieces and pieces[-1].length_s == piece.length_s:
                piece = piece._replace(since_s=pieces.pop().since_s)
            pieces.append(piece)
    return pieces


def _cover(since_s: int, until_s: int, lengths_s: Sequence[int]) -> Iterator[Piece]:
    if since_s >= until_s:
        return
    *finer_s, length_s = lengths_s
    first_s, last_s = ceil_to(since_s, length_s), floor_to(until_s, length_s)
    if first_s < last_s:
        yield from _cover(since_s, first_s, finer_s)
        yield Piece(length_s, first_s, last_s)
        yield from _cover(last_s, until_s, finer_s)
    else:
        yield from _cover(since_s, until_s, finer_s)
