"""The totals of some sources over some time, to be read."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.keys import HistogramKey, Key, ModelKey
from tensorhop_app.totals.timeline import Period, Total

K = TypeVar("K", bound=Key)
H = TypeVar("H", bound=HistogramKey)


class Totals:
    def __init__(self, table: KeyTable, whole: Iterable[NDArray[np.float64]], periods: Iterable[Period]) -> None:
        self._table = table
        size = len(table.keys)
        self._values = np.zeros((2, size))
        for values in whole:
            self._values[:, : values.shape[1]] += values[:, :size]
        for period in periods:
            self._values[0, period.numbers] += period.counts
            self._values[1, period.numbers] += period.sums

    def rows(self, kind: type[K]) -> Iterator[tuple[K, float, float]]:
        """Each key with its count and sum."""
        numbers = np.array(self._table.by_kind[kind], dtype=np.int64)
        numbers = numbers[numbers < self._values.shape[1]]
        numbers = numbers[self._values[:, numbers].any(axis=0)]
        keys = cast(list[K], self._table.keys)
        counts, sums = self._values[:, numbers].tolist()
        return zip([keys[number] for number in numbers.tolist()], counts, sums, strict=True)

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
