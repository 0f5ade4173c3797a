"""Totals while they are still being added to."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from tensorhop_app.totals.keys import Key


@dataclass(slots=True)  # quicker to add to than a Struct
class Total:
    count: float = 0.0
    sum: float = 0.0

    def add(self, count: float, total: float) -> None:
        self.count += count
        self.sum += total


Sums = defaultdict[Key, Total]
# The totals of one second, by the version of the model that they are about.
ByVersion = defaultdict[str, Sums]


def by_version() -> ByVersion:
    return defaultdict(partial(defaultdict, Total))
