"""What only a live GPU can show: that the probe harms nothing."""

import json

import numpy as np
import pytest

from tests.gpu.case_models import CUPY, GPU
from tests.gpu.servers import Oracle, in_parallel, totals, watched
from tests.support.reading import traces_with
from tests.support.repository import Repository
from tests.support.wait import until

pytestmark = pytest.mark.gpu
ONE = {"X": np.ones(1, np.float32)}

THREADS = """
def work(number):
    done = 0
    while time.time() < deadline:
        if number % 2:
            assert (torch.ones(65536).cuda() * 2).cpu()[0] == 2
        else:
            assert (cp.asarray(np.ones(65536)) * 2).get()[0] == 2
        done += 1
    return done
deadline = time.time() + float(get(request).as_numpy()[0])
with ThreadPoolExecutor(8) as pool:
    return tensor("Y", np.array(list(pool.map(work, range(8))), "f"))
"""

CALLER = """
held = np.array([cp.get_default_memory_pool().used_bytes(), native.shared_memory.free_memory()], "f")
y = first(bls("callee", tensor("X", on_gpu(get(request)))).exec())
return tensor("Y", y.as_numpy() if y.shape() == [1] else held)
"""

CONTEXTS = """
driver, flags, active = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint(), ctypes.c_int()
driver.cuDevicePrimaryCtxGetState(0, ctypes.byref(flags), ctypes.byref(active))
imported = [name in sys.modules for name in ("torch", "cupy")]
return tensor("Y", np.array([active.value, *imported], "f"))
"""


def instance(service, model):
    return next((row for row in service.get("/api/v1/status")["instances"] if row["model"] == model), {})


def test_eight_threads_of_pytorch_and_cupy_copies_run_for_a_minute_and_unload(tmp_path):
    repository = Repository(tmp_path / "models")
    imports = CUPY + "import torch\nfrom concurrent.futures import ThreadPoolExecutor"
    repository.model("threads", THREADS, config=GPU, top=imports)
    with watched(repository, tmp_path / "log", graceful=True) as (triton, service):
        rounds = [
            triton.infer("threads", {"X": np.array([seconds], np.float32)})["Y"] for seconds in [0.05] * 40 + [60]
        ]
        print("copies:", 2 * sum(map(sum, rounds)), json.dumps(instance(service, "threads")))
        assert min(rounds[-1]) > 100
        assert instance(service, "threads")["probe"]["state"] == "on"
        assert service.metric("tensorhop_copy_bytes_total", model="threads", evidence="measured") > 0
        triton.stop(graceful=True)
        assert "successfully unloaded 'threads'" in triton.log_text()
        assert instance(service, "threads")["state"] == "unloaded"


@pytest.mark.parametrize("sample", ["1", "0"])
def test_no_gpu_tensor_is_kept_and_an_unsampled_error_is(tmp_path, sample):
    repository = Repository(tmp_path / "models")
    repository.model("callee", 'return tensor("Y", on_gpu(get(request)) * 2)', config=GPU, top=CUPY)
    repository.model("caller", CALLER, config=GPU, top=CUPY + "import c_python_backend_utils as native")
    with watched(repository, tmp_path / "log", {"TENSORHOP_SAMPLE": sample}) as (triton, service):
        held = [triton.infer("caller", {"X": np.ones(1024, np.float32)})["Y"].tolist() for _ in range(500)]
        assert held[-1] == held[10]
        with pytest.raises(Exception, match="stored in GPU"):
            triton.infer("caller", ONE)
        rule = "gpu_tensor_as_numpy"
        (found,) = until(lambda: [one for one in service.get("/api/v1/findings")["findings"] if one["rule"] == rule])
        assert found["line"] == repository.line_of("caller", "y.as_numpy")
        assert service.metric("tensorhop_bls_calls_total") == 501
        assert service.metric("tensorhop_dropped_spans_total") == 0


