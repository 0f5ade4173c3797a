"""A request as the analysis sees it."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

from msgspec import Struct

from tensorhop_app.analysis.tree import Ahead, Tree
from tensorhop_app.structs.fields import Certainty
from tensorhop_app.structs.tap import ServedRequest
from tensorhop_app.structs.wire import Call, Config, Links, MeasuredCopy, Note, Process, Tensor, WireSpan

Witness = Literal["tap", "mixin", "probe"]
Cause = Literal[
    "forced_cpu_input", "preferred_memory", "model_code", "cpu_step", "cpu_operation", "cpu_output", "pool_fallback"
]
_ERROR, _START = attrgetter("span.error"), attrgetter("start_ns")


class Entity(Struct, eq=False, gc=False):
    """Compared by identity. Dozens are made for each request, and a Struct is much the quickest to make.

    The garbage collector does not see these, so none may be part of a cycle.
    """


class Usual(NamedTuple):
    """The medians of a model's latest requests."""

    work_ns: int
    batch_size: int
    bytes: int
    follows_a_slow_one: bool


def waits_of(call: Call) -> Sequence[tuple[int, int]]:
    return ((call.start_ns, call.end_ns or call.start_ns),) if call.waits is None else call.waits


def _calling_ns(span: WireSpan) -> int:
    total, covered_ns = 0, span.start_ns
    waits: list[tuple[int, int]] = []
    for call in span.calls:
        waits += waits_of(call)
    waits.sort()
    # This runs for every caller, and `min` and `max` would double its cost.
    for start_ns, end_ns in waits:
        end_ns = end_ns if end_ns < span.end_ns else span.end_ns
        if end_ns > covered_ns:
            total += end_ns - (start_ns if start_ns > covered_ns else covered_ns)
            covered_ns = end_ns
    return total


class Copy(Entity):
    direction: str
    bytes: int | None
    from_device: str
    to_device: str
    by: str
    tensor: str | None = None
    line: str | None = None
    measured: MeasuredCopy | None = None
    inferred_from: Note | Tensor | None = None  # if it was not measured
    source: int | None = None
    target: int | None = None
    flow: int | None = None
    constant: bool = False
    round_trip: bool = False
    links: Links = None
    rewrites: tuple[str, ...] = ()
    position: tuple[str, int] | None = None  # how its span's links name it

    @property
    def start_ns(self) -> int:
        if self.measured is not None:
            return self.measured.start_ns
        assert self.inferred_from is not None
        return self.inferred_from.at_ns

    @property
    def library(self) -> str | None:
        return self.measured.library if self.measured else None

    @property
    def evidence(self) -> str:
        return "measured" if self.measured else "inferred"

    @property
    def wall_ns(self) -> int | None:
        """A helper's time, where the probe was not there."""
        note = self.inferred_from
        return max(0, note.end_ns - note.at_ns) if isinstance(note, Note) else None

    @property
    def asked_ns(self) -> int:
        return self.measured.asked_ns if self.measured else self.start_ns

    @property
    def blocking_ns(self) -> int | None:
        """How long the call that asked for it took."""
        if self.measured is None or self.measured.returned_ns is None:
            return self.wall_ns
        return max(0, self.measured.returned_ns - self.measured.asked_ns)

    @property
    def end_ns(self) -> int:
        return self.start_ns + ((self.measured.duration_ns if self.measured else self.wall_ns) or 0)


