"""Nodes for models that did not report: their tensors follow from their neighbours' and from their config."""

import math

from msgspec.structs import replace

from tensorhop.common.wire import DTYPE_SIZES
from tensorhop_app.analysis.trace import Node
from tensorhop_app.model.wire import Call, Config, Span, Tensor, TensorConfig


def assumed_node(model: str, config: Config | None, tensors: list[Tensor], start_ns: int, end_ns: int) -> Node:
    end_ns = max(start_ns, end_ns)
    timed = tuple(replace(tensor, at_ns=start_ns if tensor.role == "input" else end_ns) for tensor in tensors)
    return Node(model, Span(id="", trace_id="", start_ns=start_ns, end_ns=end_ns, tensors=timed), None, config)


def seen_as(tensor: Tensor, name: str, role: str, device: str) -> Tensor:
    return replace(
        tensor, name=name, role=role, device=device, call=None, same_as=None, dlpack=False, links=None, rewrites=()
    )


def input_device(config: Config | None, sent: Tensor) -> str:
    if config is None or config.steps or sent.dtype == "BYTES":
        return sent.device
    if config.is_python:
        return sent.device if config.gpu_inputs else "cpu"
    if config.kind == "GPU":
        return "gpu:0" if sent.device == "cpu" else sent.device
    return "cpu" if config.kind == "CPU" else sent.device


def output_device(config: Config | None, dtype: str) -> str | None:
    """None where the config doesn't say: a Python model's outputs are wherever its code leaves them."""
    if config is None or config.is_python or config.backend == "ensemble" or config.kind not in ("GPU", "CPU"):
        return None
    return "gpu:0" if config.kind == "GPU" and dtype != "BYTES" else "cpu"


def from_config(declared: TensorConfig, config: Config) -> Tensor:
    shape = ((-1,) if config.max_batch_size else ()) + declared.dims
    known = declared.dtype in DTYPE_SIZES and min(shape, default=0) >= 0
    size = math.prod(shape) * DTYPE_SIZES[declared.dtype] if known else None
    return Tensor(declared.name, "output", declared.dtype, shape, size, "cpu", 0)


def assumed_callee(call: Call, config: Config | None, sent: list[Tensor], received: list[Tensor]) -> Node:
    tensors = [seen_as(tensor, tensor.name, "input", input_device(config, tensor)) for tensor in sent]
    for tensor in received:
        # The caller gets an output where the callee left it, unless it asked for somewhere else.
        device = (call.preferred_memory and output_device(config, tensor.dtype)) or tensor.device
        tensors.append(seen_as(tensor, tensor.name, "output", device))
    end_ns = received[0].at_ns if received else call.end_ns or call.start_ns
    return assumed_node(call.model, config, tensors, call.start_ns + 1, end_ns - 1)