def test_an_unsampled_request_with_a_new_placement_is_kept_without_weight(tmp_path):
    repository = Repository(tmp_path / "models")
    body = 'x = get(request).as_numpy()\nreturn tensor("Y", cp.asarray(x) if x[0] else x)'
    repository.model("flips", body, config=GPU, top=CUPY)
    with watched(repository, tmp_path / "log", {"TENSORHOP_SAMPLE": "0"}, tap=False) as (triton, service):
        for number, on_gpu in enumerate([0] * 10 + [1] * 10):
            triton.infer("flips", {"X": np.full(64, on_gpu, np.float32)}, str(number))
        until(lambda: service.metric("tensorhop_requests_total") == 20)
        kept = [
            (t["request_id"], t["partial"], t["spans"][0]["tensors"][-1]["device"]) for t in traces_with(service, 2)
        ]
        assert kept == [("0", True, "cpu"), ("10", True, "gpu:0")]
        assert service.metric("tensorhop_tensor_bytes_total") == 0


@pytest.mark.parametrize("inject", [True, False])
def test_a_cpu_model_gains_no_cuda_context(tmp_path, inject):
    repository = Repository(tmp_path / "models")
    repository.model("plain", CONTEXTS, top="import ctypes, sys")
    with watched(repository, tmp_path / "log", inject=inject, tap=inject) as (triton, service):
        triton.infer("plain", ONE)
        until(lambda: service.get("/api/v1/traces")["traces"])
        assert triton.infer("plain", ONE)["Y"].tolist() == [0, 0, 0]
        assert instance(service, "plain")["probe"]["state"] == "waiting"


@pytest.mark.parametrize("tap", [True, False], ids=["run", "mixin_alone"])
def test_a_model_runs_torch_profiler_while_its_copies_are_measured(tmp_path, tap):
    repository = Repository(tmp_path / "models")
    body = """
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        y = (torch.from_numpy(get(request).as_numpy()).cuda() * 2).cpu()
    assert any("Memcpy HtoD" in event.name for event in profiler.events())
    return tensor("Y", y.numpy())
    """
    repository.model("profiled", body, config=GPU, top="import torch\ntorch.ones(1).cuda()", mixin=True)
    env = {} if tap else {"TENSORHOP_AUTO": None}
    with watched(repository, tmp_path / "log", env, inject=tap, tap=tap) as (triton, service):
        for _ in range(3):
            assert triton.infer("profiled", {"X": np.ones(2**20, np.float32)})["Y"][0] == 2
        for trace in traces_with(service, 3):
            copies = [(copy["direction"], copy["bytes"], copy["evidence"]) for copy in trace["spans"][0]["copies"]]
            assert copies == [("h2d", 2**22, "measured"), ("d2h", 2**22, "measured")]
        assert instance(service, "profiled")["probe"]["state"] == "on"


def test_replays_of_a_graph_at_a_concurrency_of_eight_have_the_oracles_copies(tmp_path):
    repository, oracle = Repository(tmp_path / "models"), Oracle(tmp_path / "copies.jsonl")
    init = """
    self.host, device, self.graph = torch.ones(2**18).pin_memory(), torch.zeros(2**18).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(self.graph):
        device.copy_(self.host, non_blocking=True)
        self.host[:64].copy_((device * 2)[:64], non_blocking=True)
    """
    body = 'self.host[0] = 1\nself.graph.replay()\ntorch.cuda.synchronize()\nreturn tensor("Y", self.host[:1].numpy())'
    config = GPU.replace("kind", "count: 4 kind")
    repository.model("replays", body, config=config, top="import torch", init=init)
    with watched(repository, tmp_path / "log", oracle.env) as (triton, service):
        with oracle.stretch("all"):
            assert in_parallel(lambda _: triton.infer("replays", ONE)["Y"].tolist(), 64) == [[2]] * 64
        copies = [copy for trace in traces_with(service, 64) for copy in trace["spans"][0]["copies"]]
        ours = totals([(copy["direction"], copy["bytes"]) for copy in copies if copy["evidence"] == "measured"])
        assert ours == totals(oracle.host_copies()["all"][0]) == {"h2d": [64, 64 * 2**20], "d2h": [64, 64 * 256]}
