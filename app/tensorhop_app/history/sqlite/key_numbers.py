"""The store's own numbers for keys. They stay dense, so that a read adds its periods up in one array."""

import sqlite3
from collections import defaultdict

import numpy as np

from tensorhop_app.history.sqlite.connections import for_rows
from tensorhop_app.totals.key_table import LIMITS, KeyIndex, shed_between, sheds, without_detail
from tensorhop_app.totals.key_text import key_text, read_key, text_hash
from tensorhop_app.totals.keys import Key, Shed
from tensorhop_app.totals.period import Period

MAX_KEYS = 300_000
_NO_KEY = Key()  # holds the place of one that is free, or another release's


class KeyNumbers:
    """Only the writer changes it. A number that is given out in a transaction that fails is saved by the next."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.index = KeyIndex()
        self._by_hash: dict[int, int] = {}
        self._free: list[int] = []
        self._unsaved: dict[int, str] = {}
        # Of the service's table: the store's number for each of its keys, and what was shed to store some.
        self._table: KeyIndex | None = None
        self._numbers = np.zeros(0, np.int32)
        self._shed: dict[int, str] = {}
        self._stamping: list[int] = []
        for number, text in connection.execute("SELECT number, text FROM keys ORDER BY number"):
            while len(self.index.keys) < number:
                self._free.append(self.index.append(_NO_KEY))
            self._by_hash[text_hash(text)] = self.index.append(read_key(text) or _NO_KEY)
        self._used_day = np.zeros(len(self.index.keys), np.int32)

    def translate(self, period: Period, table: KeyIndex) -> Period:
        """From the numbers of the service's table to the store's. Several keys may get the same."""
        if table is not self._table:
            self._table, self._numbers, self._shed = table, np.zeros(0, np.int32), {}
        if (more := len(table.keys) - len(self._numbers)) > 0:
            self._numbers = np.pad(self._numbers, (0, more), constant_values=-1)
        for number in np.unique(period.numbers[self._numbers[period.numbers] < 0]).tolist():
            key = table.keys[number]
            self._numbers[number], stored = self._number(key)
            if stored != key:
                self._shed[number] = shed_between(key, stored)
        numbers = self._numbers[period.numbers]
        cells = np.flatnonzero(np.isin(period.numbers, list(self._shed))) if self._shed else np.zeros(0, int)
        notes = {what: self._number(Shed(what))[0] for what in set(self._shed.values())}
        noted = np.array([notes[self._shed[number]] for number in period.numbers[cells].tolist()], np.int32)
        return Period(
            np.concatenate([numbers, noted]),
            np.concatenate([period.versions, period.versions[cells]]),
            np.concatenate([period.counts, np.maximum(period.counts[cells], 1)]),
            np.concatenate([period.sums, np.zeros(len(cells))]),
            period.version_names,
        )

    def save(self, connection: sqlite3.Connection, periods: list[Period], day: int) -> None:
        """Notes the day on which each key was last used. Call `saved` once that is committed."""
        rows = [(number, day, text) for number, text in self._unsaved.items()]
        for_rows(connection, "INSERT OR REPLACE INTO keys (number, used_day, text) VALUES {}", rows)
        self._used_day = np.pad(self._used_day, (0, len(self.index.keys) - len(self._used_day)))
        stale = [period.numbers[self._used_day[period.numbers] < day] for period in periods]
        self._stamping = np.unique(np.concatenate(stale)).tolist() if stale else []
        statement = f"UPDATE keys SET used_day = {day:d} WHERE used_day < {day:d} AND number IN (VALUES {{}})"
        for_rows(connection, statement, [(number,) for number in self._stamping])

    def saved(self, day: int) -> None:
        self._used_day[self._stamping] = day
        self._unsaved.clear()

    def free(self, unused: list[tuple[int, str]]) -> None:
        """Once their rows are deleted. A reader may still hold the old index."""
        keys, index = list(self.index.keys), KeyIndex()
        for number, text in unused:
            keys[number] = _NO_KEY
            self._by_hash.pop(text_hash(text), None)
            self._free.append(number)
        index.keys, index.by_kind = keys, defaultdict(list)
        for number, key in enumerate(keys):
            index.by_kind[type(key)].append(number)
        self.index, self._table = index, None

    def _number(self, key: Key) -> tuple[int, Key]:
        text = key_text(key)
        if text_hash(text) not in self._by_hash:
            fullness = len(self._by_hash) / MAX_KEYS
            # Past that, only names that never repeat can have filled it.
            key = without_detail(key, LIMITS if fullness >= 1.25 else sheds(type(key), fullness))
            text = key_text(key)
        number = self._by_hash.get(text_hash(text))
        if number is None:
            if self._free:
                number = self._free.pop()
                self.index.keys[number] = key
                self.index.by_kind[type(key)].append(number)
            else:
                number = self.index.append(key)
            self._by_hash[text_hash(text)], self._unsaved[number] = number, text
        return number, key
