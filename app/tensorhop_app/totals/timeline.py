"""One source's totals in memory: all of a recording's, and those of a live server that no store has taken yet."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.totals.key_table import KeyTable, shed_between
from tensorhop_app.totals.keys import HistogramKey, Key, Shed, Unattributed
from tensorhop_app.totals.period import Period, merged
from tensorhop_app.totals.sheet import Sheet
from tensorhop_app.totals.sums import ByVersion, Sums, Total, by_version
from tensorhop_app.totals.tiers import Horizons, floor_to

_UNATTRIBUTED: list[Key] = [Unattributed(direction) for direction in ("h2d", "d2h", "d2d", "p2p")]
_SPREAD_OVER = 30
_MAX_SHEETS = 1000
_WORTH_ARRAYS = 16  # values


class _Rows(NamedTuple):
    sheet: Sheet
    weights: list[float]
    values: list[float]


def _share(whole: float, number: int, parts: int) -> float:
    if whole % 1:  # such as seconds
        return whole / parts
    return whole * (number + 1) // parts - whole * number // parts


class Timeline:
    def __init__(self, table: KeyTable, on_period: Callable[[Period], None] = lambda _: None) -> None:
        self.table = table
        self.unattributed = Total()  # since the start
        self._on_period = on_period
        self._open: dict[int, ByVersion] = {}
        self._rows: dict[tuple[int, int], _Rows] = {}  # by their second, and the identity of their sheet
        self._periods: dict[int, Period] = {}  # by their first second
        self._coarse_before_s = 0
        self._taken = False  # since it was last coarsened

    def at(self, time_ns: int) -> ByVersion:
        """The totals of that second, to be added to."""
        second = time_ns // 1_000_000_000
        versions = self._open.get(second)
        if versions is None:
            versions = self._open[second] = by_version()
        return versions

    def add(self, time_ns: int, key: Key, count: float, total: float = 0.0, version: str = "") -> None:
        self.at(time_ns)[version][key].add(count, total)

    def add_row(self, time_ns: int, sheet: Sheet, row: list[float], weight: float) -> None:
        """This may flush the timeline. Do not add to an earlier result of `at` afterwards."""
        key = (time_ns // 1_000_000_000, id(sheet))
        rows = self._rows.get(key)
        if rows is None:
            if len(self._rows) >= _MAX_SHEETS:
                self.flush()
            rows = self._rows[key] = _Rows(sheet, [], [])
        rows.values.extend(row)
        rows.weights.append(weight)

    def spread(self, versions: ByVersion, since_ns: int, until_ns: int) -> None:
        """Adds whole counts evenly over that time, for want of knowing when in it they fell."""
        parts = max(1, min(_SPREAD_OVER, until_ns // 10**9 - since_ns // 10**9))
        for number in range(parts):
            into = self.at(since_ns + (until_ns - since_ns) * (number + 1) // parts)
            for version, sums in versions.items():
                for key, cell in sums.items():
                    count, total = _share(cell.count, number, parts), _share(cell.sum, number, parts)
                    if isinstance(key, HistogramKey) and cell.count:
                        total = cell.sum * count / cell.count
                    if count or total:
                        into[version][key].add(count, total)

    def flush(self) -> None:
        by_second = defaultdict(list)
        for (second, _), (sheet, weights, rows) in self._rows.items():
            if len(rows) >= _WORTH_ARRAYS and (period := sheet.period_of(weights, rows, self.table)):
                by_second[second].append(period)
            else:
                sheet.add_up(weights, rows, self.at(second * 1_000_000_000))
        self._rows.clear()
        for second, versions in self._open.items():
            by_second[second] += [self._period_of(version, sums) for version, sums in versions.items() if sums]
        for second, parts in by_second.items():
            for part in parts:
                self._on_period(part)
            if parts:
                self._merge(second, parts)
        self._open.clear()

    def coarsen(self, now_ns: int) -> None:
        # Whoever takes the totals flushes them about as often, and a flush costs much the same however little is new.
        if not self._taken:
            self.flush()
        self._taken = False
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
        self._taken = True
        return {start_s: self._periods.pop(start_s) for start_s in list(self._periods) if start_s < before_s}

    def renumber(self, table: KeyTable, numbers: NDArray[np.int32]) -> None:
        self.table = table
        self._periods = {at_s: old._replace(numbers=numbers[old.numbers]) for at_s, old in self._periods.items()}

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