class TraceNode(Entity, gc=True):  # A wrong batch can make nodes each other's parents.
    """One request in one model. Without a witness it is assumed, from its neighbours' spans and its config."""

    model: str
    span: WireSpan
    process: Process | None  # where the mixin is a witness
    config: Config | None
    witnesses: tuple[Witness, ...] = ()
    # Where the tap is a witness. `span` then has the mixin's times, if it is one too.
    served: ServedRequest | None = None
    ensemble: str | None = None
    join: str | None = None
    counted: bool = True  # False for an assumed request that another trace accounts for
    ahead: tuple[Ahead, ...] = ()
    parent: "TraceNode | None" = None
    call: Call | None = None
    position: int | None = None  # among the declared steps of its ensemble
    known_calling_ns: int | None = None

    @property
    def reported(self) -> bool:
        """Whether its times and tensors were seen, and not assumed."""
        return bool(self.witnesses)

    @property
    def is_unjoined(self) -> bool:
        """Whether it stands for a BLS call that went without context, so that the callee's spans are elsewhere."""
        call = self.call
        if call is None or self.counted or self.ensemble is not None:
            return False
        return not (call.expected_spans or call.error or call.cached)

    @property
    def never_ran(self) -> bool:
        """Whether it stands for a BLS call that would have given a span, had it reached its model."""
        call = self.call
        if call is None or self.reported or self.ensemble is not None:
            return False
        return bool(call.expected_spans and (call.error or call.cached))

    @property
    def error(self) -> str | None:
        """The mixin's words, which lack Triton's wrapping, or else the tap's."""
        return self.span.error or (self.served.error if self.served else None)

    @property
    def version(self) -> str:
        return self.process.version if self.process else self.served.version if self.served else ""

    @property
    def duration_ns(self) -> int:
        return self.span.end_ns - self.span.start_ns

    @property
    def calling_ns(self) -> int:
        """Time spent waiting for the BLS calls in its span, which may overlap."""
        if self.known_calling_ns is None:
            self.known_calling_ns = _calling_ns(self.span)
        return self.known_calling_ns

    @property
    def body(self) -> tuple[int, int]:
        """When the model's own code began and ended. Around that, Triton handles its inputs and outputs."""
        span, served = self.span, self.served
        execution = served.execution if served else None
        if served is None or execution is None:
            return span.start_ns, span.end_ns
        start_ns, end_ns = served.start_ns, served.end_ns
        if execution.times > 1:
            return start_ns, end_ns
        if self.process is not None:
            return min(max(start_ns, span.start_ns), end_ns), max(min(end_ns, span.end_ns), start_ns)
        # A stream outlasts the phases that its backend reports.
        if served.first_response_ns or not start_ns <= execution.input_end_ns <= execution.output_start_ns:
            return start_ns, end_ns
        return min(execution.input_end_ns, end_ns), min(execution.output_start_ns, end_ns)

    @property
    def work_ns(self) -> int | None:
        """The time of its whole batch outside BLS calls. None if those calls may be listed with another request."""
        span = self.span
        start_ns, end_ns = (span.start_ns, span.end_ns) if self.served is None else self.body
        if span.batch is not None:
            return max(0, end_ns - start_ns - span.batch.calling_ns)
        if span.batch_size > 1 and not self.is_compiled and (span.batch_index or self.process is not None):
            return None
        return max(0, end_ns - start_ns - self.calling_ns) if span.calls else end_ns - start_ns

    @property
    def queue_ns(self) -> int:
        """0 unless the tap is a witness."""
        return self.served.start_ns - self.served.arrived_ns if self.served else 0

    @property
    def held_ns(self) -> int:
        """The end of its time in the queue, in which its instance was free but one of Triton's schedulers held it."""
        served, config = self.served, self.config
        if served is None or served.execution is None or config is None or not (config.queue_delay_us or config.holder):
            return 0
        return max(0, served.start_ns - max(served.arrived_ns, served.execution.idle_since_ns))

    @property
    def ran(self) -> bool:
        """Whether it is known to have run in an instance, unlike an ensemble or a request that was refused."""
        return self.witnesses != () if self.served is None else self.served.execution is not None

    @property
    def is_compiled(self) -> bool:
        """Whether the tap saw it run in a backend other than Python's."""
        return self.served is not None and self.ran and self.config is not None and not self.config.is_python

    @property
    def on_gpu(self) -> bool:
        if self.served is not None:
            return self.served.execution is not None and self.served.execution.kind == "GPU"
        return (self.process.kind if self.process else self.config and self.config.kind) == "GPU"


WorkTimes = dict[TraceNode, int]  # of the nodes that ran, where that time is known


class Edge(Struct, frozen=True, array_like=True, gc=False):
    source: str
    target: str
    ensemble: str | None = None


class Hop(Entity):
    """One tensor, as its sender and its receiver had it."""

    sender: TraceNode
    sent_index: int
    sent: Tensor
    receiver: TraceNode
    received_index: int
    received: Tensor
    edge: Edge
    call: Call | None  # the BLS call whose response this is


def hop_between(sender: TraceNode, sent_index: int, receiver: TraceNode, received_index: int, edge: Edge) -> Hop:
    received = receiver.span.tensors[received_index]
    call = None if received.call is None else receiver.span.calls[received.call]
    return Hop(sender, sent_index, sender.span.tensors[sent_index], receiver, received_index, received, edge, call)


