"""Bounded memory between the model's threads and the network. What doesn't fit is dropped and counted."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any, NamedTuple, Sequence, Tuple

from tensorhop.spans.span import Span

MAX_BATCH_BYTES = 1_000_000
# Spans, tensors and calls that wait to be encoded: about 15 MB at the very most.
_MAX_UNENCODED_PARTS = 40_000

# What a span mentions by id: the batch's field for it, the id and the value.
Citations = Sequence[Tuple[str, str, Any]]


class Item(NamedTuple):
    field: str  # of the batch, such as "spans"
    json: bytes
    lines: set[str]
    cited: Citations = ()


class Outbox:
    def __init__(self, limit_bytes: int) -> None:
        self.dropped: dict[str, int] = {}
        self._limit_bytes = limit_bytes
        self._lock = threading.Lock()
        self._finished: list[Span] = []
        self._parts = 0
        self._encoded: deque[Item] = deque()
        self._bytes = 0

    def add(self, span: Span) -> None:
        """All that the model's threads do here."""
        with self._lock:
            if self._parts < _MAX_UNENCODED_PARTS:
                self._parts += 1 + len(span.tensors) + len(span.calls)
                self._finished.append(span)
                return
        self.drop("buffer_full")

    def drop(self, reason: str, spans: int = 1) -> None:
        with self._lock:
            self.dropped[reason] = self.dropped.get(reason, 0) + spans

    def take_finished(self, still_held: list[Span]) -> list[Span]:
        held_parts = sum(1 + len(span.tensors) + len(span.calls) for span in still_held)
        with self._lock:
            finished, self._finished, self._parts = self._finished, [], held_parts
        return still_held + finished

    @property
    def has_finished(self) -> bool:
        return bool(self._finished)

    @property
    def is_empty(self) -> bool:
        return not self._encoded

    @property
    def is_full(self) -> bool:
        return self._bytes >= self._limit_bytes

    @property
    def is_crowded(self) -> bool:
        return 4 * self._bytes >= min(self._limit_bytes, MAX_BATCH_BYTES)

    def put(self, item: Item) -> None:
        self._encoded.append(item)
        self._bytes += len(item.json)

    def take_batch(self) -> list[Item]:
        items: list[Item] = []
        size = 0
        while self._encoded and (not items or size + len(self._encoded[0].json) <= MAX_BATCH_BYTES):
            items.append(self._encoded.popleft())
            size += len(items[-1].json)
        self._bytes -= size
        return items
