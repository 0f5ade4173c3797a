"""Finds and loads the probe and libcupti."""

from __future__ import annotations

import ctypes
import os
import sys

from tensorhop.common.server import has_gpu
from tensorhop.probe import states
from tensorhop.probe.ring import Ring

_LIBRARY = "libtensorhop_probe.so"
_INJECTION = "CUDA_INJECTION64_PATH"
_SPARE_CUPTI = "_TENSORHOP_SPARE_CUPTI"  # for a process that has none of its own
_CUPTI_IN_PACKAGES = ("nvidia/cu13/lib/libcupti.so.13", "nvidia/cuda_cupti/lib/libcupti.so.12")


def library_path() -> str | None:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), _LIBRARY)
    return path if os.path.isfile(path) else None


def cupti_candidates() -> list[str]:
    """Those that come before the system's in this process. search.c makes the choice."""
    return [*filter(os.path.isfile, os.environ.get("TENSORHOP_CUPTI", "").split(":")), *_cupti_in_packages()]


def _cupti_in_packages() -> list[str]:
    paths = (os.path.join(folder, name) for name in _CUPTI_IN_PACKAGES for folder in _python_path())
    return list(filter(os.path.isfile, paths))


def _python_path() -> list[str]:
    return [folder for folder in sys.path if isinstance(folder, str) and folder]


def suggest_packages(library: ctypes.CDLL) -> None:
    library.tensorhop_probe_suggest(os.fsencode(":".join(_python_path())))


def server_environment() -> dict[str, str]:
    """The variables that load the probe into tritonserver."""
    path = library_path()
    if path is None or os.environ.get(_INJECTION, path) != path:
        return {}
    return {_INJECTION: path, _SPARE_CUPTI: ":".join(_cupti_in_packages())}


def load() -> ctypes.CDLL | None:
    """The injected copy, if there is one: a second copy would find CUPTI taken by the first."""
    injected = os.environ.get(_INJECTION, "")
    path = injected if os.path.basename(injected) == _LIBRARY and os.path.isfile(injected) else library_path()
    if path is None:
        return None
    try:
        library = ctypes.CDLL(path)
    except OSError:
        return None
    library.tensorhop_probe_start.restype = library.tensorhop_probe_ring.restype = ctypes.c_void_p
    suggest_packages(library)
    return library


def foreign_injection() -> bool:
    return os.path.basename(os.environ.get(_INJECTION) or _LIBRARY) != _LIBRARY


def diagnose() -> states.State:
    """Starts the probe in this process to see whether it can. For shell commands: it initialises CUDA."""
    library = load()
    if library is None:
        return states.NOT_BUILT
    try:
        if not has_gpu() or ctypes.CDLL("libcuda.so.1").cuInit(0):
            return states.NO_GPU
    except OSError:
        return states.NO_GPU
    if foreign_injection():
        return states.TAKEN
    address = library.tensorhop_probe_start()
    state = states.of_ring(Ring.at(address).header()) if address else states.NOT_BUILT
    library.tensorhop_probe_stop()
    return state
