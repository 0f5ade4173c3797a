"""An analysed trace in the API's form, in which it is also forwarded."""

from collections import defaultdict
from itertools import pairwise

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.critical_path import Paths, Stretch, by_model_and_phase
from tensorhop_app.analysis.failures import failed_models
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.lines import ranked_lines
from tensorhop_app.analysis.trace import Copy, RoundTrip, Trace, TraceNode
from tensorhop_app.history.finished import FinishedTrace, models_in
from tensorhop_app.rules.host_round_trip import advised_saving_ns
from tensorhop_app.rules.route import route_of
from tensorhop_app.structs import api
from tensorhop_app.structs.tap import ServedRequest
from tensorhop_app.structs.wire import Call


def render_row(finished: FinishedTrace) -> api.TraceRow:
    trace = finished.trace
    return api.TraceRow(
        id=trace.id,
        source=finished.source.name,
        model=trace.model,
        request_id=trace.nodes[0].span.request_id,
        start_ns=trace.start_ns,
        received_ns=finished.received_ns,
        duration_ns=trace.end_ns - trace.start_ns,
        spans=len(trace.observed),
        round_trips=len(trace.round_trips),
        error=trace.error,
        partial=trace.weight == 0,
        incomplete=trace.incomplete,
        failed_models=list(failed_models(trace)),
    )


def render_trace(finished: FinishedTrace) -> api.Trace:
    trace, catalog = finished.trace, finished.source.catalog
    if not trace.flows:  # Without a GPU they are of no use to the totals, so they are numbered only now.
        trace = follow_data(trace, catalog)
    observed = trace.observed
    copy_ids: dict[Copy | None, str] = {}
    copies: dict[TraceNode, list[api.Copy]] = {node: [] for node in observed}
    for node in trace.nodes:
        legs_only = not node.counted
        for copy in trace.copies_in(node):
            if legs_only and not (copy.round_trip and trace.round_trips):
                continue
            copy_ids[copy] = f"c{len(copy_ids) + 1}"
            copies[_shown_in(node, observed)].append(_copy(copy, copy_ids[copy], node.model, catalog.code))
    row = render_row(finished)
    path, timelines = Paths(trace).of_trace(), Paths(trace, descends=False)
    critical = _by_node(path)
    spent = sorted(by_model_and_phase(path).items(), key=lambda item: -item[1])
    return api.Trace(
        id=row.id,
        source=row.source,
        model=row.model,
        request_id=row.request_id,
        start_ns=row.start_ns,
        received_ns=row.received_ns,
        duration_ns=row.duration_ns,
        error=row.error,
        partial=row.partial,
        incomplete=row.incomplete,
        models=sorted(models_in(trace)),
        weight=trace.weight,
        otel_trace_id=next(filter(None, (node.span.otel_trace_id for node in observed)), None),
        spans=[_span(node, trace, copies[node], timelines.of_node(node), critical[node]) for node in observed],
        round_trips=[_round_trip(trip, copy_ids, catalog) for trip in trace.round_trips],
        possible_round_trips=[_round_trip(trip, copy_ids, catalog) for trip in trace.possible_round_trips],
        breakdown=[api.Spent(model, phase, spent_ns) for (model, phase), spent_ns in spent],
    )


def _by_node(path: list[Stretch]) -> dict[TraceNode | None, list[tuple[int, int]]]:
    found: dict[TraceNode | None, list[tuple[int, int]]] = defaultdict(list)
    for stretch in path:
        own, start_ns, end_ns = found[stretch.node], stretch.start_ns, stretch.end_ns
        own.append((own.pop()[0] if own and own[-1][1] == start_ns else start_ns, end_ns))
    return found


def _shown_in(node: TraceNode, observed: list[TraceNode]) -> TraceNode:
    """A model that does not report has no span, so its copies are listed under its caller or the nearest step."""
    if node.reported:
        return node
    if node.parent and not node.ensemble:
        return node.parent
    return min(observed, key=lambda other: abs(other.span.start_ns - node.span.end_ns))


def _span(
    node: TraceNode, trace: Trace, copies: list[api.Copy], timeline: list[Stretch], critical: list[tuple[int, int]]
) -> api.Span:
    span, process, served = node.span, node.process, node.served
    execution = served.execution if served else None
    # Where the tap saw the request, its times are Triton's, which take in the handling of inputs and outputs.
    start_ns, end_ns = (served.start_ns, served.end_ns) if served else (span.start_ns, span.end_ns)
    first_ns = (served and served.first_response_ns) or span.first_response_ns
    return api.Span(
        id=span.id,
        parent_id=node.parent.span.id if node.parent else None,
        call_id=node.call.id if node.call else None,
        model=node.model,
        version=node.version,
        instance=process.instance if process else execution.instance if execution else "",
        ensemble=node.ensemble,
        start_ns=start_ns,
        duration_ns=end_ns - start_ns,
        error=node.error,
        cancelled=span.cancelled or bool(served and served.cancelled),
        rescheduled=span.rescheduled,
        truncated=span.truncated,
        join=node.join,
        batch_size=span.batch_size,
        responses=span.responses,
        first_response_ns=first_ns and first_ns - start_ns,
        probed=span.probed,
        calls=[_call(call) for call in span.calls],
        tensors=_tensors(node, trace),
        copies=copies,
        backend=node.config.backend if node.config else None,
        queue_ns=start_ns - served.arrived_ns if served else None,
        witnesses=list(node.witnesses),
        phases=_phases(served) if served else None,
        batch_id=f"{execution.instance}@{execution.start_ns}" if execution else None,
        refused=bool(served and served.refused),
        cached=bool(served and served.cached),
        response_ns=[at_ns - start_ns for at_ns in served.response_ns] if served else [],
        error_line=span.error_line,
        timeline=[api.Stretch(part.phase, part.start_ns, part.end_ns - part.start_ns) for part in timeline],
        critical=[list(interval) for interval in critical],
        behind=[api.Ahead(*batch) for batch in node.ahead],
        shared_calls=[
            api.SharedCall(model, began_ns, max(0, ended_ns - began_ns), trace_id or None)
            for began_ns, ended_ns, model, _, trace_id in (span.batch.shared_calls() if span.batch else ())
        ],
        lines=ranked_lines(span.lines),
    )


