"""Adds an analysed trace to the totals. This runs for every span, so it is written for speed."""

from tensorhop_app.analysis.trace import Edge, Hop, Node, RoundTrip, Trace
from tensorhop_app.model.wire import Tensor
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.timeline import Sums


def tally(trace: Trace, sums: Sums) -> None:
    weight = trace.weight
    if weight == 0:
        return
    if weight != 1 and trace.id:
        sums["sampled",][0] += 1
    for node in trace.nodes:
        if node.reported:
            _tally_span(node, weight, sums)
    for hop in trace.hops:
        if hop.receiver.counted or hop.edge.ensemble is None:
            _tally_hop(hop, weight, sums)
    # A trace whose entry never came has no request to belong to.
    has_entry = bool(trace.id) and trace.nodes[0].span.call_id is None and not trace.nodes[0].span.rescheduled
    if has_entry and not trace.fragment:
        duration_ns = trace.end_ns - trace.start_ns
        cell = sums["entry", trace.model, bucket_of(duration_ns)]
        cell[0] += weight
        cell[1] += weight * duration_ns
    if trace.gpu or trace.fragment:
        _tally_copies(trace, weight, sums)


def _tally_span(node: Node, weight: float, sums: Sums) -> None:
    span, model = node.span, node.model
    duration_ns = span.end_ns - span.start_ns
    cell = sums["latency", model, bucket_of(duration_ns)]
    cell[0] += weight
    cell[1] += weight * duration_ns
    cell = sums["own", model]
    cell[0] += weight
    cell[1] += weight * (duration_ns - node.calling_ns if span.calls else duration_ns)
    sums["batch", model, span.batch_size][0] += weight / span.batch_size
    for tensor in span.tensors:
        cell = sums["tensor", model, tensor.role, tensor.name, tensor.dtype, tensor.shape, tensor.device]
        cell[0] += weight * tensor.count
        cell[1] += weight * tensor.count * (tensor.bytes or 0)


def _tally_hop(hop: Hop, weight: float, sums: Sums) -> None:
    sent, received, edge = hop.sent, hop.received, hop.edge
    _tally_crossing(edge, received.name, sent, received, weight, sums)
    if edge.ensemble is not None and sent.role == "call_input":
        # On its way to the step, it crossed the BLS edge into the ensemble too.
        _tally_crossing(Edge(hop.sender.model, edge.ensemble), sent.name, sent, received, weight, sums)


def _tally_crossing(edge: Edge, name: str, sent: Tensor, received: Tensor, weight: float, sums: Sums) -> None:
    direction = "request" if received.call is None else "response"
    source, target, ensemble = edge
    cell = sums[
        ("hop", source, target, ensemble, direction, name, received.dtype, received.shape, sent.device, received.device)
    ]
    cell[0] += weight * received.count
    cell[1] += weight * received.count * (received.bytes or 0)


def _tally_copies(trace: Trace, weight: float, sums: Sums) -> None:
    host_bytes, copy_time = sums["entry_host_bytes", trace.model], sums["entry_copy_time", trace.model]
    for node in trace.nodes:
        for copy in trace.copies_in(node) if node.counted else ():
            seen, direction, size = copy.measured, copy.direction, weight * (copy.bytes or 0)
            cell = sums["copy", node.model, direction, "measured" if seen else "inferred", copy.tensor]
            cell[0] += weight
            cell[1] += size
            if seen:
                cell = sums["copy_time", node.model, direction, copy.tensor, bucket_of(seen.duration_ns)]
                cell[0] += weight
                cell[1] += weight * seen.duration_ns
            if direction in ("h2d", "d2h"):
                host_bytes[0] += weight * (copy.bytes is None)
                host_bytes[1] += size
                copy_time[0 if seen is None else 1] += weight * (1 if seen is None else seen.duration_ns)
    cell = sums["entry_trips", trace.model]
    cell[0] += weight
    cell[1] += weight * len(trace.round_trips)
    for trip in trace.round_trips:
        cell = sums[("trip", trip.model, trip.cause, trip.download.tensor, *_edge_of(trip, trace))]
        cell[0] += weight
        cell[1] += weight * (trip.bytes or 0)
    for hop in trace.fallbacks:
        sums["fallback", hop.receiver.model][0] += weight


def _edge_of(trip: RoundTrip, trace: Trace) -> tuple[str | None, str]:
    """The edge on which the data left the GPU, or the one into the model where it did."""
    node = trip.download.node
    into = (hop for hop in trace.hops if hop.receiver is node and hop.call is None)
    hop = trip.download.hop or next(into, None)
    if hop is not None:
        return hop.edge.source, hop.edge.target
    return node.ensemble or (node.parent.model if node.parent else None), node.model
