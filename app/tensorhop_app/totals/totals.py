"""The totals of some sources over some time, to be read."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.keys import HistogramKey, Key, ModelKey
from tensorhop_app.totals.sums import Total

K = TypeVar("K", bound=Key)
H = TypeVar("H", bound=HistogramKey)


class Part(NamedTuple):
    """A row for each slice of time, and a column for each key. A key can have several columns."""

    keys: Sequence[Key]
    counts: NDArray[np.float64]
    sums: NDArray[np.float64]


def joined(parts: Sequence[Part]) -> Part:
    """Puts the columns of one or more parts side by side. They must have the same slices of time."""
    keys = list(chain.from_iterable(part.keys for part in parts))
    return Part(keys, np.hstack([part.counts for part in parts]), np.hstack([part.sums for part in parts]))


class Totals:
    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._rows: dict[type[Key], list[tuple[Any, float, float]]] = {}

    def rows(self, kind: type[K]) -> Iterator[tuple[K, float, float]]:
        """Each key with its count and sum."""
        if kind not in self._rows:
            rows = self._by_kind.get(kind, [])
            if len({key for key, _, _ in rows}) < len(rows):
                once: dict[Key, tuple[Key, float, float]] = {}
                for row in rows:
                    had = once.get(row[0])
                    once[row[0]] = row if had is None else (row[0], had[1] + row[1], had[2] + row[2])
                rows = list(once.values())
            self._rows[kind] = rows
        return iter(cast(list[tuple[K, float, float]], self._rows[kind]))

    def by_model(self, kind: type[ModelKey]) -> defaultdict[str, Total]:
        totals: defaultdict[str, Total] = defaultdict(Total)
        for key, count, total in self.rows(kind):
            totals[key.model].add(count, total)
        return totals

    def histograms(self, kind: type[H], chosen: Callable[[H], bool] | None = None) -> defaultdict[str, Histogram]:
        """By model."""
        histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
        for key, count, total in self.rows(kind):
            if chosen is None or chosen(key):
                histograms[key.model].add(key.bucket, count, total)
        return histograms

    @cached_property
    def _by_kind(self) -> dict[type[Key], list[tuple[Key, float, float]]]:
        by_kind = defaultdict(list)
        for keys, counts, sums in self._parts:
            for row in zip(keys, counts.sum(axis=0).tolist(), sums.sum(axis=0).tolist(), strict=True):
                if row[1] or row[2]:
                    by_kind[type(row[0])].append(row)
        return by_kind
