"""Hooks on tensors: where the model reads one, and where it builds one."""

from __future__ import annotations

from typing import Any, Callable

from tensorhop.common import faults, server
from tensorhop.stub.hooks.patching import Hooked, patch
from tensorhop.stub.overhead import charge, clock
from tensorhop.stub.patch import Hook, Patch
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.transparent import hide_our_frames


def install(hooked: Hooked) -> None:
    tensor_class = hooked.pb_utils.tensor_class

    def note(recorder: Recorder, kind: str, tensor: Any) -> None:
        since = clock()
        try:
            # Without the probe, a GPU tensor that the model builds is the only sign of an upload.
            unmeasured = kind == "from_dlpack" and recorder.probe is not None and not recorder.probe.is_on
            if kind == "numpy_error" or unmeasured or tensor_class.is_cpu(tensor):
                recorder.note(kind, tensor)
        except Exception:
            faults.report()
        charge(since)

    def noting(kind: str) -> Callable[[Any], Hook]:
        def make_hook(original: Any) -> Hook:
            def hook(*args: Any, **kwargs: Any) -> Any:
                try:
                    result = original(*args, **kwargs)
                except BaseException:
                    on_gpu = args and isinstance(args[0], tensor_class) and kind == "numpy" and not args[0].is_cpu()
                    if on_gpu and hooked.recorder is not None:
                        note(hooked.recorder, "numpy_error", args[0])
                    hide_our_frames()
                    raise
                recorder = hooked.recorder
                if recorder is not None and recorder.recorded:
                    note(recorder, kind, result if kind == "from_dlpack" else args[0])
                return result

            return hook

        return make_hook

    notes = {"to_dlpack": "to_dlpack", "__dlpack__": "to_dlpack", "from_dlpack": "from_dlpack"}
    if server.has_gpu():
        patch(tensor_class, "as_numpy", noting("numpy"))  # Its error is worth keeping in any request.
        notes["__init__"] = "from_numpy"
    hooked.tensor_patches = [Patch(tensor_class, method, noting(kind)) for method, kind in notes.items()]
    for one in hooked.tensor_patches:
        one.lay()  # already, for a model that binds these methods as it initializes
