"""A model leaves its result in an input that lies in the client's shared memory, but it was given a copy of that."""

from collections.abc import Iterator

from tensorhop_app.analysis.inputs_in_place import SHARED_MEMORY, results_left_in_inputs
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence


def concerns(trace: Trace) -> bool:
    return any(tensor.memory in SHARED_MEMORY for node in trace.nodes for tensor in node.span.tensors)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.nodes:
        inputs = list(results_left_in_inputs(node))
        is_named = any(tensor.name in node.span.missing for tensor, _ in inputs)
        for tensor, access in inputs:
            # Beside an input that is named as the missing output, the others are only read.
            if access == "copy" and (tensor.name in node.span.missing or not is_named):
                variant = (tensor.memory, tensor.device != "cpu", bool(node.span.missing))
                yield Occurrence(node, tensor.name, variant=variant, amount=tensor.bytes)


def explain(group: Group, facts: Facts) -> Finding | None:
    memory, on_gpu, was_asked_for = group.variant
    model, name, kind = group.model, group.tensor, "CUDA" if memory == "cuda_shm" else "system"
    build = "pb_utils.Tensor.from_dlpack" if on_gpu else "pb_utils.Tensor"
    return Finding(
        "critical" if was_asked_for else "info",  # A model that is asked for nothing may only read.
        f"{model} returns no {name}, and its input {name} ({words.size(group.median('amount'))}) is only a copy of the "
        f"client's {kind} shared memory. What it writes there never reaches the client, yet the request succeeds.",
        f"Declare the output {name}, return the result as that, and have the client ask for it in the same region. "
        "Triton then copies it there. In the model:\n"
        f'    pb_utils.InferenceResponse([{build}("{name}", result)])\n'
        "In the client, among the `outputs` of the request:\n"
        f'    output = InferRequestedOutput("{name}")\n'
        "    output.set_shared_memory(region_name, byte_size)",
        cause=memory,
    )
