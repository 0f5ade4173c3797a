"""What the traces of one pattern add to the totals: some cells that are alike for all, and a row of numbers each.

A second's rows become its totals as arrays, in which a cell costs a small part of what it costs under its key.
"""

import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.histogram import bucket_of, buckets_of
from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.keys import HistogramKey, Key
from tensorhop_app.totals.period import Period
from tensorhop_app.totals.sums import ByVersion, by_version

_PER_COLUMN = 1024  # more than there are buckets


class _Numbered(NamedTuple):
    """A sheet's keys in one table."""

    table: weakref.ref[KeyTable]
    # Those of `alike`, and then those of `sums` and `counts`, which have nothing in them here.
    plain: Period
    versions: NDArray[np.uint16]  # of `durations`
    # Each column and bucket that has been met, in rising order, and its key's number.
    cells: NDArray[np.int64]
    numbers: NDArray[np.int32]


@dataclass(slots=True)
class Sheet:
    """A row has a value for each of `durations`, `sums` and `counts`, in that order. Each names its version first."""

    alike: ByVersion = field(default_factory=by_version)
    # With a key's kind, its model, and its labels after the bucket.
    durations: list[tuple[str, type[HistogramKey], str, tuple[object, ...]]] = field(default_factory=list)
    sums: list[tuple[str, Key]] = field(default_factory=list)
    counts: list[tuple[str, Key]] = field(default_factory=list)
    _numbered: _Numbered | None = field(default=None, compare=False)

    def add_up(self, weights: list[float], rows: list[float], into: ByVersion) -> None:
        """`rows` holds one after another, each with its weight in `weights`."""
        times = sum(weights)
        for version, sums in self.alike.items():
            for key, cell in sums.items():
                into[version][key].add(times * cell.count, times * cell.sum)
        values = iter(rows)
        for weight in weights:
            for (version, kind, model, labels), value in zip(self.durations, values, strict=False):
                cell = into[version][kind(model, bucket_of(value), *labels)]
                cell.count += weight
                cell.sum += weight * value
            for (version, key), value in zip(self.sums, values, strict=False):
                into[version][key].sum += weight * value
            for (version, key), value in zip(self.counts, values, strict=False):
                into[version][key].count += weight * value

    def period_of(self, row_weights: list[float], rows: list[float], table: KeyTable) -> Period | None:
        """Like `add_up`, but as arrays, in which a cell may appear several times.

        Returns None if a key is new to the table, since the table may have no room for it.
        """
        known = self._numbered
        if known is None or known.table() is not table:
            known = self._numbered = self._in(table)
        if known is None:
            return None
        weights, width, plain = np.array(row_weights, float), len(self.durations), known.plain
        values = np.array(rows, float).reshape(len(weights), width + len(self.sums) + len(self.counts))
        cells = (buckets_of(values[:, :width]) + np.arange(width) * _PER_COLUMN).ravel()
        places = known.cells.searchsorted(cells)
        if (known.cells[places] != cells).any():
            if (known := self._with(cells, known, table)) is None:
                return None
            self._numbered, places = known, known.cells.searchsorted(cells)
        values *= weights[:, np.newaxis]
        counts, sums = weights.sum() * plain.counts, weights.sum() * plain.sums
        added, counts_from = values[:, width:].sum(axis=0), len(counts) - len(self.counts)
        sums[counts_from - len(self.sums) : counts_from] = added[: len(self.sums)]
        counts[counts_from:] = added[len(self.sums) :]
        return Period(
            np.concatenate((plain.numbers, known.numbers[places])),
            np.concatenate((plain.versions, *[known.versions] * len(weights))),
            np.concatenate((counts, weights.repeat(width))),
            np.concatenate((sums, values[:, :width].ravel())),
            plain.version_names,
        )

    def _in(self, table: KeyTable) -> _Numbered | None:
        cells = [(v, key, cell.count, cell.sum) for v, sums in self.alike.items() for key, cell in sums.items()]
        cells += [(version, key, 0.0, 0.0) for version, key in self.sums + self.counts]
        numbers = [table.numbers.get(key) for _, key, _, _ in cells]
        if None in numbers:
            return None
        names: dict[str, int] = {}
        versions = [names.setdefault(version, len(names)) for version, *_ in (*cells, *self.durations)]
        counts, sums = np.array([cell[2:] for cell in cells], float).reshape(-1, 2).T
        plain_versions, of_durations = np.split(np.array(versions, np.uint16), [len(cells)])
        plain = Period(np.array(numbers, np.int32), plain_versions, counts, sums, tuple(names))
        # A last cell that is beyond any other keeps every search within the array.
        beyond = np.array([len(self.durations) * _PER_COLUMN])
        return _Numbered(weakref.ref(table), plain, of_durations, beyond, np.zeros(1, np.int32))

    def _with(self, cells: NDArray[np.int64], known: _Numbered, table: KeyTable) -> _Numbered | None:
        new, numbers = np.setdiff1d(cells, known.cells), []
        for cell in new.tolist():
            _, kind, model, labels = self.durations[cell // _PER_COLUMN]
            if (number := table.numbers.get(kind(model, cell % _PER_COLUMN, *labels))) is None:
                return None
            numbers.append(number)
        places = known.cells.searchsorted(new)
        return known._replace(
            cells=np.insert(known.cells, places, new), numbers=np.insert(known.numbers, places, numbers)
        )
