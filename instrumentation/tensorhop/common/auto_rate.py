"""What TENSORHOP_SAMPLE=auto means: how many of a model's requests are recorded, given its recent traffic."""

from __future__ import annotations

from typing import NamedTuple

AUTO_PER_SECOND = 50
_SECOND_NS = 1_000_000_000
_SHARE = 0.01  # of a core, and of the requests' own time
_MOST_HALVINGS_FOR_DELAY = 3  # so that quick requests are still seen
# Recording may delay requests by this much in all before it is held to that share, so a short test is recorded in full.
_ALLOWANCE_US = 100_000
_REGAINED_US = 1000  # in each second without requests


class RecordingCost(NamedTuple):
    """Of one request, in microseconds."""

    cpu_us: float = 0.0  # in the stubs and the collector together
    delay_us: float = 0.0  # on the models' own threads
    latency_us: float = 0.0  # the request's


class AutoRate:
    """Requests are numbered from 0. Those below `all_until` are all recorded, and of the rest one in 2**halvings.

    Powers of two let the steps of an ensemble, which see the same traffic, reach the same rate.
    """

    def __init__(self, arrived: int = 0) -> None:
        self.all_until, self.halvings = arrived + 2 * AUTO_PER_SECOND, 1
        self.cost = RecordingCost()
        self._arrived = self._arrived_before_this_second = arrived
        self._second_start_ns = 0
        self._allowance_us: float = _ALLOWANCE_US
        self._halvings_for_cost = 0  # as of the last second with requests

    @property
    def is_at_rest(self) -> bool:
        """Then nothing changes until the next request."""
        is_idle = self._arrived == self._arrived_before_this_second
        return is_idle and self.all_until > self._arrived and self._allowance_us == _ALLOWANCE_US

    def advance(self, arrived: int, now_ns: int) -> None:
        """`arrived` counts the requests so far."""
        if not 0 <= now_ns - self._second_start_ns < _SECOND_NS:
            self._begin_second(arrived, now_ns)
        self._arrived = arrived
        while arrived - self._arrived_before_this_second > 2 * AUTO_PER_SECOND << self.halvings:
            self.halvings += 1

    def _begin_second(self, arrived: int, now_ns: int) -> None:
        requests = self._arrived - self._arrived_before_this_second
        rate = requests * _SECOND_NS / max(now_ns - self._second_start_ns, _SECOND_NS)
        self._arrived_before_this_second, self._second_start_ns = self._arrived, now_ns
        cpu_us, delay_us, latency_us = self.cost
        for_rate = _halvings(rate, 1.2 * AUTO_PER_SECOND)
        if requests:
            self._allowance_us = max(0.0, self._allowance_us - requests / 2**for_rate * delay_us)
            # However much CPU a request costs, about one a second can be recorded.
            for_cpu = min(_halvings(rate * cpu_us, _SHARE * 1e6), _halvings(rate, 2))
            for_delay = min(_halvings(delay_us, _SHARE * max(latency_us, 1)), _MOST_HALVINGS_FOR_DELAY)
            # It falls slowly, or the last moments of a burst would set the rate for the next.
            self._halvings_for_cost = max(for_cpu, for_delay, self._halvings_for_cost - 1)
        else:
            self._allowance_us = min(_ALLOWANCE_US, self._allowance_us + _REGAINED_US)
        allowed = min(2 * AUTO_PER_SECOND, int(self._allowance_us / max(delay_us, 1)))
        allowed = allowed or int(requests <= 1)  # so that requests that are sent by hand are recorded
        if for_rate:
            self.all_until, self.halvings = 0, for_rate if allowed else max(for_rate, self._halvings_for_cost)
        elif self._halvings_for_cost:
            self.all_until, self.halvings = arrived + allowed, self._halvings_for_cost
        else:
            self.all_until, self.halvings = arrived + 2 * AUTO_PER_SECOND, 1


def _halvings(amount: float, limit: float) -> int:
    halvings = 0
    while amount > limit * 2**halvings:
        halvings += 1
    return halvings
