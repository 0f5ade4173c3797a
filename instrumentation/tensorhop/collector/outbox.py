"""Bounded memory for what is ready to be sent while the service is away."""

from __future__ import annotations

from collections import deque
from typing import Any, Collection, NamedTuple, Sequence

from tensorhop.collector.sender import MAX_BATCH_BYTES


class Item(NamedTuple):
    field: str  # of the batch, such as "spans"
    json: bytes
    spans: int
    mentioned: Collection[str] = ()  # the lines of a span, or the models of a tree
    cited: Sequence[tuple[str, str, Any]] = ()  # what it names by id: the batch's field, the id and the value


class Outbox:
    def __init__(self, limit_bytes: int) -> None:
        self.spans = 0
        self._limit_bytes = limit_bytes
        self._items: deque[Item] = deque()
        self._bytes = 0

    @property
    def is_empty(self) -> bool:
        return not self._items

    @property
    def is_full(self) -> bool:
        return self._bytes >= self._limit_bytes

    @property
    def is_crowded(self) -> bool:
        return 4 * self._bytes >= min(self._limit_bytes, MAX_BATCH_BYTES)

    def put(self, item: Item) -> None:
        self._items.append(item)
        self._bytes += len(item.json)
        self.spans += item.spans

    def take_batch(self) -> list[Item]:
        items: list[Item] = []
        size = 0
        while self._items and (not items or size + len(self._items[0].json) <= MAX_BATCH_BYTES):
            items.append(self._items.popleft())
            size += len(items[-1].json)
        self._bytes -= size
        self.spans -= sum(item.spans for item in items)
        return items
