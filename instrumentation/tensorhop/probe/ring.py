"""Reads the probe's ring of finished copies. probe.h holds the layout."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

MAGIC = 0x32524854
CAPACITY = 8192
DIRECTIONS = ("h2d", "d2h", "d2d", "p2p")
_HEADER = struct.Struct("=4I6Q")
_COPY = struct.Struct("=9QIHBBHHI")
_WORD = struct.Struct("=Q")
_READ_AT, _CLAIMED_AT = _HEADER.size - 16, _HEADER.size - 8
SIZE = _HEADER.size + CAPACITY * _COPY.size


class Header(NamedTuple):
    magic: int
    state: int
    cupti_result: int
    pid: int
    written: int
    lost: int
    settled_ns: int
    on_since_ns: int
    read: int
    claimed: int


class Record(NamedTuple):
    call_start_ns: int
    call_end_ns: int
    start_ns: int
    end_ns: int
    bytes: int
    source: int
    target: int
    thread: int
    fingerprint: int
    line: int
    file: int
    direction: int
    pinned: int
    from_gpu: int
    to_gpu: int
    stack: int = 0

    @property
    def asked_ns(self) -> int:
        """The host's clock is the one that spans use; the GPU's is only converted to it."""
        return self.call_start_ns or self.start_ns

    def to_wire(self) -> dict[str, Any]:
        """Addresses and the fingerprint stay behind."""
        direction = DIRECTIONS[self.direction]
        return {
            "direction": direction,
            "bytes": self.bytes,
            "from_device": "cpu" if direction == "h2d" else f"gpu:{self.from_gpu}",
            "to_device": "cpu" if direction == "d2h" else f"gpu:{self.to_gpu}",
            "asked_ns": self.asked_ns,
            "returned_ns": self.call_end_ns or None,
            "start_ns": self.start_ns,
            "duration_ns": self.end_ns - self.start_ns,
            "pinned": bool(self.pinned),
        }


class Ring:
    """The cursor lives in the ring, so that a new reader goes on where the last one stopped."""

    def __init__(self, memory: Any) -> None:
        self._memory = memory
        self.overwritten = 0

    def header(self) -> Header:
        return Header._make(_HEADER.unpack_from(self._memory))

    def claim(self) -> None:
        _WORD.pack_into(self._memory, _CLAIMED_AT, 1)

    def read(self) -> list[Record]:
        header = self.header()
        first = max(header.read, header.written - CAPACITY)
        records = [
            Record._make(_COPY.unpack_from(self._memory, _HEADER.size + index % CAPACITY * _COPY.size))
            for index in range(first, header.written)
        ]
        # The writer never waits for us: what it may have been overwriting meanwhile is lost too.
        torn = min(len(records), max(0, self.header().written + 1 - CAPACITY - first))
        self.overwritten += first - header.read + torn
        _WORD.pack_into(self._memory, _READ_AT, header.written)
        return records[torn:]
