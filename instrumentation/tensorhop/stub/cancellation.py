"""Without the tap, asks Triton on the model's behalf whether a client has given up. Most models never ask.

The hook on `is_cancelled` notes the answer. Asking is a round trip to tritonserver, so quick requests are spared it.
Triton frees what it would look at once the final response is sent, so nothing is asked from then on.
"""

from __future__ import annotations

import threading
from time import time_ns
from typing import Any

from tensorhop.common import faults
from tensorhop.stub.pb_utils import FINAL
from tensorhop.stub.tracked import TrackedExecute, TrackedRequest

WORTH_ASKING_NS = 20_000_000  # of a model's time, for each request that is asked about
_asking = threading.RLock()


def ask_before_returning(execute: TrackedExecute) -> None:
    if time_ns() - execute.start_ns >= WORTH_ASKING_NS * execute.size:
        for tracked in execute.requests:
            request = tracked.request()
            if request is not None and tracked.senders is None and not tracked.cancelled:
                request.is_cancelled()


def ask_before_sending(tracked: TrackedRequest | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Before a request's first response and its last. The arguments are those of `send`."""
    try:
        if tracked is not None:
            _ask_sender(tracked, *args, **kwargs)
    except TypeError:
        pass  # The arguments are wrong, which Triton is about to say.
    except Exception:
        faults.report()


def _ask_sender(tracked: TrackedRequest, sender: Any, response: Any = None, flags: int = 0) -> None:
    if tracked.responses and not flags & FINAL:
        return
    with _asking:
        is_over = tracked.closing or tracked.ended or tracked.cancelled
        if not is_over and time_ns() - tracked.execute.start_ns >= WORTH_ASKING_NS:
            sender.is_cancelled()
        tracked.closing |= bool(flags & FINAL)
