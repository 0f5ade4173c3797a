"""A trace as the pipeline hands it to the history, which must pack what it keeps: a template's is used again."""

from msgspec import Struct

from tensorhop_app.analysis.served import Enriched
from tensorhop_app.analysis.trace import ServerCopiesByNode, Trace
from tensorhop_app.history.source_record import SourceRecord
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


def models_in(trace: Trace) -> set[str]:
    called = {call.model for node in trace.nodes for call in node.span.calls}
    return {trace.model, *called, *(node.model for node in trace.nodes if node.reported or node.counted)}
