"""Adds an analysed trace to the totals. This runs for every span, so it is written for speed."""

from collections import defaultdict

from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.streams import Pace, pace_of
from tensorhop_app.analysis.trace import Edge, Hop, Node, RoundTrip, Trace
from tensorhop_app.model.wire import Tensor
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.timeline import ByVersion, Sums, Timeline, by_version

_Ends = tuple[str | None, str]


def tally(trace: Trace, timeline: Timeline, at_ns: int) -> None:
    weight = trace.weight
    if weight == 0:
        return
    versions = timeline.at(at_ns)
    if trace.memo is None:
        _tally_data(trace, weight, versions)
    else:
        timeline.repeat(at_ns, _data_of_one(trace), weight)
    _tally_times(trace, weight, versions)


def _tally_times(trace: Trace, weight: float, versions: ByVersion) -> None:
    """And whatever else differs between the traces of one pattern."""
    sampled = weight != 1 and trace.id
    first = trace.nodes[0]
    tapped = first.served is not None
    for node in trace.nodes:
        sums = versions[node.version]
        if sampled:
            sums[keys.Sampled()].count += 1
        if node.ran:
            _tally_span(node, tapped, weight, sums)
        if node.span.responses > 1 and (pace := pace_of(node)):
            _tally_pace(node.model, pace, weight, sums)
    # A trace whose entry never came has no request to belong to.
    has_entry = bool(trace.id) and first.span.call_id is None and not first.span.rescheduled
    if has_entry and not trace.fragment:
        duration_ns = trace.end_ns - trace.start_ns
        cell = versions[first.version][keys.EntryLatency(trace.model, bucket_of(duration_ns), tapped)]
        cell.count += weight
        cell.sum += weight * duration_ns
    if trace.gpu:
        _tally_copy_times(trace, weight, versions)


@per_pattern
def _data_of_one(trace: Trace) -> ByVersion:
    _tally_data(trace, 1.0, versions := by_version())
    return versions


def _tally_data(trace: Trace, weight: float, versions: ByVersion) -> None:
    of_node = {node: versions[node.version] for node in trace.nodes}
    for node in trace.observed:
        _tally_tensors(node, weight, of_node[node])
    for hop in trace.hops:
        if hop.receiver.counted or hop.edge.ensemble is None:
            _tally_hop(hop, weight, of_node[hop.sender if hop.call is None else hop.receiver])
    first = trace.nodes[0]
    if first.served is None and trace.model != first.model:
        _tally_ensemble_inputs(trace, weight, of_node[first])
    if trace.gpu or trace.fragment:
        _tally_copies(trace, weight, of_node)


def _tally_span(node: Node, tapped: bool, weight: float, sums: Sums) -> None:
    span, model = node.span, node.model
    duration_ns = span.end_ns - span.start_ns
    cell = sums[keys.Latency(model, bucket_of(duration_ns), tapped, node.process is not None)]
    cell.count += weight
    cell.sum += weight * duration_ns
    if weight != 1:
        sums[keys.Unrecorded(model)].count += weight - 1
    cell = sums[keys.OwnTime(model)]
    cell.count += weight
    if span.batch is not None:
        cell.sum += weight * (duration_ns - span.batch.calling_ns) / span.batch_size
    else:
        # Each of a batch's calls is listed with one request, so this is right in the sum.
        cell.sum += weight * (duration_ns / span.batch_size - (node.calling_ns if span.calls else 0))
    sums[keys.Batches(model, span.batch_size)].count += weight / span.batch_size
    if span.first_response_ns and not tapped:
        first_ns = max(0, span.first_response_ns - span.start_ns)
        sums[keys.UntappedFirstResponse(model, bucket_of(first_ns))].add(weight, weight * first_ns)


