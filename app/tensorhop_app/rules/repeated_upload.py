"""The same constant is uploaded on every request."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence

_SMALLEST_BYTES = 4096
_NOTICEABLE_BYTES = 256 * 1024


def concerns(trace: Trace) -> bool:
    return any(copy.constant for copies in trace.copies.values() for copy in copies)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        for copy in trace.copies_in(node):
            seen = copy.measured
            if copy.constant and seen is not None and seen.repeat and seen.bytes >= _SMALLEST_BYTES:
                cost_ns = max(copy.blocking_ns or 0, seen.duration_ns or 0)
                yield Occurrence(node, None, copy.line, (copy.library,), cost_ns, cost_ns, seen.bytes)


def explain(group: Group, facts: Facts) -> Finding | None:
    if not group.is_usual(0.8, at_least=4):
        return None
    size = group.median("amount") or 0
    (library,) = group.variant
    if library is not None:
        summary = f"{library}, which {group.model} calls{words.at(group.line)}, uploads the same {words.size(size)}"
        return Finding("info", f"{summary} on every request.", None)
    return Finding(
        "warning" if size >= _NOTICEABLE_BYTES else "info",
        f"{group.model} uploads the same {words.size(size)} on every request{words.at(group.line)}.",
        "Upload it once, in initialize, and keep the GPU array:\n"
        "    self.constant = cupy.asarray(constant)  # or torch.as_tensor(constant, device='cuda')",
        saving_basis="The measured time of the upload. Staging it in pinned memory, as CuPy does, takes more.",
    )
