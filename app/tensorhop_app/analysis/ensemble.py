"""Connects the steps of one ensemble request by their tensors, assuming the steps that have no span."""

from tensorhop_app.analysis import assumed
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.trace import Edge, Hop, Node, hop_between
from tensorhop_app.model.wire import Step, Tensor

Sighting = tuple[Node, int]


def connect_steps(
    ensemble: str, observed: list[Node], inputs: dict[str, Sighting], times: tuple[int, int], catalog: Catalog
) -> tuple[list[Node], list[Hop], dict[str, Sighting]]:
    """`inputs` come from a BLS caller, if any. Returns the assumed nodes, the hops and every ensemble tensor."""
    steps = catalog.ensembles[ensemble]
    unplaced = sorted(observed, key=lambda node: node.span.start_ns)
    placed = [_take(step, unplaced) for step in steps]
    # When a request's steps arrive as separate traces, the first that reports accounts for those that never do.
    first_reporting = next((i for i, step in enumerate(steps) if step.model in catalog.instrumented), None)
    accounts_for_rest = first_reporting is None or placed[first_reporting] is not None
    made = dict(inputs)
    made_by: dict[str, str] = {}
    added, hops = [], []
    for position, step in enumerate(steps):
        node = placed[position]
        if node is None:
            node = _assume(ensemble, steps, placed, position, made, times, catalog)
            node.counted = accounts_for_rest and step.model not in catalog.instrumented
            added.append(node)
        node.ensemble = ensemble
        for index, tensor in enumerate(node.span.tensors):
            name = step.inputs.get(tensor.name) if tensor.role == "input" else None
            if name is not None and name in made:
                hops.append(
                    hop_between(*made[name], node, index, Edge(made_by.get(name, ensemble), step.model, ensemble))
                )
            elif tensor.role == "output" and tensor.name in step.outputs:
                made[step.outputs[tensor.name]] = (node, index)
                made_by[step.outputs[tensor.name]] = step.model
    return added, hops, made


def _take(step: Step, unplaced: list[Node]) -> Node | None:
    node = next((node for node in unplaced if node.model == step.model), None)
    if node is not None:
        unplaced.remove(node)
    return node


def _assume(
    ensemble: str,
    steps: list[Step],
    placed: list[Node | None],
    position: int,
    made: dict[str, Sighting],
    times: tuple[int, int],
    catalog: Catalog,
) -> Node:
    step = steps[position]
    config = catalog.configs.get(step.model)
    start_ns, end_ns = times
    tensors = []
    for own, name in step.inputs.items():
        sent = None
        if name in made:
            sent = made[name][0].span.tensors[made[name][1]]
            start_ns = max(start_ns, sent.at_ns + 1)
        elif (outer := catalog.configs.get(ensemble)) is not None:
            sent = next((assumed.from_config(given, outer) for given in outer.inputs if given.name == name), None)
        usual = catalog.usual(step.model, "input", own)
        if (like := sent or usual) is not None:
            device = usual.device if usual else assumed.input_device(config, like)
            tensors.append(assumed.seen_as(like, own, "input", device))
    for own, name in step.outputs.items():
        receiver, received = _received(steps, placed, name)
        output = _output(step, own, receiver, received, catalog)
        if receiver is not None:
            end_ns = min(end_ns, receiver.span.start_ns - 1)
        if output is not None:
            tensors.append(output)
    # One that feeds only assumed steps must still come before them.
    if not any(_received(steps, placed, name)[0] for name in step.outputs.values()) and position < len(steps) - 1:
        end_ns = start_ns
    return assumed.assumed_node(step.model, config, tensors, start_ns, end_ns)


def _received(steps: list[Step], placed: list[Node | None], name: str) -> tuple[Node | None, Tensor | None]:
    for step, node in zip(steps, placed, strict=True):
        for tensor in node.span.tensors if node else ():
            if tensor.role == "input" and step.inputs.get(tensor.name) == name:
                return node, tensor
    return None, None


def _output(step: Step, own: str, receiver: Node | None, received: Tensor | None, catalog: Catalog) -> Tensor | None:
    config = catalog.configs.get(step.model)
    if step.model in catalog.instrumented:
        usual = catalog.usual(step.model, "output", own)
        return usual and assumed.seen_as(received or usual, own, "output", usual.device)
    declared = next((output for output in config.outputs if output.name == own), None) if config else None
    like = received or (assumed.from_config(declared, config) if declared and config else None)
    if like is None:
        return None
    device = assumed.output_device(config, like.dtype)
    if receiver and received and receiver.config and receiver.config.gpu_inputs:
        # Such a receiver gets the tensor where it was made. A config alone must not raise the alarm of a full pool.
        flipped = received.device == "cpu" and catalog.seen_on_gpu(receiver.model, "input", received.name)
        device = device if flipped else received.device
    return assumed.seen_as(like, own, "output", device) if device else None
