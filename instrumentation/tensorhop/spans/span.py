"""What is recorded of a request. None of it refers to a tensor, and a request only weakly."""

from __future__ import annotations

import itertools
import os
from typing import Any, Callable, NamedTuple, Optional, Sequence, Tuple

from tensorhop.spans.batch import BatchLog
from tensorhop.spans.copies import CopyRecord
from tensorhop.spans.intervals import BRIEF_NS, Interval
from tensorhop.spans.lines import Frames
from tensorhop.triton.tensors import TensorFacts
from tensorhop.wire import MAX_INTERVALS

MAX_CALLS = 2000
MAX_TENSORS = 8000
MAX_NOTES = 2000
READS = ("numpy", "numpy_error", "to_dlpack")
BUILDS = ("from_numpy", "from_dlpack")

OriginFields = Tuple[Optional[float], str, str, str, Optional[str], bool]
Preference = Tuple[str, Optional[str]]  # the device that a call asked for, and the line that asked

_ids = itertools.count(int.from_bytes(os.urandom(8), "big") >> 1)
# The stub copies GPU outputs some time after execute, and longer after for large ones.
_OUTPUT_GRACE_NS = 100_000_000
_OUTPUT_GRACE_NS_PER_BYTE = 10


def new_id() -> str:
    return f"{next(_ids):016x}"


def no_request() -> None:
    """In place of a span's weak reference to its request."""


class Note(NamedTuple):
    """Something that the model's code did with a tensor. With an `end_ns`, a helper copied it."""

    kind: str  # READS, BUILDS, "to_numpy" or "to_cupy"
    tensor: TensorFacts
    at_ns: int
    end_ns: int
    frames: Frames


def is_reported(note: Note) -> bool:
    """The others only serve to link data, in this process."""
    return note.kind != "to_dlpack" and note.kind not in BUILDS


class Sighting:
    """A tensor seen at a boundary."""

    call: Call | None = None
    address = 0
    fingerprint = 0
    sent_ns = 0
    count = 1

    def __init__(
        self, name: str, role: str, dtype: str, shape: Sequence[int], size: int, device: str, at_ns: int
    ) -> None:
        self.name = name
        self.role = role
        self.dtype = dtype
        self.shape = shape
        self.bytes = size
        self.device = device
        self.at_ns = at_ns

    @property
    def outgoing(self) -> bool:
        return self.role in ("output", "call_input")


class Call:
    """One exec or async_exec."""

    end_ns = 0
    error: str | None = None
    responses = 0
    shared = False
    is_async = False
    recorded = False
    expected_spans = 0
    cached = False
    line: str | None = None
    preferred_memory: str | None = None
    preferred_line: str | None = None
    waits: list[Interval] | None = None  # of a stream, whose reader is free between responses

    def __init__(self, call_id: str, model: str, span: Span | None, start_ns: int) -> None:
        self.id = call_id
        self.model = model
        self.span = span
        self.start_ns = start_ns

    def waited(self, start_ns: int, end_ns: int) -> None:
        waits = self.waits = self.waits or []
        if waits and (start_ns - waits[-1][1] < BRIEF_NS or len(waits) >= MAX_INTERVALS):
            waits[-1] = (waits[-1][0], end_ns)
        elif end_ns - start_ns >= BRIEF_NS or not waits:
            waits.append((start_ns, end_ns))


class Origin:
    """Where a request comes from, and whether it is recorded."""

    # shortcut/unsampled.c sets only the other two.
    weight: float | None = None  # None: not recorded
    trace_id = ""
    otel_trace_id: str | None = None
    repeated_id = False

    def __init__(
        self,
        weight: float | None,
        caller: str,
        trace_id: str = "",
        call_id: str = "",
        otel_trace_id: str | None = None,
        repeated_id: bool = False,
    ) -> None:
        self.weight = weight
        self.caller = caller
        self.trace_id = trace_id
        self.call_id = call_id
        self.otel_trace_id = otel_trace_id
        self.repeated_id = repeated_id


class Execution:
    """One call of execute. With a size of 0, any number in a row that were not recorded."""

    next_start_ns = 0
    end_ns = 0
    is_async = False
    batch: BatchLog | None = None  # of a batch in which a request is sampled
    batch_calls: list[tuple[Call, int]] | None = None  # with the place of each one's request, until execute returns
    busy: tuple[Interval, ...] = ()  # when its event loop ran code while an async_exec was under way

    def __init__(self, start_ns: int, idle_since_ns: int, size: int) -> None:
        self.start_ns = start_ns
        self.idle_since_ns = idle_since_ns
        self.size = size
        self.spans: list[Span] = []


class Span:
    """Most fields keep their class's default for most requests, which makes an unrecorded span nearly free."""

    weight: float | None = None  # None: not recorded; 0: a partial trace
    id = ""
    trace_id = ""
    request_id = ""
    end_ns = 0
    error: str | None = None
    error_line: str | None = None
    cancelled = False
    closing = False  # its final response is on its way, after which Triton must not be asked about it
    rescheduled = False
    truncated = False
    passed_over = False  # worth a partial trace, but over their limit
    responses = 0
    first_response_ns = 0
    last_seen_ns = 0
    missing: list[str] | None = None
    senders: list[Callable[[], Any]] | None = None
    probed = False
    exported = False
    copies: list[dict[str, Any]] | None = None

    # Shared and never changed until start_recording gives the span its own.
    tensors: list[Sighting] = []  # noqa: RUF012
    calls: list[Call] = []  # noqa: RUF012
    notes: list[Note] = []  # noqa: RUF012
    records: list[tuple[CopyRecord, bool]] = []  # noqa: RUF012
    turns: tuple[list[int], ...] = ()

    def __init__(self, request: Callable[[], Any], execution: Execution, index: int, origin: Origin) -> None:
        self.request = request
        self.origin = origin
        self.execution = execution
        self.index = index
        self.start_ns = execution.start_ns

    def start_recording(self, weight: float, span_id: str = "") -> None:
        self.id = span_id or new_id()
        self.trace_id = self.origin.trace_id or self.origin.call_id or self.id
        self.tensors, self.calls, self.notes, self.records = [], [], [], []
        self.weight = weight

    def touches_gpu(self) -> bool:
        return any(seen.device != "cpu" for seen in self.tensors)

    def turn_at(self, thread: int, at_ns: int) -> list[int]:
        """When each turn began in which `thread` was working on this request alone, and still was at `at_ns`."""
        return [begin for who, begin, end in self.turns if who == thread and begin <= at_ns and not 0 < end < at_ns]

    def released_ns(self) -> int:
        """When the stub and the server must have finished with this span's outputs."""
        sizes = [seen.bytes for seen in self.tensors if seen.role == "output" and seen.device != "cpu"]
        if not sizes:
            return self.end_ns
        latest = self.end_ns + _OUTPUT_GRACE_NS + sum(sizes) * _OUTPUT_GRACE_NS_PER_BYTE
        following = self.execution.next_start_ns
        return following if self.end_ns < following < latest else latest
