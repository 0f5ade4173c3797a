"""A trace as it is stored: what its witnesses sent, and how that was joined. It is analysed again when it is read.

Few stored traces are ever opened, and rendering one costs more than all the rest of its ingest.
"""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.served import Enriched, build_served_trace
from tensorhop_app.analysis.trace import Ahead, Edge, Node, Observed, Trace, hop_between
from tensorhop_app.analysis.tree import observed_node
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.one_request import Cited, cited_by, configs_of
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api
from tensorhop_app.model.tap import Tree
from tensorhop_app.model.wire import Config, MeasuredCopy, Process, Span, Tensor

# Nodes, calls, tensors and processes are named by their places in their lists.
_Seen = tuple[Span, int]


class _Assumed(Struct):
    """Unchecked, since what follows from a config need not keep to the limits of a batch."""

    model: str
    start_ns: int
    end_ns: int
    tensors: list[dict[str, Any]]


class _Place(Struct, omit_defaults=True):
    parent: int | None = None
    call: int | None = None
    ensemble: str | None = None
    join: str | None = None
    counted: bool = True


class _Joined(Struct, tag="mixins"):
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
    hops: list[tuple[int, int, int, int, Edge]]
    server_copies: dict[int, list[tuple[int | None, MeasuredCopy]]]


class _Tapped(Struct, tag="tap"):
    tree: Tree
    spans: dict[str, list[_Seen]]


class Witnessed(Struct):
    form: Literal[2]
    source: str
    received_ns: int
    request: _Joined | _Tapped
    processes: list[Process]
    configs: dict[str, Config]
    cited: Cited
    ahead: dict[int, list[Ahead]]


class _Form(Struct):
    form: int = 1


def witnessed(finished: Finished) -> Witnessed:
    trace, catalog, enriched = finished.trace, finished.source.catalog, finished.enriched
    processes = {id(node.process): node.process for node in trace.observed if node.process}
    numbers = {key: number for number, key in enumerate(processes)}
    places: dict[Node | None, int] = {node: place for place, node in enumerate(trace.nodes)}
    request: _Joined | _Tapped
    if enriched is None:
        request = _joined(finished, [(node.span, numbers[id(node.process)]) for node in trace.observed], places)
    else:
        spans = {key: [(span, numbers[id(process)]) for span, process in some] for key, some in enriched.spans.items()}
        request = _Tapped(enriched.tree, spans)
    return Witnessed(
        form=2,
        source=finished.source.name,
        received_ns=finished.received_ns,
        request=request,
        processes=list(processes.values()),
        configs=configs_of(trace, catalog),
        cited=cited_by([node.span for node in trace.observed], catalog),
        ahead={places[node]: batches for node, batches in trace.ahead.items()},
    )


def read_stored(document: bytes) -> Finished | api.Trace | None:
    """A store of version 1 holds only the API's answer. None for a form that this release does not know."""
    try:
        if msgspec.json.decode(document, type=_Form).form == 1:
            return msgspec.json.decode(document, type=api.Trace)
        stored = msgspec.json.decode(document, type=Witnessed)
    except msgspec.DecodeError:
        return None
    cited, request = stored.cited, stored.request
    catalog = Catalog(stored.configs, code=cited.code, ways=cited.ways, rewrites=cited.rewrites)
    enriched = server_copies = None
    if isinstance(request, _Tapped):
        spans = {key: [Observed(span, stored.processes[n]) for span, n in some] for key, some in request.spans.items()}
        trace = build_served_trace(enriched := Enriched(request.tree, spans), catalog)
    else:
        trace = _trace_of(request, stored)
        server_copies = {trace.nodes[place]: copies for place, copies in request.server_copies.items()}
    trace.ahead = {trace.nodes[place]: batches for place, batches in stored.ahead.items()}
    source, trace = SourceRecord(stored.source, "live", catalog=catalog), follow_data(trace, catalog, server_copies)
    return Finished(source, trace, stored.received_ns, [], False, enriched, server_copies)


def _joined(finished: Finished, observed: list[_Seen], places: dict[Node | None, int]) -> _Joined:
    trace = finished.trace
    calls = {id(call): place for node in trace.observed for place, call in enumerate(node.span.calls)}
    return _Joined(
        id=trace.id,
        model=trace.model,
        weight=trace.weight,
        start_ns=trace.start_ns,
        end_ns=trace.end_ns,
        incomplete=trace.incomplete,
        gpu=trace.gpu,
        observed=observed,
        assumed=[
            _Assumed(node.model, node.span.start_ns, node.span.end_ns, msgspec.to_builtins(node.span.tensors))
            for node in trace.nodes[len(observed) :]
        ],
        places=[
            _Place(places.get(node.parent), calls.get(id(node.call)), node.ensemble, node.join, node.counted)
            for node in trace.nodes
        ],
        hops=[(places[h.sender], h.sent_index, places[h.receiver], h.received_index, h.edge) for h in trace.hops],
        server_copies={places[node]: list(copies) for node, copies in (finished.server_copies or {}).items()},
    )


def _trace_of(joined: _Joined, stored: Witnessed) -> Trace:
    observed = [observed_node(span, stored.processes[number]) for span, number in joined.observed]
    nodes = observed + [_assumed_node(assumed, stored.configs.get(assumed.model)) for assumed in joined.assumed]
    for node, place in zip(nodes, joined.places, strict=True):
        node.ensemble, node.join, node.counted = place.ensemble, place.join, place.counted
        if place.parent is not None:
            node.parent = nodes[place.parent]
            node.call = None if place.call is None else node.parent.span.calls[place.call]
    hops = [hop_between(nodes[a], sent, nodes[b], received, edge) for a, sent, b, received, edge in joined.hops]
    trace = Trace(joined.id, joined.model, nodes, hops, joined.weight, joined.start_ns, joined.end_ns)
    trace.incomplete, trace.gpu, trace.observed = joined.incomplete, joined.gpu, observed
    return trace


def _assumed_node(assumed: _Assumed, config: Config | None) -> Node:
    tensors = tuple(Tensor(shape=tuple(fields.pop("shape")), **fields) for fields in assumed.tensors)
    return Node(assumed.model, Span("", "", assumed.start_ns, assumed.end_ns, tensors=tensors), None, config)
