"""Keeps background work from holding the GIL that the model needs."""

from __future__ import annotations

import time

_SLICE_S = 0.0002
# Each offer can cost us a whole switch interval, and past this we would fall behind.
_PATIENCE_S = 0.1


class Pacer:
    """For one stretch of work. Left alone, Python would make a request that arrives now wait up to 5 ms."""

    def __init__(self) -> None:
        now = time.monotonic()
        self._next_offer, self._last_offer = now + _SLICE_S, now + _PATIENCE_S

    def offer_gil(self) -> None:
        if self._next_offer <= time.monotonic() < self._last_offer:
            time.sleep(0)
            self._next_offer = time.monotonic() + _SLICE_S
