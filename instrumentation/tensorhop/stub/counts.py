"""A stub's exact counts, each since it started."""

from __future__ import annotations

import itertools
from typing import Any, Dict, Iterator

from tensorhop.common import faults
from tensorhop.common.wire import MAX_NAME_LENGTH
from tensorhop.stub.rest import Rest

_MAX_NAMES = 1000


class _Counters(Dict[str, Iterator[int]]):
    """Iterators, since any thread can advance one without a lock."""

    def __missing__(self, name: str) -> Iterator[int]:
        return self.setdefault(name if len(self) < _MAX_NAMES else "other", itertools.count())

    def read(self) -> dict[str, int]:
        return {name[:MAX_NAME_LENGTH]: _value(counter) for name, counter in dict.copy(self).items()}


def _value(counter: Iterator[int]) -> int:
    """Its text, "count(12)", is the one way to read a counter without advancing it."""
    return int(repr(counter)[6:-1])


class Counts:
    def __init__(self, rest: Rest) -> None:
        self._rest = rest
        self.errors, self.cancelled, self.rescheduled = itertools.count(), itertools.count(), itertools.count()
        self._reported_requests = 0
        self._calls = _Counters()
        self._dropped = _Counters()

    def drop(self, reason: str, spans: int = 1) -> None:
        for _ in range(spans):
            next(self._dropped[reason])

    def read(self) -> dict[str, Any]:
        """As a batch's `counters`. A rescheduled request arrives again, but a count that was sent must not fall."""
        self._reported_requests = max(self._reported_requests, self._rest.requests - _value(self.rescheduled))
        called = self._rest.called[:]
        del self._rest.called[: len(called)]
        for name in called:
            next(self._calls[name.partition("\0")[0]])
        return {
            "requests": self._reported_requests,
            "errors": _value(self.errors),
            "cancelled": _value(self.cancelled),
            "faults": faults.count,
            "calls": self._calls.read(),
            "dropped": self._dropped.read(),
        }
