"""One source's totals: since the start, and by period for the last two hours."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.keys import Key, KeyTable

# Periods older than so many seconds are merged into ones so many seconds long.
_COARSENING = ((3600, 300), (600, 60), (60, 10))
_KEEP_S = 7200

Sums = defaultdict[Key, list[float]]


def _zeros() -> list[float]:
    return [0.0, 0.0]


class Period(NamedTuple):
    length_s: int
    numbers: NDArray[np.int32]
    counts: NDArray[np.float32]
    sums: NDArray[np.float64]


class Timeline:
    def __init__(self, table: KeyTable) -> None:
        self.table = table
        self._open: dict[int, Sums] = {}
        self._periods: dict[int, Period] = {}
        self._all = np.zeros((2, 0))

    def at(self, time_ns: int) -> Sums:
        """Add to a key's count, [0], and its sum, [1]."""
        second = time_ns // 1_000_000_000
        sums = self._open.get(second)
        if sums is None:
            sums = self._open[second] = defaultdict(_zeros)
        return sums

    def add(self, time_ns: int, key: Key, count: float, total: float = 0.0) -> None:
        cell = self.at(time_ns)[key]
        cell[0] += count
        cell[1] += total

    def flush(self) -> None:
        for second, sums in self._open.items():
            numbers = np.fromiter(map(self.table.number, sums), np.int32, len(sums))
            values = np.array(list(sums.values())).reshape(-1, 2).T
            if self._all.shape[1] < len(self.table.keys):
                self._all = np.pad(self._all, ((0, 0), (0, 2 * len(self.table.keys) - self._all.shape[1])))
            for row, added in zip(self._all, values, strict=True):
                np.add.at(row, numbers, added)
            self._merge(second, Period(1, numbers, values[0].astype(np.float32), values[1].copy()))
        self._open.clear()

    def coarsen(self, now_ns: int) -> None:
        self.flush()
        now_s = now_ns // 1_000_000_000
        for start_s in list(self._periods):
            length_s = next((length for age, length in _COARSENING if now_s - start_s > age), 1)
            if now_s - start_s > _KEEP_S:
                del self._periods[start_s]
            elif self._periods[start_s].length_s < length_s:
                self._merge(start_s - start_s % length_s, self._periods.pop(start_s)._replace(length_s=length_s))

    def periods(self, since_s: int, until_s: int) -> Iterator[tuple[int, Period]]:
        """Those that hold any of these seconds, both included."""
        self.flush()
        for start_s, period in self._periods.items():
            if start_s + period.length_s > since_s and start_s <= until_s:
                yield start_s, period

    def everything(self) -> NDArray[np.float64]:
        self.flush()
        return self._all

    def _merge(self, start_s: int, period: Period) -> None:
        old = self._periods.get(start_s, period._replace(numbers=period.numbers[:0]))
        parts = [part for part in (old, period) if len(part.numbers)]
        if not parts:
            return
        numbers, positions = np.unique(np.concatenate([part.numbers for part in parts]), return_inverse=True)
        counts = np.bincount(positions, np.concatenate([part.counts for part in parts])).astype(np.float32)
        sums = np.bincount(positions, np.concatenate([part.sums for part in parts])).astype(np.float64)
        self._periods[start_s] = Period(max(old.length_s, period.length_s), numbers, counts, sums)


class Totals:
    """The totals of some sources over some time, to be read."""

    def __init__(self, table: KeyTable, whole: Iterable[NDArray[np.float64]], periods: Iterable[Period]) -> None:
        self._table = table
        size = len(table.keys)
        self._values = np.zeros((2, size))
        for values in whole:
            self._values[:, : values.shape[1]] += values[:, :size]
        for period in periods:
            self._values[0, period.numbers] += period.counts
            self._values[1, period.numbers] += period.sums

    def rows(self, kind: str) -> Iterator[tuple[Key, float, float]]:
        """Each key's labels, count and sum."""
        numbers = np.array(self._table.by_kind[kind], dtype=np.int64)
        numbers = numbers[numbers < self._values.shape[1]]
        numbers = numbers[self._values[:, numbers].any(axis=0)]
        keys = self._table.keys
        counts, sums = self._values[:, numbers].tolist()
        return zip([keys[number][1:] for number in numbers.tolist()], counts, sums, strict=True)

    def by_model(self, kind: str) -> defaultdict[str, list[float]]:
        totals: defaultdict[str, list[float]] = defaultdict(_zeros)
        for labels, count, total in self.rows(kind):
            cell = totals[labels[0]]
            cell[0] += count
            cell[1] += total
        return totals

    def histograms(self, kind: str) -> defaultdict[str, Histogram]:
        """By model."""
        histograms: defaultdict[str, Histogram] = defaultdict(Histogram)
        for labels, count, total in self.rows(kind):
            histograms[labels[0]].add(labels[-1], count, total)
        return histograms
