"""Servers and traffic for the GPU scenarios."""

import base64
import contextlib
import hashlib
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

from tritonclient.http import InferenceServerClient

from tensorhop.cli.loopback import free_port
from tensorhop.probe.locate import server_environment
from tests.support.service import Service
from tests.support.triton import Triton

LARGE_POOL = f"--cuda-memory-pool-byte-size=0:{2**30}"


@contextlib.contextmanager
def watched(repository, log, env=None, args=(LARGE_POOL,), inject=True, tap=True, **options):
    """As under `tensorhop run`, but with every request recorded. Without `inject`, the server lacks the probe."""
    port = free_port()
    with Service(args=["--triton", f"http://127.0.0.1:{port}"]) as service:
        settings = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1", **(env or {})}
        settings |= server_environment(settings) if inject else {}
        with Triton(repository, settings, args, log, port=port, tap=tap, **options) as triton:
            yield triton, service


class Oracle:
    """
    CUPTI's record of the copies of a server that has `env`. COPY_ORACLE names a CUDA injection library that logs each
    copy to COPY_ORACLE_LOG as a line of JSON with start_ns, direction, pinned, bytes and duration_ns.
    """

    def __init__(self, log):
        self._log = log
        self.env = {"CUDA_INJECTION64_PATH": os.environ["COPY_ORACLE"], "COPY_ORACLE_LOG": str(log)}
        self._stretches = []

    @contextlib.contextmanager
    def stretch(self, name):
        """With pauses around it, so that its time alone tells which copies are its own."""
        time.sleep(0.01)
        start_ns = time.time_ns()
        yield
        self._stretches.append((name, start_ns - 4_000_000, time.time_ns() + 4_000_000))

    def one_at_a_time(self, triton, models, inputs, count):
        for model in models:
            for number in range(count):
                with self.stretch(model):
                    triton.infer(model, inputs, f"{model}-{number}")

    def host_copies(self):
        """For each name, and each of its stretches, a list of [direction, bytes, ns]."""
        time.sleep(1)
        seen = sorted(map(json.loads, self._log.read_text().splitlines()), key=lambda copy: copy["start_ns"])
        host = [copy for copy in seen if copy["direction"] in ("h2d", "d2h")]
        found = {}
        for name, start_ns, end_ns in self._stretches:
            during = [copy for copy in host if start_ns <= copy["start_ns"] <= end_ns]
            found.setdefault(name, []).append([[c["direction"], c["bytes"], c["duration_ns"]] for c in during])
        return found


def totals(copies):
    """For each direction, the count and the bytes."""
    sizes = {direction: [copy[1] for copy in copies if copy[0] == direction] for direction in ("h2d", "d2h")}
    return {direction: [len(own), sum(own)] for direction, own in sizes.items()}


class CudaRegion:
    """As the simulated GPU's, on a real one."""

    def __init__(self, triton, name, size):
        self.name, self.size = name, size
        self._address = f"127.0.0.1:{triton.port}"

    def __enter__(self):
        import cupy

        # Not from CuPy's pool, since a handle names a whole allocation.
        self._memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(self.size), 0)
        handle = cupy.cuda.runtime.ipcGetMemHandle(self._memory.ptr)
        with InferenceServerClient(self._address) as client:
            client.register_cuda_shared_memory(self.name, base64.b64encode(handle), 0, self.size)
        return self

    def __exit__(self, *_):
        with InferenceServerClient(self._address) as client:
            client.unregister_cuda_shared_memory(self.name)

    def fill(self, array):
        self._memory.copy_from_host(array.ctypes.data, array.nbytes)

    def read(self):
        import cupy

        return cupy.ndarray(self.size // 4, cupy.float32, self._memory).get()


def in_parallel(send, count, concurrency=8):
    with ThreadPoolExecutor(concurrency) as pool:
        return list(pool.map(send, range(count)))


def digest(responses):
    """Equal for two lists of responses only if their outputs are, bit for bit."""
    total = hashlib.sha256()
    for response in responses:
        for name, array in sorted(response.items()):
            total.update(f"{name} {array.dtype} {array.shape}".encode() + array.tobytes())
    return total.hexdigest()[:16]
