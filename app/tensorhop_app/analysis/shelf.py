"""Keeps what was learned from example traces, within a number of bytes. The oldest makes room."""

from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.footprint import footprint, size_of
from tensorhop_app.analysis.trace import Trace

_LEAST_LESSONS = 16  # that fit, however large
# With its key and what is remembered of it, a lesson takes up to so many times its example.
_PER_EXAMPLE_BYTE = 3
_MAX_SEEN = 4000
# With more lessons than room, each would push out another just before that one is needed again.
_LEARN_ONE_IN = 16
_T = TypeVar("_T")


class _Label(NamedTuple):
    catalog: Catalog
    size: int


class Shelf(Generic[_T]):
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._lessons: dict[Hashable, _T] = {}
        self._labels: dict[Hashable, _Label] = {}
        self._seen: set[int] = set()
        self._passed_over = self.bytes = 0

    def get(self, key: Hashable) -> _T | None:
        return self._lessons.get(key)

    def has_come_before(self, key: Hashable) -> bool:
        """Where tensors vary in size, most keys never come again, and are not worth learning."""
        digest = hash(key)
        if digest in self._seen:
            return True
        if len(self._seen) >= _MAX_SEEN:
            self._seen.clear()
        self._seen.add(digest)
        return False

    def has_turn(self) -> bool:
        """To learn, which is always while there is room."""
        if self.bytes < self._max_bytes - self._max_bytes // _LEAST_LESSONS:
            return True
        self._passed_over += 1
        return self._passed_over % _LEARN_ONE_IN == 0

    def put(self, key: Hashable, example: Trace, catalog: Catalog, learn: Callable[[], _T]) -> _T | None:
        """None if the example is too large."""
        senders = {id(sender): sender for node in example.nodes if (sender := node.process or node.config)}
        size = _PER_EXAMPLE_BYTE * footprint(example) + size_of(list(senders.values())) + sum(map(len, example.json))
        if key in self._lessons:
            self._remove(key)
        if size > self._max_bytes // _LEAST_LESSONS:
            return None
        while self.bytes + size > self._max_bytes:
            self._remove(next(iter(self._lessons)))
        lesson = self._lessons[key] = learn()
        self._labels[key] = _Label(catalog, size)
        self.bytes += size
        return lesson

    def forget(self, catalog: Catalog) -> None:
        """What was learned of its server."""
        for key in [key for key, label in self._labels.items() if label.catalog is catalog]:
            self._remove(key)

    def _remove(self, key: Hashable) -> None:
        del self._lessons[key]
        self.bytes -= self._labels.pop(key).size
