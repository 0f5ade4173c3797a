"""Records where each tensor is, and what copying it costs, from inside a Triton Python-backend model.

The promise to the model: its outputs, errors and requests stay as they were; no fault of ours reaches it; nothing
blocks on the network; memory is bounded; the GPU is never synchronised; tensor values never leave the process.
"""

from tensorhop.helpers import to_cupy, to_numpy, to_tensor
from tensorhop.mixin import TensorHopMixin
from tensorhop.wire import RELEASE

__all__ = ["TensorHopMixin", "to_cupy", "to_numpy", "to_tensor"]
__version__ = RELEASE