def _tally_pace(model: str, pace: Pace, weight: float, sums: Sums) -> None:
    by_bucket: dict[int, list[int]] = defaultdict(list)
    for gap_ns in pace.gaps_ns:
        by_bucket[bucket_of(gap_ns)].append(gap_ns)
    for bucket, gaps_ns in by_bucket.items():
        sums[keys.ResponseGap(model, bucket)].add(weight * len(gaps_ns), weight * sum(gaps_ns))
    mean_ns = sum(pace.gaps_ns) / len(pace.gaps_ns)
    sums[keys.LongestGap(model, bucket_of(pace.longest_ns))].add(weight, weight * pace.longest_ns)
    sums[keys.MeanGap(model, bucket_of(mean_ns))].add(weight, weight * mean_ns)


def _tally_tensors(node: Node, weight: float, sums: Sums) -> None:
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
    for node in trace.nodes:
        for got in node.span.tensors if node.parent is None and node.counted else ():
            if got.role == "input" and (node.model, got.name) in trace.from_client:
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


def _tally_copies(trace: Trace, weight: float, of_node: dict[Node, Sums]) -> None:
    sums = of_node[trace.nodes[0]]
    host_bytes, copy_time = sums[keys.EntryHostBytes(trace.model)], sums[keys.EntryCopyTime(trace.model)]
    for node, edges in zip(trace.nodes, _edges_of_copies(trace), strict=True):
        if node.served is not None and node.is_compiled and node.on_gpu and "probe" not in node.witnesses:
            # Its copies for a client, and those inside it, cannot be inferred.
            host_bytes.count += weight
            copy_time.count += weight
        own = of_node[node]
        for copy in trace.copies_in(node) if node.counted else ():
            seen, direction, size = copy.measured, copy.direction, weight * (copy.bytes or 0)
            edge = edges[copy.tensor]
            cell = own[keys.Copies(node.model, direction, "measured" if seen else "inferred", copy.tensor, *edge)]
            cell.count += weight
            cell.sum += size
            if direction in ("h2d", "d2h"):
                host_bytes.count += weight * (copy.bytes is None)
                host_bytes.sum += size
                copy_time.count += weight * (seen is None)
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


def _tally_copy_times(trace: Trace, weight: float, versions: ByVersion) -> None:
    host_ns, untimed = 0, False
    for (node, copies), edges in zip(trace.copies.items(), _edges_of_copies(trace), strict=True):
        if not (copies and node.counted):
            continue
        model, sums = node.model, versions[node.version]
        for copy in copies:
            if seen := copy.measured:
                duration_ns, direction, tensor = seen.duration_ns, copy.direction, copy.tensor
                if duration_ns is None:
                    untimed |= direction == "h2d" or direction == "d2h"
                    continue
                source, target = edges[tensor]
                cell = sums[keys.CopyTime(model, bucket_of(duration_ns), direction, tensor, source, target)]
                cell.count += weight
                cell.sum += weight * duration_ns
                if direction == "h2d" or direction == "d2h":
                    host_ns += duration_ns
    versions[trace.nodes[0].version][keys.EntryCopyTime(trace.model)].add(weight * untimed, weight * host_ns)


def _edge_of(trip: RoundTrip, trace: Trace) -> _Ends:
    """The edge on which the data left the GPU, or the one into the model where it did."""
    node = trip.download.node
    into = (hop for hop in trace.hops if hop.receiver is node and hop.call is None)
    hop = trip.download.hop or next(into, None)
    return _edge_into(node) if hop is None else (hop.edge.source, hop.edge.target)


@per_pattern
def _edges_of_copies(trace: Trace) -> list[dict[str | None, _Ends]]:
    """For each node, by the name of a copy's tensor: the edge on which it got that tensor, or else sent it."""
    edges: dict[tuple[Node, str | None], _Ends] = {}
    for hop in trace.hops:
        ends = hop.edge.source, hop.edge.target
        edges.setdefault((hop.sender, hop.sent.name), ends)
        edges[hop.receiver, hop.received.name] = ends
    return [
        {copy.tensor: edges.get((node, copy.tensor)) or _edge_into(node) for copy in trace.copies_in(node)}
        for node in trace.nodes
    ]


def _edge_into(node: Node) -> _Ends:
    return node.ensemble or (node.parent.model if node.parent else None), node.model
