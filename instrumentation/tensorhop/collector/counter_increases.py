"""How far the tap's counters have risen since they were last sent."""

from __future__ import annotations

import zlib
from array import array
from typing import Any

from tensorhop.tap.changes import changed_words
from tensorhop.tap.shared import (
    BUCKET_COUNT_SHIFT,
    BUCKET_STEPS,
    BUCKETS,
    CALL_COUNT_BITS,
    COUNTS,
    FIRST_BUCKET,
    HISTOGRAMS,
    MODELS,
    Shared,
)

_DROPS = {"untracked": "tap_full", "over_limit": "partial_limit", "ring_full": "buffer_full"}
_CALLS = -1


def _add(counts: dict[Any, int], key: Any, amount: int) -> None:
    counts[key] = counts.get(key, 0) + amount


def _words(table: bytes) -> memoryview:
    return memoryview(table).cast("Q")


class CounterIncreases:
    """Gathers for as long as the service is away, in memory that does not grow with the traffic."""

    _models: dict[str, dict[str, Any]]
    _edges: dict[tuple[str, str], int]
    _dropped: dict[str, int]
    _unattributed: dict[str, list[int]]

    def __init__(self, shared: Shared, notes: dict[str, Any] | None = None) -> None:
        """`notes` are those of the collector that this one replaces."""
        self._shared = shared
        self._clear()
        # The tables as they were last read: by the model's number, or under _CALLS. Packed, they are quick to note.
        self._packed: dict[int, bytes] = {}
        self._drops = dict.fromkeys(_DROPS, 0)
        if notes is not None:
            self._packed, self._drops = notes["tables"], notes["drops"]
            self._models, self._edges, self._dropped, self._unattributed = notes["gathered"]
        self._tables = {number: zlib.decompress(table) for number, table in self._packed.items()}

    def notes(self) -> dict[str, Any]:
        gathered = self._models, self._edges, self._dropped, self._unattributed
        return {"tables": self._packed, "drops": self._drops, "gathered": gathered}

    def _clear(self) -> None:
        self._models, self._edges, self._dropped, self._unattributed = {}, {}, {}, {}

    def drop(self, reason: str, spans: int = 1) -> None:
        _add(self._dropped, reason, spans)

    def add_unattributed(self, direction: str, size: int) -> None:
        totals = self._unattributed.setdefault(direction, [0, 0])
        totals[0] += 1
        totals[1] += size

    def add_batches(self, model: str, size: int, executions: int, spent_ns: int) -> None:
        _add(self._models.setdefault(model, {}).setdefault("batch_sizes", {}), size, executions)
        _add(self._models[model].setdefault("batch_ns", {}), size, spent_ns)

    def _exchange(self, number: int, table: bytes) -> bytes:
        """Returns the table as it was before."""
        before = self._tables.get(number) or bytes(len(table))
        if table != before:
            self._tables[number], self._packed[number] = table, zlib.compress(table, 1)
        return before

    def read(self) -> None:
        shared = self._shared
        for model in range(shared.model_count()):
            counts, known = shared.counts_of(model), self._tables.get(model)
            if counts[0] != (_words(known)[0] if known else 0):
                # Word by word, since a copy of bytes could tear one that is being added to.
                now = array("Q", counts.tolist()).tobytes()
                self._add_model(shared.name_of(model), self._exchange(model, now), now)
        calls = shared.calls.tobytes()
        before = self._exchange(_CALLS, calls)
        for index in changed_words(before, calls):
            old, new = _words(before)[index], _words(calls)[index]
            caller, callee = divmod((new >> CALL_COUNT_BITS) - 1, MODELS)
            _add(self._edges, (shared.name_of(caller), shared.name_of(callee)), (new - old) % 2**CALL_COUNT_BITS)
        header = shared.header()
        for field, reason in _DROPS.items():
            count = getattr(header, field)
            if count > self._drops[field]:
                self.drop(reason, count - self._drops[field])
                self._drops[field] = count

    def _add_model(self, name: str, before: bytes, now: bytes) -> None:
        risen, ends = self._models.setdefault(name, {}), self._shared.bucket_ends
        old, new = _words(before), _words(now)
        for index in changed_words(before, now):
            rise = (new[index] - old[index]) % 2**64
            if index < len(COUNTS):
                _add(risen, COUNTS[index], rise)
                continue
            histogram, bucket = divmod(index - len(COUNTS), BUCKETS)
            count, steps = divmod(rise, 2**BUCKET_COUNT_SHIFT)
            start = ends[bucket - 1] if bucket else 0
            cell = risen.setdefault(HISTOGRAMS[histogram], {}).setdefault(FIRST_BUCKET + bucket, [0, 0])
            cell[0] += count
            cell[1] += count * start + steps * (ends[bucket] - start) // BUCKET_STEPS

    def take(self) -> dict[str, Any]:
        """Empty if nothing has risen."""
        calls = [[*edge, count] for edge, count in self._edges.items()]
        found = {"models": self._models, "calls": calls, "dropped": self._dropped, "unattributed": self._unattributed}
        self._clear()
        return {field: value for field, value in found.items() if value}
