"""The event batch and Triton's snapshots, as checked types. docs/formats.md describes the format."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from tensorhop.common.wire import BATCH_VERSION, MAX_GPUS, MAX_INTERVALS, MAX_LINES, MAX_LINKS, MAX_WEIGHT
from tensorhop_app.structs.fields import (
    Certainty,
    Count,
    Counts,
    Device,
    Direction,
    GpuNumber,
    Id,
    Intervals,
    Name,
    Share,
    Text,
    Wire,
)
from tensorhop_app.structs.machine import HealthReading, Usage

MAX_TENSORS = 10_000


class BadBatch(ValueError):
    pass


class Link(Wire):
    """Data that an upload or an outgoing tensor comes from: one of its span's tensors, copies or notes."""

    origin: Literal["tensor", "copy", "note"]
    index: Count
    certainty: Certainty
    steers: bool = False
    way: Name = ""


# None where the sender did not look; empty where it looked and found none.
Links = Annotated[tuple[Link, ...], Meta(max_length=MAX_LINKS)] | None
# One id for each line that reads the data; "" for a line that could not be analysed.
RewriteIds = Annotated[tuple[Name, ...], Meta(max_length=MAX_LINKS)]


class CitedLine(msgspec.Struct, frozen=True, gc=False):
    line: Text
    code: Text | None


class Way(Wire):
    """How data gets from a link's origin to its end, within one model."""

    path: Annotated[tuple[CitedLine, ...], Meta(max_length=128)] = ()
    start: Text | None = None
    end: Text | None = None
    variable: Text | None = None
    calls: Annotated[tuple[Text, ...], Meta(max_length=64)] = ()
    doubt: Name | None = None


class Splice(msgspec.Struct, frozen=True, gc=False):
    """`text` replaces `code[start:end]` on a line, or without a line is appended to the file."""

    file: Text
    line: Count | None
    code: Text
    start: Count
    end: Count
    text: Text


class Rewrite(Wire):
    """For one download or read. None where no change is sure to work; empty where none is needed."""

    library: Name | None = None
    keep: tuple[Splice, ...] | None = None
    fetch: tuple[Splice, ...] | None = None


class Tensor(Wire):
    name: Name
    role: Literal["input", "output", "call_input", "call_output"]
    dtype: Annotated[str, Meta(max_length=16)]
    shape: Annotated[tuple[Annotated[int, Meta(ge=-1, le=2**62)], ...], Meta(max_length=64)]
    bytes: Count | None
    device: Device
    at_ns: Count
    call: Count | None = None
    same_as: Count | None = None
    by_samples: bool = False  # Only samples of the two were compared, so a small change would not show.
    is_new: bool = False  # Its content is that of none of the incoming tensors that are as large.
    unchanged: bool = False  # An input on the host, which a model that left out an output did not write into.
    count: Count = 1
    dlpack: bool = False
    links: Links = None
    rewrites: RewriteIds = ()
    # From the tap: the kind of Triton's buffer, and its device if that is not where the model had the tensor.
    memory: Literal["cpu", "pinned", "gpu", "system_shm", "cuda_shm"] | None = None
    held_on: Device | None = None
    # Of floats that were looked at: the worst among them, whether some were not read, and how many are not finite.
    values: Literal["finite", "masked", "infinite", "nan"] | None = None
    partly: bool = False
    non_finite: Count = 0
    # Of an input that a mask or a length goes with: its name, the share of padding, and the share that no row needs.
    padded_by: Name | None = None
    padding: Share = 0.0
    spare: Share = 0.0


class Call(Wire):
    id: Id
    model: Name
    start_ns: Count
    end_ns: Count | None = None
    error: Text | None = None
    responses: Count = 0
    expected_spans: Count = 0
    cached: bool = False
    shared: bool = False
    line: Text | None = None
    site: Name = ""  # alike for calls that the same lines led to
    preferred_memory: Name | None = None
    preferred_line: Text | None = None
    waits: Intervals | None = None  # when the caller was waiting for it, if not all the while


class MeasuredCopy(Wire):
    direction: Direction
    bytes: Count
    from_device: Device
    to_device: Device
    asked_ns: Count
    start_ns: Count
    duration_ns: Count | None  # None, as is `pinned`, if the probe saw the call but did not time the transfer
    returned_ns: Count | None = None
    pinned: bool | None = False
    # In a span:
    by: Literal["model", "stub", "server"] = "server"
    source: Count | None = None
    target: Count | None = None
    line: Text | None = None
    shared: bool = False
    repeat: bool | None = None
    library: Name | None = None
    links: Links = None
    rewrites: RewriteIds = ()
    phase: Literal["input", "compute", "output", "delivery"] | None = None  # from the tap
    # In a server report:
    thread: Annotated[int, Meta(ge=0)] = 0
    model: Name | None = None


