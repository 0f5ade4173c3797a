"""Many tiny reads, each of which waits for the GPU."""

from collections import Counter
from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence

_MANY = 16
_TINY_BYTES = 1024


def concerns(trace: Trace) -> bool:
    return any(len(copies) >= _MANY for copies in trace.copies.values())


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        if len(trace.copies_in(node)) < _MANY or node.is_compiled:
            continue
        reads = [
            copy
            for copy in trace.copies_in(node)
            if copy.direction == "d2h" and copy.by == "model" and copy.measured and copy.measured.bytes <= _TINY_BYTES
        ]
        if len(reads) >= _MANY:
            waits = [wait for copy in reads if (wait := copy.blocking_ns) is not None]
            line, library = Counter((copy.line, copy.library) for copy in reads).most_common(1)[0][0]
            saving_ns = min(waits) * (len(reads) - 1) if waits else None
            yield Occurrence(node, None, line, (library,), sum(waits) if waits else None, saving_ns, len(reads))


def explain(group: Group, facts: Facts) -> Finding | None:
    (library,) = group.variant
    reads = f"reads from the GPU {group.median('amount')} times in a request, a few bytes at a time"
    where = words.at(group.line) or " in library code"
    if library is not None:
        summary = (
            f"{library}, which {group.model} calls{words.at(group.line)}, {reads}. That is the library's own doing."
        )
        return Finding("info", summary, None)
    return Finding(
        "warning",
        f"{group.model} {reads}, and each read waits for the GPU. Most are{where}.",
        "Download the whole array once, before the loop (array.get() or tensor.tolist()), or keep the loop's logic on "
        "the GPU. item(), float(), int() and `if` on a GPU value each read.",
        saving_basis="The quickest of these reads, times all but one of them. The kernels they wait for still run.",
    )
