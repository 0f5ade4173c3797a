"""What the timelines of all live servers share: one table of keys, and the totals since the start, for metrics."""

from collections.abc import Collection

import numpy as np

from tensorhop_app.totals import key_table
from tensorhop_app.totals.key_table import KeyTable, limit_names, model_of, without_detail
from tensorhop_app.totals.period import Period
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.totals.totals import Part, Totals

FREE_EVERY_S, FREE_WHEN_CROWDED_EVERY_S = 3600, 300
FORGET_MODEL_AFTER_S = 86_400
_CROWDED = 0.4


class LiveTotals:
    def __init__(self) -> None:
        self.table = KeyTable()
        self._since_start = np.zeros((2, 0))
        self._used = np.zeros(0, bool)  # since keys were last freed
        self._model_used_s: dict[str | None, int] = {}
        self._freed_s = 0

    def new_timeline(self) -> Timeline:
        return Timeline(self.table, self._add)

    def since_start(self) -> Totals:
        """Of the timelines as they were last flushed."""
        numbers = np.flatnonzero(self._since_start.any(axis=0))
        counts, sums = self._since_start[:, np.newaxis, numbers]
        return Totals([Part([self.table.keys[number] for number in numbers.tolist()], counts, sums)])

    def free_keys(self, timelines: Collection[Timeline], now_s: int) -> None:
        """Now and then, replaces the table with one that lacks the keys that have not been used since the last time."""
        self._freed_s = min(self._freed_s or now_s, now_s)
        crowded = len(self.table.keys) >= _CROWDED * key_table.MAX_KEYS
        if now_s - self._freed_s < (FREE_WHEN_CROWDED_EVERY_S if crowded else FREE_EVERY_S):
            return
        self._freed_s = now_s
        for timeline in timelines:
            for period in timeline.periods().values():
                self._used[period.numbers] = True
        keys, table = self.table.keys, KeyTable()
        used = self._used[: len(keys)].tolist()
        self._model_used_s.update((model_of(key), now_s) for key, wanted in zip(keys, used, strict=True) if wanted)
        self._model_used_s = {m: at_s for m, at_s in self._model_used_s.items() if now_s - at_s < FORGET_MODEL_AFTER_S}
        numbers = np.full(len(keys), -1, np.int32)
        for number, key in enumerate(keys):
            model = model_of(key)
            if used[number]:
                numbers[number] = table.carry_over(key)
            # A metric must not fall while its model is about. None has shapes, sizes or findings as labels.
            elif (model is None or model in self._model_used_s) and not {"variant", "revision"} & {
                *limit_names(type(key))
            }:
                numbers[number] = table.carry_over(without_detail(key, ("shape", "size")))
        if len(table.keys) < len(keys):
            kept = np.flatnonzero(numbers >= 0)
            rows = [np.bincount(numbers[kept], row[kept], len(table.keys)) for row in self._since_start]
            self.table, self._since_start = table, np.array(rows, float)
            for timeline in timelines:
                timeline.renumber(table, numbers)
        self._used = np.zeros(self._since_start.shape[1], bool)

    def _add(self, period: Period) -> None:
        if len(self._used) < len(self.table.keys):
            more = 2 * len(self.table.keys) - len(self._used)
            self._since_start, self._used = (
                np.pad(self._since_start, ((0, 0), (0, more))),
                np.pad(self._used, (0, more)),
            )
        np.add.at(self._since_start[0], period.numbers, period.counts)
        np.add.at(self._since_start[1], period.numbers, period.sums)
        self._used[period.numbers] = True
