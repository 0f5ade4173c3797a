"""What all hooks share: whom they tell, and how one is put in place."""

from __future__ import annotations

from typing import Any, Callable

from tensorhop.recording.recorder import Recorder
from tensorhop.shortcut.handover import HookKind, Shortcut
from tensorhop.spans.transparent import hide_our_frames
from tensorhop.triton.pb_utils import PbUtils


class Hooked:
    """The hooks last as long as the process. They have a recorder only from initialize to finalize."""

    def __init__(self, pb_utils: PbUtils, shortcut: Shortcut) -> None:
        self.pb_utils = pb_utils
        self.shortcut = shortcut
        self.recorder: Recorder | None = None

    def attach(self, recorder: Recorder) -> None:
        self.shortcut.attach(recorder)
        self.recorder = recorder

    def detach(self) -> None:
        self.recorder = None
        self.shortcut.close()

    def patch(self, owner: Any, name: str, kind: HookKind, make_hook: Callable[[Any], Any]) -> None:
        """As `patch`, behind the shortcut's hook of that `kind`."""
        original = getattr(owner, name, None)
        patch(owner, name, make_hook)
        if original is not None:
            setattr(owner, name, self.shortcut.wrap(kind, name, original, getattr(owner, name)))


def patch(owner: Any, name: str, make_hook: Callable[[Any], Any]) -> None:
    """Does nothing where this Triton lacks the class or the method."""
    original = getattr(owner, name, None) if owner is not None else None
    if original is not None:
        hook = _failing_as(original, make_hook(original))
        hook.__name__, hook.__doc__ = name, original.__doc__
        setattr(owner, name, hook)


def _failing_as(original: Any, hook: Any) -> Any:
    """The hook, with errors that read as the original's: none of our frames, and its own words for bad arguments."""

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            try:
                return hook(*args, **kwargs)
            except TypeError as error:
                hook_was_entered = error.__traceback__ is None or error.__traceback__.tb_next is not None
                if hook_was_entered:
                    raise
            return original(*args, **kwargs)
        except BaseException:
            hide_our_frames()
            raise

    return call
