"""Stretches of time, each a start and an end in nanoseconds."""

from __future__ import annotations

from typing import Iterable, Tuple

Interval = Tuple[int, int]


def merged(intervals: Iterable[Interval], gap_ns: int = 0) -> list[Interval]:
    found: list[Interval] = []
    for start, end in sorted(intervals):
        if found and start <= found[-1][1] + gap_ns:
            found[-1] = (found[-1][0], max(end, found[-1][1]))
        elif end > start:
            found.append((start, end))
    return found


def without(whole: Interval, cuts: Iterable[Interval]) -> list[Interval]:
    start, end = whole
    left = []
    for cut_start, cut_end in merged(cuts):
        if start < cut_start and start < end:
            left.append((start, min(cut_start, end)))
        start = max(start, cut_end)
    return [*left, (start, end)] if start < end else left


def length(intervals: Iterable[Interval]) -> int:
    return sum(end - start for start, end in merged(intervals))
