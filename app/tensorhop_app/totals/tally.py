"""Adds an analysed trace to the totals. This runs for every span, so it is written for speed."""

from collections import defaultdict
from itertools import chain, compress
from operator import attrgetter
from typing import NamedTuple

from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.streams import Pace, pace_of
from tensorhop_app.analysis.trace import Edge, Hop, RoundTrip, Trace, TraceNode
from tensorhop_app.structs.wire import Tensor
from tensorhop_app.totals import keys
from tensorhop_app.totals.health import tally_values
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.sheet import Sheet
from tensorhop_app.totals.sums import ByVersion, Sums
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.totals.unmeasured import tally_unmeasured

_Ends = tuple[str | None, str]
_DURATION = attrgetter("measured.duration_ns")


class _Plan(NamedTuple):
    """`_row_of` follows the sheet's columns. Nodes and columns are named by their places."""

    sheet: Sheet
    ran: list[int]
    timed: list[bool]  # of each copy
    to_or_from_host: list[int]
    has_entry: bool


def tally(trace: Trace, timeline: Timeline, at_ns: int) -> None:
    weight = trace.weight
    if weight == 0:
        return
    if not trace.repeats:
        _tally_data(trace, weight, versions := timeline.at(at_ns))
        plan = _plan_of(trace)
        plan.sheet.add_up([weight], _row_of(trace, plan), versions)
    else:
        plan = _whole_plan(trace)
        timeline.add_row(at_ns, plan.sheet, _row_of(trace, plan), weight)
        versions = timeline.at(at_ns)
    if plan.has_entry and not trace.nodes[0].span.rescheduled:
        first, duration_ns = trace.nodes[0], trace.end_ns - trace.start_ns
        key = keys.EntryLatency(trace.model, bucket_of(duration_ns), first.served is not None)
        versions[first.version][key].add(weight, weight * duration_ns)
    sampled = weight != 1 and bool(trace.id)
    for node in trace.nodes:
        span = node.span
        if weight != 1 or span.batch_size > 1 or span.responses > 1 or span.first_response_ns:
            _tally_unusual(node, trace.nodes[0].served is not None, sampled, weight, versions[node.version])


@per_pattern
def _whole_plan(trace: Trace) -> _Plan:
    plan = _plan_of(trace)
    _tally_data(trace, 1.0, plan.sheet.alike)
    return plan


def _plan_of(trace: Trace) -> _Plan:
    first = trace.nodes[0]
    # A trace whose entry never came has no request to belong to.
    has_entry = bool(trace.id) and first.span.call_id is None and not trace.tree.fragment
    sheet, tapped = Sheet(), first.served is not None
    plan = _Plan(sheet, [], [], [], has_entry)
    for (node, copies), edges in zip(trace.copies.items(), _edges_of_copies(trace), strict=True) if trace.gpu else ():
        model, version = node.model, node.version
        for copy in copies:
            plan.timed.append(node.counted and copy.measured is not None and copy.measured.duration_ns is not None)
            if plan.timed[-1]:
                if copy.direction in ("h2d", "d2h"):
                    plan.to_or_from_host.append(len(sheet.durations))
                labels = (copy.direction, copy.tensor, *edges[copy.tensor])
                sheet.durations.append((version, keys.CopyTime, model, labels))
    for place, node in enumerate(trace.nodes):
        if node.ran:
            model, version = node.model, node.version
            plan.ran.append(place)
            sheet.durations.append((version, keys.Latency, model, (tapped, node.process is not None)))
            sheet.sums.append((version, keys.OwnTime(model)))
            sheet.counts.append((version, keys.Batches(model, 1)))
    if trace.gpu:
        sheet.sums.append((first.version, keys.EntryCopyTime(trace.model)))
    return plan


