"""Hooks on incoming requests: hidden context, response senders, cancelling, rescheduling and batches."""

from __future__ import annotations

import threading
from time import time_ns
from typing import Any
from weakref import ref

from tensorhop.common import faults
from tensorhop.stub import context
from tensorhop.stub.cancellation import ask_before_sending
from tensorhop.stub.hooks.patching import Hooked, after, patch
from tensorhop.stub.overhead import charge, clock
from tensorhop.stub.ownership import Ownership
from tensorhop.stub.patch import Hook, Patch
from tensorhop.stub.pb_utils import FINAL, RESCHEDULE, text_of
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.tracked import TrackedRequest
from tensorhop.stub.transparent import hide_our_frames, transparent


def install(hooked: Hooked) -> None:
    pb_utils, sender_class = hooked.pb_utils, hooked.pb_utils.sender_class

    def tracked_of(owner: Any) -> TrackedRequest | None:
        recorder = hooked.recorder
        if recorder is None:
            return None
        if recorder.untracked:
            recorder.track_late()
        return recorder.ownership.of_request(owner) or recorder.ownership.by_sender.get(ref(owner))

    def sender_taken(sender: Any, request: Any) -> None:
        recorder = hooked.recorder
        if recorder is None:
            return
        if recorder.untracked and recorder.decoupled:
            recorder.untracked_stream.sender = ref(sender)
            if recorder.untracked:  # or another thread has just had it tracked, perhaps without the sender
                return
        tracked = tracked_of(request)
        if tracked is not None:
            recorder.ownership.sender_taken(tracked, sender)

    def cancellation_checked(cancelled: bool, owner: Any) -> None:
        tracked = tracked_of(owner) if cancelled else None
        if tracked is not None and hooked.recorder is not None:
            hooked.recorder.cancelled(tracked)

    def release_flags_set(_: None, request: Any, flags: int) -> None:
        tracked = tracked_of(request)
        if tracked is not None:
            tracked.rescheduled = flags == RESCHEDULE

    def error_built(_: None, error: Any, *arguments: Any) -> None:
        if hooked.recorder is not None:
            hooked.recorder.error_lines.built(text_of(lambda built: built.message(), error))

    def send(original: Any) -> Hook:
        def hook(*args: Any, **kwargs: Any) -> Any:
            start_ns, recorder = time_ns(), hooked.recorder
            if recorder is not None and not recorder.led and args and type(args[0]) is sender_class:
                ask_before_sending(recorder.ownership.by_sender.get(ref(args[0])), args, kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException:
                hide_our_frames()
                raise
            try:
                if recorder is not None:
                    _sent(recorder, start_ns, *args, **kwargs)
            except Exception:
                faults.report()
            return result

        return hook

    def parameters(original: Any) -> Hook:
        return transparent(lambda *args, **kwargs: context.hide(original(*args, **kwargs)))

    patch(pb_utils.request_class, "parameters", parameters)
    patch(pb_utils.request_class, "get_response_sender", after(sender_taken))
    patch(pb_utils.request_class, "is_cancelled", after(cancellation_checked))
    patch(pb_utils.request_class, "set_release_flags", after(release_flags_set))
    patch(pb_utils.sender_class, "is_cancelled", after(cancellation_checked))
    patch(pb_utils.sender_class, "send", send)
    patch(getattr(pb_utils.module, "TritonError", None), "__init__", after(error_built))


def ownership_patches(hooked: Hooked, ownership: Ownership, can_batch: bool) -> list[Patch]:
    """Needed only once several requests can be open together."""

    def thread_start(original: Any) -> Hook:
        def hook(*args: Any, **kwargs: Any) -> Any:
            try:
                if args and isinstance(args[0], threading.Thread):
                    ownership.thread_started(args[0])
            except Exception:
                faults.report()
            return original(*args, **kwargs)

        return transparent(hook)

    return [
        Patch(hooked.pb_utils.request_class, "inputs", after(ownership.inputs_read)),
        Patch(threading.Thread, "start", thread_start),
        Patch(hooked.pb_utils.response_class if can_batch else None, "__init__", after(ownership.response_built)),
    ]


def _sent(recorder: Recorder, start_ns: int, sender: Any, response: Any = None, flags: int = 0) -> None:
    """The last three are the arguments of `send`."""
    by_sender = recorder.ownership.by_sender
    if not (by_sender and ref(sender) in by_sender) and recorder.sent_untracked(response, flags, start_ns):
        return
    tracked = by_sender.get(ref(sender))
    if tracked is None or tracked.ended:
        return
    if recorder.ownership.by_thread:
        recorder.ownership.response_sent(tracked)
    if response is not None:
        tracked.first_response_ns, tracked.last_response_ns = tracked.first_response_ns or start_ns, start_ns
        if tracked.weight is None:
            recorder.responded(tracked, response, start_ns)
        else:
            since = clock()
            recorder.responded(tracked, response, start_ns, time_ns())
            charge(since)
    if flags & FINAL:
        recorder.finish(tracked, None, time_ns())
