"""Whether what a model writes into an input can reach its client."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensorhop_app.analysis.trace import TraceNode
from tensorhop_app.structs.wire import Tensor

# "copy": it lies in the client's shared memory, but the model got a copy. "shared": the model got that memory itself.
Access = Literal["copy", "shared", "unshared", "unknown"]
SHARED_MEMORY = ("cuda_shm", "system_shm")


class InPlace(NamedTuple):
    tensor: Tensor
    access: Access


def results_left_in_inputs(node: TraceNode) -> Iterator[InPlace]:
    """The inputs named as a requested output that the model left out; or all, if it gave nothing to anyone."""
    span = node.span
    gave_nothing = (
        node.ran and not (span.error or span.calls) and all(tensor.role == "input" for tensor in span.tensors)
    )
    for index, tensor in enumerate(span.tensors) if span.missing or gave_nothing else ():
        if tensor.role == "input" and not tensor.unchanged and (tensor.name in span.missing or gave_nothing):
            yield InPlace(tensor, _access(node, index, tensor))


def _access(node: TraceNode, index: int, tensor: Tensor) -> Access:
    if tensor.memory is None or node.config is None:
        return "unknown"
    if tensor.memory not in SHARED_MEMORY:
        return "unshared"
    if not node.config.is_python:
        return "shared"
    # A stub can reach no host memory but its own. Whether it gets a client's GPU memory depends on Triton's release.
    if tensor.device == "cpu" or any(copy.by == "server" and copy.source == index for copy in node.span.copies):
        return "copy"
    return "shared" if node.served is not None and node.served.probed else "unknown"
