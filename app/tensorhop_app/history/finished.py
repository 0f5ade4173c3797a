"""A trace as the pipeline hands it to the history."""

from msgspec import Struct

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.totals.keys import Occurrences


class Finished(Struct, frozen=True):
    source: SourceRecord
    trace: Trace
    received_ns: int
    findings: list[Occurrences]  # those that it is an example of
    preview: bool  # shown while it waits for more, and not yet counted


def models_in(trace: Trace) -> set[str]:
    called = {call.model for node in trace.nodes for call in node.span.calls}
    return {trace.model, *called, *(node.model for node in trace.nodes if node.reported or node.counted)}
