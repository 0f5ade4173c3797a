"""Whether what a model writes into an input can reach its client."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensorhop_app.analysis.trace import TraceNode
from tensorhop_app.structs.wire import Tensor

# "copy": it lies in the client's shared memory, but the model got a copy. "shared": the model got that memory itself.
Access = Literal["copy", "shared", "unshared", "unknown"]


class InPlace(NamedTuple):
    tensor: Tensor
    access: Access


def results_left_in_inputs(node: TraceNode) -> Iterator[InPlace]:
    """The inputs whose name is that of a requested output, which the model left out of its response."""
    for index, tensor in enumerate(node.span.tensors) if node.span.missing else ():
        if tensor.role == "input" and tensor.name in node.span.missing:
            yield InPlace(tensor, _access(node, index, tensor))


def _access(node: TraceNode, index: int, tensor: Tensor) -> Access:
    if tensor.memory is None or node.config is None:
        return "unknown"
    if tensor.memory not in ("cuda_shm", "system_shm"):
        return "unshared"
    if not node.config.is_python:
        return "shared"
    # A stub can reach no host memory but its own. Whether it gets a client's GPU memory depends on Triton's release.
    if tensor.device == "cpu" or any(copy.by == "server" and copy.source == index for copy in node.span.copies):
        return "copy"
    return "shared" if node.served is not None and node.served.probed else "unknown"
