"""Decides which entry requests are recorded, and how many requests each one stands for."""

from __future__ import annotations

import math
import random
import zlib

AUTO_PER_SECOND = 50
_SECOND_NS = 1_000_000_000
_REMEMBERED_IDS = 1024


class Sampler:
    def __init__(self, fraction: float | None) -> None:
        self._auto = fraction is None
        self.rate = 1.0 if fraction is None else fraction
        # Our own generator: a draw from the global one would change a seeded model's results.
        self._random = random.Random()
        self._second_start_ns = 0
        self._seen = 0
        self._partials = 0
        self._ids: set[int] = set()
        self.id_repeated = False

    def weigh(self, now_ns: int, shared_id: str) -> float | None:
        """None for a request that is not recorded."""
        self.id_repeated = False
        if self._auto:
            if not 0 <= now_ns - self._second_start_ns < _SECOND_NS:
                self._roll(now_ns)
            self._seen += 1
            if self._seen * self.rate > 2 * AUTO_PER_SECOND:
                self.rate /= 2
        if self.rate == 1.0:
            return 1.0
        drawn = self._draw(shared_id) if shared_id else self._random.random()
        return round(1 / self.rate, 6) if drawn < self.rate else None

    def allow_partial(self, now_ns: int) -> bool:
        """A model that fails on every request must not record every request."""
        self._roll(now_ns)
        self._partials += 1
        return self._partials <= AUTO_PER_SECOND

    def _roll(self, now_ns: int) -> None:
        elapsed_ns = now_ns - self._second_start_ns
        if 0 <= elapsed_ns < _SECOND_NS:
            return
        if self._auto:
            # Powers of two, so that the steps of an ensemble, which see the same traffic, reach the same rate.
            per_second = self._seen * _SECOND_NS / max(elapsed_ns, _SECOND_NS)
            self.rate = 2.0 ** -math.ceil(math.log2(max(per_second / (1.2 * AUTO_PER_SECOND), 1.0)))
        self._second_start_ns, self._seen, self._partials = now_ns, 0, 0

    def _draw(self, shared_id: str) -> float:
        """Steps of an ensemble draw alike from an id. One that repeats would always or never win, so it is ignored."""
        checksum = zlib.crc32(shared_id.encode())
        self.id_repeated = checksum in self._ids
        if self.id_repeated:
            return self._random.random()
        if len(self._ids) >= _REMEMBERED_IDS:
            self._ids.clear()
        self._ids.add(checksum)
        return checksum * 0x9E3779B97F4A7C15 % 2**64 / 2**64
