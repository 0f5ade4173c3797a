"""Every total is a count and a sum under a key. A key's class says what is counted and summed."""

from collections.abc import Hashable
from typing import Annotated

from msgspec import Struct

# Stands for every value of a label that came after its limit was reached.
OTHER = "other"

# Labels that traffic can give any number of values. Each names its limit in `key_table.LIMITS`.
Model = Annotated[str, "model"]
OptionalModel = Annotated[str | None, "model"]
TensorName = Annotated[str, "tensor"]
OptionalTensorName = Annotated[str | None, "tensor"]
Text = Annotated[str, "text"]
Shape = Annotated[tuple[int, ...] | str, "shape"]
Size = Annotated[int | str, "size"]
Line = Annotated[str | None, "line"]
Variant = Annotated[tuple[Hashable, ...] | str, "variant"]
Revision = Annotated[str, "revision"]
Path = Annotated[tuple[tuple[str, str, str], ...] | str, "path"]
SampledLine = Annotated[tuple[str, str, str | None] | str, "sampled_line"]  # its name, its code and the call under it


class Key(Struct, frozen=True, gc=False):
    """A Struct, because dozens are made for each request, and a NamedTuple takes several times as long to make."""


class ModelKey(Key, frozen=True):
    model: Model


class HistogramKey(ModelKey, frozen=True):
    """Counts the durations that fall in one bucket, and sums their nanoseconds."""

    bucket: int


class Shed(Key, frozen=True):
    """Counts what was added under OTHER, for want of room."""

    what: str


# Of the spans of one revision of a model. Each span counts once, whatever its weight, since these say how sure a
# comparison of two revisions is.


class Work(HistogramKey, frozen=True):
    """Of the time outside BLS calls, in spans that did not fail."""

    revision: Revision


class Failures(ModelKey, frozen=True):
    """Counts spans, and sums those that failed although none of their calls did."""

    revision: Revision


class HostBytes(HistogramKey, frozen=True):
    """Of the bytes, not nanoseconds, that a span was measured to copy to and from the host."""

    revision: Revision


# From the processes' counters, and so exact.


class Requests(ModelKey, frozen=True):
    """Counts requests, and sums those that failed. A tap counts those that are `tapped` too."""

    tapped: bool = False


class Cancelled(ModelKey, frozen=True):
    """Counts requests that their clients cancelled. Where there is a tap, it alone counts them."""


class Faults(ModelKey, frozen=True):
    """Counts faults in the mixin."""


class Calls(Key, frozen=True):
    """Counts BLS calls."""

    caller: Model
    callee: Model
    tapped: bool = False


class Dropped(Key, frozen=True):
    """Counts spans that were lost."""

    reason: Text


class Gap(Key, frozen=True):
    """Marks the ends of a time in which an unknown number of requests went uncounted. Counts those with a `fault`."""

    cause: str


class Unmeasured(ModelKey, frozen=True):
    """Counts the runs, or the batches, whose copies were not all measured. The model "" is tritonserver itself."""

    cause: str


class Unattributed(Key, frozen=True):
    """Counts measured copies that were tied to no request, and sums their bytes."""

    direction: str


# From the taps' counters, and so exact.


class Served(ModelKey, frozen=True):
    """Counts requests of any backend, and sums those that failed or were refused."""


class Refused(ModelKey, frozen=True):
    """Counts requests that failed before any instance got them."""


class FromClients(ModelKey, frozen=True):
    """Counts requests that are neither BLS calls nor steps, and sums those that failed or were refused."""


class ServedCalls(Key, frozen=True):
    """Counts BLS calls."""

    caller: Model
    callee: Model


class ServedLatency(HistogramKey, frozen=True):
    """From arrival to the last response."""


class ClientLatency(HistogramKey, frozen=True):
    """The same, of clients' requests alone."""


class QueueTime(HistogramKey, frozen=True):
    """From arrival until an instance begins."""


class ComputeTime(HistogramKey, frozen=True):
    """From then to the last response."""


class FirstResponse(HistogramKey, frozen=True):
    """From arrival to the first response of a stream."""


