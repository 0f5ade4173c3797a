"""Counts the runs in a trace whose copies nobody measured, and the calls that have no span."""

from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Sums


def tally_unmeasured(trace: Trace, weight: float, of_node: dict[TraceNode, Sums]) -> None:
    for node in trace.nodes:
        if cause := _cause_of(node):
            of_node[node][keys.Unmeasured(node.model, cause)].count += weight
        if node.is_unjoined:
            of_node[node][keys.Unmeasured(node.model, "unjoined")].count += weight
        if node.never_ran:
            of_node[node][keys.CallsNotRun(node.model)].count += weight


def _cause_of(node: TraceNode) -> str | None:
    config, call = node.config, node.call
    if node.span.truncated:
        return "truncated"
    if "probe" in node.witnesses or (node.reported and not node.ran):
        return None
    if "mixin" in node.witnesses:
        return "missed"
    if not (node.reported or node.ensemble) and call is not None and (call.error or call.cached):
        return None
    if config is None or config.is_python:
        return "no_mixin" if node.counted else "missed"
    kind = node.served.execution.kind if node.served and node.served.execution else config.kind
    if kind == "CPU" and not config.steps:
        return None
    return "unprobed_backend"
