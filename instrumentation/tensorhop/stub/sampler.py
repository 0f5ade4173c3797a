"""Without the tap, decides which clients' requests are recorded, and how many requests each one stands for."""

from __future__ import annotations

import random
import zlib

from tensorhop.common.auto_rate import AutoRate

_REMEMBERED_IDS = 1024


class Sampler:
    def __init__(self, fraction: float | None) -> None:
        """None is `auto`."""
        self._auto = AutoRate() if fraction is None else None
        self.rate = 1.0 if fraction is None else fraction
        # Our own generator: a draw from the global one would change a seeded model's results.
        self._random = random.Random()
        self._arrived = 0
        self._ids: set[int] = set()
        self.id_repeated = False

    def weigh(self, now_ns: int, shared_id: str) -> float | None:
        """None for a request that is not recorded."""
        self.id_repeated = False
        auto = self._auto
        if auto is not None:
            self._arrived += 1
            auto.advance(self._arrived, now_ns)
            self.rate = 1.0 if self._arrived <= auto.all_until else 0.5**auto.halvings
        if self.rate == 1.0:
            return 1.0
        drawn = self._draw(shared_id) if shared_id else self._random.random()
        return round(1 / self.rate, 6) if drawn < self.rate else None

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
