"""Without a tap to do it, has the tap's own code count what is not finite or is padding in this stub's tensors."""

from __future__ import annotations

import ctypes
import struct
import time
from typing import Any, Sequence

from tensorhop.common.facts import LOOKED, ON_CPU, Fact, TensorFacts
from tensorhop.stub.pb_utils import PbUtils
from tensorhop.stub.tensors import address_of
from tensorhop.tap.locate import library_path
from tensorhop.tap.looks import DTYPES, Look

_NUMBERS = {dtype: number for number, dtype in enumerate(DTYPES) if dtype not in ("UNKNOWN", "BYTES", "BF16")}
_LOOK = struct.Struct(f"{len(Look._fields)}Q")


class _HostTensor(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "shape", "pieces")),
        *((name, ctypes.c_uint64) for name in ("rank", "piece_count", "dtype")),
    )


class Looks:
    def __init__(self, pb_utils: PbUtils, path: str) -> None:
        library, number = ctypes.PyDLL(path), ctypes.c_uint64
        self._as_numpy = pb_utils.as_numpy
        self._begin, self._look = library.tensorhop_begin_looks, library.tensorhop_look
        self._begin.argtypes = number, number
        self._look.argtypes = ctypes.POINTER(_HostTensor), number, number, ctypes.c_int, ctypes.c_char_p

    @classmethod
    def create(cls, pb_utils: PbUtils) -> Looks | None:
        path = library_path()
        try:
            return cls(pb_utils, path) if path else None
        except OSError:
            return None

    def at(
        self, span_id: str, tensors: Sequence[Any], described: list[TensorFacts], earlier: int | None = None
    ) -> Fact:
        """`earlier` counts the request's outputs so far, and is None for its inputs."""
        looks, has_companion, request = {}, earlier is None and len(tensors) > 1, int(span_id, 16)
        if earlier is None:
            self._begin(request, time.monotonic_ns())
        for number, (tensor, (name, dtype, shape, size, place, *_)) in enumerate(zip(tensors, described), earlier or 0):
            if dtype in _NUMBERS and tuple(place) == ON_CPU and (has_companion or dtype[0] == "F"):
                array, found = self._as_numpy(tensor), ctypes.create_string_buffer(_LOOK.size)
                piece, rank = struct.pack("2Q", address_of(array), size), len(shape)
                host = _HostTensor(name.encode(), struct.pack(f"{rank}q", *shape), piece, rank, 1, _NUMBERS[dtype])
                if array.flags.c_contiguous and self._look(host, request, number, has_companion, found):
                    looks[name] = _LOOK.unpack(found)
        return LOOKED, span_id, "input" if earlier is None else "output", looks
