"""Asks the CUDA driver about this process, without loading it, initialising it or creating a context."""

from __future__ import annotations

import ctypes
import os


def gpu_in_use() -> str | None:
    """The name of the first GPU on which this process has a context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return None
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    if driver.cuDeviceGetCount(ctypes.byref(count)):
        return None
    for device in range(count.value):
        if driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) == 0 and active.value:
            name = ctypes.create_string_buffer(256)
            driver.cuDeviceGetName(name, len(name), device)
            return name.value.decode(errors="replace")
    return None
