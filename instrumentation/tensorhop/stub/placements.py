"""Without the tap, the placements that each edge has had. A new one is worth recording, sampled or not."""

from __future__ import annotations

from typing import Any, Callable

_MAX_PLACEMENTS = 4096


class Placements:
    def __init__(self, device_of: Callable[[Any], tuple[int, int]]) -> None:
        self._device_of = device_of
        self._known: set[tuple[Any, ...]] = set()

    def is_new(self, role: str, peer: str, tensors: list[Any], remember: bool = False) -> bool:
        placement = (role, peer, *map(self._device_of, tensors))
        if placement in self._known or len(self._known) >= _MAX_PLACEMENTS:
            return False
        if remember:
            self._known.add(placement)
        return True
