"""Records where each tensor is, and what copying it costs, from inside a Triton Python-backend model.

The promise to the model: its outputs, errors and requests stay as they were; no fault of ours reaches it; nothing
blocks on the network; memory is bounded; the GPU is never synchronised; no tensor's values are sent, and
an error is sent without what was filled into its message, unless TENSORHOP_ERROR_TEXT=full.
"""

from __future__ import annotations

import importlib
from typing import Any

from tensorhop.common.wire import RELEASE
from tensorhop.helpers import to_cupy, to_numpy, to_tensor
from tensorhop.mixin import TensorHopMixin

__all__ = ["TensorHopMixin", "capture", "to_cupy", "to_numpy", "to_tensor"]
__version__ = RELEASE


def capture(url: str | None = None, *, source: str | None = None, timeout: float = 30.0) -> Any:
    """For a client: `with tensorhop.capture() as run:` gives the traces and findings of the traffic sent inside it.

    `url` is the service's, and `source` one of its servers. At the block's end it waits up to `timeout` seconds for
    requests and reports that are still on their way. It returns a `tensorhop_app.cli.captured.Run`.
    """
    # By name and on use, as the command finds its verbs: a model imports this package where the service cannot run.
    reason = importlib.import_module("tensorhop.cli.service_support").why_service_cannot_run()
    if reason:
        raise ImportError(f"tensorhop.capture cannot run here: {reason}")
    return importlib.import_module("tensorhop_app.cli.captured").Run(url, source=source, timeout=timeout)
