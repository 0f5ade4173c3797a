"""The model's own code takes the time, and copies don't."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.critical_path import Paths
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.slow_line import with_slow_line

_SLOW_NS, _SHARE = 20_000_000, 0.35


def observe(trace: Trace) -> Iterator[Occurrence]:
    whole_ns = trace.end_ns - trace.start_ns
    if whole_ns < _SLOW_NS:
        return
    # A queue is no reason to leave the step that causes it unnamed.
    whole_ns -= min(whole_ns, sum(node.queue_ns for node in trace.observed))
    for node in trace.observed:
        if node.process is None or (node.work_ns or 0) < max(_SLOW_NS, _SHARE * whole_ns):
            continue
        copies = [copy for copy in trace.copies_in(node) if copy.by == "model"]
        # A stream lasts as long as it likes, and a copy of unknown time might be the cause.
        if node.span.first_response_ns or any(copy.blocking_ns is None for copy in copies):
            continue
        copying_ns = sum(copy.blocking_ns or 0 for copy in copies)
        own_ns = (node.work_ns or 0) - copying_ns
        if own_ns >= max(_SLOW_NS, _SHARE * whole_ns, 5 * copying_ns) and _on_path_ns(trace, node) >= own_ns / 2:
            yield Occurrence(node, cost_ns=own_ns)


def _on_path_ns(trace: Trace, node: TraceNode) -> int:
    """Code that runs beside something slower could be quicker to no effect."""
    return sum(part.end_ns - part.start_ns for part in Paths(trace).of_trace() if part.node is node and not part.call)


def explain(group: Group, facts: Facts) -> Finding | None:
    if not group.is_usual(0.5, at_least=3):
        return None
    each = "a request" if facts.single_share.get(group.model, 0) >= 0.5 else "a batch"
    finding = Finding(
        "info",
        f"{group.model} spends {units.duration(group.median('cost_ns') or 0)} {each} in its own code, much of the "
        "request's time. Copies are not the problem.",
        None,
    )
    return with_slow_line(finding, facts.leading_line(group.model, False))
