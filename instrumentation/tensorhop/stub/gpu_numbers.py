"""What this stub's GPU numbers mean to tritonserver.

Each process numbers from 0 the GPUs that CUDA_VISIBLE_DEVICES listed when CUDA was initialised in it. A model that sets
the variable to "1" therefore calls gpu:0 what its server and the other stubs call gpu:1.
"""

from __future__ import annotations

import os

from tensorhop.common.gpu_names import visible_gpus
from tensorhop.common.processes import initial_environment
from tensorhop.stub import cuda

_VARIABLE = "CUDA_VISIBLE_DEVICES"


class GpuNumbers:
    def __init__(self) -> None:
        self._inherited = _inherited()
        self._numbers: list[int | None] = []
        self._fixed = False
        self.in_server()

    def in_server(self) -> list[int | None]:
        if not self._fixed:
            count = cuda.gpu_count()
            self._numbers = translate(os.environ.get(_VARIABLE), self._inherited, count)
            self._fixed = count is not None  # CUDA reads the variable only once.
        return self._numbers


def translate(own: str | None, servers: str | None, count: int | None) -> list[int | None]:
    """The server's number for each GPU of the stub, which has `count` of them. Empty where both number alike.

    None stands for a GPU that the server lacks, or that one side lists by index and the other by UUID.
    """
    if own == servers:
        return []
    names = visible_gpus(own)
    if count is not None and count > len(names):
        return []  # The variable was set too late to have any effect.
    known = visible_gpus(servers)
    numbers = [known.index(name) if name in known else None for name in names[:count]]
    return [] if numbers == list(range(len(numbers))) else numbers


def _inherited() -> str | None:
    """As the server passed it on. os.environ won't do: the model may have changed it while it was imported."""
    return initial_environment(os.getpid()).get(_VARIABLE)
