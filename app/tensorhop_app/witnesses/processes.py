"""One instrumented process: which of its batches have been counted, and what its counters last said."""

import operator
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import astuple

from tensorhop.common.wire import HEARTBEAT_S
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.wire import Batch, Counters, Process

SILENT_AFTER_NS = int(3 * HEARTBEAT_S * 1e9)


@dataclass
class ProcessState:
    process: Process
    cursor: Cursor = field(default_factory=Cursor)
    heard_ns: int = 0
    unloaded: bool = False
    announced: bool = False  # as a load
    # Of a process that was first heard in mid-life: what it had counted by then, and what since that no span has shown.
    undated: Counters | None = None
    unshown: Counters = field(default_factory=Counters)
    ahead: Counters = field(default_factory=Counters)  # what spans have shown while its counters lagged

    def join(self, batch: Batch) -> None:
        """For a process that was first heard in mid-life.

        Nobody knows when it served what it has counted so far, so only the requests that its spans show are counted
        from that.
        """
        self.undated = self.cursor.counters = batch.counters

    def advance(self, batch: Batch) -> Counters:
        """Returns how far the counters rose. An older batch says nothing new."""
        increase = Counters()
        if batch.sequence >= self.cursor.highest:
            self.process, self.unloaded = batch.process, batch.last
            increase, self.cursor.counters = _beyond(self.cursor.counters, batch.counters), batch.counters
        if self.undated is None:
            return increase
        # A request is counted as it begins and shown once it has ended, so its span can come many batches later.
        shown, counted = _each(operator.add, self.ahead, _shown_by(batch)), _each(operator.add, self.unshown, increase)
        surplus, self.ahead = _beyond(counted, shown), Counters()
        if batch.counters_lag:  # Later counters may yet have these requests.
            surplus, self.ahead = Counters(), surplus
        # With its first batch, it has been heard from the start after all.
        dated = self.undated if batch.sequence == 1 else _each(min, surplus, self.undated)
        self.unshown, self.undated = _beyond(shown, counted), _beyond(dated, self.undated)
        return _each(operator.add, increase, dated)

    def state(self, now_ns: int) -> str:
        if self.unloaded:
            return "unloaded"
        return "silent" if now_ns - self.heard_ns > SILENT_AFTER_NS else "reporting"


def _shown_by(batch: Batch) -> Counters:
    spans = [span for span in batch.spans if not span.rescheduled]
    calls = Counter(call.model for span in batch.spans for call in span.calls)
    cancelled = sum(span.cancelled for span in spans)
    return Counters(len(spans), sum(span.error is not None for span in spans), cancelled, calls=calls)


def _beyond(old: Counters, new: Counters) -> Counters:
    return Counters() if new == old else _each(operator.sub, new, old)


def _each(combine: Callable[[int, int], int], first: Counters, second: Counters) -> Counters:
    """No count goes below zero."""

    def combined(one: Any, other: Any) -> Any:
        if isinstance(one, int):
            return max(0, combine(one, other))
        return {key: count for key in one | other if (count := combine(one.get(key, 0), other.get(key, 0))) > 0}

    return Counters(*map(combined, astuple(first), astuple(second)))
