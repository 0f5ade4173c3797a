"""A tensor changes GPU on an edge, or an instance works on a GPU other than its own."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence


def observe(trace: Trace) -> Iterator[Occurrence]:
    for hop in trace.hops:
        origin, destination = hop.sent.device, hop.received.device
        if origin != destination and "cpu" not in (origin, destination) and _is_placed(hop.sender, hop.receiver):
            variant = (hop.sender.model, origin, destination)
            yield Occurrence(hop.receiver, hop.received.name, variant=variant, amount=hop.received.bytes)
    for node in trace.nodes:
        if node.process is None or node.process.kind != "GPU" or not _is_placed(node):
            continue
        own = f"gpu:{node.process.device_id}"
        others = set()
        for tensor in node.span.tensors:
            if tensor.device not in (own, "cpu") and tensor.role in ("output", "call_input") and tensor.same_as is None:
                others.add(tensor.device)
        for copy in node.span.copies:
            if copy.direction == "h2d" and copy.to_device != own:
                others.add(copy.to_device)
        for device in others:
            yield Occurrence(node, variant=(None, own, device))


def _is_placed(*nodes: TraceNode) -> bool:
    """Whether their GPUs are known by the server's numbers."""
    return all(node.process is not None and None not in node.process.gpu_numbers for node in nodes)


def explain(group: Group, facts: Facts) -> Finding | None:
    sender, first, second = group.variant
    if sender is None:
        return Finding(
            "warning",
            f"The instance of {group.model} that Triton placed on {first} works on {second}.",
            "Select the instance's GPU in initialize, and in each thread that the model starts:\n"
            "    cupy.cuda.Device(int(args['model_instance_device_id'])).use()  # or torch.cuda.set_device(...)\n"
            "If the model sets CUDA_VISIBLE_DEVICES, have it name that GPU alone, which is then its device 0.",
        )
    return Finding(
        "warning",
        f"{group.tensor} ({words.size(group.median('amount'))}) moves from {first} in {sender} to {second} in "
        f"{group.model}.",
        f"Put {sender} and {group.model} on one GPU, and run a server for each GPU. In the instance_group of both "
        f"configs, keep the other fields and set:\n    gpus: [{first.removeprefix('gpu:')}]",
    )
