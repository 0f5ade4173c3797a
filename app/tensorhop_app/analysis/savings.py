"""What removing a round trip would save, from the gaps in the same trace.

The transfers are the small part. Most of the cost is the host's: allocating, and copying into shared memory, into
NumPy and into pinned memory. That time shows only as gaps between sightings, and differs from host to host.
"""

from tensorhop_app.analysis.trace import Hop, Node, RoundTrip, Trace

_STAGING = "The gaps in your traces while the data is downloaded, handed on and uploaded, less a usual hand-over."
_WITH_WORK = f"{_STAGING} It includes the work done on the host, and assumes that a GPU does that work in no time."
BASIS = {"forced_cpu_input": _STAGING, "preferred_memory": _STAGING, "model_code": _WITH_WORK, "cpu_step": _WITH_WORK}


def estimate_saving(trip: RoundTrip, trace: Trace) -> int | None:
    download, upload = trip.download, trip.upload
    uploaded_on_edge = upload.by != "model"
    timed = download.hop is not None or (download.copy is not None and download.copy.blocking_ns is not None)
    if trip.cause == "pool_fallback" or not timed or (upload.blocking_ns is None and not uploaded_on_edge):
        return None
    if download.node.process is None or any(_gap(hop) is None for hop in trip.host_hops):
        return None

    if download.hop is None:
        assert download.copy is not None
        down_ns, on_host_ns = download.copy.end_ns - download.copy.start_ns, download.copy.end_ns
    else:
        on_host_ns = download.hop.received.at_ns
        if download.copy is not None and download.copy.measured:
            down_ns = on_host_ns - download.copy.asked_ns
        elif _gap(download.hop) is not None:
            down_ns = _excess(download.hop, trace)
        else:
            return None
    total_ns = down_ns + sum(_excess(hop, trace) for hop in trip.host_hops)

    work_moves_to_gpu = trip.cause in ("model_code", "cpu_step")
    if work_moves_to_gpu:
        left_ns = trip.host_hops[0].sent.at_ns if trip.host_hops else upload.asked_ns
        total_ns += _outside_calls(download.node, on_host_ns, left_ns)
    if not uploaded_on_edge:
        total_ns += upload.end_ns - upload.start_ns + _issuing_ns(trip)
        if trip.host_hops or not work_moves_to_gpu:
            # The model's other code may lie in this gap too. Staging is one copy, and the download was at least that.
            total_ns += min(upload.asked_ns - _read_ns(trip, on_host_ns), down_ns)
    return max(0, total_ns)


def _gap(hop: Hop) -> int | None:
    """From one sighting to the next, without time in the receiver's queue."""
    if hop.sender.process is None or hop.receiver.process is None:
        return None
    free_ns = hop.receiver.span.idle_since_ns if hop.call is None else 0
    return hop.received.at_ns - max(hop.sent.at_ns, free_ns)


def _excess(hop: Hop, trace: Trace) -> int:
    """Beyond the trace's quickest hand-over of a GPU tensor, or failing that of any."""
    others = [other for other in trace.hops[:200] if other.received.at_ns != hop.received.at_ns]
    on_gpu = [other for other in others if "cpu" not in (other.sent.device, other.received.device)]
    same_way = [other for other in on_gpu if (other.call is None) == (hop.call is None)]
    gaps = [gap for other in same_way or on_gpu or others if (gap := _gap(other)) is not None]
    return max(0, (_gap(hop) or 0) - min(gaps, default=0))


def _outside_calls(node: Node, start_ns: int, end_ns: int) -> int:
    calls = (min(call.end_ns or 0, end_ns) - max(call.start_ns, start_ns) for call in node.span.calls)
    return max(0, end_ns - start_ns - sum(overlap for overlap in calls if overlap > 0))


def _issuing_ns(trip: RoundTrip) -> int:
    """From pageable memory, the driver stages the data before the transfer starts."""
    seen = trip.upload.measured
    return min(max(0, seen.start_ns - seen.asked_ns), seen.duration_ns) if seen else 0


def _read_ns(trip: RoundTrip, on_host_ns: int) -> int:
    """The last thing that the uploading model is known to have done before the upload."""
    span, asked_ns = trip.uploader.span, trip.upload.asked_ns
    times = [on_host_ns, *(note.at_ns for note in span.notes), *(tensor.at_ns for tensor in span.tensors)]
    times += [copy.returned_ns or 0 for copy in span.copies]
    return max((time for time in times if time <= asked_ns), default=asked_ns)