class Spent(ModelKey, frozen=True):
    """One amount of a pipeline's account. Times are in seconds, and the model "" is the server.

    `loaded`, `busy` and `blocked` sum the time of the model's instances.
    `queue`, `latency`, `client_latency` and `cpu` count requests, and sum that time.
    `core_wait` counts CPU time, and sums the waits for it. `memory` counts stubs, and sums their bytes.
    `sequences` counts their starts, and sums their ends. `free_bytes` counts readings, and sums those.
    The others count the time with traffic, and sum it times a level: the model's `instances` and its `clients`' open
    requests; the server's `cores`, those `used` and those `idle`; the shares of a `gpu` and of `gpu_memory`.
    """

    what: str


class MostClients(ModelKey, frozen=True):
    """Counts the seconds in which up to so many of its clients' requests were open at once."""

    most: Size


class Quiet(HistogramKey, frozen=True):
    """Of open requests that had not moved for long, each time that a tap listed them."""

    state: str


# From the collector's readings of the machine. Each counts seconds, so a sum over a count is a mean for one server.


class Cores(Key, frozen=True):
    """Sums the seconds of CPU that the server may use."""


class ProcessCpu(ModelKey, frozen=True):
    """Sums the seconds of CPU that the model's stubs took. The model "" is tritonserver itself."""


class ProcessMemory(ModelKey, frozen=True):
    """Sums their resident bytes, times seconds."""


class GpuBusy(Key, frozen=True):
    """Sums the seconds in which it ran any process's kernels."""

    gpu: int


class GpuMemory(Key, frozen=True):
    """Sums its used bytes, times seconds."""

    gpu: int


# From Triton's statistics.


class TritonRequests(ModelKey, frozen=True):
    """Counts requests, and sums those that failed."""


class TritonQueue(ModelKey, frozen=True):
    """Counts requests that succeeded, and sums their nanoseconds in the queue."""


class TritonBatches(ModelKey, frozen=True):
    """Counts executions with so many items, and with the tap sums their nanoseconds."""

    size: Size


# From traces, weighted by the sample rate.


class Sampled(Key, frozen=True):
    """Counts spans that stand for several requests."""


class Latency(HistogramKey, frozen=True):
    """Of a model's spans."""

    tapped: bool = False
    by_mixin: bool = True


class UntappedFirstResponse(HistogramKey, frozen=True):
    """From the start of `execute` to the first response that it sent."""


class OwnTime(ModelKey, frozen=True):
    """Counts spans, and sums their nanoseconds outside BLS calls. A batch's are shared among its requests."""


class Unrecorded(ModelKey, frozen=True):
    """Counts the requests in `OwnTime` that have no span of their own."""


class CallsNotRun(ModelKey, frozen=True):
    """Without the tap, BLS calls to a model with the mixin that Triton refused, or answered from its cache."""


class ResponseGap(HistogramKey, frozen=True):
    """Between one response of a stream and the next."""


class LongestGap(HistogramKey, frozen=True):
    """Of each stream."""


class MeanGap(HistogramKey, frozen=True):
    """Of each stream."""


class Paths(ModelKey, frozen=True):
    """Counts, with no weight, the requests of one band of latency whose critical path was taken; sums their time."""

    band: int


class PathTime(ModelKey, frozen=True):
    """Counts those that spent time in one phase of one model, and sums it."""

    band: int
    part: Model
    phase: str


class LineTime(ModelKey, frozen=True):
    """Sums the nanoseconds at one line, of which it counts those on a CPU. A batch's are shared among its requests.

    `revision` is the model's version and the digest of its code. `slow` is for the requests of a slow tail.
    """

    revision: Revision
    slow: bool
    place: SampledLine


class Profiled(ModelKey, frozen=True):
    """Counts the requests that `LineTime` stands for."""

    revision: Revision
    slow: bool


class Batches(ModelKey, frozen=True):
    """Counts executions with so many requests."""

    size: Size


class Tensors(ModelKey, frozen=True):
    """Counts tensors at a model's boundary, and sums their bytes."""

    role: str
    tensor: TensorName
    dtype: Text
    shape: Shape
    device: str


class NonFinite(ModelKey, frozen=True):
    """Counts the float tensors that were looked at, and sums those with NaN or an infinity that is no mask."""

    role: str
    tensor: TensorName
    pipeline: Model


class Padding(ModelKey, frozen=True):
    """Counts the elements of an input that a mask or a length goes with, and sums those that are padding."""

    tensor: TensorName
    pipeline: Model


