"""A trace as it is kept: what its witnesses sent, and how that was joined. It is analysed again when it is read.

Few traces are ever opened. Thousands of them as objects would also scatter the heap, which slows all of ingest.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw, Struct, json

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.served import Enriched, build_served_trace
from tensorhop_app.analysis.trace import Ahead, Edge, Node, Observed, Trace, hop_between
from tensorhop_app.analysis.tree import observed_node
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model.decoding import decode_span
from tensorhop_app.model.tap import Tree
from tensorhop_app.model.wire import Config, MeasuredCopy, Process, Span, Tensor

# Nodes, calls, tensors and processes are named by their places in their lists.
_Seen = tuple[Raw, int]  # a span, and its process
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
    # These two lists, of `_Place` and `_Hop`, are encoded once for each pattern.
    places: Raw
    hops: Raw
    server_copies: list[Sequence[tuple[int | None, MeasuredCopy]]]  # of each node


class _Tapped(Struct, tag="tap", gc=False):
    tree: Tree
    spans: dict[str, list[_Seen]]
    ahead: dict[int, list[Ahead]]


class Packed(Struct, gc=False):
    """Processes and configs stay objects, since many traces share them."""

    request: Raw  # `_Joined` or `_Tapped`
    processes: list[Process]
    configs: dict[str, Config]  # at least of the models that did not send their own


_encode = json.Encoder().encode
_decode_request = json.Decoder(_Joined | _Tapped).decode
_decode_places = json.Decoder(list[_Place]).decode
_decode_hops = json.Decoder(list[_Hop]).decode


def pack(finished: Finished) -> Packed:
    trace, enriched = finished.trace, finished.enriched
    numbers: dict[int, int] = {}
    processes: list[Process] = []
    configs: dict[str, Config] = {}
    senders: list[int] = []
    for node in trace.nodes:
        process = node.process
        if process is not None:
            senders.append(number := numbers.setdefault(id(process), len(processes)))
            if number == len(processes):
                processes.append(process)
        elif node.config is not None:
            configs[node.model] = node.config
    if enriched is None:
        sent = trace.json or [Raw(_encode(node.span)) for node in trace.observed]
        return Packed(Raw(_encode(_joined(finished, list(zip(sent, senders, strict=True))))), processes, configs)
    spans = {
        key: [(one.json or Raw(_encode(one.span)), numbers[id(one.process)]) for one in some]
        for key, some in enriched.spans.items()
    }
    ahead = {place: trace.ahead[node] for place, node in enumerate(trace.nodes) if node in trace.ahead}
    return Packed(Raw(_encode(_Tapped(enriched.tree, spans, ahead))), processes, configs)


def analysed(packed: Packed, source: SourceRecord, received_ns: int) -> Finished:
    request = _decode_request(packed.request)
    enriched = server_copies = None
    if isinstance(request, _Tapped):
        spans = {key: _observed(some, packed) for key, some in request.spans.items()}
        trace = build_served_trace(enriched := Enriched(request.tree, spans), Catalog(packed.configs))
        trace.ahead = {trace.nodes[place]: batches for place, batches in request.ahead.items()}
    else:
        trace = _trace_of(request, packed)
        server_copies = {node: own for node, own in zip(trace.nodes, request.server_copies, strict=False) if own}
    trace = follow_data(trace, source.catalog, server_copies)
    return Finished(source, trace, received_ns, [], False, enriched, server_copies)


def _observed(spans: list[_Seen], packed: Packed) -> list[Observed]:
    return [Observed(decode_span(span), packed.processes[number]) for span, number in spans]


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
def _joins(trace: Trace) -> tuple[Raw, Raw]:
    at: dict[Node | None, int] = {node: place for place, node in enumerate(trace.nodes)}
    calls = {id(call): place for node in trace.observed for place, call in enumerate(node.span.calls)}
    places = [_Place(at.get(n.parent), calls.get(id(n.call)), n.ensemble, n.join, n.counted) for n in trace.nodes]
    hops = [(at[hop.sender], hop.sent_index, at[hop.receiver], hop.received_index, hop.edge) for hop in trace.hops]
    return Raw(_encode(places)), Raw(_encode(hops))


def _trace_of(joined: _Joined, packed: Packed) -> Trace:
    observed = list(map(observed_node, _observed(joined.observed, packed)))
    nodes = observed + [_assumed_node(assumed, packed.configs.get(assumed.model)) for assumed in joined.assumed]
    for node, place in zip(nodes, _decode_places(joined.places), strict=True):
        node.ensemble, node.join, node.counted = place.ensemble, place.join, place.counted
        if place.parent is not None:
            node.parent = nodes[place.parent]
            node.call = None if place.call is None else node.parent.span.calls[place.call]
    hops = [
        hop_between(nodes[a], index, nodes[b], other, edge) for a, index, b, other, edge in _decode_hops(joined.hops)
    ]
    trace = Trace(joined.id, joined.model, nodes, hops, joined.weight, joined.start_ns, joined.end_ns)
    trace.incomplete, trace.gpu, trace.observed = joined.incomplete, joined.gpu, observed
    return trace


def _assumed_node(assumed: _Assumed, config: Config | None) -> Node:
    tensors = tuple(Tensor(shape=tuple(fields.pop("shape")), **fields) for fields in assumed.tensors)
    return Node(assumed.model, Span("", "", assumed.start_ns, assumed.end_ns, tensors=tensors), None, config)
