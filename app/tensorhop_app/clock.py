"""The service's time. The host's clock can be wrong for a moment, and what is counted meanwhile must keep its date."""

import threading
import time

ACCEPT_STEP_AFTER_NS = 60 * 10**9
_STEP_NS = 10**9


class SteadyClock:
    """Gives the host's time, but goes on at the old one after a step, until the step has lasted for a minute."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # How far the host's clock is ahead of the monotonic one: as accepted, and since its latest step.
        self._accepted_ns = self._latest_ns = time.time_ns() - time.monotonic_ns()
        self._stepped_at_ns = 0
        self.steps = 0  # that it has accepted

    def __call__(self) -> int:
        with self._lock:
            steady_ns = time.monotonic_ns()
            ahead_ns = time.time_ns() - steady_ns
            if abs(ahead_ns - self._latest_ns) > _STEP_NS:
                self._stepped_at_ns = steady_ns
            self._latest_ns = ahead_ns
            is_step = abs(ahead_ns - self._accepted_ns) > _STEP_NS
            if not is_step or steady_ns - self._stepped_at_ns >= ACCEPT_STEP_AFTER_NS:
                self._accepted_ns = ahead_ns
                self.steps += is_step
            return steady_ns + self._accepted_ns


service_time_ns = SteadyClock()
