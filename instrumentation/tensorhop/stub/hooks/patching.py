"""What all hooks share: whom they tell, and how one is put in place.

A hook takes any arguments, so that Triton's own words refuse bad ones, and keeps our frames out of what it raises.
"""

from __future__ import annotations

from typing import Any, Callable

from tensorhop.common import faults
from tensorhop.stub.calls import Calls
from tensorhop.stub.patch import Hook, Patch
from tensorhop.stub.pb_utils import PbUtils
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.rest import Rest
from tensorhop.stub.transparent import hide_our_frames


class Hooked:
    """The hooks last as long as the process. They have a recorder only from initialize to finalize."""

    calls: Calls

    def __init__(self, pb_utils: PbUtils) -> None:
        self.pb_utils = pb_utils
        self.recorder: Recorder | None = None
        self.rest = Rest()
        self.tensor_patches: list[Patch] = []  # which note nothing unless a request is recorded
        self.forget_old_requests: Callable[[], None] = lambda: None

    def attach(self, recorder: Recorder, calls: Calls) -> None:
        recorder.tensor_patches = self.tensor_patches
        self.calls, self.recorder = calls, recorder

    def detach(self) -> None:
        self.recorder, self.rest.holds = None, False


def patch(owner: Any, name: str, make_hook: Callable[[Any], Hook]) -> None:
    Patch(owner, name, make_hook).lay()


def after(observe: Callable[..., object]) -> Callable[[Any], Hook]:
    """A hook that shows `observe` the result and the positional arguments of a call that succeeded.

    It is not timed, which would cost as much again.
    """

    def make_hook(original: Any) -> Hook:
        def hook(*args: Any, **kwargs: Any) -> Any:
            try:
                result = original(*args, **kwargs)
            except BaseException:
                hide_our_frames()
                raise
            try:
                observe(result, *args)
            except Exception:
                faults.report()
            return result

        return hook

    return make_hook
