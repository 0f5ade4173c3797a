"""The keys of what comes from traces, weighted by the sample rate."""

from tensorhop_app.totals.keys.base import (
    HistogramKey,
    Key,
    Line,
    Model,
    ModelKey,
    OptionalModel,
    OptionalTensorName,
    Revision,
    SampledLine,
    Shape,
    Size,
    TensorName,
    Text,
    Variant,
)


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
