"""Without the tap, asks Triton on the model's behalf whether a client has given up. Most models never ask.

The hook on `is_cancelled` notes the answer. Asking is a round trip to tritonserver, so quick requests are spared it.
Triton frees what it would look at once the final response is sent, so nothing is asked from then on.
"""

from __future__ import annotations

import threading
from time import time_ns
from typing import Any, Callable

from tensorhop import faults
from tensorhop.hooks.patching import Hooked, patch
from tensorhop.overhead import charge, clock

WORTH_ASKING_NS = 20_000_000  # of a model's time, for each request that is asked about
_FINAL = 1


def ask_before_returning(hooked: Hooked, requests: Any, start_ns: int) -> None:
    """For the end of an execute."""
    recorder = hooked.recorder
    if recorder is None or recorder.decoupled or type(requests) is not list:
        return
    if time_ns() - start_ns < WORTH_ASKING_NS * len(requests):
        return
    since = clock()
    try:
        for request in requests:
            if request is None:
                continue
            hooked.shortcut.wake_for(request)
            span = recorder.ownership.span_of(request)
            if span is not None and span.senders is None and not span.cancelled:
                request.is_cancelled()
    except Exception:
        faults.report()
    charge(since)


def ask_before_sending(hooked: Hooked) -> None:
    """Before a request's first response and its last."""
    asking = threading.RLock()

    def ask(sender: Any, response: Any = None, flags: int = 0) -> None:
        recorder = hooked.recorder
        span = None if recorder is None else recorder.ownership.span_of_sender(sender)
        if span is None or (span.responses and not flags & _FINAL):
            return
        with asking:
            if not (span.closing or span.end_ns or span.cancelled) and time_ns() - span.start_ns >= WORTH_ASKING_NS:
                sender.is_cancelled()
            span.closing |= bool(flags & _FINAL)

    def send(original: Any) -> Callable[..., Any]:
        def hook(sender: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                ask(sender, *args, **kwargs)
            except TypeError:
                pass  # The arguments are wrong, which Triton is about to say.
            except Exception:
                faults.report()
            return original(sender, *args, **kwargs)

        return hook

    patch(hooked.pb_utils.sender_class, "send", send)
