"""One source's totals: since the start, and by period for the last two hours."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.keys import Key

# Periods older than so many seconds are merged into ones so many seconds long.
_COARSENING = ((3600, 300), (600, 60), (60, 10))
_KEEP_S = 7200


@dataclass(slots=True)  # quicker to add to than a Struct
class Total:
    count: float = 0.0
    sum: float = 0.0

    def add(self, count: float, total: float) -> None:
        self.count += count
        self.sum += total


Sums = defaultdict[Key, Total]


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
        """The totals of that second, to be added to."""
        second = time_ns // 1_000_000_000
        sums = self._open.get(second)
        if sums is None:
            sums = self._open[second] = defaultdict(Total)
        return sums

    def add(self, time_ns: int, key: Key, count: float, total: float = 0.0) -> None:
        self.at(time_ns)[key].add(count, total)

    def flush(self) -> None:
        for second, sums in self._open.items():
            numbers = np.fromiter(map(self.table.number, sums), np.int32, len(sums))
            values = np.array([[cell.count for cell in sums.values()], [cell.sum for cell in sums.values()]], float)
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
