"""How much time has surely passed. Only that may delete anything.

A clock that leaps ahead, while the service runs or between two runs, is either wrong or tells of a pause. Nothing
shows which, but a wrong clock is soon put right. So a leap makes nothing older until it has lasted for a day.
"""

import json

from tensorhop_app.history.sqlite.connections import Connections
from tensorhop_app.totals.tiers import DAY_S

DOUBTED_FOR_S = DAY_S
_LEAP_S = 60


class Leaps:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        seen_s, leaps = connections.writer.execute("SELECT seen_s, leaps FROM clock").fetchone()
        self._seen_s = self._saved_s = int(seen_s)
        self._leaps = [(int(from_s), int(to_s)) for from_s, to_s in json.loads(leaps)]

    def sure_time_s(self, now_s: int) -> int:
        """`now_s`, less the leaps that are still in doubt."""
        leaps = [*self._leaps, (self._seen_s, now_s)] if self._seen_s else []
        undone = [(from_s, to_s) for from_s, to_s in self._leaps if now_s < to_s - _LEAP_S]
        leaps = [(from_s, min(to_s, now_s)) for from_s, to_s in leaps if now_s < to_s + DOUBTED_FOR_S]
        leaps = [(from_s, to_s) for from_s, to_s in leaps if to_s - from_s > _LEAP_S]
        if leaps != self._leaps or abs(now_s - self._saved_s) >= _LEAP_S // 2:
            with self._connections.writing() as writer:
                writer.execute("UPDATE clock SET seen_s = ?, leaps = ?", [now_s, json.dumps(leaps)])
                # What was stored under the wrong clock would otherwise be kept until that time has come.
                for from_s, to_s in undone:
                    for table in ("traces", "cursors"):
                        statement = f"UPDATE {table} SET stored_ns = ? WHERE stored_ns >= ?"
                        writer.execute(statement, [max(from_s, now_s) * 10**9, to_s * 10**9])
            self._saved_s = now_s
        self._seen_s, self._leaps = now_s, leaps
        return now_s - sum(to_s - from_s for from_s, to_s in leaps)
