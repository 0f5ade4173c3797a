"""Spans for models that no witness saw. Their tensors follow from their neighbours' and from their config."""

import math

from msgspec.structs import replace

from tensorhop.common.wire import DTYPE_SIZES
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.tree import Branch, place_steps
from tensorhop_app.structs.fields import MAX_COUNT
from tensorhop_app.structs.wire import MAX_TENSORS, Call, Config, SentSpan, Step, Tensor, TensorConfig, WireSpan

_Taker = tuple[SentSpan, Tensor]  # a step that reported, and one of its inputs


def assumed_callee(call: Call, config: Config | None, of_call: list[Tensor]) -> WireSpan:
    sent = [tensor for tensor in of_call if tensor.role == "call_input"]
    received = [tensor for tensor in of_call if tensor.role == "call_output"]
    tensors = [_seen_as(one, one.name, "input", config.input_device(one) if config else one.device) for one in sent]
    for tensor in received:
        # The caller gets an output where the callee left it, unless it asked for somewhere else.
        device = (call.preferred_memory and output_device(config, tensor.dtype)) or tensor.device
        tensors.append(_seen_as(tensor, tensor.name, "output", device))
    end_ns = received[0].at_ns if received else call.end_ns or call.start_ns
    return assumed_span(tensors, call.start_ns + 1, end_ns - 1)


def assumed_steps(
    ensemble: str, seen: list[SentSpan], inputs: dict[str, Tensor], times: tuple[int, int], catalog: Catalog
) -> list[Branch]:
    """A branch for each step that is not among those `seen`. All of them ran within `times`."""
    steps = catalog.ensembles[ensemble]
    placed = [None if n is None else seen[n] for n in place_steps(steps, [sent.process.model for sent in seen])]
    # When a request's steps arrive as separate trees, the first that reports accounts for those that never do.
    first_reporting = next((n for n, step in enumerate(steps) if step.model in catalog.instrumented), None)
    accounts_for_rest = first_reporting is None or placed[first_reporting] is not None
    takers: dict[str, _Taker] = {}
    for step, sent in zip(steps, placed, strict=True):
        for tensor in sent.span.tensors if sent else ():
            if sent and tensor.role == "input" and tensor.name in step.inputs:
                takers.setdefault(step.inputs[tensor.name], (sent, tensor))
    made, branches = dict(inputs), []
    for step, sent in zip(steps, placed, strict=True):
        span = sent.span if sent else _assumed_step(ensemble, step, made, takers, times, catalog)
        if sent is None:
            counted = accounts_for_rest and step.model not in catalog.instrumented
            branches.append(Branch(step.model, None, span, ensemble=ensemble, counted=counted))
        for tensor in span.tensors:
            if tensor.role == "output" and tensor.name in step.outputs:
                made[step.outputs[tensor.name]] = tensor
    return branches


def assumed_span(tensors: list[Tensor], start_ns: int, end_ns: int) -> WireSpan:
    """It keeps to the limits of a batch, because it is stored and read again like any other span."""
    start_ns, end_ns = (min(max(0, start_ns, at_ns), MAX_COUNT) for at_ns in (start_ns, end_ns))
    timed = tuple(replace(one, at_ns=start_ns if one.role == "input" else end_ns) for one in tensors[:MAX_TENSORS])
    return WireSpan("assumed", "assumed", start_ns, end_ns, tensors=timed)


def _assumed_step(
    ensemble: str,
    step: Step,
    made: dict[str, Tensor],
    takers: dict[str, _Taker],
    times: tuple[int, int],
    catalog: Catalog,
) -> WireSpan:
    config, outer = catalog.configs.get(step.model), catalog.configs.get(ensemble)
    start_ns, end_ns = times
    tensors = []
    for own, name in step.inputs.items():
        if (sent := made.get(name)) is not None:
            start_ns = max(start_ns, sent.at_ns + 1)
        elif outer is not None:
            sent = next((_from_config(given, outer) for given in outer.inputs if given.name == name), None)
        usual = catalog.usual(step.model, "input", own)
        if (like := sent or usual) is not None:
            device = usual.device if usual else config.input_device(like) if config else like.device
            tensors.append(_seen_as(like, own, "input", device))
    for own, name in step.outputs.items():
        if name in takers:
            end_ns = min(end_ns, takers[name][0].span.start_ns - 1)
        if (output := _output(step.model, own, takers.get(name), catalog)) is not None:
            tensors.append(output)
    # One that feeds only assumed steps must still come before them.
    if takers.keys().isdisjoint(step.outputs.values()) and step is not catalog.ensembles[ensemble][-1]:
        end_ns = start_ns
    return assumed_span(tensors, start_ns, end_ns)


def _output(model: str, name: str, taker: _Taker | None, catalog: Catalog) -> Tensor | None:
    config, received = catalog.configs.get(model), taker[1] if taker else None
    if model in catalog.instrumented:
        usual = catalog.usual(model, "output", name)
        return usual and _seen_as(received or usual, name, "output", usual.device)
    declared = next((output for output in config.outputs if output.name == name), None) if config else None
    like = received or (_from_config(declared, config) if declared and config else None)
    if like is None:
        return None
    device = output_device(config, like.dtype)
    if taker and taker[0].process.config.gpu_inputs:
        # Such a step gets the tensor where it was made. A config alone must not raise the alarm of a full pool.
        flipped = like.device == "cpu" and catalog.seen_on_gpu(taker[0].process.model, "input", like.name)
        device = device if flipped else like.device
    return _seen_as(like, name, "output", device) if device else None


def output_device(config: Config | None, dtype: str) -> str | None:
    """None where the config doesn't say: a Python model's outputs are wherever its code leaves them."""
    if config is None or config.is_python or config.backend == "ensemble" or config.kind not in ("GPU", "CPU"):
        return None
    return "gpu:0" if config.kind == "GPU" and dtype != "BYTES" else "cpu"


def _seen_as(tensor: Tensor, name: str, role: str, device: str) -> Tensor:
    return replace(
        tensor, name=name, role=role, device=device, call=None, same_as=None, dlpack=False, links=None, rewrites=()
    )


def _from_config(declared: TensorConfig, config: Config) -> Tensor:
    dims = config.shape_of(declared)
    shape = tuple(size if 0 <= size <= MAX_COUNT else -1 for size in dims[:64])
    size = math.prod(dims) * DTYPE_SIZES.get(declared.dtype, 0)
    known = declared.dtype in DTYPE_SIZES and min(dims, default=0) >= 0 and size <= MAX_COUNT
    return Tensor(declared.name, "output", declared.dtype[:16], shape, size if known else None, "cpu", 0)
