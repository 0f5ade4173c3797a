"""One request: as a row of the list, and in full. A store of version 1 holds both in this form."""

from msgspec import field

from tensorhop_app.structs.api.base import Answer, PathStep
from tensorhop_app.structs.api.problems import Problem
from tensorhop_app.structs.api.profile import ProfileLine


class Call(Answer):
    """A BLS call, as its caller saw it."""

    id: str
    model: str
    start_ns: int
    duration_ns: int | None
    error: str | None
    responses: int
    line: str | None
    preferred_memory: str | None
    shared: bool


class Tensor(Answer):
    """A tensor at a model's boundary."""

    name: str
    role: str
    dtype: str
    shape: list[int]
    bytes: int | None
    device: str
    at_ns: int
    count: int
    call_id: str | None
    flow: int | None
    zero_copy: bool
    memory: str | None = None
    non_finite: int | None = None
    values: str | None = None
    partly_read: bool = False
    padding: float | None = None


class Copy(Answer, kw_only=True):
    """A transfer to, from or on a GPU."""

    id: str
    direction: str
    bytes: int | None
    from_device: str
    to_device: str
    tensor: str | None
    flow: int | None
    evidence: str
    start_ns: int
    duration_ns: int | None
    estimated: bool
    wait_ns: int | None
    pinned: bool | None
    gb_per_s: float | None
    model: str
    by: str
    line: str | None
    code: str | None
    library: str | None = None
    shared: bool
    round_trip: bool
    phase: str | None = None


class Phases(Answer):
    """The parts of a span, as its backend reported them."""

    input_ns: int
    compute_ns: int
    output_ns: int


class Stretch(Answer):
    """A part of a span's time."""

    phase: str
    start_ns: int
    duration_ns: int


class Ahead(Answer):
    """A batch that held the instance while a request waited for it."""

    trace_id: str
    request_id: str
    batch_size: int
    waited_ns: int


class SharedCall(Answer):
    """A call that was made for a request's whole batch, and is traced with another request of it."""

    model: str
    start_ns: int
    duration_ns: int
    trace_id: str | None


class Spent(Answer):
    """The time on a critical path in one phase of one model."""

    model: str
    phase: str
    duration_ns: int


class Span(Answer):
    """One request in one model."""

    id: str
    parent_id: str | None
    call_id: str | None
    model: str
    version: str
    instance: str
    ensemble: str | None
    start_ns: int
    duration_ns: int
    error: str | None
    cancelled: bool
    rescheduled: bool
    truncated: bool
    join: str | None
    batch_size: int
    responses: int
    first_response_ns: int | None
    probed: bool
    calls: list[Call]
    tensors: list[Tensor]
    copies: list[Copy]
    backend: str | None = None
    queue_ns: int | None = None
    witnesses: list[str] = field(default_factory=lambda: ["mixin"])
    phases: Phases | None = None
    batch_id: str | None = None
    refused: bool = False
    cached: bool = False
    response_ns: list[int] = field(default_factory=list)
    error_line: str | None = None
    timeline: list[Stretch] = field(default_factory=list)
    critical: list[list[int]] = field(default_factory=list)
    behind: list[Ahead] = field(default_factory=list)
    shared_calls: list[SharedCall] = field(default_factory=list)
    lines: list[ProfileLine] = field(default_factory=list)


class RoundTrip(Answer, kw_only=True):
    """Data left a GPU, and it or what was computed from it returned to one."""

    cause: str
    certainty: str | None = None
    steers: bool = False
    tensor: str | None
    bytes: int | None
    model: str
    returned: str
    returned_bytes: int | None
    evidence: str
    line: str | None
    path: list[PathStep] = field(default_factory=list)
    way: str | None = None
    flow: int
    download_id: str | None
    upload_id: str | None
    start_ns: int
    end_ns: int
    saving_ns: int | None
    saving_is_upper_bound: bool = False


class TraceRow(Answer):
    """A request in a list, with its spans and round trips counted."""

    id: str
    source: str
    model: str
    request_id: str
    start_ns: int
    received_ns: int
    duration_ns: int
    spans: int
    round_trips: int
    error: str | None
    partial: bool
    incomplete: bool
    failed_models: list[str] = field(default_factory=list)


class TraceList(Answer):
    traces: list[TraceRow]
    next: str | None = None
    problems: list[Problem] = field(default_factory=list)


class Trace(Answer):
    """A request in full."""

    id: str
    source: str
    model: str
    request_id: str
    start_ns: int
    received_ns: int
    duration_ns: int
    spans: list[Span]
    round_trips: list[RoundTrip]
    error: str | None
    partial: bool
    incomplete: bool
    models: list[str]
    weight: float
    otel_trace_id: str | None
    possible_round_trips: list[RoundTrip] = field(default_factory=list)
    breakdown: list[Spent] = field(default_factory=list)
