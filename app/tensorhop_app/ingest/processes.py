"""One instrumented process: which of its batches have been counted, and what its counters last said."""

from collections import Counter
from dataclasses import dataclass, field

from tensorhop.wire import HEARTBEAT_S
from tensorhop_app.model.cursor import Cursor
from tensorhop_app.model.wire import Batch, Counters, Process

SILENT_AFTER_NS = int(3 * HEARTBEAT_S * 1e9)


@dataclass
class ProcessState:
    process: Process
    cursor: Cursor = field(default_factory=Cursor)
    heard_ns: int = 0
    unloaded: bool = False
    announced: bool = False  # as a load
    # Of a process that was first heard in mid-life: that batch's number, and what it had counted before.
    joined_at: int = 0
    undated: Counters | None = None

    def join(self, batch: Batch) -> None:
        """Nobody knows when it served what it has counted so far, so only what its batches show is taken from that."""
        self.joined_at, self.undated, self.cursor.counters = batch.sequence, batch.counters, batch.counters

    def advance(self, batch: Batch) -> Counters:
        """Returns how far the counters rose. An older batch says nothing new."""
        rise = Counters()
        if batch.sequence >= self.cursor.highest:
            self.process, self.unloaded = batch.process, batch.last
            rise, self.cursor.counters = _beyond(self.cursor.counters, batch.counters), batch.counters
        if self.undated is not None and batch.sequence <= self.joined_at:
            # With its first batch, it has been heard from the start after all.
            left = Counters() if batch.sequence == 1 else _beyond(_shown_by(batch), self.undated)
            rise, self.undated = _beyond(left, self.undated), left
        return rise

    def state(self, now_ns: int) -> str:
        if self.unloaded:
            return "unloaded"
        return "silent" if now_ns - self.heard_ns > SILENT_AFTER_NS else "reporting"


def _shown_by(batch: Batch) -> Counters:
    spans = [span for span in batch.spans if not span.rescheduled]
    calls = Counter(call.model for span in batch.spans for call in span.calls)
    return Counters(len(spans), sum(span.error is not None for span in spans), calls=calls)


def _beyond(old: Counters, new: Counters) -> Counters:
    rises = {name: _rise(getattr(old, name), getattr(new, name)) for name in Counters.__struct_fields__}
    return Counters(**rises)  # type: ignore[arg-type]


def _rise(old: int | dict[str, int], new: int | dict[str, int]) -> int | dict[str, int]:
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: value - old.get(key, 0) for key, value in new.items() if value > old.get(key, 0)}
    assert isinstance(old, int) and isinstance(new, int)
    return max(0, new - old)
