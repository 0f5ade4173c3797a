"""
A simulated GPU (tests/backend/cuda), on which a real tritonserver and its stubs take their real GPU paths.

The real probe stands in for its copy functions, and every copy is also written to a log that owes the probe
nothing. As on a real GPU, the host faults if it touches a device address. Unlike there, no kernel runs, and
every copy is complete when its call returns, after a nanosecond for each byte.

The mixin looks for a GPU under /dev, so a model that has it needs `top=AS_IF_ON_A_GPU_HOST`.
"""

import base64
import mmap
import os
import shutil
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tensorhop.probe import locate
from tests.backend.build import SOURCES, shared_library
from tests.support.machine import missing

_RECORD = struct.Struct("=7QfI")
_DIRECTIONS = {1: "h2d", 2: "d2h", 3: "d2d"}
_IPC_HANDLE = struct.Struct("=4Q32x")


class Copy(NamedTuple):
    pid: int
    direction: str
    bytes: int
    source: int
    target: int
    time_ns: int  # Unix time, during the call
    thread: int  # pthread_self(), as in the probe's records
    first: float  # the first four bytes of the data
    pinned: bool


NO_PROBE = {"CUDA_INJECTION64_PATH": None, "_TENSORHOP_PROBE_LIBRARY": None}


def environment(folder):
    """For `Triton(repository, env)`. With TENSORHOP_PROBE=0 added, the GPU works without the probe."""
    if not locate.library_path():
        missing("The probe needs a C compiler.")
    folder = Path(folder).absolute()
    driver = folder / "lib" / "libcuda.so.1"
    # A second call must not write over libraries that a server has loaded.
    if not driver.exists():
        driver.parent.mkdir(parents=True, exist_ok=True)
        sources = sorted((SOURCES / "cuda").glob("*.c"))
        flags = ["-fvisibility=hidden", f"-Wl,-Bsymbolic,-soname,{driver.name}"]
        shutil.copy(shared_library(driver.name, sources, flags), driver)
        driver.with_name("libcuda.so").symlink_to(driver.name)
        (folder / "copies").touch()
    return {
        "SIMULATED_GPU": str(folder),
        "LD_PRELOAD": str(driver),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(driver.parent), os.environ.get("LD_LIBRARY_PATH")])),
        "CUDA_INJECTION64_PATH": locate.library_path(),
        "_TENSORHOP_PROBE_LIBRARY": locate.library_path(),
    }


def oracle(folder):
    """Every copy so far, of every process. A copy is listed before its call returns."""
    log = Path(folder, "copies").read_bytes()
    whole = log[: len(log) - len(log) % _RECORD.size]
    return [
        Copy(pid, _DIRECTIONS[direction], *rest, bool(pinned))
        for pid, direction, *rest, pinned in _RECORD.iter_unpack(whole)
    ]


class CudaRegion:
    """A client's CUDA shared memory, registered with `triton` inside a `with`. `fill` and `read` log no copy."""

    def __init__(self, triton, name, size):
        self.name, self.size = name, size
        self._address = f"127.0.0.1:{triton.port}"

    def __enter__(self):
        self._file = os.memfd_create("simulated-gpu")
        os.ftruncate(self._file, self.size)
        self._memory = mmap.mmap(self._file, self.size)
        handle = _IPC_HANDLE.pack(os.getpid(), self._file, os.fstat(self._file).st_ino, self.size)
        with _client(self._address) as client:
            client.register_cuda_shared_memory(self.name, base64.b64encode(handle), 0, self.size)
        return self

    def __exit__(self, *_):
        with _client(self._address) as client:
            client.unregister_cuda_shared_memory(self.name)
        self._memory.close()
        os.close(self._file)

    def fill(self, array):
        self._memory[: array.nbytes] = array.tobytes()

    def read(self):
        return np.frombuffer(self._memory[:], np.float32)


def infer_shared(triton, model, x, y=None, shape=None, **options):
    """X is an array, or all of a CudaRegion. Y goes to the region `y` if there is one, and is returned either way."""
    import tritonclient.http as http

    shared = not isinstance(x, np.ndarray)
    given = http.InferInput("X", list(shape or ([x.size // 4] if shared else x.shape)), "FP32")
    if shared:
        given.set_shared_memory(x.name, x.size)
    else:
        given.set_data_from_numpy(x)
    wanted = http.InferRequestedOutput("Y")
    if y:
        wanted.set_shared_memory(y.name, y.size)
    with _client(f"127.0.0.1:{triton.port}") as client:
        result = client.infer(model, [given], outputs=[wanted], **options)
    return y.read() if y else result.as_numpy("Y")


def _client(address):
    import tritonclient.http as http

    return http.InferenceServerClient(address)