class Answers(ModelKey, frozen=True):
    """Counts clients' requests by their answers' `values`: finite, faulty, or unseen."""

    values: str


class Hops(Key, frozen=True):
    """Counts tensors that crossed an edge, and sums their bytes."""

    source: Model
    target: Model
    ensemble: OptionalModel
    direction: str
    tensor: TensorName
    dtype: Text
    shape: Shape
    from_device: str | None
    device: str


class Copies(ModelKey, frozen=True):
    """Counts copies, and sums their bytes."""

    direction: str
    evidence: str
    tensor: OptionalTensorName
    # The edge for which it was made.
    source: OptionalModel = None
    target: OptionalModel = None


class CopyTime(HistogramKey, frozen=True):
    """Of measured copies."""

    direction: str
    tensor: OptionalTensorName
    source: OptionalModel = None
    target: OptionalModel = None


class RoundTrips(ModelKey, frozen=True):
    """Counts round trips, and sums their bytes. `source` and `target` are the edge on which they are shown."""

    cause: str
    tensor: OptionalTensorName
    source: OptionalModel
    target: Model


class PoolFallbacks(ModelKey, frozen=True):
    """Counts GPU tensors that a full pool put on the CPU."""


class EntryLatency(HistogramKey, frozen=True):
    """Of whole requests, under the model that the client called."""

    tapped: bool = False


class EntryRoundTrips(ModelKey, frozen=True):
    """Counts traces, and sums their round trips."""


class EntryHostBytes(ModelKey, frozen=True):
    """Counts host copies of unknown size, and sums the bytes of the others."""


class EntryCopyTime(ModelKey, frozen=True):
    """Counts host copies of unknown duration, and sums the nanoseconds of the others."""


class Outlines(ModelKey, frozen=True):
    """Counts the clients' requests that the keys of steps and wires stand for, and sums their nanoseconds."""


class Steps(ModelKey, frozen=True):
    """Counts those that had this step, and sums its runs. `part`, `before` and `path` are a `places.Place`."""

    part: Model
    before: OptionalModel
    column: int
    at_once: bool
    on_gpu: bool
    path: Path = ()


class StepTime(ModelKey, frozen=True):
    """Sums one model's nanoseconds on their critical paths, in one phase of one step."""

    part: Model
    phase: str = ""
    step: OptionalModel = None  # not `part` where a caller is charged for Triton's handling of its call
    before: OptionalModel = None
    path: Path = ()


class StepErrors(ModelKey, frozen=True):
    """Counts the errors that began in one step, and sums those that were recorded."""

    part: Model
    before: OptionalModel
    path: Path


class Wires(ModelKey, frozen=True):
    """Counts tensors that went from one step to another, and sums their bytes."""

    source: OptionalModel
    source_before: OptionalModel
    target: OptionalModel
    target_before: OptionalModel
    tensor: TensorName
    made_on: str
    carried_on: str
    taken_on: str
    round_trip: bool
    source_path: Path = ()
    target_path: Path = ()
    taken_as: OptionalTensorName = None
    certainty: str = "possible"
    dtype: Annotated[str | None, "text"] = None
    shape: Shape = OTHER


class WireCopies(Wires, frozen=True):
    """Counts those whose copies to or from the host were timed, and sums their nanoseconds."""


class StepTrips(ModelKey, frozen=True):
    """Counts round trips that return to a GPU at one step, and sums their bytes. `blamed` is where the fix lies."""

    part: Model
    before: OptionalModel
    inside: bool
    blamed: Model
    cause: str
    tensor: OptionalTensorName
    line: Line
    path: Path = ()


class FoundIn(ModelKey, frozen=True, cache_hash=True):
    """Counts the recorded requests to one pipeline in which a rule noted what `Occurrences` has under these labels."""

    rule: str
    tensor: OptionalTensorName
    line: Line
    variant: Variant
    pipeline: Model


class Occurrences(ModelKey, frozen=True, cache_hash=True):
    """Counts the requests in which a rule noted one thing, and sums the traces that showed it.

    With a `measure`, it is one bucket of that measure's histogram instead.
    """

    rule: str
    tensor: OptionalTensorName
    line: Line
    variant: Variant
    measure: str | None = None
    bucket: int = 0
