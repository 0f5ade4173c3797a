"""A GPU model gets its BLS outputs on the CPU, or does no GPU work at all."""

from collections.abc import Iterator

from tensorhop.common.wire import SCALAR_BYTES
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence, Severity
from tensorhop_app.rules.host_round_trip import WORTH_FIXING_BYTES


def observe(trace: Trace) -> Iterator[Occurrence]:
    on_gpu = [node for node in trace.nodes if node.reported and node.on_gpu]
    if not on_gpu:
        return
    for node in on_gpu:
        span = node.span
        idle = (
            _cannot_compute_on_a_gpu(node)
            and "probe" in node.witnesses
            and not (span.copies or span.calls or span.error)
        )
        if idle and all(tensor.device == "cpu" for tensor in span.tensors):
            yield Occurrence(node, variant=("idle", None))
    for hop in trace.hops:
        call, tensor = hop.call, hop.received
        if call is None or tensor.device != "cpu" or tensor.dtype == "BYTES" or (tensor.bytes or 0) <= SCALAR_BYTES:
            continue
        if not hop.receiver.on_gpu or hop.receiver.is_compiled or hop in trace.fallbacks:
            continue
        if any(hop in (trip.download.hop, *trip.host_hops) for trip in trace.round_trips + trace.possible_round_trips):
            continue
        # Of a callee that does not report, only the caller's wish is known.
        asked = call.preferred_memory == "cpu" and (hop.sent.device != "cpu" or not hop.sender.reported)
        line = (call.preferred_line if asked else None) or call.line
        yield Occurrence(
            hop.receiver, tensor.name, line, ("asked" if asked else "callee", call.model), amount=tensor.bytes
        )


def _cannot_compute_on_a_gpu(node: TraceNode) -> bool:
    """Kernels are not seen, so a lack of copies says nothing of a process with a CUDA context, or of its children."""
    return node.process is not None and node.process.gpu is None and not node.process.has_children


def explain(group: Group, facts: Facts) -> Finding | None:
    reason, callee = group.variant
    if reason == "idle":
        summary = f"{group.model} has a GPU instance, but no data goes to or from the GPU when it runs."
        advice = (
            "KIND_GPU moves nothing by itself: the code must use the device in args['model_instance_device_id']. "
            "If the model is meant for the CPU, set `kind: KIND_CPU` in its instance_group."
        )
        return Finding("warning", summary, advice) if group.is_usual(0.95, at_least=1) else None
    size = group.median("amount")
    severity: Severity = "warning" if (size or 0) >= WORTH_FIXING_BYTES else "info"
    summary = f"{group.model} runs on a GPU, but gets {group.tensor} ({words.size(size)}) from {callee} on the CPU, "
    if reason == "asked":
        return Finding(
            severity,
            summary + f"because of its own preferred_memory{words.at(group.line)}.",
            "If the GPU is where you want it, don't ask for the CPU, and read it with from_dlpack.",
        )
    return Finding(
        severity,
        summary + f"because {callee} returns it there.",
        f"If the GPU is where you want it, have {callee} compute it there and return it with "
        "tensorhop.to_tensor(name, array) or pb_utils.Tensor.from_dlpack.",
    )
