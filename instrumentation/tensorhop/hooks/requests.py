"""Hooks on incoming requests: hidden context, response senders, cancelling, rescheduling and batches."""

from __future__ import annotations

import threading
import weakref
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
from tensorhop.triton.pb_utils import PbUtils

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
    senders: weakref.WeakKeyDictionary[Any, Span] = weakref.WeakKeyDictionary()
    sender_class = getattr(pb_utils.module, "InferenceResponseSender", None)

    def span_of(owner: Any) -> Span | None:
        recorder = hooked.recorder
        if recorder is None:
            return None
        hooked.shortcut.wake_for(owner)
        return senders.get(owner) or recorder.ownership.span_of(owner)

    def sender_taken(request: Any, sender: Any) -> None:
        span = span_of(request)
        if span is not None and sender not in senders:
            senders[sender] = span
            span.senders = [*(held for held in span.senders or () if held() is not None), weakref.ref(sender)]

    def cancellation_checked(owner: Any, cancelled: bool) -> None:
        span = span_of(owner) if cancelled else None
        if span is not None:
            span.cancelled = True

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
                span = senders.get(sender)
                if span is not None and hooked.recorder is not None and not span.end_ns:
                    _sent(hooked.recorder, span, start_ns, *args, **kwargs)
            except Exception:
                faults.report()
            charge(since)
            return result

        return hook

    patch(pb_utils.request_class, "parameters", lambda original: lambda request: context.hide(original(request)))
    patch(pb_utils.request_class, "get_response_sender", _after(sender_taken))
    patch(pb_utils.request_class, "is_cancelled", _after(cancellation_checked))
    patch(pb_utils.request_class, "set_release_flags", _after(release_flags_set))
    patch(sender_class, "is_cancelled", _after(cancellation_checked))
    patch(sender_class, "send", send)
    patch(getattr(pb_utils.module, "TritonError", None), "__init__", _after(error_built))


def track_ownership(pb_utils: PbUtils, ownership: Ownership) -> None:
    """Needed only once several requests are open together."""

    def thread_start(original: Any) -> Any:
        def hook(thread: threading.Thread) -> Any:
            try:
                ownership.thread_started(thread)
            except Exception:
                faults.report()
            return original(thread)

        return hook

    patch(pb_utils.request_class, "inputs", _after(ownership.inputs_read))
    patch(pb_utils.response_class, "__init__", _after(lambda *_: ownership.response_built()))
    patch(threading.Thread, "start", thread_start)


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
