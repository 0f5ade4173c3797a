"""Each GPU's utilisation and memory, from the driver's NVML. It makes no CUDA context."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from tensorhop.common.gpu_names import visible_gpus


class Gpus:
    def __init__(self) -> None:
        self._handles: dict[int, ctypes.c_void_p] = {}  # by the server's number
        try:
            nvml = self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
        except OSError:
            return
        count = ctypes.c_uint()
        if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)):
            return
        for number, name in enumerate(visible_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))):
            handle = ctypes.c_void_p()
            if name.isdecimal():
                failed = nvml.nvmlDeviceGetHandleByIndex_v2(int(name), ctypes.byref(handle))
            else:
                failed = nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(handle))
            if not failed:
                self._handles[number] = handle

    def read(self) -> list[dict[str, Any]]:
        """Of all processes on each GPU. A slice of one, under MIG, has no utilisation."""
        found = []
        for number, handle in self._handles.items():
            percent, memory = (ctypes.c_uint * 2)(), (ctypes.c_ulonglong * 3)()
            busy = None if self._nvml.nvmlDeviceGetUtilizationRates(handle, percent) else min(1, percent[0] / 100)
            if not self._nvml.nvmlDeviceGetMemoryInfo(handle, memory):
                found.append({"number": number, "busy": busy, "memory_bytes": memory[2], "total_bytes": memory[0]})
        return found
