"""Marks the content of host tensors, so that the collector can tell which of them a model passed on unchanged.

Samples cost the same at any size, but show only that two tensors differ. That two are the same takes all of their
bytes, which are read for a bounded amount in each period, and only in a model that is seen to pass tensors on.
"""

from __future__ import annotations

import ctypes
import weakref
import zlib
from time import monotonic
from typing import Any, Callable

from tensorhop.common.facts import Mark

# Of a tensor up to this size the sample is all of it, and of a larger one so many evenly spaced elements.
_SAMPLE_BYTES, _SAMPLE_ELEMENTS, _SAMPLE_STRINGS = 4096, 256, 16
# About 10 ms of a CRC's time.
_READ_BYTES, _READ_PERIOD_S = 64 * 2**20, 30.0
_MAX_REMEMBERED = 4096


class Marks:
    def __init__(self) -> None:
        self._came_in: dict[int, bool] = {}  # by the hash of the samples, whether it was read whole
        self._owners: dict[int, weakref.ref[Any]] = {}  # of the incoming arrays' memory, by its address
        self._passes_on = False
        self._bytes_left, self._renewal_s = _READ_BYTES, 0.0

    def address_if_shared(self, array: Any, address: int, incoming: bool) -> int:
        """0 for an outgoing array that lies where an incoming one lay, and has only been given its freed memory."""
        if not incoming:
            owner = self._owners.get(address)
            return address if owner is not None and owner() is not None else 0
        if len(self._owners) >= _MAX_REMEMBERED:
            self._owners.clear()
        self._owners[address] = weakref.ref(array.base if isinstance(array.base, type(array)) else array)
        return address

    def of_array(self, array: Any, address: int, incoming: bool) -> Mark:
        size, width = array.nbytes, array.itemsize
        # An odd step does not keep to one column of a tensor whose sizes are powers of two.
        sample = (array if size <= _SAMPLE_BYTES else array.flat[:: array.size // _SAMPLE_ELEMENTS | 1]).tobytes()
        digest = hash(sample)
        return address, digest, sample[width:] != sample[:-width], self._rest(digest, size, incoming, array.ravel)

    def of_memory(self, address: int, size: int, incoming: bool) -> Mark:
        digest = hash(ctypes.string_at(address, min(size, _SAMPLE_BYTES)))
        return address, digest, False, self._rest(digest, size, incoming, lambda: ctypes.string_at(address, size))

    def of_strings(self, items: list[bytes], address: int, size: int, incoming: bool) -> Mark:
        width = _SAMPLE_BYTES // _SAMPLE_STRINGS
        sample = b"\0".join([item[:: len(item) // width + 1] for item in items[:: len(items) // _SAMPLE_STRINGS + 1]])
        digest, rest = hash(sample), None
        if size <= _SAMPLE_BYTES or self._reads_whole(digest, size + 256 * len(items), incoming):  # Each costs a call.
            rest = hash(tuple(map(zlib.crc32, items)))
        return address, digest, len(set(sample)) > 2, rest

    def _rest(self, digest: int, size: int, incoming: bool, whole: Callable[[], Any]) -> int | None:
        if size <= _SAMPLE_BYTES:
            return 0
        return zlib.crc32(whole()) if self._reads_whole(digest, size, incoming) else None

    def _reads_whole(self, digest: int, cost: int, incoming: bool) -> bool:
        if incoming:
            if self._passes_on and (now_s := monotonic()) >= self._renewal_s:
                self._bytes_left, self._renewal_s = _READ_BYTES, now_s + _READ_PERIOD_S
            if len(self._came_in) >= _MAX_REMEMBERED:
                self._came_in.clear()
            # It is of use only if as much is left for when it goes out.
            reads = self._came_in[digest] = 2 * cost <= self._bytes_left
        else:
            self._passes_on |= digest in self._came_in
            reads = self._came_in.get(digest, False) and cost <= self._bytes_left
        self._bytes_left -= cost * reads
        return reads
