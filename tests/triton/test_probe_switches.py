"""The injected probe starts before any mixin reads a setting, so it must obey the environment by itself."""

from pathlib import Path

import numpy as np
import pytest

from tensorhop.probe import states
from tests.support import simulated_gpu
from tests.support.repository import AS_IF_ON_A_GPU_HOST, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tap_process import stub_of
from tests.support.triton import Triton
from tests.support.wait import until_equal

STARTS_CUDA = f"""{AS_IF_ON_A_GPU_HOST}
import ctypes, tensorhop.stub.cuda
tensorhop.stub.cuda.gpu_in_use = lambda: "Mock"
ctypes.CDLL("libcuda.so.1").cuInit(0)
"""
WANTS_THE_PROBE = ON_CPU + 'parameters { key: "TENSORHOP_PROBE" value: { string_value: "1" } }'
MODELS = {"mixin": {"mixin": True}, "no_mixin": {}, "insists": {"mixin": True, "config": WANTS_THE_PROBE}}


def with_cupti(triton):
    pids = {model: stub_of(triton.pid, triton.repository / model) for model in MODELS}
    pids["tritonserver"] = triton.pid
    return {name for name, pid in pids.items() if "libcupti" in Path(f"/proc/{pid}/maps").read_text()}


@pytest.mark.parametrize(
    ("setting", "tap", "loaded", "servers"),
    [
        ({}, True, {"tritonserver", *MODELS}, [states.ON]),
        ({"TENSORHOP_PROBE": "0"}, True, {"insists"}, [states.SWITCHED_OFF]),
        ({"TENSORHOP_PROBE": "0"}, False, {"insists"}, [states.SWITCHED_OFF]),
        ({"TENSORHOP_DISABLED": "1"}, True, set(), []),
    ],
)
def test_cupti_is_loaded_only_where_it_is_wanted(tmp_path, setting, tap, loaded, servers):
    repository = Repository(tmp_path / "models")
    for model, options in MODELS.items():
        repository.model(model, 'return tensor("Y", get(request).as_numpy())', top=STARTS_CUDA, **options)
    with Service() as service:
        env = {**simulated_gpu.environment(tmp_path / "gpu"), "TENSORHOP_URL": service.url, **setting}
        with Triton(repository, env, tap=tap) as triton:
            for model in MODELS:
                triton.infer(model, {"X": np.ones(4, np.float32)})
            until_equal(lambda: [server["probe"] for server in service.get("/api/v1/status")["servers"]], servers)
            until_equal(lambda: with_cupti(triton), loaded)
