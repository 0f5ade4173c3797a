"""Totals in SQLite: a row for each source and period.

A second's totals are written once. When a longer period ends, its rows are added up into one row for it, and are marked
as `rolled`. So a period's totals are its own rows and the shorter ones in it that are not yet rolled.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tensorhop_app.history.archive import Delivery, Servers
from tensorhop_app.history.sqlite.cells import pack, unpack
from tensorhop_app.history.sqlite.connections import Connections
from tensorhop_app.history.sqlite.key_numbers import KeyNumbers
from tensorhop_app.totals.gathering import Choice, gather
from tensorhop_app.totals.period import Period, merged
from tensorhop_app.totals.tiers import COARSER, DAY_S, Horizons, floor_to, pieces_of
from tensorhop_app.totals.totals import Part

_ROW_BYTES = 150
# Most spans have come by then, and a later one only costs a row.
_ROLL_AFTER_S = 5
# A read that has just chosen its periods still finds them.
_DELETE_AFTER_S = 60
_DAYS_SHARE = 0.6
_ROWS_AT_ONCE = 64

_IN_PIECES = """
    WITH piece (length_s, since_s, until_s) AS (
        SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
        FROM json_each(:pieces)
    ), chosen AS (
        SELECT id, source, start_s FROM piece CROSS JOIN periods INDEXED BY periods_by_time
        WHERE periods.length_s = piece.length_s AND start_s >= since_s AND start_s < until_s
        UNION ALL
        SELECT id, source, start_s FROM piece CROSS JOIN periods INDEXED BY periods_to_roll
        WHERE rolled = 0 AND periods.length_s < piece.length_s AND start_s >= since_s AND start_s < until_s
    )
    SELECT start_s, (SELECT cells FROM period_cells WHERE period_cells.id = chosen.id) FROM chosen
    WHERE :servers IS NULL OR source IN (SELECT value FROM json_each(:servers))
