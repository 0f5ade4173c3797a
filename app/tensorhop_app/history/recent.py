"""Traces in memory, within a number of spans and of bytes."""

from collections import OrderedDict
from collections.abc import Iterator

from tensorhop_app.history.kept_trace import KeptTrace


class Recent:
    """The newest trace stays even if it alone is over a limit."""

    def __init__(self, max_spans: int, max_bytes: int) -> None:
        self._kept: OrderedDict[str, KeptTrace] = OrderedDict()
        self._max_spans, self._max_bytes = max_spans, max_bytes
        self._spans = self._bytes = 0

    def __iter__(self) -> Iterator[KeptTrace]:
        return iter(self._kept.values())

    def get(self, trace_id: str) -> KeptTrace | None:
        return self._kept.get(trace_id)

    def add(self, kept: KeptTrace) -> list[KeptTrace]:
        """Replaces any of the same id. Returns the oldest ones, which made room for it."""
        if kept.row.id in self._kept:
            self._release(self._kept.pop(kept.row.id))
        self._kept[kept.row.id] = kept
        self._spans += kept.nodes
        self._bytes += kept.size
        evicted = []
        while (self._spans > self._max_spans or self._bytes > self._max_bytes) and len(self._kept) > 1:
            evicted.append(self._kept.popitem(last=False)[1])
            self._release(evicted[-1])
        return evicted

    def _release(self, kept: KeptTrace) -> None:
        self._spans -= kept.nodes
        self._bytes -= kept.size
