"""What removing a round trip would save, from the gaps in the same trace.

The transfers are the small part. Most of the cost is the host's: allocating, and copying into shared memory, into
NumPy and into pinned memory. That time shows only as gaps between the times at which tensors were seen,
and differs from host to host.
"""

from operator import attrgetter

from tensorhop_app.analysis.trace import Copy, Hop, RoundTrip, Trace, TraceNode

_START, _AT = attrgetter("start_ns"), attrgetter("at_ns")
_STAGING = "The gaps in your traces while the data is downloaded, handed on and uploaded, less a usual hand-over."
_WITH_WORK = (
    "All the time that the data spends away from the GPU, outside BLS calls and queues. It is roughly an upper "
    "bound: the work done meanwhile takes some time on a GPU too, and not all of it need be on this data."
)


def basis(is_upper_bound: bool) -> str:
    return _WITH_WORK if is_upper_bound else _STAGING


def estimate_saving(trip: RoundTrip, trace: Trace) -> int | None:
    download, upload = min(trip.downloads, key=_START) if trip.more_downloads else trip.download, trip.upload
    uploaded_on_edge = upload.by != "model"
    timed = download.hop is not None or (download.copy is not None and download.copy.blocking_ns is not None)
    if trip.cause == "pool_fallback" or trip.steers or not timed:
        return None
    if upload.blocking_ns is None and not uploaded_on_edge:
        return None
    if any(leg and leg.measured and leg.measured.duration_ns is None for leg in (download.copy, upload)):
        return None
    if not download.node.reported or None in map(_gap, trip.host_hops):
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
    total_ns = down_ns
    for hop in trip.host_hops:
        total_ns += _excess(hop, trace)

    if trip.saving_is_upper_bound:
        node, since_ns = download.node, on_host_ns
        for hop in trip.host_hops:
            total_ns += _outside_calls(node, since_ns, hop.sent.at_ns)
            node, since_ns = hop.receiver, hop.received.at_ns
        total_ns += 0 if uploaded_on_edge else _outside_calls(node, since_ns, trip.end_ns)
    elif not uploaded_on_edge:
        total_ns += sum(leg.end_ns - leg.start_ns + _issuing_ns(leg) for leg in (upload, *trip.more_uploads))
        # The model's other code may lie in this gap too. Staging is one copy, and the download was at least that.
        total_ns += min(upload.asked_ns - _read_ns(trip, on_host_ns), down_ns)
    return max(0, total_ns)


def _gap(hop: Hop) -> int | None:
    """The time from the sender's to the receiver's view of the tensor, less any time in the receiver's queue."""
    if not (hop.sender.witnesses and hop.receiver.witnesses):
        return None
    free_ns = hop.receiver.span.idle_since_ns if hop.call is None else 0
    return hop.received.at_ns - max(hop.sent.at_ns, free_ns)


def _excess(hop: Hop, trace: Trace) -> int:
    """How much longer this hop took than the trace's quickest hop of a GPU tensor, or failing that of any tensor."""
    at_ns, is_request = hop.received.at_ns, hop.call is None
    others, on_gpu, same_way = [], [], []
    for other in trace.hops[:200]:
        if other.received.at_ns != at_ns:
            others.append(other)
            if other.sent.device != "cpu" != other.received.device:
                on_gpu.append(other)
                if (other.call is None) == is_request:
                    same_way.append(other)
    gaps = [gap for gap in map(_gap, same_way or on_gpu or others) if gap is not None]
    return max(0, (_gap(hop) or 0) - (min(gaps) if gaps else 0))


def _outside_calls(node: TraceNode, start_ns: int, end_ns: int) -> int:
    outside_ns = end_ns - start_ns
    for call in node.span.calls:
        if call.start_ns < end_ns and (call.end_ns or 0) > start_ns:
            outside_ns -= max(0, min(call.end_ns or 0, end_ns) - max(call.start_ns, start_ns))
    return max(0, outside_ns)


def _issuing_ns(upload: Copy) -> int:
    """From pageable memory, the driver stages the data before the transfer starts."""
    seen = upload.measured
    return min(max(0, seen.start_ns - seen.asked_ns), seen.duration_ns or 0) if seen else 0


def _read_ns(trip: RoundTrip, on_host_ns: int) -> int:
    """The last thing that the uploading model is known to have done before the upload."""
    span, asked_ns = trip.uploader.span, trip.upload.asked_ns
    times = [on_host_ns, *map(_AT, span.notes), *map(_AT, span.tensors)]
    for copy in span.copies:
        times.append(copy.returned_ns or 0)
    return max(filter(asked_ns.__ge__, times), default=asked_ns)
