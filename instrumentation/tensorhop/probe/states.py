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
NO_CUPTI = _off(
    "No libcupti for CUDA 12 or 13 was found.",
    "Install nvidia-cuda-cupti-cu12 (CUDA 12) or nvidia-cuda-cupti (CUDA 13), or set TENSORHOP_CUPTI to its path.",
)
TAKEN = _off(
    "Another profiler has CUPTI, which serves one client in a process.",
    "Run the server without Nsight, torch.profiler or another CUDA_INJECTION64_PATH.",
)
DISPLACED = _off(
    "Another profiler, such as torch.profiler, took CUPTI over.",
    "Reload the model without that profiler, or set TENSORHOP_PROBE=0 to leave CUPTI to it.",
)
SWITCHED_OFF = _off(
    "TENSORHOP_PROBE turns the probe off.",
    "Remove that setting, and reload the model or restart the server that had it.",
)
NOT_INJECTED = _off(
    "The probe is not loaded in tritonserver, so the copies that Triton itself makes are inferred.",
    "Start the server with: tensorhop run -- tritonserver ...",
)

_BY_NUMBER = {0: WAITING, 1: ON, 2: NO_CUPTI, 3: TAKEN, 5: DISPLACED, 6: SWITCHED_OFF}


def of_ring(header: Header) -> State:
    return _BY_NUMBER.get(header.state) or _off(
        f"CUPTI refused to start, with error {header.error}.",
        "Use a libcupti that is no newer than the driver and supports this GPU; TENSORHOP_CUPTI selects one.",
    )
