"""Asks the CUDA driver about this process, without loading it, initialising it or creating a context."""

from __future__ import annotations

import ctypes
import functools
import os


def gpu_count() -> int | None:
    """None until something in this process has initialised CUDA."""
    driver = _loaded_driver()
    return None if driver is None else _count(driver)


def gpu_in_use() -> str | None:
    """The name of the first GPU on which this process has a context."""
    driver = _loaded_driver()
    if driver is None:
        return None
    flags, active = ctypes.c_uint(), ctypes.c_int()
    for device in range(_count(driver) or 0):
        if driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) == 0 and active.value:
            name = ctypes.create_string_buffer(256)
            driver.cuDeviceGetName(name, len(name), device)
            return name.value.decode(errors="replace")
    return None


def _loaded_driver() -> ctypes.CDLL | None:
    try:
        return _open_driver()
    except OSError:
        return None


@functools.lru_cache(maxsize=None)
def _open_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)


def _count(driver: ctypes.CDLL) -> int | None:
    count = ctypes.c_int()
    return None if driver.cuDeviceGetCount(ctypes.byref(count)) else count.value
