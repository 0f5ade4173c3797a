"""Histograms with buckets 8% wide. Each keeps its own mean, so a steady value reads back exactly."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import cache
from math import ceil, inf, log10

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.structs import api

BUCKETS_PER_DECADE = 30


def bucket_of(value: float) -> int:
    """Bucket N ends at 10 ** (N / BUCKETS_PER_DECADE), inclusive."""
    return ceil(log10(value) * BUCKETS_PER_DECADE) if value > 1 else 0


def buckets_of(whole_numbers: NDArray[np.float64]) -> NDArray[np.int64]:
    return _ends_array().searchsorted(whole_numbers)


@cache
def bucket_ends() -> list[int]:
    """Taken from `bucket_of`, since another logarithm may round the other way at a bucket's very end."""
    numbers = range(2**62)
    return [bisect_right(numbers, bucket, key=bucket_of) - 1 for bucket in range(bucket_of(len(numbers)))]


@cache
def _ends_array() -> NDArray[np.float64]:
    return np.array(bucket_ends(), float)


class Histogram:
    def __init__(self, rows: Iterable[tuple[int, float, float]] = ()) -> None:
        self._buckets: dict[int, tuple[float, float]] = {}
        self.count = self.sum = 0.0
        for row in rows:
            self.add(*row)

    def add(self, bucket: int, count: float, total: float) -> None:
        if count > 0:
            had_count, had_total = self._buckets.get(bucket, (0.0, 0.0))
            self._buckets[bucket] = (had_count + count, had_total + total)
            self.count += count
            self.sum += total

    def rows(self) -> list[tuple[int, float, float]]:
        """Each bucket with its count and sum, in rising order."""
        return [(bucket, count, total) for bucket, (count, total) in sorted(self._buckets.items())]

    def quantile(self, fraction: float) -> int | None:
        seen = 0.0
        for _, (count, total) in sorted(self._buckets.items()):
            seen += count
            if seen >= fraction * self.count * (1 - 1e-9):
                return round(total / count)
        return None

    def cumulative(self, ends: Iterable[int]) -> list[float]:
        """The count up to each of these buckets, in rising order, and then the whole count."""
        pending = sorted(self._buckets.items(), reverse=True)
        counts, seen = [], 0.0
        for end in (*ends, inf):
            while pending and pending[-1][0] <= end:
                seen += pending.pop()[1][0]
            counts.append(seen)
        return counts

    def percentiles(self) -> api.Percentiles | None:
        return api.Percentiles(self.quantile(0.5), self.quantile(0.95), self.quantile(0.99)) if self.count else None
