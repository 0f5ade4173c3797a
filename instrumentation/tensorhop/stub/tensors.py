"""Describes pb_utils.Tensors without copying them, reading a GPU or keeping them alive."""

from __future__ import annotations

import contextlib
import ctypes
import math
import struct
from typing import Any, Callable, Sequence

from tensorhop.common.facts import DLPACK_CUDA, ON_CPU, Mark, TensorFacts
from tensorhop.stub.dlpack import Capsules
from tensorhop.stub.marks import Marks
from tensorhop.stub.pb_utils import PbUtils

_DLPACK_KINDS = {0: "INT", 1: "UINT", 2: "FP", 4: "BF", 6: "BOOL"}
_NUMPY_KINDS = {"i": "INT", "u": "UINT", "f": "FP", "b": "BOOL"}

# Our own prototype: setting types on ctypes.pythonapi's would change it for the model's libraries too.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)

# The start of a DLTensor: data, device type, device id, and past the dimensions, the dtype's code and bits.
_DL_TENSOR = struct.Struct("=Qii4xBB")
_DLTensorBytes = ctypes.c_char * _DL_TENSOR.size
_word_at = ctypes.c_size_t.from_address


class Describer:
    """Takes the tensor class's own methods, so that our reads don't pass through our hooks.

    `fingerprint` is given where there is a GPU. Elsewhere every tensor is on the CPU, and only marks have addresses.
    """

    def __init__(self, pb_utils: PbUtils, fingerprint: Callable[[int, int], int] | None) -> None:
        self._as_numpy = pb_utils.as_numpy
        self._capsules = Capsules(pb_utils.to_dlpack)
        self._device = pb_utils.device
        self._fingerprint = fingerprint
        self._marks = Marks()
        self._dtypes: dict[Any, str] = {}

    def describe(self, tensor: Any, incoming: bool, marked: bool = True) -> TensorFacts:
        place = self._device(tensor) if self._fingerprint else ON_CPU
        if place[0] == DLPACK_CUDA:
            return self._from_capsule(tensor, place)
        shape: Sequence[int]
        try:
            array = self._as_numpy(tensor)
        except Exception:
            name, dtype, shape, size, _, address, _, _ = self._from_capsule(tensor, place)  # BF16 has no NumPy form.
            mark = self._marks.of_memory(address, size, incoming) if address and marked else None
        else:
            name, dtype, shape = tensor.name(), self._dtypes.get(array.dtype) or self._learn(array), array.shape
            address = address_of(array)
            shared = self._marks.address_if_shared(array, address, incoming) if marked else 0
            if dtype == "BYTES":
                size, mark = self._of_strings(array.ravel().tolist(), shared, incoming, marked)
                return name, dtype, shape, size, place, 0, 0, mark
            size, mark = array.nbytes, self._marks.of_array(array, shared, incoming) if marked else None
        fingerprint = self._fingerprint(address, size) if self._fingerprint and incoming and address else 0
        return name, dtype, shape, size, place, address if self._fingerprint else 0, fingerprint, mark

    def _of_strings(self, items: list[Any], address: int, incoming: bool, marked: bool) -> tuple[int, Mark | None]:
        if incoming and marked:
            # Triton made them bytes, and checking each would double the cost. The model may since have replaced some.
            with contextlib.suppress(TypeError):
                size = _serialized_size(items)
                return size, self._marks.of_strings(items, address, size, incoming)
        items = [item if type(item) is bytes else str(item).encode() for item in items]
        size = _serialized_size(items)
        return size, self._marks.of_strings(items, address, size, incoming) if marked else None

    def _learn(self, array: Any) -> str:
        dtype = array.dtype
        if dtype.kind not in _NUMPY_KINDS:
            return "BYTES"
        self._dtypes[dtype] = _wire_name(_NUMPY_KINDS[dtype.kind], dtype.itemsize * 8)
        return self._dtypes[dtype]

    def _from_capsule(self, tensor: Any, place: tuple[int, int]) -> TensorFacts:
        name, shape = tensor.name(), tensor.shape()
        capsule = self._capsules.of(tensor, name, len(shape))
        if capsule is None:
            return name, "UNKNOWN", shape, 0, place, 0, 0, None
        fields = _DLTensorBytes.from_address(_capsule_pointer(capsule, b"dltensor"))
        address, device_type, device_id, code, bits = _DL_TENSOR.unpack(fields)
        dtype = _wire_name(_DLPACK_KINDS.get(code, "UNKNOWN"), bits)
        size = math.prod(shape) * ((bits + 7) // 8)
        return name, dtype, shape, size, (device_type, device_id), address, 0, (address, 0, False, 0)


def address_of(array: Any) -> int:
    """The first field of a NumPy array, in every release. `__array_interface__` takes ten times as long to say it."""
    return _word_at(id(array) + object.__basicsize__).value


def _wire_name(kind: str, bits: int) -> str:
    return "BOOL" if kind == "BOOL" or bits == 1 else f"{kind}{bits}"


def _serialized_size(items: list[bytes]) -> int:
    """Triton sends a string as four bytes of length and then its bytes."""
    return 4 * len(items) + sum(map(len, items))