class Note(Wire):
    kind: Literal["numpy", "numpy_error", "to_numpy", "to_cupy"]
    tensor: Name
    at_ns: Count
    line: Text | None = None
    end_ns: Count = 0
    bytes: Count = 0
    device: Device = "cpu"
    links: Links = None
    rewrites: RewriteIds = ()


class BatchWork(Wire):
    """What a request's execute did beside serving that request."""

    serial_ns: Count = 0  # spent on one request at a time
    calling_ns: Count = 0  # with any request's BLS call under way
    others: Intervals = ()  # spent on other requests alone
    # Made for the whole batch, and listed in another request's span: start, end and model.
    calls: Annotated[tuple[tuple[Count, Count, Name], ...], Meta(max_length=MAX_INTERVALS)] = ()
    # Of each of those: its site, and the id of the trace that lists it, or "" if that was not recorded.
    listed: Annotated[tuple[tuple[Name, Name], ...], Meta(max_length=MAX_INTERVALS)] = ()

    def shared_calls(self) -> list[tuple[int, int, str, str, str]]:
        listed = (*self.listed, *[("", "")] * len(self.calls))
        return [(*call, *where) for call, where in zip(self.calls, listed, strict=False)]


class LineTime(Wire):
    """The time of a request's execute at one of the model's lines, outside BLS calls, as samples estimate it."""

    line: Text
    code: Text
    call: Name | None = None  # the library's function under it
    cpu_ns: Count = 0
    wait_ns: Count = 0


class WireSpan(Wire):
    id: Id
    trace_id: Id
    start_ns: Count
    end_ns: Count
    weight: Annotated[float, Meta(ge=0, le=MAX_WEIGHT)] = 1.0
    call_id: Id | None = None
    request_id: Name = ""
    otel_trace_id: Annotated[str, Meta(pattern=r"\A[0-9a-f]{32}\Z")] | None = None
    error: Text | None = None
    cancelled: bool = False
    rescheduled: bool = False
    truncated: bool = False
    probed: bool = False
    repeated_id: bool = False
    batch_size: Annotated[int, Meta(ge=1, le=2**31)] = 1
    batch_index: Count = 0
    idle_since_ns: Count = 0
    released_ns: Count = 0
    responses: Count = 1
    first_response_ns: Count | None = None
    missing: tuple[Name, ...] = ()
    tensors: Annotated[tuple[Tensor, ...], Meta(max_length=MAX_TENSORS)] = ()
    calls: Annotated[tuple[Call, ...], Meta(max_length=5_000)] = ()
    copies: Annotated[tuple[MeasuredCopy, ...], Meta(max_length=5_000)] = ()
    notes: Annotated[tuple[Note, ...], Meta(max_length=5_000)] = ()
    error_line: Text | None = None
    batch: BatchWork | None = None
    lines: Annotated[tuple[LineTime, ...], Meta(max_length=MAX_LINES)] = ()
    lines_weight: Annotated[float, Meta(ge=1, le=MAX_WEIGHT)] = 1.0  # the recorded requests that they stand for


class TensorConfig(Wire):
    name: Name
    dtype: Name
    dims: tuple[int, ...]
    ragged: bool = False
    reshaped: bool = False


class Step(Wire):
    """`inputs` and `outputs` map the model's tensor names to the ensemble's."""

    model: Name
    inputs: dict[Name, Name]
    outputs: dict[Name, Name]
    # Where nested ensembles are spelled out: those that it came from, the outermost first, each with its position.
    within: tuple[tuple[Name, Name], ...] = ()


class MixinSettings(Wire):
    """Those of a model's config, or of a server's environment."""

    given: tuple[Name, ...] = ()
    bad: tuple[Name, ...] = ()
    disabled: bool = False
    host: Name = ""


class Config(Wire):
    backend: Name = "python"
    kind: Name = "CPU"
    gpu_inputs: bool = False
    decoupled: bool = False
    cached: bool = False
    max_batch_size: Count = 0
    dynamic_batching: bool = False
    inputs: tuple[TensorConfig, ...] = ()
    outputs: tuple[TensorConfig, ...] = ()
    steps: tuple[Step, ...] = ()
    runtime: Name = ""
    sequence_batching: bool = False
    queue_delay_us: Annotated[int, Meta(ge=0)] = 0
    instances: Count | None = None  # on each of its devices
    slots: Count = 0  # for sequences in each instance, under the "oldest" strategy
    sequence_idle_us: Annotated[int, Meta(ge=0)] = 0
    rate_limited: bool = False
    sets_threads: bool = False
    settings: MixinSettings = msgspec.field(default_factory=MixinSettings)

    @property
    def is_python(self) -> bool:
        """A Python-based backend, such as vLLM, has a name of its own but runs in the Python backend's stub."""
        return self.backend == "python" or self.runtime.endswith(".py")

    @property
    def holder(self) -> str | None:
        """What, other than a batcher's delay, can hold a request back while an instance is free."""
        if self.sequence_batching:
            return "sequence_slot"
        return "response_cache" if self.cached else "rate_limiter" if self.rate_limited else None

    def shape_of(self, declared: TensorConfig) -> tuple[int, ...]:
        """With the batch dimension, which a config leaves out."""
        return (-1, *declared.dims) if self.max_batch_size else declared.dims

    def input_device(self, sent: Tensor) -> str:
        """Where Triton puts an input for such a model."""
        if self.steps or sent.dtype == "BYTES":
            return sent.device
        if self.is_python:
            return sent.device if self.gpu_inputs else "cpu"
        if self.kind == "GPU":
            return "gpu:0" if sent.device == "cpu" else sent.device
        return "cpu" if self.kind == "CPU" else sent.device


