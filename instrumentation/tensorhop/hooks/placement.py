"""Hooks on tensors: where the model reads one, and where it builds one."""

from __future__ import annotations

from typing import Any

from tensorhop import faults
from tensorhop.triton.pb_utils import Native, patch
from tensorhop.triton.server import has_gpu


def install(native: Native) -> None:
    def note(kind: str, tensor: Any) -> None:
        try:
            if native.recorder is not None:
                native.recorder.note(kind, tensor)
        except Exception:
            faults.report()

    def as_numpy(original: Any) -> Any:
        def hook(tensor: Any) -> Any:
            if isinstance(tensor, native.tensor_class):
                note("numpy" if tensor.is_cpu() else "numpy_error", tensor)
            return original(tensor)

        return hook

    def to_dlpack(original: Any) -> Any:
        def hook(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            capsule = original(tensor, *args, **kwargs)
            if tensor.is_cpu():
                note("to_dlpack", tensor)
            return capsule

        return hook

    def from_dlpack(original: Any) -> Any:
        def hook(*args: Any, **kwargs: Any) -> Any:
            tensor = original(*args, **kwargs)
            if tensor.is_cpu() or not _copies_are_measured(native):
                note("from_dlpack", tensor)
            return tensor

        return hook

    def from_numpy(original: Any) -> Any:
        def hook(tensor: Any, *args: Any, **kwargs: Any) -> None:
            original(tensor, *args, **kwargs)
            note("from_numpy", tensor)

        return hook

    patch(native.tensor_class, "to_dlpack", to_dlpack)
    patch(native.tensor_class, "__dlpack__", to_dlpack)
    patch(native.tensor_class, "from_dlpack", from_dlpack)
    if has_gpu():
        patch(native.tensor_class, "as_numpy", as_numpy)
        patch(native.tensor_class, "__init__", from_numpy)


def _copies_are_measured(native: Native) -> bool:
    """Otherwise a GPU tensor that the model builds is the only sign of an upload."""
    return native.recorder is None or native.recorder.probe is None or native.recorder.probe.is_on
