"""as_numpy() raised, because the tensor was on the GPU."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import edits, words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        span = node.span
        for note in span.notes:
            if note.kind != "numpy_error":
                continue
            arrivals = [
                index
                for index, tensor in enumerate(span.tensors)
                if tensor.name == note.tensor and tensor.at_ns <= note.at_ns and tensor.role in ("input", "call_output")
            ]
            maker = _maker(trace, node, arrivals[-1]) if arrivals else node.model
            role = span.tensors[arrivals[-1]].role if arrivals else None
            rewrites = span.tensors[arrivals[-1]].rewrites if arrivals else ()
            yield Occurrence(node, note.tensor, note.line, Detailed((maker, role, span.error is not None), rewrites))


def _maker(trace: Trace, node: TraceNode, index: int) -> str | None:
    """Looks back past the models that only passed the tensor on."""
    hops = trace.arrivals()
    maker = None
    while hop := hops.pop((node, index), None):
        maker = hop.sender.model
        if hop.sent.same_as is None:
            break
        node, index = hop.sender, hop.sent.same_as
    return maker


def explain(group: Group, facts: Facts) -> Finding | None:
    (maker, role, failed), ids = group.variant
    rewrites = [facts.catalog.rewrites.get(key) for key in ids]
    if any(rewrite and rewrite.library == "torch" for rewrite in rewrites):
        advice = "Keep it on the GPU with torch.from_dlpack(tensor), or download that with .cpu().numpy()."
    else:
        advice = "Keep it on the GPU with tensorhop.to_cupy(tensor), or download it with tensorhop.to_numpy(tensor)."
    if role == "input":
        advice += f" Or remove FORCE_CPU_ONLY_INPUT_TENSORS from {group.model}/config.pbtxt, and Triton downloads it."
    elif role == "call_output":
        advice += (
            " Or give the BLS request preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU)."
        )
    return Finding(
        "critical" if failed else "warning",
        f"as_numpy() raised in {group.model}{words.at(group.line)}: {group.tensor}, from {maker or 'its caller'}, "
        f"is on the GPU. {'The request failed.' if failed else 'The model caught the error.'}",
        advice,
        edits.from_splices([rewrite.fetch if rewrite else None for rewrite in rewrites]) or (),
    )
