"""One request makes very many small BLS calls."""

from collections import defaultdict
from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence

_MANY = 25
_SMALL_BYTES = 256 * 1024


def concerns(trace: Trace) -> bool:
    return any(len(node.span.calls) >= _MANY for node in trace.nodes)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        if len(node.span.calls) >= _MANY:
            yield from _chatter(node, trace)


def _chatter(node: TraceNode, trace: Trace) -> Iterator[Occurrence]:
    calls = node.span.calls
    sizes: dict[int, int] = defaultdict(int)
    for tensor in node.span.tensors:
        if tensor.call is not None:
            sizes[tensor.call] += tensor.bytes or 0
    by_callee = defaultdict(list)
    for index, call in enumerate(calls):
        if sizes[index] <= _SMALL_BYTES and call.end_ns:
            by_callee[call.model].append((call, call.end_ns))
    work_ns = {other.call.id: other.duration_ns for other in trace.observed if other.call and other.parent is node}
    for callee, small in by_callee.items():
        if len(small) < _MANY:
            continue
        total_ns = sum(end_ns - call.start_ns for call, end_ns in small)
        elapsed_ns = max(end_ns for _, end_ns in small) - small[0][0].start_ns
        saving_ns = None
        # Calls that overlap share their overhead, so it does not add up.
        if total_ns <= elapsed_ns and all(call.id in work_ns for call, _ in small):
            overhead_ns = total_ns - sum(work_ns[call.id] for call, _ in small)
            saving_ns = max(0, overhead_ns - overhead_ns // len(small))
        yield Occurrence(node, None, small[0][0].line, (callee,), min(total_ns, elapsed_ns), saving_ns, len(small))


def explain(group: Group, facts: Facts) -> Finding | None:
    (callee,) = group.variant
    return Finding(
        "warning",
        f"{group.model} makes {group.median('amount')} small calls to {callee} in one request{words.at(group.line)}.",
        f"Stack the inputs and call {callee} once; give it a max_batch_size or a first dimension of -1. If each call "
        "needs the last one's result, move the loop into the callee.",
        saving_basis="The time that these calls spend outside the callee's execute, for all but one of them.",
    )