class ProbeState(Wire, omit_defaults=False):
    state: Literal["on", "waiting", "off"]
    reason: Text | None = None
    remedy: Text | None = None


class Overhead(Wire):
    """tensorhop's own time in a process, since it started."""

    age_ns: Count
    background_ns: Count  # of CPU
    hooks_ns: Count = 0
    busy_ns: Count = 0  # for which the model had a request


class Process(Wire):
    id: Id
    server: Annotated[str, Meta(min_length=1, max_length=512)]
    model: Annotated[str, Meta(min_length=1, max_length=1024)]
    version: Name = "1"
    instance: Name = ""
    kind: Name = "CPU"
    device_id: int = 0
    pid: Count = 0
    release: Name = ""
    gpu: Name | None = None
    sample: Name = "auto"
    sample_rate: Annotated[float, Meta(ge=0, le=1)] = 1.0
    probe: ProbeState = msgspec.field(default_factory=lambda: ProbeState("waiting"))
    config: Config = msgspec.field(default_factory=Config)
    # The server's number for each of this process's GPUs, or None if it is not known. Empty where both number alike.
    gpu_numbers: Annotated[tuple[GpuNumber | None, ...], Meta(max_length=MAX_GPUS)] = ()
    has_children: bool = False
    config_digest: Name = ""
    code_digest: Name = ""
    # The tap decides which requests it records, and each span's `call_id` is the tap's id for its request.
    sampled_by_tap: bool = msgspec.field(default=False, name="led")
    sends_snapshots: bool = False  # Its collector reads the server's configs and statistics.
    overhead: Overhead | None = None


class SentSpan(msgspec.Struct, eq=False, gc=False):
    """A span that has been taken out of its batch, with the process that sent it."""

    span: WireSpan
    process: Process


class Counters(Wire):
    """Each counts from the start of the process."""

    requests: Count = 0
    errors: Count = 0
    cancelled: Count = 0
    faults: Count = 0
    lost_copies: Count = 0
    calls: Counts = {}
    dropped: Counts = {}
    unattributed_copies: dict[Direction, Count] = {}
    unattributed_bytes: dict[Direction, Count] = {}


class ServerReport(Wire):
    probe: ProbeState
    settled_ns: Count = 0
    lost: Count = 0
    copies: tuple[MeasuredCopy, ...] = ()


class VersionStatistics(Wire):
    requests: Count = 0
    errors: Count = 0
    queue_ns: Count = 0
    batch_sizes: dict[int, Count] = {}


class ModelStatistics(Wire):
    """Only a snapshot without `versions` has counters here."""

    config: Config
    requests: Count = 0
    errors: Count = 0
    queue_ns: Count = 0
    batch_sizes: dict[int, Count] = {}
    versions: dict[Name, VersionStatistics] = {}
    config_digest: Name = ""


class Snapshot(Wire):
    """What one poll of Triton's API found."""

    url: Text
    state: Literal["up", "starting", "down"]
    error: Text | None = None
    models: dict[Name, ModelStatistics] = {}
    just_started: bool = False  # since the poll before, so all that it has counted is new
    failed: dict[Name, Text] = {}  # why each of these models did not load
    # These are known only of a Triton on this machine.
    settings: MixinSettings | None = None
    instruments_all: bool = False
    counted: bool = True  # False where the statistics were needless or out of reach, and all counters are 0
    # These are set by a server's own collector.
    server: Name = ""
    read_ns: Count = 0
    never_reloads: bool = False


class Batch(Wire, tag_field="version", tag=BATCH_VERSION):
    sequence: Count
    made_ns: Count
    sent_ns: Count
    process: Process
    counters: Counters = msgspec.field(default_factory=Counters)
    spans: tuple[WireSpan, ...] = ()
    server_reports: tuple[ServerReport, ...] = ()
    code: dict[Text, Text] = {}
    ways: dict[Name, Way] = {}
    rewrites: dict[Name, Rewrite] = {}
    snapshot: Snapshot | None = None
    usage: Usage | None = None
    health: HealthReading | None = None
    last: bool = False
    counters_lag: bool = False  # `counters` are an earlier second's, and may not have all of `spans` yet.
