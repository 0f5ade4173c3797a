"""The pace of a stream, from the times of its responses."""

from itertools import pairwise
from typing import NamedTuple

from tensorhop_app.analysis.trace import TraceNode


class Pace(NamedTuple):
    gaps_ns: list[int]
    longest: tuple[int, int]  # when the longest gap began and ended

    @property
    def longest_ns(self) -> int:
        return self.longest[1] - self.longest[0]


def pace_of(node: TraceNode) -> Pace | None:
    """None unless the tap saw two responses."""
    times = node.served.response_ns if node.served else ()
    if len(times) < 2:
        return None
    times = tuple(sorted(times))
    gaps_ns = [later - earlier for earlier, later in pairwise(times)]
    longest = gaps_ns.index(max(gaps_ns))
    return Pace(gaps_ns, (times[longest], times[longest + 1]))
