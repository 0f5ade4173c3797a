"""An analysed trace, with where and when it came from."""

from msgspec import Struct

from tensorhop_app.analysis.builder import build_trace
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.analysis.tree import Tree
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.totals.keys import Occurrences


class FinishedTrace(Struct, frozen=True):
    source: SourceRecord
    trace: Trace
    received_ns: int
    findings: list[Occurrences]  # those that it is an example of
    preview: bool  # shown while it waits for more, and not yet counted


def analysed(tree: Tree, source: SourceRecord, received_ns: int) -> FinishedTrace:
    """For a tree that was kept, and is now opened."""
    return FinishedTrace(source, follow_data(build_trace(tree), source.catalog), received_ns, [], False)


def models_in(trace: Trace) -> set[str]:
    called = {call.model for node in trace.nodes for call in node.span.calls}
    return {trace.model, *called, *(node.model for node in trace.nodes if node.reported or node.counted)}
