"""One instrumented process: which of its batches have been counted, and what its counters last said."""

from dataclasses import dataclass, field

import msgspec

from tensorhop.wire import HEARTBEAT_S
from tensorhop_app.model.wire import Batch, Counters, Process

_MAX_GAPS = 1024
SILENT_AFTER_NS = int(3 * HEARTBEAT_S * 1e9)


class Cursor(msgspec.Struct):
    """Kept in the store, so that a batch retried across a restart still counts once."""

    highest: int = 0
    # Sequence numbers below `highest` that have not arrived.
    gaps: set[int] = set()
    counters: Counters = msgspec.field(default_factory=Counters)

    def admit(self, sequence: int) -> bool:
        if sequence > self.highest:
            self.gaps.update(range(max(self.highest + 1, sequence - _MAX_GAPS), sequence))
            self.highest = sequence
            if len(self.gaps) > _MAX_GAPS:
                self.gaps = set(sorted(self.gaps)[-_MAX_GAPS:])
            return True
        missing = sequence in self.gaps
        self.gaps.discard(sequence)
        return missing


@dataclass
class ProcessState:
    process: Process
    cursor: Cursor = field(default_factory=Cursor)
    heard_ns: int = 0
    unloaded: bool = False

    def advance(self, batch: Batch) -> Counters:
        """Returns how far the counters rose. An older batch says nothing new."""
        if batch.sequence < self.cursor.highest:
            return Counters()
        self.process, self.unloaded = batch.process, batch.last
        old, new = self.cursor.counters, batch.counters
        self.cursor.counters = new
        rises = {name: _rise(getattr(old, name), getattr(new, name)) for name in Counters.__struct_fields__}
        return Counters(**rises)  # type: ignore[arg-type]

    def state(self, now_ns: int) -> str:
        if self.unloaded:
            return "unloaded"
        return "silent" if now_ns - self.heard_ns > SILENT_AFTER_NS else "reporting"


def _rise(old: int | dict[str, int], new: int | dict[str, int]) -> int | dict[str, int]:
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: value - old.get(key, 0) for key, value in new.items() if value > old.get(key, 0)}
    assert isinstance(old, int) and isinstance(new, int)
    return max(0, new - old)
