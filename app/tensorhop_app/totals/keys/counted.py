"""The keys of what is counted or read in full, whatever the sample rate."""

from tensorhop_app.totals.keys.base import (
    HistogramKey,
    Key,
    Model,
    ModelKey,
    Size,
    Text,
)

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


class ProcessCpu(ModelKey, frozen=True):
    """Sums the seconds of CPU that the model's stubs took. The model "" is tritonserver itself."""


class ProcessMemory(ModelKey, frozen=True):
    """Sums their resident bytes, times seconds."""


# From Triton's statistics.


class TritonRequests(ModelKey, frozen=True):
    """Counts requests, and sums those that failed."""


class TritonQueue(ModelKey, frozen=True):
    """Counts requests that succeeded, and sums their nanoseconds in the queue."""


class TritonBatches(ModelKey, frozen=True):
    """Counts executions with so many items, and with the tap sums their nanoseconds."""

    size: Size