"""


class TotalsTables:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        self.keys = KeyNumbers(connections.writer)
        self.raised: dict[int, int] = dict(connections.writer.execute("SELECT length_s, since_s FROM tiers"))
        self._freed_day = 0

    def read(self, servers: Servers, cuts_s: Sequence[int], choice: Choice) -> tuple[Part, int]:
        values = {"pieces": json.dumps(pieces_of(cuts_s)), "servers": as_json(servers)}
        with self._connections.reading() as reader:
            (written,) = reader.execute("SELECT number FROM delivered").fetchone()
            rows = reader.execute(_IN_PIECES, values)
            try:
                return gather(self.keys.index, ((at_s, unpack(cells)) for at_s, cells in rows), cuts_s, choice), written
            finally:
                rows.close()

    def write(self, writer: sqlite3.Connection, delivery: Delivery) -> None:
        periods = [self.keys.translate(period, delivery.table) for _, _, period in delivery.periods]
        self.keys.save(writer, periods, delivery.now_s // DAY_S)
        for (source, start_s, _), period in zip(delivery.periods, periods, strict=True):
            _add(writer, source, 1, start_s, period)

    def roll(self, now_s: int) -> bool:
        """Takes one step, and says whether there was one to take."""
        with self._connections.writing() as writer:
            for length_s, coarser_s in COARSER.items():
                due = writer.execute(
                    "SELECT id, source, start_s FROM periods INDEXED BY periods_to_roll"
                    " WHERE rolled = 0 AND length_s = ? AND start_s < ? ORDER BY source, start_s LIMIT ?",
                    [length_s, floor_to(now_s - _ROLL_AFTER_S, coarser_s), _ROWS_AT_ONCE],
                ).fetchall()
                groups = defaultdict(list)
                for row_id, source, start_s in due:
                    groups[source, floor_to(start_s, coarser_s)].append(row_id)
                for (source, start_s), ids in groups.items():
                    _add(writer, source, coarser_s, start_s, merged(list(_periods(writer, ids))))
                    writer.execute(
                        "UPDATE periods SET rolled = 1 WHERE id IN (SELECT value FROM json_each(?))", [str(ids)]
                    )
                if due:
                    return True
        return False

    def expire(self, now_s: int, sure_s: int, keep_s: int, max_bytes: float) -> None:
        """Past the size limit, the length of period that takes most room gives up its oldest. Days go last.

        Ages are counted from `sure_s`, the time that has surely come.
        """
        with self._connections.writing() as writer:
            # A horizon that lies ahead was set under another clock, and would have all that is new deleted.
            since_s = self.raised[DAY_S] if self.raised[DAY_S] <= now_s else 0
            raised = self.raised | {DAY_S: max(since_s, floor_to(sure_s - keep_s, DAY_S))}
            while True:
                horizons = Horizons(sure_s - _DELETE_AFTER_S, raised).since_s
                writer.execute("DELETE FROM periods WHERE rolled = 0 AND start_s < ?", [horizons[DAY_S]])
                for length_s, since_s in horizons.items():
                    writer.execute(
                        "DELETE FROM periods WHERE length_s = ? AND start_s < ? AND rolled", [length_s, since_s]
                    )
                sizes = dict(writer.execute("SELECT length_s, bytes FROM tiers"))
                if sum(sizes.values()) <= max_bytes or not (step := _next_to_go(writer, sizes, max_bytes, now_s)):
                    break
                raised[step[0]] = step[1]
            for length_s, since_s in raised.items() - self.raised.items():
                writer.execute("UPDATE tiers SET since_s = ? WHERE length_s = ?", [since_s, length_s])
            self.raised, day, unused = raised, raised[DAY_S] // DAY_S, []
            if day != self._freed_day:
                unused = writer.execute("SELECT number, text FROM keys WHERE used_day < ?", [day]).fetchall()
                writer.execute("DELETE FROM keys WHERE used_day < ?", [day])
        self._freed_day = day
        if unused:
            self.keys.free(unused)


def as_json(names: Servers) -> str | None:
    return None if names is None else json.dumps(list(names))


def _next_to_go(
    writer: sqlite3.Connection, sizes: dict[int, int], max_bytes: float, now_s: int
) -> tuple[int, int] | None:
    """A length of period, and its new horizon."""
    order = sorted(COARSER, key=lambda length_s: -sizes[length_s])
    for length_s in [DAY_S, *order] if sizes[DAY_S] > _DAYS_SHARE * max_bytes else [*order, DAY_S]:
        oldest = "SELECT start_s FROM periods WHERE length_s = ? AND rolled ORDER BY start_s LIMIT 1"
        for (start_s,) in writer.execute(oldest, [length_s]).fetchall():
            step_s = COARSER.get(length_s, DAY_S)
            if (since_s := floor_to(start_s, step_s) + step_s) <= now_s:
                return length_s, since_s
    return None


def _periods(writer: sqlite3.Connection, ids: list[int]) -> Iterator[Period]:
    rows = writer.execute("SELECT cells FROM period_cells WHERE id IN (SELECT value FROM json_each(?))", [str(ids)])
    return (unpack(cells) for (cells,) in rows.fetchall())


def _add(writer: sqlite3.Connection, source: str, length_s: int, start_s: int, period: Period) -> None:
    """A day has no longer period to wait for, so it counts as rolled, and is still added to."""
    rolled = length_s == DAY_S
    for (row_id,) in writer.execute(
        "SELECT id FROM periods WHERE length_s = ? AND start_s = ? AND source = ? AND rolled = ?",
        [length_s, start_s, source, rolled],
    ).fetchall():
        period = merged([*_periods(writer, [row_id]), period])
        writer.execute("DELETE FROM periods WHERE id = ?", [row_id])
    cells = pack(period)
    added = writer.execute(
        "INSERT INTO periods (source, length_s, start_s, rolled, bytes) VALUES (?, ?, ?, ?, ?)",
        [source, length_s, start_s, rolled, len(cells) + _ROW_BYTES],
    )
    writer.execute("INSERT INTO period_cells (id, cells) VALUES (?, ?)", [added.lastrowid, cells])
