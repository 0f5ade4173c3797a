"""Hooks on tensors: where the model reads one as NumPy, and where it hands one over by DLPack."""

from __future__ import annotations

from typing import Any

from tensorhop import faults
from tensorhop.hooks.native import Native, patch
from tensorhop.server import has_gpu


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
                note("dlpack", tensor)
            return capsule

        return hook

    def from_dlpack(original: Any) -> Any:
        def hook(*args: Any, **kwargs: Any) -> Any:
            tensor = original(*args, **kwargs)
            if tensor.is_cpu():
                note("dlpack", tensor)
            return tensor

        return hook

    # A GPU tensor can only ever come or go by DLPack, so only CPU tensors need the note.
    patch(native.tensor_class, "to_dlpack", to_dlpack)
    patch(native.tensor_class, "__dlpack__", to_dlpack)
    patch(native.tensor_class, "from_dlpack", from_dlpack)
    if has_gpu():
        patch(native.tensor_class, "as_numpy", as_numpy)
