"""How often something costly may be done."""

from collections.abc import Hashable

_MAX_KEYS = 10_000


class Allowance:
    """For each key: `burst` times at once, and then once in `every_ns`."""

    def __init__(self, burst: int, every_ns: int) -> None:
        self._burst_ns, self._every_ns = burst * every_ns, every_ns
        self._used_until_ns: dict[Hashable, int] = {}

    def take(self, key: Hashable, now_ns: int) -> bool:
        used_until_ns = self._used_until_ns.get(key, 0)
        if used_until_ns >= now_ns + self._burst_ns:
            return False
        if len(self._used_until_ns) >= _MAX_KEYS:
            self._used_until_ns.clear()
        self._used_until_ns[key] = max(used_until_ns, now_ns) + self._every_ns
        return True
