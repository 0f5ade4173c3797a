"""Hooks on incoming requests: hidden context, response senders, cancelling, rescheduling and batches."""

from __future__ import annotations

import threading
from time import time_ns
from typing import Any, Callable

from tensorhop import faults
from tensorhop.hooks.patching import Hooked, patch
from tensorhop.overhead import charge, clock
from tensorhop.recording.ownership import Ownership
from tensorhop.recording.recorder import Recorder
from tensorhop.spans import context
from tensorhop.spans.span import Span
from tensorhop.spans.tracebacks import text_of

_FINAL = 1
_RESCHEDULE = 2


def _after(observe: Callable[..., None]) -> Callable[[Any], Any]:
    """A hook that shows `observe` the object, the result and the arguments of a call that succeeded."""

    def make_hook(original: Any) -> Any:
        def hook(owner: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(owner, *args, **kwargs)
            since = clock()
            try:
                observe(owner, result, *args)
            except Exception:
                faults.report()
            charge(since)
            return result

        return hook

    return make_hook


def install(hooked: Hooked) -> None:
    pb_utils = hooked.pb_utils

    def span_of(owner: Any) -> Span | None:
        recorder = hooked.recorder
        if recorder is None:
            return None
        hooked.shortcut.wake_for(owner)
        return recorder.ownership.span_of_sender(owner) or recorder.ownership.span_of(owner)

    def sender_taken(request: Any, sender: Any) -> None:
        span, recorder = span_of(request), hooked.recorder
        if span is not None and recorder is not None:
            recorder.ownership.sender_taken(span, sender)

    def cancellation_checked(owner: Any, cancelled: bool) -> None:
        span = span_of(owner) if cancelled else None
        if span is not None and hooked.recorder is not None:
            hooked.recorder.cancelled(span)

    def release_flags_set(request: Any, _: None, flags: int) -> None:
        span = span_of(request)
        if span is not None:
            span.rescheduled = flags == _RESCHEDULE

    def error_built(error: Any, _: None, *args: Any) -> None:
        if hooked.recorder is not None:
            hooked.recorder.error_lines.built(text_of(lambda built: built.message(), error))

    def send(original: Any) -> Any:
        def hook(sender: Any, *args: Any, **kwargs: Any) -> Any:
            start_ns = time_ns()
            result = original(sender, *args, **kwargs)
            since = clock()
            try:
                recorder = hooked.recorder
                span = recorder.ownership.span_of_sender(sender) if recorder is not None else None
                if recorder is not None and span is not None and not span.end_ns:
                    _sent(recorder, span, start_ns, *args, **kwargs)
            except Exception:
                faults.report()
            charge(since)
            return result

        return hook

    patch(pb_utils.request_class, "parameters", lambda original: lambda request: context.hide(original(request)))
    hooked.patch(pb_utils.request_class, "get_response_sender", "sender", _after(sender_taken))
    patch(pb_utils.request_class, "is_cancelled", _after(cancellation_checked))
    patch(pb_utils.request_class, "set_release_flags", _after(release_flags_set))
    patch(pb_utils.sender_class, "is_cancelled", _after(cancellation_checked))
    hooked.patch(pb_utils.sender_class, "send", "send", send)
    patch(getattr(pb_utils.module, "TritonError", None), "__init__", _after(error_built))


def track_ownership(hooked: Hooked, ownership: Ownership) -> None:
    """Needed only once several requests are open together."""

    def thread_start(original: Any) -> Any:
        def hook(thread: threading.Thread) -> Any:
            try:
                ownership.thread_started(thread)
            except Exception:
                faults.report()
            return original(thread)

        return hook

    pb_utils = hooked.pb_utils
    hooked.patch(pb_utils.request_class, "inputs", "inputs", _after(ownership.inputs_read))
    hooked.patch(pb_utils.response_class, "__init__", "response", _after(lambda *_: ownership.response_built()))
    patch(threading.Thread, "start", thread_start)
    hooked.shortcut.start_tracking()


def _sent(recorder: Recorder, span: Span, start_ns: int, response: Any = None, flags: int = 0) -> None:
    now = time_ns()
    recorder.ownership.response_sent(span)
    if response is not None:
        span.first_response_ns = span.first_response_ns or start_ns
        known = len(span.tensors)
        recorder.responded(span, response, start_ns)
        for seen in span.tensors[known:]:
            seen.sent_ns = now
    if flags & _FINAL:
        recorder.finish(span, None, now)
