"""What chance alone can do to a median or to a count."""

import math

from tensorhop_app.structs.api.summary import Buckets

_STANDARD_ERRORS = 2
# Requests that are close in time share their luck, so more than these make a median no surer.
_MOST_INDEPENDENT = 200


class Sample:
    """Durations in nanoseconds."""

    def __init__(self, buckets: Buckets) -> None:
        self._buckets = sorted(buckets)
        self.size = sum(count for _, count in buckets)

    def shifted(self, by_ns: int) -> "Sample":
        return Sample([(value + by_ns, count) for value, count in self._buckets])

    def quantile(self, fraction: float) -> int:
        seen = 0.0
        for value, count in self._buckets:
            seen += count
            if seen >= fraction * self.size * (1 - 1e-9):
                return value
        return self._buckets[-1][0]

    def median_range(self) -> tuple[int, int]:
        """Where the median of another such run would lie, whatever the distribution's shape."""
        reach = _STANDARD_ERRORS * 0.5 / math.sqrt(min(self.size, _MOST_INDEPENDENT))
        return self.quantile(0.5 - reach), self.quantile(0.5 + reach)

    def count_above(self, limit_ns: float) -> float:
        return sum(count for value, count in self._buckets if value > limit_ns)


def chance(many: float, of_many: float, few: float, of_few: float) -> float:
    """That one side gets `many` or more of all the cases, if both sides are alike: Fisher's exact test."""
    first, size, other = round(many), round(of_many), round(of_few)
    cases = min(first + round(few), size + other)
    total = 0.0
    for count in range(max(first, cases - other), min(size, cases) + 1):
        term = math.exp(_log_choose(size, count) + _log_choose(other, cases - count) - _log_choose(size + other, cases))
        total += term
        if term <= total * 1e-6 and count * (size + other) > cases * size:
            break
    return total


def _log_choose(size: int, count: int) -> float:
    return math.lgamma(size + 1) - math.lgamma(count + 1) - math.lgamma(size - count + 1)
