"""The totals of one source over one period, as arrays."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.keys import OTHER

MAX_VERSIONS = 4096


class Period(NamedTuple):
    """One cell for each key and version of its model. An empty version is one that no witness gave."""

    numbers: NDArray[np.int32]  # of the keys
    versions: NDArray[np.uint16]  # places in `version_names`
    counts: NDArray[np.float64]
    sums: NDArray[np.float64]
    version_names: tuple[str, ...]

    @property
    def size(self) -> int:
        return 22 * len(self.numbers) + 600

    def of_version(self, version: str | None) -> "Period":
        if version is None:
            return self
        chosen = self.versions == (self.version_names.index(version) if version in self.version_names else MAX_VERSIONS)
        cells = self.numbers[chosen], self.versions[chosen], self.counts[chosen], self.sums[chosen]
        return Period(*cells, self.version_names)


def merged(periods: Sequence[Period]) -> Period:
    places: dict[str, int] = {}
    versions = []
    for period in periods:
        names = (name if name in places or len(places) < MAX_VERSIONS - 1 else OTHER for name in period.version_names)
        versions.append(np.array([places.setdefault(name, len(places)) for name in names], np.int64)[period.versions])
    numbers = np.concatenate([period.numbers for period in periods]).astype(np.int64)
    cells, positions = np.unique(numbers * MAX_VERSIONS + np.concatenate(versions), return_inverse=True)
    return Period(
        (cells // MAX_VERSIONS).astype(np.int32),
        (cells % MAX_VERSIONS).astype(np.uint16),
        np.bincount(positions, np.concatenate([period.counts for period in periods])).astype(np.float64, copy=False),
        np.bincount(positions, np.concatenate([period.sums for period in periods])).astype(np.float64, copy=False),
        tuple(places),
    )
