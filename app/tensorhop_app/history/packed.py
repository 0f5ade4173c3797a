"""A trace as it is kept: what its witnesses sent, and how that was joined. It is analysed again when it is read.

Few traces are ever opened. Thousands of them as objects would also scatter the heap, which slows all of ingest.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.served import Enriched, build_served_trace
from tensorhop_app.analysis.trace import Ahead, Edge, Node, Observed, Trace, hop_between
from tensorhop_app.analysis.tree import observed_node
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model.compact import compact, expanded
from tensorhop_app.model.tap import Tree
from tensorhop_app.model.wire import Config, MeasuredCopy, Process, Span, Tensor

# Nodes, calls, tensors and processes are named by their places in their lists.
_Seen = tuple[Span, int]
_Hop = tuple[int, int, int, int, Edge]


class _Assumed(Struct, gc=False):
    model: str
    start_ns: int
    end_ns: int
    tensors: Sequence[Any]  # unchecked, since what follows from a config need not keep to the limits of a batch


class _Place(Struct, omit_defaults=True, gc=False):
    parent: int | None = None
    call: int | None = None
    ensemble: str | None = None
    join: str | None = None
    counted: bool = True


class _Joined(Struct, tag="mixins", gc=False):
    """Without a tap, the joins rest on what the service knew at the time, so they cannot be made again."""

    id: str
    model: str
    weight: float
    start_ns: int
    end_ns: int
    incomplete: bool
    gpu: bool
    observed: list[_Seen]
    assumed: list[_Assumed]
    places: list[_Place]
    hops: list[_Hop]
    server_copies: list[Sequence[tuple[int | None, MeasuredCopy]]]  # of each node


class _Tapped(Struct, tag="tap", gc=False):
    tree: Tree
    spans: dict[str, list[_Seen]]
    ahead: dict[int, list[Ahead]]


class Sent(Struct, gc=False):
    request: _Joined | _Tapped
    processes: list[Process]
    configs: dict[str, Config]  # at least of the models that did not send their own


class Packed(Struct, gc=False):
    """`Sent`, in little memory. Processes and configs stay objects, since many traces share them."""

    request: bytes
    processes: list[Process]
    configs: dict[str, Config]


def pack(sent: Sent) -> Packed:
    return Packed(compact(sent.request), sent.processes, sent.configs)


def unpack(packed: Packed) -> Sent:
    return Sent(expanded(packed.request, _Joined | _Tapped), packed.processes, packed.configs)


def sent_of(finished: Finished) -> Sent:
    trace, enriched = finished.trace, finished.enriched
    numbers: dict[int, int] = {}
    processes: list[Process] = []
    configs: dict[str, Config] = {}
    observed: list[_Seen] = []
    for node in trace.nodes:
        process = node.process
        if process is not None:
            number = numbers.setdefault(id(process), len(processes))
            if number == len(processes):
                processes.append(process)
            observed.append((node.span, number))
        elif node.config is not None:
            configs[node.model] = node.config
    if enriched is None:
        return Sent(_joined(finished, observed), processes, configs)
    spans = {key: [(one.span, numbers[id(one.process)]) for one in some] for key, some in enriched.spans.items()}
    ahead = {place: trace.ahead[node] for place, node in enumerate(trace.nodes) if node in trace.ahead}
    return Sent(_Tapped(enriched.tree, spans, ahead), processes, configs)


def analysed(sent: Sent, source: SourceRecord, received_ns: int) -> Finished:
    request, processes = sent.request, sent.processes
    enriched = server_copies = None
    if isinstance(request, _Tapped):
        spans = {key: [Observed(span, processes[n]) for span, n in some] for key, some in request.spans.items()}
        trace = build_served_trace(enriched := Enriched(request.tree, spans), Catalog(sent.configs))
        trace.ahead = {trace.nodes[place]: batches for place, batches in request.ahead.items()}
    else:
        trace = _trace_of(request, sent)
        server_copies = {node: own for node, own in zip(trace.nodes, request.server_copies, strict=False) if own}
    trace = follow_data(trace, source.catalog, server_copies)
    return Finished(source, trace, received_ns, [], False, enriched, server_copies)


def _joined(finished: Finished, observed: list[_Seen]) -> _Joined:
    trace, copies = finished.trace, finished.server_copies
    assumed = [
        _Assumed(node.model, node.span.start_ns, node.span.end_ns, node.span.tensors)
        for node in trace.nodes[len(observed) :]
    ]
    return _Joined(
        trace.id, trace.model, trace.weight, trace.start_ns, trace.end_ns, trace.incomplete, trace.gpu,
        observed, assumed, *_joins(trace), [copies.get(node, ()) for node in trace.nodes] if copies else [],
    )  # fmt: skip


@per_pattern
def _joins(trace: Trace) -> tuple[list[_Place], list[_Hop]]:
    places: dict[Node | None, int] = {node: place for place, node in enumerate(trace.nodes)}
    calls = {id(call): place for node in trace.observed for place, call in enumerate(node.span.calls)}
    return (
        [_Place(places.get(n.parent), calls.get(id(n.call)), n.ensemble, n.join, n.counted) for n in trace.nodes],
        [(places[h.sender], h.sent_index, places[h.receiver], h.received_index, h.edge) for h in trace.hops],
    )


def _trace_of(joined: _Joined, sent: Sent) -> Trace:
    observed = [observed_node(span, sent.processes[number]) for span, number in joined.observed]
    nodes = observed + [_assumed_node(assumed, sent.configs.get(assumed.model)) for assumed in joined.assumed]
    for node, place in zip(nodes, joined.places, strict=True):
        node.ensemble, node.join, node.counted = place.ensemble, place.join, place.counted
        if place.parent is not None:
            node.parent = nodes[place.parent]
            node.call = None if place.call is None else node.parent.span.calls[place.call]
    hops = [hop_between(nodes[a], index, nodes[b], other, edge) for a, index, b, other, edge in joined.hops]
    trace = Trace(joined.id, joined.model, nodes, hops, joined.weight, joined.start_ns, joined.end_ns)
    trace.incomplete, trace.gpu, trace.observed = joined.incomplete, joined.gpu, observed
    return trace


def _assumed_node(assumed: _Assumed, config: Config | None) -> Node:
    tensors = tuple(Tensor(shape=tuple(fields.pop("shape")), **fields) for fields in assumed.tensors)
    return Node(assumed.model, Span("", "", assumed.start_ns, assumed.end_ns, tensors=tensors), None, config)
