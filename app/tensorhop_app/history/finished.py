"""A trace as the pipeline hands it to the history."""

from msgspec import Struct

from tensorhop_app.analysis.critical_path import extent
from tensorhop_app.analysis.served import Enriched
from tensorhop_app.analysis.trace import ServerCopiesByNode, Trace
from tensorhop_app.history.entry import longest_times
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model.queries import TraceFilter
from tensorhop_app.totals.keys import Occurrences


class Finished(Struct, frozen=True):
    source: SourceRecord
    trace: Trace
    received_ns: int
    findings: list[Occurrences]  # those that it is an example of
    preview: bool  # shown while it waits for more, and not yet counted
    # What the witnesses sent, where the trace does not hold that as it came.
    enriched: Enriched | None = None
    server_copies: ServerCopiesByNode | None = None


def matches(finished: Finished, wanted: TraceFilter) -> bool:
    trace, received_ns = finished.trace, finished.received_ns
    duration_ns = trace.end_ns - trace.start_ns
    if wanted.times_model and wanted.model is not None:
        duration_ns = model_times(trace).get(wanted.model, 0)
    return (
        (wanted.sources is None or finished.source.name in wanted.sources)
        and (wanted.since_ns is None or received_ns >= wanted.since_ns)
        and (wanted.until_ns is None or received_ns <= wanted.until_ns)
        and (wanted.min_duration_ns is None or duration_ns >= wanted.min_duration_ns)
        and (wanted.max_duration_ns is None or duration_ns <= wanted.max_duration_ns)
        and wanted.request_id in (None, trace.nodes[0].span.request_id)
        and trace.nodes[0].span.request_id.startswith(wanted.request_id_prefix or "")
        and wanted.round_trip in (None, bool(trace.round_trips))
        and (wanted.error is None or wanted.error == (trace.error is not None))
        and (wanted.model is None or wanted.model in models_in(trace))
        and (
            wanted.version is None
            or any(node.version == wanted.version and wanted.model in (None, node.model) for node in trace.observed)
        )
    )


def model_times(trace: Trace) -> dict[str, int]:
    spans = [(node.model, extent(node)[1] - extent(node)[0]) for node in trace.observed]
    calls = [(c.model, max(0, (c.end_ns or 0) - c.start_ns)) for node in trace.observed for c in node.span.calls]
    return longest_times(spans, [*calls, (trace.model, trace.end_ns - trace.start_ns)])


def models_in(trace: Trace) -> set[str]:
    called = {call.model for node in trace.nodes for call in node.span.calls}
    return {trace.model, *called, *(node.model for node in trace.nodes if node.reported or node.counted)}
