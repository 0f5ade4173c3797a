"""Hooks on tensors: where the model reads one, and where it builds one."""

from __future__ import annotations

from typing import Any

from tensorhop import faults
from tensorhop.hooks.patching import Hooked
from tensorhop.overhead import charge, clock
from tensorhop.triton.server import has_gpu


def install(hooked: Hooked) -> None:
    pb_utils = hooked.pb_utils

    def note(kind: str, tensor: Any) -> None:
        since = clock()
        try:
            if hooked.recorder is not None:
                hooked.shortcut.note(kind, tensor)
        except Exception:
            faults.report()
        charge(since)

    def as_numpy(original: Any) -> Any:
        def hook(tensor: Any) -> Any:
            if isinstance(tensor, pb_utils.tensor_class):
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
            if tensor.is_cpu() or not _copies_are_measured(hooked):
                note("from_dlpack", tensor)
            return tensor

        return hook

    def from_numpy(original: Any) -> Any:
        def hook(tensor: Any, *args: Any, **kwargs: Any) -> None:
            original(tensor, *args, **kwargs)
            note("from_numpy", tensor)

        return hook

    hooked.patch(pb_utils.tensor_class, "to_dlpack", "note", to_dlpack)
    hooked.patch(pb_utils.tensor_class, "__dlpack__", "note", to_dlpack)
    hooked.patch(pb_utils.tensor_class, "from_dlpack", "note", from_dlpack)
    if has_gpu():
        hooked.patch(pb_utils.tensor_class, "as_numpy", "as_numpy", as_numpy)
        hooked.patch(pb_utils.tensor_class, "__init__", "note", from_numpy)


def _copies_are_measured(hooked: Hooked) -> bool:
    """Otherwise a GPU tensor that the model builds is the only sign of an upload."""
    return hooked.recorder is None or hooked.recorder.probe is None or hooked.recorder.probe.is_on
