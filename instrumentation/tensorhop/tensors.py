"""Describes a pb_utils.Tensor without copying it, reading a GPU or keeping it alive."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
from typing import Any, Callable

from tensorhop.spans import Sighting

_DLPACK_CUDA = 2
_DLPACK_KINDS = {0: "INT", 1: "UINT", 2: "FP", 4: "BF", 6: "BOOL"}
_NUMPY_KINDS = {"i": "INT", "u": "UINT", "f": "FP", "b": "BOOL"}

# Our own prototype: setting types on ctypes.pythonapi's would change it for the model's libraries too.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


# The start of a DLTensor: data, device type, device id, dimensions, and the dtype's code and bits.
_DL_TENSOR = struct.Struct("=QiiiBB")
_DLTensorBytes = ctypes.c_char * _DL_TENSOR.size


def _wire_name(kind: str, bits: int) -> str:
    return "BOOL" if kind == "BOOL" or bits == 1 else f"{kind}{bits}"


class Describer:
    """Takes the tensor class's own methods, so that our reads don't pass through our hooks."""

    def __init__(self, as_numpy: Callable[[Any], Any], to_dlpack: Callable[[Any], Any], addresses: bool) -> None:
        self._as_numpy = as_numpy
        self._to_dlpack = to_dlpack
        self._addresses = addresses
        self._dtypes: dict[Any, str] = {}

    def describe(self, tensor: Any, role: str, at_ns: int) -> Sighting:
        array = None
        if tensor.is_cpu():
            try:
                array = self._as_numpy(tensor)
            except Exception:
                pass  # BF16 has no NumPy form.
        if array is None:
            return self._from_capsule(tensor, role, at_ns)
        dtype = self._dtypes.get(array.dtype) or self._name_of(array.dtype)
        size = _serialized_size(array) if dtype == "BYTES" else array.nbytes
        seen = Sighting(tensor.name(), role, dtype, array.shape, size, "cpu", at_ns)
        if self._addresses and dtype != "BYTES":
            seen.address = array.__array_interface__["data"][0]
        return seen

    def _name_of(self, dtype: Any) -> str:
        if dtype.kind not in _NUMPY_KINDS:
            return "BYTES"
        self._dtypes[dtype] = _wire_name(_NUMPY_KINDS[dtype.kind], dtype.itemsize * 8)
        return self._dtypes[dtype]

    def _from_capsule(self, tensor: Any, role: str, at_ns: int) -> Sighting:
        shape = tensor.shape()
        try:
            capsule = self._to_dlpack(tensor)
        except Exception:
            # Triton has no DLPack form for some types, such as BF16 in older releases.
            return Sighting(tensor.name(), role, "UNKNOWN", shape, 0, "cpu" if tensor.is_cpu() else "gpu:0", at_ns)
        fields = _DLTensorBytes.from_address(_capsule_pointer(capsule, b"dltensor"))
        address, device_type, device_id, _, code, bits = _DL_TENSOR.unpack(fields)
        dtype, device, element_bytes = _dlpack_names(code, bits, device_type, device_id)
        seen = Sighting(tensor.name(), role, dtype, shape, math.prod(shape) * element_bytes, device, at_ns)
        seen.address = address
        return seen


@functools.lru_cache(maxsize=None)
def _dlpack_names(code: int, bits: int, device_type: int, device_id: int) -> tuple[str, str, int]:
    device = f"gpu:{device_id}" if device_type == _DLPACK_CUDA else "cpu"
    return _wire_name(_DLPACK_KINDS.get(code, "UNKNOWN"), bits), device, (bits + 7) // 8


def _serialized_size(array: Any) -> int:
    """Triton sends a string as four bytes of length and then its bytes."""
    items = array.ravel().tolist()
    return 4 * len(items) + sum(len(item if type(item) is bytes else str(item).encode()) for item in items)