def _phases(served: ServedRequest) -> api.Phases | None:
    """None unless they fit the span: a stream outlasts them, and a rescheduled request has several."""
    execution = served.execution
    if execution is None or execution.times > 1 or served.first_response_ns:
        return None
    times = [execution.start_ns, execution.input_end_ns, min(execution.output_start_ns, served.end_ns), served.end_ns]
    return api.Phases(*(end - start for start, end in pairwise(times))) if times == sorted(times) else None


def _tensors(node: TraceNode, trace: Trace) -> list[api.Tensor]:
    span = node.span
    own = [copy for copy in trace.copies_in(node) if copy.by == "model"]
    copied = {index for copy in own for index in (copy.source, copy.target)}
    copied_names = {copy.tensor for copy in own if copy.measured is None}
    tensors = []
    for index, tensor in enumerate(span.tensors):
        # An input is shown as Triton handed it over, before its backend moved it.
        handed = tensor.held_on if tensor.role == "input" else None
        moved = index in copied or tensor.name in copied_names
        tensors.append(
            api.Tensor(
                name=tensor.name,
                role=tensor.role,
                dtype=tensor.dtype,
                shape=list(tensor.shape),
                bytes=tensor.bytes,
                device=handed or tensor.device,
                at_ns=span.start_ns if handed else tensor.at_ns,
                count=tensor.count,
                call_id=None if tensor.call is None else span.calls[tensor.call].id,
                flow=trace.flows[node].get(index),
                zero_copy=(tensor.dlpack or tensor.device != "cpu") and not moved and "mixin" in node.witnesses,
                memory=tensor.memory,
                non_finite=tensor.non_finite if tensor.values else None,
                values=tensor.values,
                partly_read=tensor.partly,
                padding=tensor.padding if tensor.padded_by else None,
            )
        )
    return tensors


def _call(call: Call) -> api.Call:
    return api.Call(
        id=call.id,
        model=call.model,
        start_ns=call.start_ns,
        duration_ns=call.end_ns and max(0, call.end_ns - call.start_ns),
        error=call.error,
        responses=call.responses,
        line=call.line,
        preferred_memory=call.preferred_memory,
        shared=call.shared,
    )


def _copy(copy: Copy, copy_id: str, model: str, code: dict[str, str]) -> api.Copy:
    seen = copy.measured
    on_host = "cpu" in (copy.from_device, copy.to_device)
    # A copy whose start the probe did not see is placed at its call.
    wait_ns = seen.start_ns - seen.asked_ns if seen and seen.returned_ns else 0
    return api.Copy(
        id=copy_id,
        direction=copy.direction,
        bytes=copy.bytes,
        from_device=copy.from_device,
        to_device=copy.to_device,
        tensor=copy.tensor,
        flow=copy.flow,
        evidence=copy.evidence,
        start_ns=copy.start_ns,
        duration_ns=seen.duration_ns if seen else copy.wall_ns,
        estimated=copy.wall_ns is not None,
        wait_ns=max(0, wait_ns) if wait_ns else None,
        pinned=seen.pinned if seen and on_host else None,
        gb_per_s=round(seen.bytes / seen.duration_ns, 3) if seen and seen.duration_ns else None,
        model=model,
        by=copy.by,
        line=copy.line,
        code=code.get(copy.line or "") or None,
        library=copy.library,
        shared=bool(seen and seen.shared),
        round_trip=copy.round_trip,
        phase=seen.phase if seen else None,
    )


def _round_trip(trip: RoundTrip, copy_ids: dict[Copy | None, str], catalog: Catalog) -> api.RoundTrip:
    download, upload, route = trip.download, trip.upload, route_of(trip)
    saving_ns = advised_saving_ns(trip)
    measured = download.copy is not None and download.copy.measured and upload.measured
    return api.RoundTrip(
        cause=trip.cause,
        certainty=trip.certainty,
        steers=trip.steers,
        tensor=download.tensor,
        bytes=trip.bytes,
        model=trip.model,
        returned="same_size" if trip.bytes == upload.bytes else "after_host_work",
        returned_bytes=upload.bytes,
        evidence="measured" if measured else "inferred",
        line=trip.line,
        path=[api.PathStep(step.line, step.code) for step in route.path(catalog)],
        way=route.sentence(catalog),
        flow=download.flow,
        download_id=copy_ids.get(download.copy),
        upload_id=copy_ids.get(upload),
        start_ns=trip.start_ns,
        end_ns=trip.end_ns,
        saving_ns=saving_ns,
        saving_is_upper_bound=trip.saving_is_upper_bound and saving_ns is not None,
    )
