"""Evidence that requests wait, and that it matters, for the rules that need it."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace, TraceNode

_HANDOVER_NS = 2_000_000
_ALWAYS_FELT_NS = 50_000_000


def felt_ns(trace: Trace) -> int:
    """The least delay that matters to this request's client, who in a stream waits for the first response."""
    first_ns = trace.nodes[0].span.first_response_ns
    return min(_ALWAYS_FELT_NS, ((first_ns or trace.end_ns) - trace.start_ns) // 5)


def back_to_back(trace: Trace) -> Iterator[tuple[TraceNode, int | None]]:
    """Spans that began as soon as their instance was free, each with its wait where the tap or a caller shows it."""
    for node in trace.nodes:
        span = node.span
        idle_ns = span.start_ns - span.idle_since_ns
        duration_ns = span.end_ns - span.start_ns
        if idle_ns < _HANDOVER_NS + duration_ns // 10 and node.ran and node.config and not node.config.decoupled:
            direct = node.call is not None and node.ensemble is None
            waited_ns = max(0, span.idle_since_ns - node.call.start_ns) if direct and node.call else None
            yield node, node.queue_ns if node.served else waited_ns
