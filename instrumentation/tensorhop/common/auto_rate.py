"""What TENSORHOP_SAMPLE=auto means: how many of a model's requests are recorded, given its recent traffic."""

from __future__ import annotations

AUTO_PER_SECOND = 50
_SECOND_NS = 1_000_000_000
# Of CPU time in a second, where the cost of recording is known.
_BUDGET_US = 10_000
# The budget applies once the mean over about this many seconds exceeds it, so a short test is recorded in full.
# Only seconds with requests count, or traffic that comes in bursts would pay in full for each.
_MEMORY_S = 30


class AutoRate:
    """Requests are numbered from 0. Those below `all_until` are all recorded, and of the rest one in 2**halvings.

    Powers of two let the steps of an ensemble, which see the same traffic, reach the same rate.
    """

    def __init__(self, arrived: int = 0) -> None:
        self.all_until, self.halvings = arrived + 2 * AUTO_PER_SECOND, 1
        self.cost_us = 0.0  # of recording one request
        self._arrived = self._arrived_before_this_second = arrived
        self._second_start_ns = 0
        self._usual_cost_us = 0.0
        self._last_halvings: int | None = None  # of the last second, if it had requests
        self._busy_halvings = 0  # of the last second that no pause followed

    @property
    def is_at_rest(self) -> bool:
        """Then nothing changes until the next request."""
        return self._arrived == self._arrived_before_this_second and self.all_until > self._arrived

    def advance(self, arrived: int, now_ns: int) -> None:
        """`arrived` counts the requests so far."""
        if not 0 <= now_ns - self._second_start_ns < _SECOND_NS:
            self._begin_second(now_ns)
        self._arrived = arrived
        while arrived - self._arrived_before_this_second > 2 * AUTO_PER_SECOND << self.halvings:
            self.halvings += 1

    def _begin_second(self, now_ns: int) -> None:
        requests, elapsed_ns = self._arrived - self._arrived_before_this_second, now_ns - self._second_start_ns
        self._arrived_before_this_second, self._second_start_ns = self._arrived, now_ns
        if requests:
            self._usual_cost_us += (requests * self.cost_us - self._usual_cost_us) / (1 + _MEMORY_S)
        if requests and self._last_halvings is not None:
            self._busy_halvings = self._last_halvings
        rate, halvings = requests * _SECOND_NS / max(elapsed_ns, _SECOND_NS), 0
        cost_us = self.cost_us if self._usual_cost_us > _BUDGET_US else 0
        # However much a request costs, one a second is recorded.
        while rate >= 2 and (rate > 1.2 * AUTO_PER_SECOND or rate * cost_us > _BUDGET_US):
            rate, halvings = rate / 2, halvings + 1
        self._last_halvings = halvings if requests else None
        if halvings:
            self.all_until, self.halvings = 0, halvings
        elif cost_us and self._busy_halvings:
            # After a pause a few requests are recorded, and a burst then goes on at the rate of the last one.
            self.all_until, self.halvings = self._arrived + max(1, int(_BUDGET_US / cost_us)), self._busy_halvings
        else:
            self.all_until, self.halvings = self._arrived + 2 * AUTO_PER_SECOND, 1
