"""How far the tap's counters have risen since they were last sent."""

from __future__ import annotations

from array import array
from collections import Counter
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


def _words(table: bytes) -> memoryview:
    return memoryview(table).cast("Q")


class Rises:
    """Gathers for as long as the service is away, in memory that does not grow with the traffic."""

    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._counts: dict[int, bytes] = {}
        self._calls = bytes(len(shared.calls) * 8)
        self._drops = dict.fromkeys(_DROPS, 0)
        self._clear()

    def _clear(self) -> None:
        self._models: dict[str, dict[str, Any]] = {}
        self._edges: Counter[tuple[str, str]] = Counter()
        self._dropped: Counter[str] = Counter()
        self._unattributed: dict[str, list[int]] = {}

    def drop(self, reason: str, spans: int = 1) -> None:
        self._dropped[reason] += spans

    def add_unattributed(self, direction: str, size: int) -> None:
        totals = self._unattributed.setdefault(direction, [0, 0])
        totals[0] += 1
        totals[1] += size

    def add_batches(self, model: str, size: int, executions: int) -> None:
        self._models.setdefault(model, {}).setdefault("batch_sizes", Counter())[size] += executions

    def read(self) -> None:
        shared = self._shared
        for model in range(shared.model_count()):
            counts, before = shared.counts_of(model), self._counts.get(model)
            if counts[0] != (_words(before)[0] if before else 0):
                # Word by word, since a copy of bytes could tear one that is being added to.
                now = self._counts[model] = array("Q", counts.tolist()).tobytes()
                self._add_model(shared.name_of(model), before or bytes(len(now)), now)
        calls = shared.calls.tobytes()
        for index in changed_words(self._calls, calls):
            old, new = _words(self._calls)[index], _words(calls)[index]
            caller, callee = divmod((new >> CALL_COUNT_BITS) - 1, MODELS)
            self._edges[shared.name_of(caller), shared.name_of(callee)] += (new - old) % 2**CALL_COUNT_BITS
        self._calls = calls
        header = shared.header()
        for field, reason in _DROPS.items():
            count = getattr(header, field)
            if count > self._drops[field]:
                self.drop(reason, count - self._drops[field])
                self._drops[field] = count

    def _add_model(self, name: str, before: bytes, now: bytes) -> None:
        rises, ends = self._models.setdefault(name, {}), self._shared.bucket_ends
        old, new = _words(before), _words(now)
        for index in changed_words(before, now):
            rise = (new[index] - old[index]) % 2**64
            if index < len(COUNTS):
                rises[COUNTS[index]] = rises.get(COUNTS[index], 0) + rise
                continue
            histogram, bucket = divmod(index - len(COUNTS), BUCKETS)
            count, steps = divmod(rise, 2**BUCKET_COUNT_SHIFT)
            start = ends[bucket - 1] if bucket else 0
            cell = rises.setdefault(HISTOGRAMS[histogram], {}).setdefault(FIRST_BUCKET + bucket, [0, 0])
            cell[0] += count
            cell[1] += count * start + steps * (ends[bucket] - start) // BUCKET_STEPS

    def take(self) -> dict[str, Any]:
        """Empty if nothing has risen."""
        calls = [[*edge, count] for edge, count in self._edges.items()]
        found = {"models": self._models, "calls": calls, "dropped": self._dropped, "unattributed": self._unattributed}
        self._clear()
        return {field: value for field, value in found.items() if value}
