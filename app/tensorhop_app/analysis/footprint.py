"""How much memory a trace, or anything else that was decoded, holds on to."""

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.structs.compact import compact

# Fitted to what tracemalloc sees, and rounded up. Text takes less than this says.
_PER_TRACE, _PER_NODE, _PER_HOP, _PER_COPY = 700, 500, 200, 400
_PER_PACKED_BYTE = 5


def footprint(trace: Trace) -> int:
    """In bytes, without the configs, which many traces may share."""
    nodes = trace.nodes
    size = _PER_TRACE + _PER_NODE * len(nodes) + _PER_HOP * len(trace.hops)
    if trace.copies:
        size += _PER_COPY * sum(map(len, trace.copies.values()))
    return size + size_of([(node.span, node.served) for node in nodes])


def size_of(decoded: object) -> int:
    return _PER_PACKED_BYTE * len(compact(decoded))
