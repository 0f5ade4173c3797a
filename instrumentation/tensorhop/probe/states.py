"""Why the probe is or is not measuring, and what to do about it."""

from __future__ import annotations

from typing import Dict, Optional

from tensorhop.probe.ring import Header

State = Dict[str, Optional[str]]


def _off(reason: str, remedy: str | None) -> State:
    return {"state": "off", "reason": reason, "remedy": remedy}


ON: State = {"state": "on", "reason": None, "remedy": None}
WAITING: State = {"state": "waiting", "reason": "CUDA is not in use in this process.", "remedy": None}
NO_GPU: State = {"state": "waiting", "reason": "This machine has no NVIDIA GPU, so no copies happen.", "remedy": None}
NOT_BUILT = _off(
    "The probe was not compiled when tensorhop was installed, or does not load here.",
    "Install a C compiler, then reinstall tensorhop.",
)
LATE = _off(
    "CUDA had started in this process before the probe could attach, so it could miss copies.",
    "Start the server with `tensorhop run`, or move what uses CUDA from the imports into `initialize`.",
)
SWITCHED_OFF = _off(
    "TENSORHOP_PROBE turns the probe off.",
    "Remove that setting, and reload the model or restart the server that had it.",
)
NOT_INJECTED = _off(
    "The probe is not loaded in tritonserver, so the copies that Triton itself makes are inferred.",
    "Start the server with: tensorhop run -- tritonserver ...",
)

# By probe.h's numbers. Each has a place for the ring's detail.
_OBSTACLES = {
    3: (
        "Another library stands in for the CUDA driver's {}, so the probe could miss copies.",
        "Run the server without that library, such as a layer that shares GPUs, or set TENSORHOP_PROBE=0.",
    ),
    4: ("This process called {}, which the probe does not know.", "Upgrade tensorhop to one that knows this CUDA."),
    5: ("The probe could not attach: {}.", "It needs a driver for CUDA 12 or 13."),
}


def of_ring(header: Header) -> State:
    if header.state not in _OBSTACLES:
        return (WAITING, ON, LATE)[header.state]
    reason, remedy = _OBSTACLES[header.state]
    return _off(reason.format(header.detail.partition(b"\0")[0].decode(errors="replace")), remedy)
