"""Conversions that work wherever a tensor is, and record any copy that they make."""

from __future__ import annotations

from time import time_ns
from typing import Any

from tensorhop.common import faults
from tensorhop.mixin import current_instance


def to_numpy(tensor: Any) -> Any:
    """A pb_utils.Tensor as a NumPy array. A GPU tensor is downloaded, which needs CuPy."""
    if _is_numpy(tensor):
        return tensor
    if tensor.is_cpu():
        return tensor.as_numpy()
    import cupy

    start_ns = time_ns()
    array = cupy.from_dlpack(tensor).get()
    _record("to_numpy", tensor, start_ns)
    return array


def to_cupy(tensor: Any) -> Any:
    """A pb_utils.Tensor or an array as a CuPy array. What is on the host is uploaded to the current device."""
    import cupy

    if isinstance(tensor, cupy.ndarray):
        return tensor
    if not _is_numpy(tensor) and not tensor.is_cpu():
        return cupy.from_dlpack(tensor)
    start_ns = time_ns()
    array = cupy.asarray(to_numpy(tensor))
    _record("to_cupy", tensor, start_ns)
    return array


def to_tensor(name: str, array: Any) -> Any:
    """A pb_utils.Tensor that stays where the NumPy, CuPy or PyTorch array is. Only a strided array is copied."""
    import triton_python_backend_utils as pb_utils

    if _is_numpy(array):
        import numpy

        return pb_utils.Tensor(name, numpy.asarray(array))
    if hasattr(array, "contiguous"):
        array = array.detach().contiguous()
    elif hasattr(array, "flags") and not array.flags.c_contiguous:
        array = array.copy(order="C")
    return pb_utils.Tensor.from_dlpack(name, array)


def _is_numpy(value: Any) -> bool:
    return hasattr(type(value), "__array_interface__")


def _record(helper: str, tensor: Any, start_ns: int) -> None:
    try:
        instance = current_instance()
        if instance is None or not instance.recorder.recorded:
            return
        if _is_numpy(tensor):
            instance.recorder.note_upload(tensor.nbytes, start_ns, time_ns())
        else:
            instance.recorder.note(helper, tensor, start_ns, time_ns())
    except Exception:
        faults.report()
