"""Clients' CUDA shared memory, a full pool, and no probe, on the simulated GPU."""

from functools import partial

import numpy as np
import pytest

from tests.support import native, simulated_gpu
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import whole_traces
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

POOL = 4 * 2**20
SIZE = 2**20


def serve(folder, **env):
    repository = Repository(folder / "models")
    native.model(repository, "gpu", gpu=True)
    native.model(repository, "host_output", gpu=True, ends_on_cpu=True)
    native.model(repository, "cpu")
    for name, steps in {"stays": ["gpu", "gpu"], "spills": ["gpu", "gpu"], "leaves": ["gpu", "cpu", "gpu"]}.items():
        repository.ensemble(name, steps)
    with Service() as service:
        env = {**simulated_gpu.environment(folder / "gpu"), "TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": 1, **env}
        with Triton(repository, env, [f"--cuda-memory-pool-byte-size=0:{POOL}"], tap=True) as triton:
            wanted = "on" if env["CUDA_INJECTION64_PATH"] else "waiting"
            until(lambda: [server["probe"]["state"] for server in service.get("/api/v1/status")["servers"]] == [wanted])
            yield triton, service


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("probed")


@pytest.fixture(scope="module")
def probed(folder):
    yield from serve(folder)


@pytest.fixture(scope="module")
def unprobed(tmp_path_factory):
    yield from serve(tmp_path_factory.mktemp("unprobed"), **simulated_gpu.NO_PROBE, TENSORHOP_SAMPLE=0)


def in_shared_memory(running, model):
    triton, service = running
    with simulated_gpu.CudaRegion(triton, "x", SIZE) as x, simulated_gpu.CudaRegion(triton, "y", SIZE) as y:
        simulated_gpu.infer_shared(triton, model, x, y, request_id="shared")
    (trace,) = whole_traces(service, 1, model, request_id="shared")
    return trace, [
        copy["direction"] for span in trace["spans"] for copy in span["copies"] if copy["direction"] != "d2d"
    ]


@pytest.mark.parametrize("model", ["gpu", "stays"])
def test_cuda_shared_memory_causes_no_false_copy(probed, model):
    trace, host_copies = in_shared_memory(probed, model)
    assert host_copies == trace["round_trips"] == trace["possible_round_trips"] == []
    assert [(tensor["memory"], tensor["device"]) for tensor in trace["spans"][0]["tensors"]] == [
        ("cuda_shm", "gpu:0")
    ] * 2


@pytest.mark.parametrize(("model", "cause"), [("host_output", "cpu_output"), ("cpu", "cpu_step")])
def test_an_output_wanted_on_the_gpu_and_produced_on_the_cpu_is_a_round_trip(probed, model, cause):
    trace, host_copies = in_shared_memory(probed, model)
    assert host_copies == ["d2h", "h2d"]
    assert [(trip["cause"], trip["certainty"]) for trip in trace["round_trips"]] == [(cause, "observed")]


@pytest.mark.parametrize(("staged", "tied"), [(False, [("X", SIZE)]), (True, [])])
def test_an_upload_on_a_backends_own_thread_is_tied_only_by_its_inputs_address(probed, folder, staged, tied):
    (triton, service), name = probed, f"staged_{staged}"
    triton.infer("gpu", {"X": np.ones(SIZE // 4, "f")}, name, parameters={"input_thread": True, "stage_input": staged})
    upload, kernel, _ = simulated_gpu.oracle(folder / "gpu")[-3:]
    assert (upload.direction, upload.bytes) == ("h2d", SIZE) and upload.thread != kernel.thread
    ((span,),) = (trace["spans"] for trace in whole_traces(service, 1, "gpu", request_id=name))
    uploads = [copy for copy in span["copies"] if copy["direction"] == "h2d"]
    assert [(copy["tensor"], copy["bytes"]) for copy in uploads] == tied


@pytest.mark.parametrize("running", ["probed", "unprobed"])
def test_a_full_pool_is_found_even_in_a_request_that_is_not_sampled(request, running):
    triton, service = request.getfixturevalue(running)

    def fallbacks():
        return [found for found in service.get("/api/v1/findings")["findings"] if found["rule"] == "pool_fallback"]

    triton.infer("spills", {"X": np.ones(POOL // 16, np.float32)}, "fits")
    triton.infer("spills", {"X": np.ones(POOL, np.float32)}, "spills")
    (trace,) = whole_traces(service, 1, "spills", request_id="spills")
    assert [trip["cause"] for trip in trace["round_trips"]] == ["pool_fallback"]
    assert [(found["model"], found["examples"]) for found in until(fallbacks)] == [("gpu", [trace["id"]])]


def host_bytes(service):
    return [row["host_bytes"] for row in service.get("/api/v1/summary")["models"]]


def test_without_the_probe_a_cpu_step_is_inferred_and_no_total_is_claimed(tmp_path):
    for triton, service in serve(tmp_path, **simulated_gpu.NO_PROBE):
        for model in ("stays", "leaves"):
            triton.infer(model, {"X": np.ones(SIZE // 4, np.float32)})
        (stays,), (leaves,) = (whole_traces(service, 1, model) for model in ("stays", "leaves"))
        assert stays["round_trips"] == stays["possible_round_trips"] == []
        assert [(trip["cause"], trip["evidence"]) for trip in leaves["round_trips"]] == [("cpu_step", "inferred")]
        until_equal(partial(host_bytes, service), [None, None])