def _row_of(trace: Trace, plan: _Plan) -> list[float]:
    nodes = trace.nodes
    row: list[float] = list(map(_DURATION, compress(chain.from_iterable(trace.copies.values()), plan.timed)))
    sums: list[float] = []
    alone: list[float] = []
    for place in plan.ran:
        span = nodes[place].span
        duration_ns, size = span.end_ns - span.start_ns, span.batch_size
        row.append(duration_ns)
        if span.batch is not None:
            sums.append((duration_ns - span.batch.calling_ns) / size)
        else:
            # Each of a batch's calls is listed with one request, so this is right in the sum.
            sums.append(duration_ns / size - nodes[place].calling_ns if span.calls else duration_ns / size)
        alone.append(size == 1)
    if trace.gpu:
        sums.append(sum(map(row.__getitem__, plan.to_or_from_host)))
    return row + sums + alone


def _tally_data(trace: Trace, weight: float, versions: ByVersion) -> None:
    of_node = {node: versions[node.version] for node in trace.nodes}
    for node in trace.observed:
        _tally_tensors(node, weight, of_node[node])
        if node.ran:
            of_node[node][keys.OwnTime(node.model)].count += weight
    for hop in trace.hops:
        if hop.receiver.counted or hop.edge.ensemble is None:
            _tally_hop(hop, weight, of_node[hop.sender if hop.call is None else hop.receiver])
    first = trace.nodes[0]
    if trace.model in trace.tree.unseen_ensembles:
        _tally_ensemble_inputs(trace, weight, of_node[first])
    tally_unmeasured(trace, weight, of_node)
    tally_values(trace, weight, of_node)
    if trace.gpu or trace.tree.fragment:
        _tally_copies(trace, weight, of_node)


def _tally_unusual(node: TraceNode, tapped: bool, sampled: bool, weight: float, sums: Sums) -> None:
    """Adds what only some requests have, and a sheet has no column for: sampling, batches and streams."""
    span, model = node.span, node.model
    if sampled:
        sums[keys.Sampled()].count += 1
    if node.ran:
        if weight != 1:
            sums[keys.Unrecorded(model)].count += weight - 1
        if span.batch_size > 1:
            sums[keys.Batches(model, span.batch_size)].count += weight / span.batch_size
        if span.first_response_ns and not tapped:
            first_ns = max(0, span.first_response_ns - span.start_ns)
            sums[keys.UntappedFirstResponse(model, bucket_of(first_ns))].add(weight, weight * first_ns)
    if span.responses > 1 and (pace := pace_of(node)):
        _tally_pace(model, pace, weight, sums)


def _tally_pace(model: str, pace: Pace, weight: float, sums: Sums) -> None:
    by_bucket: dict[int, list[int]] = defaultdict(list)
    for gap_ns in pace.gaps_ns:
        by_bucket[bucket_of(gap_ns)].append(gap_ns)
    for bucket, gaps_ns in by_bucket.items():
        sums[keys.ResponseGap(model, bucket)].add(weight * len(gaps_ns), weight * sum(gaps_ns))
    mean_ns = sum(pace.gaps_ns) / len(pace.gaps_ns)
    sums[keys.LongestGap(model, bucket_of(pace.longest_ns))].add(weight, weight * pace.longest_ns)
    sums[keys.MeanGap(model, bucket_of(mean_ns))].add(weight, weight * mean_ns)


def _tally_tensors(node: TraceNode, weight: float, sums: Sums) -> None:
    model = node.model
    for tensor in node.span.tensors:
        device = tensor.held_on if tensor.held_on and tensor.role == "input" else tensor.device
        cell = sums[keys.Tensors(model, tensor.role, tensor.name, tensor.dtype, tensor.shape, device)]
        cell.count += weight * tensor.count
        cell.sum += weight * tensor.count * (tensor.bytes or 0)


def _tally_hop(hop: Hop, weight: float, sums: Sums) -> None:
    sent, received, edge = hop.sent, hop.received, hop.edge
    _tally_crossing(edge, received.name, sent, received, weight, sums)
    if edge.ensemble is not None and sent.role == "call_input":
        # On its way to the step, it crossed the BLS edge into the ensemble too.
        _tally_crossing(Edge(hop.sender.model, edge.ensemble), sent.name, sent, received, weight, sums)


