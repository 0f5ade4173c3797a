"""Totals in ClickHouse. Each delivery is added to a period of every length, and ClickHouse sums the rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.history.archive import Delivery, Servers
from tensorhop_app.history.clickhouse.server import Server
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.key_table import KeyIndex, model_of
from tensorhop_app.totals.key_text import key_text, read_key, text_hash
from tensorhop_app.totals.keys import Key
from tensorhop_app.totals.period import Period, merged
from tensorhop_app.totals.tiers import COARSER, DAY_S, KEPT_S, LENGTHS_S, Horizons, floor_to, pieces_of
from tensorhop_app.totals.totals import Part

MAX_KNOWN_KEYS = 300_000
_FLEET = 0
_FEW = 200  # values that are worth sending as a list
_LATEST_S = 2**32 - 1
_NO_KEY = Key()
# The primary key has chosen the rows already, so reading them in two steps would only cost time.
_ONE_PASS = "optimize_move_to_prewhere = 0"
# ClickHouse would split the sums over 256 hash tables, which pays for millions of them and only slows thousands.
_ONE_TABLE = "group_by_two_level_threshold = 0, group_by_two_level_threshold_bytes = 0"

_NAMES = [(name, "<u8") for name in ("kind", "model", "key", "version")]
_ROW = np.dtype(
    [("source", "<u8"), ("length_s", "<u4"), ("start_s", "<u4"), *_NAMES, ("count", "<f8"), ("total", "<f8"),
     ("day", "<u2"), ("expires", "<u4")]
)  # fmt: skip
_SUM = np.dtype([("key", "<u8"), ("slice", "<u4"), ("count", "<f8"), ("total", "<f8")])


@lru_cache(maxsize=8192)
def _hash(name: str | None) -> int:
    return 0 if name is None else text_hash(name)


class TotalsTable:
    def __init__(self, server: Server, history_s: int) -> None:
        self._server, self._history_s = server, history_s
        self._known: dict[int, Key] = {}
        # For each key of the service's table: its kind, model and own hash, and the day on which it was last named.
        self._table: KeyIndex | None = None
        self._hashes, self._named_day = np.zeros((0, 3), np.uint64), np.zeros(0, np.int32)

    def write_keys(self, delivery: Delivery) -> None:
        """Each once a day while it is in use, so that it outlasts its totals."""
        table, day = delivery.table, delivery.now_s // DAY_S
        if table is not self._table:
            self._table, self._hashes, self._named_day = table, self._hashes[:0], self._named_day[:0]
        more = len(table.keys) - len(self._hashes)
        self._hashes, self._named_day = np.pad(self._hashes, ((0, more), (0, 0))), np.pad(self._named_day, (0, more))
        used = [period.numbers[self._named_day[period.numbers] != day] for _, _, period in delivery.periods]
        numbers, rows = np.unique(np.concatenate(used)).tolist() if used else [], []
        for number in numbers:
            key = table.keys[number]
            rows.append((text_hash(text := key_text(key)), text, self.expiry(delivery.now_s + DAY_S)))
            self._hashes[number] = (_hash(type(key).__name__), _hash(model_of(key)), rows[-1][0])
        self._server.insert("keys", rows)
        self._named_day[numbers] = day

    def write(self, delivery: Delivery, token: str) -> None:
        """After its keys. The same delivery always gives the same rows."""
        if blocks := list(self._blocks(delivery)):
            self._server.write("totals", b"".join(block.tobytes() for block in blocks), "RowBinary", token)

    def expiry(self, time_s: int) -> int:
        return min(time_s + self._history_s + 2 * DAY_S, _LATEST_S)

    def read(self, servers: Servers, cuts_s: Sequence[int], choice: Choice) -> Part:
        slices = len(cuts_s) - 1
        where, values = _conditions(servers, cuts_s, choice)
        chosen = f"FROM {self._server.database}.totals WHERE {where}"
        slice_of = "0" if slices <= 1 else "roundDown(start_s, {cuts:Array(UInt32)})"
        statement = (
            f"SELECT key, toUInt32({slice_of}) AS slice, sum(count), sum(total) {chosen} GROUP BY key, slice"
            f" SETTINGS {_ONE_PASS}, {_ONE_TABLE}"
        )
        cuts = [min(cut_s, _LATEST_S) for cut_s in cuts_s]
        cells = np.frombuffer(self._server.read(statement, values | {"cuts": cuts}, "RowBinary"), _SUM)
        hashes, columns = np.unique(cells["key"], return_inverse=True)
        keys = self._keys(hashes.tolist(), chosen, values)
        counts, sums = np.zeros((2, slices, len(keys)))
        rows = np.searchsorted(cuts, cells["slice"], "right") - 1 if slices > 1 else 0
        counts[rows, columns], sums[rows, columns] = cells["count"], cells["total"]
        if choice.models is None or len(choice.models) <= _FEW:
            return Part(keys, counts, sums)
        models = {None, *choice.models}
        kept = [n for n, key in enumerate(keys) if model_of(key) in models or type(key) in choice.of_any_model]
        return Part([keys[n] for n in kept], counts[:, kept], sums[:, kept])

    def _keys(self, hashes: list[int], chosen: str, values: dict[str, Any]) -> list[Key]:
        if len(self._known) > MAX_KNOWN_KEYS:
            self._known = {}
        known = self._known
        if missing := [number for number in hashes if number not in known]:
            among = "{missing:Array(UInt64)}" if len(missing) <= _FEW else f"(SELECT key {chosen})"
            statement = f"SELECT key, any(text) FROM {self._server.database}.keys WHERE key IN {among} GROUP BY key"
            for number, text in self._server.rows(statement, values | {"missing": missing[:_FEW]}, tuple[int, str]):
                if number not in known:
                    known[number] = read_key(text) or _NO_KEY
        return [known.get(number, _NO_KEY) for number in hashes]

    def _blocks(self, delivery: Delivery) -> Iterator[NDArray[np.void]]:
        horizons = Horizons(delivery.now_s - 60).since_s
        periods: Iterable[tuple[tuple[int, int], Period]]
        periods = [((owner, at_s), one) for name, at_s, one in delivery.periods for owner in (_hash(name), _FLEET)]
        for length_s in LENGTHS_S:
            groups = defaultdict(list)
            for (owner, start_s), period in periods:
                groups[owner, floor_to(start_s, length_s)].append(period)
            periods = [(place, some[0] if len(some) == 1 else merged(some)) for place, some in groups.items()]
            for (owner, start_s), period in periods:
                if start_s >= horizons[length_s]:
                    yield self._block(owner, length_s, start_s, period, delivery.now_s // DAY_S)

    def _block(self, owner: int, length_s: int, start_s: int, period: Period, day: int) -> NDArray[np.void]:
        block = np.empty(len(period.numbers), _ROW)
        block["source"], block["length_s"], block["start_s"], block["day"] = owner, length_s, start_s, day
        block["kind"], block["model"], block["key"] = self._hashes[period.numbers].T
        block["version"] = np.array([_hash(name) for name in period.version_names], np.uint64)[period.versions]
        block["count"], block["total"] = period.counts, period.sums
        # A horizon lies up to one longer period further back than its age.
        by_age_s = start_s + KEPT_S[length_s] + COARSER[length_s] + 60 if length_s in KEPT_S else _LATEST_S
        block["expires"] = min(by_age_s, self.expiry(start_s))
        return block


def _conditions(servers: Servers, cuts_s: Sequence[int], choice: Choice) -> tuple[str, dict[str, Any]]:
    pieces = (f"length_s = {a:d} AND start_s >= {b:d} AND start_s < {c:d}" for a, b, c in pieces_of(cuts_s))
    conditions = ["source IN {sources:Array(UInt64)}", f"({' OR '.join(pieces) or '0'})"]
    values: dict[str, Any] = {"sources": [_FLEET] if servers is None else [_hash(name) for name in servers]}
    if choice.kinds is not None:
        conditions.append("kind IN {kinds:Array(UInt64)}")
        values["kinds"] = [_hash(kind.__name__) for kind in choice.kinds]
    if choice.models is not None and len(choice.models) <= _FEW:
        conditions.append("(model IN {models:Array(UInt64)} OR kind IN {of_any:Array(UInt64)})")
        values["models"] = [_hash(model) for model in (None, *choice.models)]
        values["of_any"] = [_hash(kind.__name__) for kind in choice.of_any_model]
    if choice.version is not None:
        conditions.append("version = {version:UInt64}")
        values["version"] = _hash(choice.version)
    return " AND ".join(conditions), values
