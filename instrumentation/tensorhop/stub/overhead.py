"""The time that our hooks take on a model's threads. An untracked request is spared the timing too."""

from time import time_ns as clock  # Facts carry this time, so one reading serves both.

__all__ = ["charge", "clock", "hooks_ns"]

_LONGEST_NS = 10**9  # More is a step of the clock.
hooks_ns = 0


def charge(since: int) -> None:
    """`since` is a reading of `clock`. Threads that race may lose a few microseconds, which is not worth a lock."""
    global hooks_ns
    spent_ns = clock() - since
    if 0 < spent_ns < _LONGEST_NS:
        hooks_ns += spent_ns
