"""Traces in memory, within a number of spans and of bytes."""

from collections import OrderedDict
from collections.abc import Iterator

from tensorhop_app.history.held import Held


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
        if held.row.id in self._held:
            self._release(self._held.pop(held.row.id))
        self._held[held.row.id] = held
        self._spans += held.nodes
        self._bytes += held.size
        evicted = []
        while (self._spans > self._max_spans or self._bytes > self._max_bytes) and len(self._held) > 1:
            evicted.append(self._held.popitem(last=False)[1])
            self._release(evicted[-1])
        return evicted

    def _release(self, held: Held) -> None:
        self._spans -= held.nodes
        self._bytes -= held.size
