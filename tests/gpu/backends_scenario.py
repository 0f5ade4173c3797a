"""Ensembles of compiled and Python models under the tap, at a concurrency of 8, beside an oracle of their copies."""

import contextlib
import json
import time
from collections import Counter

import numpy as np

from tensorhop.probe.locate import server_environment
from tests.gpu.servers import LARGE_POOL, CudaRegion, Oracle, in_parallel
from tests.support import native, simulated_gpu
from tests.support.recorder import recording
from tests.support.repository import AS_IF_ON_A_GPU_HOST, GPU_INPUTS, ON_CPU, ON_GPU, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until

REQUESTS = 16
ELEMENTS = 2**18
STEPS = {
    "stays": ["gpu", "pipelined", "gpu"],
    "through_cpu": ["gpu", "cpu", "gpu"],
    "through_python": ["gpu", "python", "gpu"],
    "through_bare_python": ["gpu", "bare_python", "gpu"],
    "through_open_python": ["gpu", "open_python", "gpu"],
    "with_operation": ["gpu", "operation", "gpu"],
    "with_first_operation": ["gpu", "first_operation", "gpu"],
    "first_operation_first": ["first_operation", "gpu"],
    "with_host_output": ["host_output", "gpu"],
    "cpu_at_the_ends": ["cpu", "gpu", "python"],
    "host_output_last": ["gpu", "host_output"],
    "nesting": ["stays", "onnx"],
    "shm_stays": ["gpu", "pipelined", "gpu"],
    "shm_through_cpu": ["gpu", "cpu", "gpu"],
}
ALONE = ("gpu", "operation", "staged", "onnx", "host_output", "untimed", "calls_cpu", "calls_stays", "shm_gpu")
BATCHED = {
    "batch_plain": {},
    "batch_staged": {"stage_input": True, "stage_output": True},
    "batch_operation": {"cpu_operation": True},
    "batch_onnx": {"onnx": True},
    "batch_pipelined": {"complete_later": True, "delay": 2000},
}
MODELS = (*STEPS, *ALONE, *BATCHED, "batches_in_turn")


def write(path, top=""):
    repository = Repository(path)
    for name, settings in {
        "gpu": {},
        "shm_gpu": {},
        "pipelined": {"complete_later": True, "delay": 2000},
        "operation": {"cpu_operation": True},
        "first_operation": {"starts_on_cpu": True},
        "host_output": {"ends_on_cpu": True},
        "staged": {"stage_input": True, "stage_output": True},
        "onnx": {"onnx": True},
        "untimed": {"no_statistics": True},
        "calls_cpu": {"call": "cpu"},
    }.items():
        native.model(repository, name, gpu=True, instances=2, **settings)
    native.model(repository, "cpu", instances=2)
    pass_on = 'return renamed(get(request), "Y")'
    repository.model("python", pass_on, top=top, mixin=True)
    repository.model("bare_python", pass_on)
    repository.model("open_python", pass_on, top=top, config=ON_GPU + GPU_INPUTS, mixin=True)
    repository.model(
        "calls_stays", 'return first(bls("stays", get(request)).exec())', config=ON_CPU, top=top, mixin=True
    )
    for name, steps in STEPS.items():
        repository.ensemble(name, steps)
    for name, settings in BATCHED.items():
        native.model(repository, name, gpu=True, batch=64, batch_wait=20_000, **settings)
    native.ensemble(repository, "batches_in_turn", ["batch_staged", "batch_plain"], batch=64)
    return repository


def inputs(model, number):
    """The size names the request. In a batch only the number of items can differ."""
    shape = (1 + number % 8, ELEMENTS // 8) if model.startswith("batch") else (ELEMENTS + 64 * number,)
    return {"X": np.full(shape, number, np.float32)}


@contextlib.contextmanager
def _client(triton, region_class):
    """Yields a function that sends a request. For the shm_ models, X and Y lie in the client's CUDA shared memory."""
    with contextlib.ExitStack() as stack:
        regions = [
            [stack.enter_context(region_class(triton, f"{name}{n}", inputs("", n)["X"].nbytes)) for name in "xy"]
            for n in range(REQUESTS)
        ]

        def send(model, number, request_id):
            if model.startswith("shm_"):
                simulated_gpu.infer_shared(triton, model, *regions[number], request_id=request_id)
            else:
                triton.infer(model, inputs(model, number), request_id)

        yield send


def _warm_up(send):
    """A stub's probe starts with its first use of CUDA, and backends make copies of their own at first."""
    for model in MODELS:
        send(model, 0, "")


def _traces(service):
    return sum(not row["incomplete"] for row in service.get("/api/v1/traces", limit=1000)["traces"])


def _send_all(send):
    """Returns when each model's requests ran."""
    times = {}
    for model in MODELS:
        start_ns = time.time_ns()
        in_parallel(lambda n, model=model: send(model, n, str(n)), REQUESTS)
        times[model] = (start_ns, time.time_ns())
        time.sleep(0.005)
    return times


def _host_bytes(times, copies):
    """For each model, the bytes of each direction."""
    found = {model: Counter() for model in times}
    for at_ns, direction, size in copies:
        for model, (start_ns, end_ns) in times.items():
            if direction in ("h2d", "d2h") and start_ns <= at_ns <= end_ns:
                found[model][direction] += size
    return found


def backends(out, scratch, simulated=False):
    repository = write(scratch / "models", AS_IF_ON_A_GPU_HOST if simulated else "")
    log = scratch / "copies.jsonl"
    if simulated:
        env = simulated_gpu.environment(scratch / "gpu")
    else:
        env = Oracle(log).env | server_environment(Oracle(log).env)
    region_class = simulated_gpu.CudaRegion if simulated else CudaRegion
    with Service() as service:
        env |= {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with Triton(repository, env, [LARGE_POOL], tap=True) as triton, _client(triton, region_class) as send:
            until(lambda: [server["probe"]["state"] for server in service.get("/api/v1/status")["servers"]] == ["on"])
            _warm_up(send)
            until(lambda: _traces(service) == len(MODELS), 60)
            with recording(service, out / "backends.jsonl.gz"):
                times = _send_all(send)
                until(lambda: _traces(service) == (REQUESTS + 1) * len(MODELS), 60)
    if simulated:
        copies = [(copy.time_ns, copy.direction, copy.bytes) for copy in simulated_gpu.oracle(scratch / "gpu")]
    else:
        copies = [(c["start_ns"], c["direction"], c["bytes"]) for c in map(json.loads, log.read_text().splitlines())]
    return {"host_bytes": _host_bytes(times, copies)}
