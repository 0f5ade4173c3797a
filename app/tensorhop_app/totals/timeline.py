"""One source's totals in memory: all of a recording's, and those of a live server that no store has taken yet."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.key_table import KeyTable, shed_between
from tensorhop_app.totals.keys import HistogramKey, Key, Shed, Unattributed
from tensorhop_app.totals.period import Period, merged
from tensorhop_app.totals.tiers import Horizons, floor_to


@dataclass(slots=True)  # quicker to add to than a Struct
class Total:
    count: float = 0.0
    sum: float = 0.0

    def add(self, count: float, total: float) -> None:
        self.count += count
        self.sum += total


Sums = defaultdict[Key, Total]
# The totals of one second, by the version of the model that they are about.
ByVersion = defaultdict[str, Sums]


@dataclass(slots=True)
class _Repeat:
    versions: ByVersion
    times: float = 0.0


_UNATTRIBUTED: list[Key] = [Unattributed(direction) for direction in ("h2d", "d2h", "d2d", "p2p")]
_SPREAD_OVER = 30
_MAX_REPEATS = 1000


def by_version() -> ByVersion:
    return defaultdict(partial(defaultdict, Total))


def _share(whole: float, number: int) -> float:
    return whole * (number + 1) // _SPREAD_OVER - whole * number // _SPREAD_OVER


class Timeline:
    def __init__(self, table: KeyTable, on_period: Callable[[Period], None] = lambda _: None) -> None:
        self.table = table
        self.unattributed = Total()  # since the start
        self._on_period = on_period
        self._open: dict[int, ByVersion] = {}
        self._repeats: dict[tuple[int, int], _Repeat] = {}  # by their second, and the identity of their totals
        self._periods: dict[int, Period] = {}  # by their first second
        self._coarse_before_s = 0

    def at(self, time_ns: int) -> ByVersion:
        """The totals of that second, to be added to."""
        second = time_ns // 1_000_000_000
        versions = self._open.get(second)
        if versions is None:
            versions = self._open[second] = by_version()
        return versions

    def add(self, time_ns: int, key: Key, count: float, total: float = 0.0, version: str = "") -> None:
        self.at(time_ns)[version][key].add(count, total)

    def repeat(self, time_ns: int, versions: ByVersion, times: float) -> None:
        """Adds them so many times. If the same object comes again in that second, it costs one addition."""
        key = (time_ns // 1_000_000_000, id(versions))
        repeat = self._repeats.get(key)
        if repeat is None:
            if len(self._repeats) >= _MAX_REPEATS:
                self._add_repeats()
            repeat = self._repeats[key] = _Repeat(versions)
        repeat.times += times

    def spread(self, versions: ByVersion, since_ns: int, until_ns: int) -> None:
        """Adds whole counts evenly over that time, for want of knowing when in it they fell."""
        for number in range(_SPREAD_OVER):
            into = self.at(since_ns + (until_ns - since_ns) * (number + 1) // _SPREAD_OVER)
            for version, sums in versions.items():
                for key, cell in sums.items():
                    count, total = _share(cell.count, number), _share(cell.sum, number)
                    if isinstance(key, HistogramKey) and cell.count:
                        total = cell.sum * count / cell.count
                    if count or total:
                        into[version][key].add(count, total)

    def flush(self) -> None:
        self._add_repeats()
        for second, versions in self._open.items():
            if parts := [self._period_of(version, sums) for version, sums in versions.items() if sums]:
                for part in parts:
                    self._on_period(part)
                self._merge(second, parts)
        self._open.clear()

    def coarsen(self, now_ns: int) -> None:
        self.flush()
        horizons = Horizons(now_ns // 1_000_000_000)
        if horizons.since_s[1] == self._coarse_before_s:
            return
        self._coarse_before_s = horizons.since_s[1]
        moved = defaultdict(list)
        for start_s in [start_s for start_s in self._periods if start_s < self._coarse_before_s]:
            if (coarse_s := floor_to(start_s, horizons.resolution_at(start_s))) != start_s:
                moved[coarse_s].append(self._periods.pop(start_s))
        for start_s, parts in moved.items():
            self._merge(start_s, parts)

    def periods(self) -> dict[int, Period]:
        self.flush()
        return dict(self._periods)

    def take(self, before_s: float = np.inf) -> dict[int, Period]:
        """Hands over the periods that begin before then."""
        self.flush()
        return {start_s: self._periods.pop(start_s) for start_s in list(self._periods) if start_s < before_s}

    def renumber(self, table: KeyTable, numbers: NDArray[np.int32]) -> None:
        self.table = table
        self._periods = {at_s: old._replace(numbers=numbers[old.numbers]) for at_s, old in self._periods.items()}

    def _add_repeats(self) -> None:
        for (second, _), repeat in self._repeats.items():
            into, times = self.at(second * 1_000_000_000), repeat.times
            for version, sums in repeat.versions.items():
                totals = into[version]
                for key, cell in sums.items():
                    total = totals[key]
                    total.count += times * cell.count
                    total.sum += times * cell.sum
        self._repeats.clear()

    def _period_of(self, version: str, sums: Sums) -> Period:
        for key in _UNATTRIBUTED if not version else ():
            if key in sums:
                self.unattributed.add(sums[key].count, sums[key].sum)
        table = self.table
        numbers, counts = list(map(table.numbers.get, sums)), [cell.count for cell in sums.values()]
        totals = [cell.sum for cell in sums.values()]
        shed: defaultdict[str, float] = defaultdict(float)
        for position, key in enumerate(sums) if None in numbers else ():
            if numbers[position] is None:
                number = numbers[position] = table.number(key)
                if table.keys[number] != key:
                    shed[shed_between(key, table.keys[number])] += counts[position] or 1
        for what, count in shed.items():
            numbers.append(table.number(Shed(what)))
            counts.append(count)
            totals.append(0.0)
        versions = np.zeros(len(numbers), np.uint16)
        return Period(
            np.array(numbers, np.int32), versions, np.array(counts, float), np.array(totals, float), (version,)
        )

    def _merge(self, start_s: int, parts: list[Period]) -> None:
        self._periods[start_s] = merged([self._periods[start_s], *parts] if start_s in self._periods else parts)
