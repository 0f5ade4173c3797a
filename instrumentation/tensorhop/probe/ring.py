"""Reads the probe's file. ring.h holds the layout, and frames.c that of the descriptions."""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
import time
from typing import Any, NamedTuple, cast

from tensorhop.common.facts import FrameFacts
from tensorhop.probe.copies import CopyRecord

FILE_NAME = "/memfd:tensorhop-copies"
MAGIC, CAPACITY = 0x35524854, 8192
_HEADER, _COPY = struct.Struct("=4I8Q96s"), struct.Struct("=9Q2B3H")
_HEADING, _FRAME, _WORD = struct.Struct("=3i"), struct.Struct("=7i"), struct.Struct("=Q")
_OWNER_AT, _RECORDING_AT, _READ_AT, _OVERWRITTEN_AT = 12, 16, 64, 72
_BYTES = _HEADER.size + CAPACITY * _COPY.size


class Owner:
    NONE, MIXIN, TAP = range(3)


class Header(NamedTuple):
    magic: int
    pid: int
    state: int
    owner: int
    recording: int
    written: int
    lost: int
    pending_since_ns: int
    on_since_ns: int
    described: int
    read: int
    overwritten: int
    detail: bytes


class Ring:
    def __init__(self, memory: Any, file: int = -1) -> None:
        self._memory = memory
        self._file = file
        self._described = 0
        self._file_names: dict[int, str] = {}
        self._stacks: dict[int, bytes] = {}

    @classmethod
    def at(cls, address: int) -> Ring:
        """In the process that writes it."""
        return cls((ctypes.c_char * _BYTES).from_address(address))

    @classmethod
    def of_process(cls, pid: int) -> Ring | None:
        """None if it has none yet, or has gone."""
        folder = f"/proc/{pid}/fd"
        try:
            paths = [os.path.join(folder, name) for name in os.listdir(folder)]
        except OSError:
            return None
        for path in paths:
            try:
                if os.readlink(path).startswith(FILE_NAME):
                    with open(path, "r+b") as file:
                        ring = cls(mmap.mmap(file.fileno(), _BYTES), os.dup(file.fileno()))
                    # A child holds its parent's files from its fork to its exec.
                    if (ring.header().magic, ring.header().pid) == (MAGIC, pid):
                        return ring
                    ring.close()
            except (OSError, ValueError):
                continue
        return None

    def close(self) -> None:
        self._memory.close()
        os.close(self._file)

    def header(self) -> Header:
        return Header._make(_HEADER.unpack_from(self._memory))

    def settled_ns(self) -> int:
        """All copies that were asked for before this time are in the ring."""
        now_ns = time.time_ns()
        return self.header().pending_since_ns or now_ns

    def claim(self, owner: int) -> None:
        struct.pack_into("=I", self._memory, _OWNER_AT, owner)
        self.record(False)

    def record(self, wanted: bool) -> None:
        _WORD.pack_into(self._memory, _RECORDING_AT, wanted)

    def lost(self) -> int:
        """Copies, in all."""
        header = self.header()
        return header.lost + header.overwritten

    def read(self) -> list[CopyRecord]:
        """Those that no collector has read yet."""
        header, memory = self.header(), self._memory
        first = max(header.read, header.written - CAPACITY)
        places = (_HEADER.size + index % CAPACITY * _COPY.size for index in range(first, header.written))
        copies = [CopyRecord._make(_COPY.unpack_from(memory, place)) for place in places]
        # The writer never waits for us: what it may have been overwriting meanwhile is lost too.
        torn = min(len(copies), max(0, self.header().written + 1 - CAPACITY - first))
        _WORD.pack_into(memory, _OVERWRITTEN_AT, header.overwritten + first - header.read + torn)
        _WORD.pack_into(memory, _READ_AT, header.written)
        return copies[torn:]

    def stack(self, number: int) -> list[FrameFacts]:
        """Every frame of a copy's stack, innermost first, with the whole path of its file."""
        if number and number not in self._stacks:
            self._read_descriptions()
        frames = _FRAME.iter_unpack(self._stacks.get(number, b""))
        return [cast(FrameFacts, (self._file_names.get(file, ""), *rest)) for file, *rest in frames]

    def _read_descriptions(self) -> None:
        end = self.header().described
        data, at = os.pread(self._file, end - self._described, _BYTES + self._described), 0
        self._described = end
        while at < len(data):
            is_stack, number, words = _HEADING.unpack_from(data, at)
            start, at = at + _HEADING.size, at + _HEADING.size + 4 * words
            if is_stack:
                self._stacks[number] = data[start:at]
            else:
                self._file_names[number] = data[start:at].decode("utf-32", "surrogatepass")
