"""Ensembles of NVIDIA's ONNX Runtime backend on a GPU. It runs where TRITON_HOME names a Triton that has it."""

import numpy as np

from tests.gpu.servers import Oracle, watched
from tests.support import onnx
from tests.support.recorder import recording
from tests.support.repository import ON_CPU, ON_GPU, Repository

REQUESTS = 8
X = np.ones(2**20, np.float32)
# ONNX Runtime has no CUDA kernel for Asinh.
_DOUBLE, _ROOT, _ON_THE_CPU = ("Mul", np.float32(2)), ("Sqrt",), ("Asinh",)
_OPERATIONS = {
    "gpu": [_DOUBLE, _ROOT],
    "first": [_ON_THE_CPU, _DOUBLE, _ROOT],
    "middle": [_DOUBLE, _ON_THE_CPU, _ROOT],
    "last": [_DOUBLE, _ROOT, _ON_THE_CPU],
    "negative_root": [("Neg",), _ROOT],
    "after": [_DOUBLE],
}
STEPS = {
    "stays": ["gpu", "gpu", "gpu"],
    "through_cpu": ["gpu", "cpu", "gpu"],
    "with_first": ["gpu", "first", "gpu"],
    "with_middle": ["gpu", "middle", "gpu"],
    "with_last": ["gpu", "last", "gpu"],
    "first_leads": ["first", "gpu"],
    "last_ends": ["gpu", "last"],
    "spoiled": ["gpu", "negative_root", "after"],
}


def onnx_runtime(out, scratch):
    repository, oracle = Repository(scratch / "models"), Oracle(scratch / "copies.jsonl")
    for name, operations in _OPERATIONS.items():
        onnx.model(repository, name, operations, config=ON_GPU)
    onnx.model(repository, "cpu", [_DOUBLE], config=ON_CPU)
    for name, steps in STEPS.items():
        repository.ensemble(name, steps)
    with watched(repository, out / "onnx_runtime.log", oracle.env) as (triton, service):
        for model in [*STEPS] * 2:
            triton.infer(model, {"X": X})
        with recording(service, out / "onnx_runtime.jsonl.gz"):
            oracle.one_at_a_time(triton, STEPS, {"X": X}, REQUESTS)
        return {"oracle": oracle.host_copies()}