def _tally_ensemble_inputs(trace: Trace, weight: float, sums: Sums) -> None:
    """Without the tap, nothing sees a client's tensors before the steps that take them."""
    steps = trace.tree.unseen_ensembles[trace.model]
    made = {name for step in steps for name in step.outputs.values()}
    from_client = {(step.model, own) for step in steps for own, name in step.inputs.items() if name not in made}
    for node in trace.nodes:
        for got in node.span.tensors if node.parent is None and node.counted else ():
            if got.role == "input" and (node.model, got.name) in from_client:
                edge = (trace.model, node.model, trace.model)
                key = keys.Hops(*edge, "request", got.name, got.dtype, got.shape, None, got.device)
                sums[key].add(weight * got.count, weight * got.count * (got.bytes or 0))


def _tally_crossing(edge: Edge, name: str, sent: Tensor, received: Tensor, weight: float, sums: Sums) -> None:
    direction = "request" if received.call is None else "response"
    source, target, ensemble = edge.source, edge.target, edge.ensemble
    key = keys.Hops(
        source, target, ensemble, direction, name, received.dtype, received.shape, sent.device, received.device
    )
    cell = sums[key]
    cell.count += weight * received.count
    cell.sum += weight * received.count * (received.bytes or 0)


def _tally_copies(trace: Trace, weight: float, of_node: dict[TraceNode, Sums]) -> None:
    sums = of_node[trace.nodes[0]]
    host_bytes, copy_time = sums[keys.EntryHostBytes(trace.model)], sums[keys.EntryCopyTime(trace.model)]
    untimed = False
    for node, edges in zip(trace.nodes, _edges_of_copies(trace), strict=True):
        if node.served is not None and node.is_compiled and node.on_gpu and "probe" not in node.witnesses:
            # Its copies for a client, and those inside it, cannot be inferred.
            host_bytes.count += weight
            copy_time.count += weight
        own = of_node[node]
        for copy in trace.copies.get(node, ()) if node.counted else ():
            seen, direction, size = copy.measured, copy.direction, weight * (copy.bytes or 0)
            edge = edges[copy.tensor]
            cell = own[keys.Copies(node.model, direction, "measured" if seen else "inferred", copy.tensor, *edge)]
            cell.count += weight
            cell.sum += size
            if direction in ("h2d", "d2h"):
                host_bytes.count += weight * (copy.bytes is None)
                host_bytes.sum += size
                copy_time.count += weight * (seen is None)
                untimed |= seen is not None and seen.duration_ns is None
    copy_time.count += weight * untimed
    cell = sums[keys.EntryRoundTrips(trace.model)]
    cell.count += weight
    cell.sum += weight * len(trace.round_trips)
    for trip in trace.round_trips:
        own = of_node[trip.download.node]
        cell = own[keys.RoundTrips(trip.model, trip.cause, trip.download.tensor, *_edge_of(trip, trace))]
        cell.count += weight
        cell.sum += weight * (trip.bytes or 0)
    for hop in trace.fallbacks:
        of_node[hop.receiver][keys.PoolFallbacks(hop.receiver.model)].count += weight


def _edge_of(trip: RoundTrip, trace: Trace) -> _Ends:
    """The edge on which the data left the GPU, or the one into the model where it did."""
    node = trip.download.node
    into = (hop for hop in trace.hops if hop.receiver is node and hop.call is None)
    hop = trip.download.hop or next(into, None)
    return _edge_into(node) if hop is None else (hop.edge.source, hop.edge.target)


@per_pattern
def _edges_of_copies(trace: Trace) -> list[dict[str | None, _Ends]]:
    """For each node, by the name of a copy's tensor: the edge on which it got that tensor, or else sent it."""
    edges: dict[tuple[TraceNode, str | None], _Ends] = {}
    for hop in trace.hops:
        ends = hop.edge.source, hop.edge.target
        edges.setdefault((hop.sender, hop.sent.name), ends)
        edges[hop.receiver, hop.received.name] = ends
    return [
        {copy.tensor: edges.get((node, copy.tensor)) or _edge_into(node) for copy in trace.copies.get(node, ())}
        for node in trace.nodes
    ]


def _edge_into(node: TraceNode) -> _Ends:
    return node.ensemble or (node.parent.model if node.parent else None), node.model
