"""One value in a file, which one process replaces and others read. The writer may be killed at any point."""

from __future__ import annotations

import marshal
import os
import struct
import zlib
from typing import Any

# Every Python from 3.4 on writes and reads built-in types alike in this version, and no code runs in reading them.
MARSHAL_VERSION = 4
_HEAD = struct.Struct("=QII")  # the value's serial number, its length and its checksum
_HALF_BYTES = 64 * 2**20  # Only what is written takes memory.
_FIRST_AT = 2**30


class Slot:
    """Values go into its two halves in turn, so the one before is whole while the next is being written."""

    def __init__(self, file: int, number: int) -> None:
        self._file = file
        self._start = _FIRST_AT + 2 * number * _HALF_BYTES
        self._serial = 0
        self._value: Any = None

    def write(self, value: Any) -> None:
        """A writer that takes over from another must read first."""
        data, self._serial, self._value = marshal.dumps(value, MARSHAL_VERSION), self._serial + 1, value
        head = _HEAD.pack(self._serial, len(data), zlib.crc32(data, self._serial % 2**32))
        os.pwrite(self._file, head + data, self._half(self._serial))

    def read(self) -> Any:
        """None if there is no value yet. It is the same object for as long as the value has not been replaced."""
        heads = (os.pread(self._file, _HEAD.size, self._half(half)).ljust(_HEAD.size, b"\0") for half in (0, 1))
        for serial, length, checksum in sorted(map(_HEAD.unpack, heads), reverse=True):
            if serial <= self._serial:
                break
            data = os.pread(self._file, min(length, _HALF_BYTES), self._half(serial) + _HEAD.size)
            if zlib.crc32(data, serial % 2**32) == checksum:
                self._serial, self._value = serial, marshal.loads(data)
        return self._value

    def _half(self, serial: int) -> int:
        return self._start + serial % 2 * _HALF_BYTES
