"""The time that our hooks take on a model's threads."""

from time import perf_counter_ns as clock

__all__ = ["charge", "clock", "hooks_ns"]

hooks_ns = 0


def charge(since: int) -> None:
    """`since` is a reading of `clock`. Threads that race may lose a few microseconds, which is not worth a lock."""
    global hooks_ns
    spent_ns = clock() - since
    hooks_ns += spent_ns
