"""The batch that a collector sends for its tap, as checked types. docs/formats.md describes the format."""

from typing import Annotated, Literal

from msgspec import Meta, field

from tensorhop.common.wire import MAX_TREE_SPANS, MAX_WEIGHT, TAP_BATCH_VERSION
from tensorhop_app.structs.fields import Count, Counts, Direction, GpuNumber, HeldAt, Id, Name, Text, Wire
from tensorhop_app.structs.machine import HealthReading, Usage
from tensorhop_app.structs.wire import Config, MeasuredCopy, Overhead, ProbeState, Tensor

# By bucket: a count, and a sum of nanoseconds.
Durations = dict[Annotated[int, Meta(ge=0, le=600)], tuple[Count, Count]]
# The line and the text of fields in a config.pbtxt. The text is empty for one that cannot be replaced safely.
ConfigLines = Annotated[dict[Name, tuple[Count, Name]], Meta(max_length=100)]


class Execution(Wire):
    """The batch in which a backend first ran a request."""

    start_ns: Count
    input_end_ns: Count = 0
    output_start_ns: Count = 0
    idle_since_ns: Count = 0
    instance: Name = ""
    kind: Name = "CPU"
    device_id: GpuNumber = 0
    batch_size: Annotated[int, Meta(ge=1, le=2**32)] = 1
    batch_index: Count = 0
    times: Count = 1
    has_mixin: bool = field(default=False, name="led")  # so its instance may send spans for this request
    mixin_spans: Count = 0


class ServedRequest(Wire):
    """One request in one model, as tritonserver handled it."""

    id: Id
    model: Name
    arrived_ns: Count
    end_ns: Count
    parent_id: Id | None = None
    call_id: Id | None = None
    caller: Name | None = None
    step: bool = False
    parent_guessed: bool = False
    version: Name = ""
    request_id: Name = ""
    error: Text | None = None
    cancelled: bool = False
    cached: bool = False
    has_steps: bool = False
    truncated: bool = False
    probed: bool = False
    responses: Count = 0
    first_response_ns: Count | None = None
    response_ns: Annotated[tuple[Count, ...], Meta(max_length=5_000)] = ()
    missing: tuple[Name, ...] = ()
    names_outputs: bool = False  # said only where some are missing
    tensors: Annotated[tuple[Tensor, ...], Meta(max_length=10_000)] = ()
    copies: Annotated[tuple[MeasuredCopy, ...], Meta(max_length=5_000)] = ()
    execution: Execution | None = None
    parse_ns: Count = 0  # in the frontend, before it arrived
    encode_ns: Count = 0  # there, after its end

    @property
    def start_ns(self) -> int:
        """When its queue ended. A request that never ran spent all its time there, unless it was an ensemble's."""
        if self.execution is not None:
            return self.execution.start_ns
        return self.arrived_ns if self.has_steps or self.cached else self.end_ns

    @property
    def refused(self) -> bool:
        return self.error is not None and self.execution is None and not (self.has_steps or self.cancelled)


class TapTree(Wire):
    """The root comes first, and every other request after its parent."""

    requests: Annotated[tuple[ServedRequest, ...], Meta(min_length=1, max_length=MAX_TREE_SPANS)]
    weight: Annotated[float, Meta(ge=0, le=MAX_WEIGHT)] = 1.0
    whole: bool = True


class ModelIncreases(Wire):
    requests: Count = 0
    errors: Count = 0
    refused: Count = 0
    cancelled: Count = 0
    from_clients: Count = 0
    client_errors: Count = 0
    sequence_starts: Count = 0
    sequence_ends: Count = 0
    latency: Durations = {}
    client_latency: Durations = {}
    queue: Durations = {}
    compute: Durations = {}
    first_response: Durations = {}
    batch_sizes: dict[int, Count] = {}
    batch_ns: dict[int, Count] = {}


class Occupancy(Wire):
    """Of one model, since the batch before. The first three are summed over its instances."""

    loaded_ns: Count = 0
    busy_ns: Count = 0  # in `execute`
    blocked_ns: Count = 0  # the part of that with a call open
    clients_ns: Count = 0  # summed over its clients' open requests
    active_ns: Count = 0  # for which it had traffic
    instances: Count = 0
    clients: Count = 0  # the most requests of clients that were open at once


class CounterIncreases(Wire):
    """What the tap has counted since its previous batch."""

    models: dict[Name, ModelIncreases] = {}
    calls: tuple[tuple[Name, Name, Count], ...] = ()
    dropped: Counts = {}
    unattributed: dict[Direction, tuple[Count, Count]] = {}


class OpenRequest(Wire):
    id: Id
    model: Name
    state: Literal["queued", "running", "streaming"]
    age_ns: Count
    quiet_ns: Count
    parent_id: Id | None = None
    responses: Count = 0
    let_go: bool = False  # Its backend has nothing left to answer it with.
    held_at: HeldAt | None = None


class Tap(Wire):
    id: Id
    server: Annotated[str, Meta(min_length=1, max_length=512)]
    state: ProbeState
    probe: ProbeState
    pid: Count = 0
    release: Name = ""
    sample: Name = "auto"
    lost_copies: Count = 0
    faults: Count = 0
    overhead: Overhead | None = None


class TapBatch(Wire, tag_field="version", tag=TAP_BATCH_VERSION):
    sequence: Count
    made_ns: Count
    sent_ns: Count
    tap: Tap
    increases: CounterIncreases = field(default_factory=CounterIncreases, name="rises")
    configs: dict[Name, Config] = {}
    lists_all: bool = False  # `configs` has every model that is loaded
    config_lines: dict[Name, ConfigLines | None] = {}
    occupancy: dict[Name, Occupancy] = {}
    failed: Annotated[dict[Name, Text], Meta(max_length=1000)] = {}  # why each did not load
    trees: tuple[TapTree, ...] = ()
    open: Annotated[tuple[OpenRequest, ...], Meta(max_length=1000)] = ()
    open_count: Count = 0
    usage: Usage | None = None
    health: HealthReading | None = None
    last: bool = False