class Download(Entity):
    """Data that left a GPU: on an edge, or inside `node`."""

    cause: Cause
    node: TraceNode
    tensor: str | None
    bytes: int | None
    flow: int
    copy: Copy | None
    hop: Hop | None = None

    @property
    def start_ns(self) -> int:
        copy = self.copy
        if self.hop is not None and (copy is None or copy.measured is None):
            return self.hop.sent.at_ns
        assert copy is not None
        return copy.start_ns


class RoundTrip(Entity):
    cause: Cause
    download: Download
    upload: Copy
    uploader: TraceNode
    host_hops: tuple[Hop, ...]  # the edges that the data crossed on the host, after its download
    certainty: Certainty
    steers: bool  # the download only chose what was uploaded
    ways: tuple[str, ...]  # through each model's code
    start: str | None = None  # the first way's
    more_downloads: list[Download] = []  # that came back in the same upload
    more_uploads: list[Copy] = []  # of the same downloads
    carriers: list[Hop] = []  # every edge that the data crossed on the host, on its way back or not
    saving_ns: int | None = None
    saving_is_upper_bound: bool = False

    @property
    def downloads(self) -> list[Download]:
        """All that its line made, as in a loop."""
        if not self.more_downloads:
            return [self.download]
        line = self.download.copy and self.download.copy.line
        return [
            self.download,
            *(other for other in self.more_downloads if line and other.copy and other.copy.line == line),
        ]

    @property
    def bytes(self) -> int | None:
        if not self.more_downloads:
            return self.download.bytes
        return self.download.bytes and sum(download.bytes or 0 for download in self.downloads)

    @property
    def start_ns(self) -> int:
        if not self.more_downloads:
            return self.download.start_ns
        return min(download.start_ns for download in self.downloads)

    @property
    def end_ns(self) -> int:
        if not self.more_uploads:
            return self.upload.end_ns
        return max(upload.end_ns for upload in (self.upload, *self.more_uploads))

    @property
    def model(self) -> str:
        """Where the fix lies."""
        return self.download.node.model

    @property
    def line(self) -> str | None:
        download = self.download
        if download.hop is None:
            return download.copy.line if download.copy else None
        if download.hop.call is not None:
            return download.hop.call.preferred_line or download.hop.call.line
        reads = (note.line for note in download.node.span.notes if note.line and note.tensor == download.tensor)
        return next(reads, self.upload.line if self.uploader is download.node else None)


class Memo(dict[object, object]):
    """What each `per_pattern` function gave for one pattern. Only that decorator looks inside."""


class Trace(Entity):
    tree: Tree  # that it was built from
    id: str
    model: str
    nodes: list[TraceNode]  # one for each of the tree's branches
    hops: list[Hop]
    weight: float
    start_ns: int
    end_ns: int
    incomplete: bool = False
    gpu: bool = False  # whether anything in it touched a GPU
    observed: list[TraceNode] = []
    makers: dict[tuple[TraceNode, int], tuple[TraceNode, int]] = {}  # the step's output that each of an ensemble's is
    # What earlier requests tell about this one.
    outliers: dict[TraceNode, Usual] = {}  # those whose own work took far longer than is usual
    # These are empty until the data has been followed.
    copies: dict[TraceNode, list[Copy]] = {}
    flows: dict[TraceNode, dict[int, int]] = {}  # by each tensor's index
    round_trips: list[RoundTrip] = []
    possible_round_trips: list[RoundTrip] = []
    fallbacks: list[Hop] = []
    memo: Memo | None = None
    repeats: bool = False  # a known pattern, with whose other traces it shares the `memo`

    def copies_in(self, node: TraceNode) -> Sequence[Copy]:
        """By their start."""
        return sorted(self.copies.get(node, ()), key=_START)

    def arrivals(self) -> dict[tuple[TraceNode, int], Hop]:
        """The hops, by their receiver and the tensor's index in its span."""
        return {(hop.receiver, hop.received_index): hop for hop in self.hops}

    def work_times(self) -> WorkTimes:
        return {node: work_ns for node in self.observed if node.ran and (work_ns := node.work_ns) is not None}

    @property
    def error(self) -> str | None:
        """The one that the client got. A callee's error is not the request's unless its callers pass it on."""
        if self.nodes[0].served is not None:
            return self.nodes[0].served.error
        if not any(map(_ERROR, self.observed)):
            return None
        tops = [node for node in self.observed if node.parent is None]
        # An ensemble's steps are all entries. A piece of a request has none.
        entries = [node for node in tops if node.span.call_id is None] or tops
        return next((node.span.error for node in entries if node.span.error), None)
