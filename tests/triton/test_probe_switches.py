"""Where the probe is loaded, whether in time, and what is said where it is not. The driver is simulated."""

import numpy as np
import pytest

from tensorhop.probe import locate, states
from tensorhop.probe.ring import Ring
from tests.support import simulated_gpu
from tests.support.repository import AS_IF_ON_A_GPU_HOST, ON_CPU, Repository
from tests.support.service import Service
from tests.support.simulated_gpu import NO_PROBE
from tests.support.tap_process import stub_of
from tests.support.triton import Triton
from tests.support.wait import until_equal

STARTS_CUDA = f"""{AS_IF_ON_A_GPU_HOST}
import ctypes
ctypes.CDLL("libcuda.so.1").cudaSetDevice(0)
"""
WANTS_THE_PROBE = ON_CPU + 'parameters { key: "TENSORHOP_PROBE" value: { string_value: "1" } }'
MODELS = {"mixin": {"mixin": True}, "insists": {"mixin": True, "config": WANTS_THE_PROBE}}


def recording(triton):
    pids = {model: stub_of(triton.pid, triton.repository / model) for model in MODELS} | {"tritonserver": triton.pid}
    return {name for name, pid in pids.items() if (ring := Ring.of_process(pid)) and ring.header().recording}


@pytest.mark.parametrize(
    ("setting", "tap", "wanted", "server", "mixin", "insists"),
    [
        # Under the tap, the server records only while a sampled request is open.
        ({}, True, {*MODELS}, states.ON, states.ON, states.ON),
        ({}, False, {"tritonserver", *MODELS}, states.ON, states.ON, states.ON),
        ({"TENSORHOP_PROBE": "0"}, False, {"insists"}, states.SWITCHED_OFF, states.SWITCHED_OFF, states.ON),
        # These models start CUDA as they are imported, and their host has no GPU until then.
        (NO_PROBE, False, {*MODELS}, states.NOT_INJECTED, states.LATE, states.LATE),
    ],
    ids=["tap", "injected", "switched off", "late"],
)
def test_it_records_only_where_it_is_wanted_and_the_status_says_so(
    tmp_path, setting, tap, wanted, server, mixin, insists
):
    repository = Repository(tmp_path / "models")
    for model, options in MODELS.items():
        repository.model(model, 'return tensor("Y", get(request).as_numpy())', top=STARTS_CUDA, **options)

    def probes():
        status = service.get("/api/v1/status")
        return {row.get("model"): row["probe"] for row in status["servers"] + status["instances"]}

    with Service() as service:
        env = {**simulated_gpu.environment(tmp_path / "gpu"), "TENSORHOP_URL": service.url, **setting}
        with Triton(repository, env, tap=tap) as triton:
            for model in MODELS:
                triton.infer(model, {"X": np.ones(4, np.float32)})
            until_equal(probes, {None: server, "mixin": mixin, "insists": insists})
            until_equal(lambda: recording(triton), wanted)


@pytest.mark.parametrize("name", ["TENSORHOP_PROBE=0", "TENSORHOP_DISABLED=yes", "TENSORHOP_PROBE=perhaps"])
def test_run_loads_no_probe_that_the_environment_switches_off(name):
    assert locate.server_environment(dict([name.split("=")])) == {}


def test_run_leaves_another_profilers_injection_as_it_is(monkeypatch):
    monkeypatch.setattr("tensorhop.common.server.has_gpu", lambda: True)
    given = {"CUDA_INJECTION64_PATH": "/opt/profiler.so"}
    assert locate.server_environment(given) == {**given, "_TENSORHOP_PROBE_LIBRARY": locate.library_path()}
