"""How long each model's instances were loaded, busy and blocked, from the levels that tap/occupancy.c keeps."""

from __future__ import annotations

import time
from typing import Any

from tensorhop.common.wire import HEARTBEAT_S
from tensorhop.tap.shared import LEVEL_COUNT_BITS, Shared

_TIMES = ("loaded", "busy", "blocked", "clients")
_TIME_BITS, _COUNT = 64 - LEVEL_COUNT_BITS, (1 << LEVEL_COUNT_BITS) - 1
_LONGEST_PAUSE_NS = 3_000_000_000  # A model that rests for longer has no traffic, and not just slow traffic.


def _signed(number: int, bits: int) -> int:
    return (number + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


class Occupancy:
    def __init__(self, shared: Shared) -> None:
        self.has_news = False
        self._shared = shared
        self._gathered: dict[str, dict[str, int]] = {}
        self._so_far_ns: dict[tuple[int, str], int] = {}
        self._active_until_ns: dict[int, int] = {}
        self._read_ns = self._next_all_ns = time.monotonic_ns()
        if shared.header().collectors > 1:  # The one before has told of the time until now.
            self.read()
            self.take()

    def read(self) -> None:
        shared, levels, now_ns = self._shared, self._shared.levels(), time.monotonic_ns()
        wants_all = now_ns >= self._next_all_ns
        if wants_all:
            self._next_all_ns = now_ns + int(HEARTBEAT_S * 1e9)
        for model, last_ns in enumerate(levels["last_ns"]):
            clients, known_ns = levels["clients"][model] & _COUNT, self._active_until_ns.get(model, 0)
            until_ns = now_ns if clients or levels["busy"][model] & _COUNT else last_ns
            if until_ns > known_ns or wants_all:
                found = {f"{name}_ns": self._rise_ns(model, name, levels[name][model], now_ns) for name in _TIMES}
                if until_ns > known_ns:
                    shared.begin_interval(model)
                    first_ns = levels["first_ns"][model] or known_ns or self._read_ns
                    has_rested = first_ns - known_ns > _LONGEST_PAUSE_NS
                    found["active_ns"] = max(0, until_ns - (first_ns if has_rested else known_ns))
                    self._active_until_ns[model], self.has_news = until_ns, True
                most = max(levels["most_clients"][model], clients)
                self._gather(shared.name_of(model), found, levels["loaded"][model] & _COUNT, most)
        self._read_ns = now_ns

    def _rise_ns(self, model: int, name: str, level: int, now_ns: int) -> int:
        """A thread reads the clock before it changes a level, so a sum can seem to fall a little, and is then held."""
        count = _signed(level, LEVEL_COUNT_BITS)
        total_ns, known_ns = (
            ((level - count) >> LEVEL_COUNT_BITS) + count * now_ns,
            self._so_far_ns.get((model, name), 0),
        )
        rise_ns = _signed(total_ns - known_ns, _TIME_BITS)
        self._so_far_ns[model, name] = total_ns if abs(rise_ns) > _LONGEST_PAUSE_NS else known_ns + max(0, rise_ns)
        return max(0, rise_ns)

    def _gather(self, model: str, times: dict[str, int], instances: int, clients: int) -> None:
        if any(times.values()):
            own = self._gathered.setdefault(model, {})
            own.update({name: own.get(name, 0) + ns for name, ns in times.items() if ns})
            own.update(instances=instances, clients=max(clients, own.get("clients", 0)))

    def take(self) -> dict[str, Any]:
        gathered, self._gathered, self.has_news = self._gathered, {}, False
        return gathered
