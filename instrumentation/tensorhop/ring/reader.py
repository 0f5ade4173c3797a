"""Reads a ring. ring.h holds the layout."""

from __future__ import annotations

import struct
from typing import Any, Callable, Generic, Iterable, NamedTuple, TypeVar

Record = TypeVar("Record")

_HEADER = struct.Struct("=4I7Q")
_WORD = struct.Struct("=Q")
_READ_AT, _CLAIMED_AT, _USUAL_AT = _HEADER.size - 24, _HEADER.size - 16, _HEADER.size - 8


class Kind(Generic[Record]):
    """Mirrors a `struct ring_kind`. `layout` is one record's, for `struct`, and `make` takes its fields."""

    def __init__(
        self, suffix: str, magic: int, capacity: int, layout: str, make: Callable[[Iterable[Any]], Record]
    ) -> None:
        self.suffix = suffix
        self.magic = magic
        self.capacity = capacity
        self.layout = struct.Struct(layout)
        self.make = make
        self.ring_bytes = _HEADER.size + capacity * self.layout.size


class Header(NamedTuple):
    magic: int
    state: int
    error: int
    pid: int
    written: int
    lost: int
    settled_ns: int
    on_since_ns: int
    read: int
    claimed: int
    usual_records: int


class Ring(Generic[Record]):
    """The cursor lives in the ring, so that a new reader goes on where the last one stopped."""

    def __init__(self, kind: Kind[Record], memory: Any) -> None:
        self._kind = kind
        self._memory = memory
        self.overwritten = 0

    def header(self) -> Header:
        return Header._make(_HEADER.unpack_from(self._memory))

    def claim(self) -> None:
        """For a process that reads its own ring, which the forwarder then leaves alone."""
        _WORD.pack_into(self._memory, _CLAIMED_AT, 1)

    def tell_usual_records(self, count: int) -> None:
        _WORD.pack_into(self._memory, _USUAL_AT, count)

    def read(self) -> list[Record]:
        header, capacity, layout, make = self.header(), self._kind.capacity, self._kind.layout, self._kind.make
        first = max(header.read, header.written - capacity)
        records = [
            make(layout.unpack_from(self._memory, _HEADER.size + index % capacity * layout.size))
            for index in range(first, header.written)
        ]
        # The writer never waits for us: what it may have been overwriting meanwhile is lost too.
        torn = min(len(records), max(0, self.header().written + 1 - capacity - first))
        self.overwritten += first - header.read + torn
        _WORD.pack_into(self._memory, _READ_AT, header.written)
        return records[torn:]
