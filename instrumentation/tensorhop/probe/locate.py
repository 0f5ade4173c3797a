"""Finds the probe, and says how to load it into a server."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Mapping

from tensorhop.common import server, settings
from tensorhop.probe import states
from tensorhop.probe.ring import Ring

_LIBRARY = "libtensorhop_probe.so"
_OWN_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), _LIBRARY)
_INJECTION = "CUDA_INJECTION64_PATH"
_FOR_THE_TAP = "_TENSORHOP_PROBE_LIBRARY"


def library_path() -> str | None:
    return _OWN_PATH if os.path.isfile(_OWN_PATH) else None


def server_environment(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The variables that load the probe into tritonserver.

    The tap loads it before CUDA starts. The driver loads it as it starts, which serves where there is no tap, and in
    stubs whose environment lacks tensorhop. A profiler that has that variable already keeps it.
    """
    path = library_path()
    if path is None or not settings.probe_wanted(environment):
        return {}
    return {_INJECTION: environment.get(_INJECTION) or path, **({_FOR_THE_TAP: path} if server.has_gpu() else {})}


def path_in_server() -> str | None:
    """Where the server's environment names the probe."""
    paths = (os.environ.get(name, "") for name in (_FOR_THE_TAP, _INJECTION))
    return next((path for path in paths if os.path.basename(path) == _LIBRARY and os.path.isfile(path)), None)


@functools.lru_cache(maxsize=None)
def attach() -> tuple[ctypes.CDLL, Ring | None] | None:
    """Puts the probe between this process and the driver, without starting CUDA. There is no ring without a driver."""
    # The server's copy, if it has one: the driver will load that too, and each would take the other for a stranger.
    path = path_in_server()
    try:
        library = ctypes.CDLL(path or _OWN_PATH)
        library.tensorhop_probe_attach.restype = ctypes.c_void_p
    except (OSError, AttributeError):
        return None
    address = library.tensorhop_probe_attach()
    return library, Ring.at(address) if address else None


def diagnose() -> states.State:
    """Attaches the probe to this process, to see whether it can."""
    attached = attach()
    if attached is None:
        return states.NOT_BUILT
    return states.of_ring(attached[1].header()) if attached[1] and server.has_gpu() else states.NO_GPU
