"""as_numpy() raised, because the tensor was on the GPU."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import edits, words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence

NEEDS_GPU = True


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        span = node.span
        for note in span.notes:
            if note.kind != "numpy_error":
                continue
            seen = [tensor for tensor in span.tensors if tensor.name == note.tensor and tensor.at_ns <= note.at_ns]
            arrived = next((tensor for tensor in reversed(seen) if tensor.role in ("input", "call_output")), None)
            hop = next((hop for hop in trace.hops if hop.receiver is node and hop.received is arrived), None)
            maker = hop.sender.model if hop else None
            if arrived is None:
                maker = node.model
            elif maker is None and arrived.call is not None:
                maker = span.calls[arrived.call].model
            variant = (maker, arrived.role if arrived else None, span.error is not None)
            yield Occurrence(node, note.tensor, note.line, variant)


def explain(group: Group, facts: Facts) -> Finding | None:
    maker, role, failed = group.variant
    advice = (
        "Keep it on the GPU with tensorhop.to_cupy(tensor) or torch.from_dlpack(tensor), or download it with "
        "tensorhop.to_numpy(tensor)."
    )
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
        tuple(edits.read_anywhere(group.line, facts.catalog.code, helper="to_numpy")),
    )
