"""Traces in memory, within a number of spans and of bytes."""

from collections import OrderedDict
from collections.abc import Iterator

from msgspec import Struct

from tensorhop_app.history.finished import Finished


class Held(Struct):
    finished: Finished
    size: int
    stored: bool = False


class Recent:
    """The newest trace stays even if it alone is over a limit."""

    def __init__(self, max_spans: int, max_bytes: int) -> None:
        self._held: OrderedDict[str, Held] = OrderedDict()
        self._max_spans, self._max_bytes = max_spans, max_bytes
        self._spans = self._bytes = 0

    def __iter__(self) -> Iterator[Held]:
        return iter(self._held.values())

    def get(self, trace_id: str) -> Held | None:
        return self._held.get(trace_id)

    def add(self, held: Held) -> list[Held]:
        """Replaces any of the same id. Returns the oldest ones, which made room for it."""
        trace = held.finished.trace
        if trace.id in self._held:
            self._remove(trace.id)
        self._held[trace.id] = held
        self._spans += len(trace.nodes)
        self._bytes += held.size
        evicted = []
        while (self._spans > self._max_spans or self._bytes > self._max_bytes) and len(self._held) > 1:
            evicted.append(self._remove(next(iter(self._held))))
        return evicted

    def _remove(self, trace_id: str) -> Held:
        held = self._held.pop(trace_id)
        self._spans -= len(held.finished.trace.nodes)
        self._bytes -= held.size
        return held
