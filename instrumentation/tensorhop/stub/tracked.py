"""What a stub must remember of a request while it is open. None of it refers to a tensor, and a request only weakly.

Most fields keep their class's default for most requests, which makes these nearly free.
"""

from __future__ import annotations

from typing import Any, Callable, Optional, Tuple

# Its weight, or None if it is not recorded; its caller; its trace's id and its call's; Triton's own trace id; and
# whether its request id had been seen before.
Origin = Tuple[Optional[float], str, str, str, Optional[str], bool]


class TrackedExecute:
    """One call of execute."""

    end_ns = 0
    is_async = False
    # Of a batch in which a request is sampled, until execute returns: its thread, when that thread read which
    # request, and the calls.
    thread = 0
    reads: list[tuple[int, int]] | None = None
    calls: list[TrackedCall] | None = None

    def __init__(self, start_ns: int, idle_since_ns: int, size: int) -> None:
        self.start_ns = start_ns
        self.idle_since_ns = idle_since_ns
        self.size = size
        self.requests: list[TrackedRequest] = []  # until execute returns


class TrackedRequest:
    weight: float | None = None  # None: not recorded; 0: a partial trace
    id = ""  # once the collector has been told of it
    ended = False
    error: str | None = None
    cancelled = False
    closing = False  # Its final response is on its way, after which Triton must not be asked about it.
    rescheduled = False
    truncated = False
    passed_over = False  # worth a partial trace, but over their limit
    calls = notes = responses = 0
    first_response_ns = last_response_ns = 0
    missing: list[str] | None = None
    senders: list[Callable[[], Any]] | None = None

    def __init__(self, request: Callable[[], Any], execute: TrackedExecute, index: int, origin: Origin) -> None:
        self.request = request
        self.execute = execute
        self.index = index
        self.origin = origin


class UntrackedStream:
    """What a stream that is not tracked has done so far, in case it has to be tracked after all."""

    responses = first_response_ns = last_response_ns = 0
    sender: Callable[[], Any] | None = None


class TrackedCall:
    """One exec or async_exec."""

    end_ns = 0
    recorded = False
    site = ""
    line: str | None = None
    # The spans that it will give, whether Triton may answer from its cache, and the memory that it asks for.
    expected_spans = 0
    cached = False
    preference: tuple[str, str | None] | None = None

    def __init__(
        self, call_id: str, model: str, owner: TrackedRequest, start_ns: int, shared: bool, is_async: bool
    ) -> None:
        self.id = call_id
        self.model = model
        self.owner = owner
        self.start_ns = start_ns
        self.shared = shared
        self.is_async = is_async
