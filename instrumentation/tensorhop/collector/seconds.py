"""Keeps each second's counts apart until they are sent, so that the service puts them where they happened."""

from __future__ import annotations

import time
from typing import Any, Iterable

_SECOND_NS = 1_000_000_000
# While the service is away for longer, counts gather as one, and it spreads them evenly.
_MAX_WAITING = 100


class Seconds:
    def __init__(self, waiting: Iterable[tuple[int, Any]] = ()) -> None:
        self.waiting = list(waiting)  # each with a time in its second, the oldest first
        self._second = time.time_ns() // _SECOND_NS

    def has_one_ended(self) -> bool:
        """True at the first call in each second, if there is room to keep it."""
        last, self._second = self._second, time.time_ns() // _SECOND_NS
        return last != self._second and len(self.waiting) < _MAX_WAITING

    def keep(self, counts: Any) -> None:
        """Its time is well inside the second, since the service's clock may be a little ahead."""
        self.waiting.append((self._second * _SECOND_NS - _SECOND_NS // 10, counts))
