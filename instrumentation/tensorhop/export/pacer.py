"""Keeps background work out of the way of the model, with which it shares the GIL."""

from __future__ import annotations

import time
from typing import Callable

_SLICE_S = 0.0002
_POLL_S, _MAX_POLLS = 0.002, 15
# Each offer can cost us a whole switch interval, and past this we would fall behind.
_PATIENCE_S = 0.15


class Pacer:
    """For one stretch of work, which calls `give_way` between its steps."""

    def __init__(self, model_is_computing: Callable[[], bool]) -> None:
        self._model_is_computing = model_is_computing
        self._polls = 0
        self._next_offer = time.monotonic()
        self._last_offer = self._next_offer + _PATIENCE_S

    def give_way(self) -> None:
        if not self._next_offer <= time.monotonic() < self._last_offer:
            return
        # Left alone, Python would make a request that has just come wait up to 5 ms.
        time.sleep(0)
        # GPU libraries let go of the GIL for every kernel, and would wait for us each time.
        while self._polls < _MAX_POLLS and self._model_is_computing():
            self._polls += 1
            time.sleep(_POLL_S)
        self._next_offer = time.monotonic() + _SLICE_S
