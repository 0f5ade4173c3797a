"""CUPTI's rarer records, from a real one. tests/unit/test_probe_rare_records.py has them from a mock."""

import time

import numpy as np
import pytest

from tests.gpu.case_models import GPU
from tests.gpu.servers import watched
from tests.support.reading import traces_with
from tests.support.repository import Repository

pytestmark = pytest.mark.gpu

# Graph after graph with no real copy between, for longer than the probe waits for a call's record.
CAPTURE = """
self.host, self.device = torch.ones(4096).pin_memory(), torch.zeros(4096, device="cuda")
for _ in range(12):
    self.graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(self.graph):
        self.device.copy_(self.host, non_blocking=True)
    time.sleep(0.3)
"""
REPLAY = """
self.graph.replay()
return tensor("Y", self.device[:8].cpu().numpy())
"""
BATCH = """
def words(values):
    return (ctypes.c_uint64 * len(values))(*values)
hosts = [torch.ones(1024).pin_memory() for _ in range(8)]
devices = [torch.empty(1024, device="cuda") for _ in hosts]
stream, in_stream_order = torch.cuda.Stream(), (ctypes.c_int * 6)(1)
assert not ctypes.CDLL("libcuda.so.1").cuMemcpyBatchAsync_v2(
    words([each.data_ptr() for each in devices]), words([each.data_ptr() for each in hosts]), words([4096] * 8),
    ctypes.c_size_t(8), in_stream_order, words([0]), ctypes.c_size_t(1), ctypes.c_void_p(stream.cuda_stream),
)
stream.synchronize()
return tensor("Y", devices[-1][:8].cpu().numpy())
"""


@pytest.mark.parametrize(
    ("body", "init", "uploads"),
    [(REPLAY, CAPTURE, [16384]), (BATCH, 'torch.zeros(1, device="cuda")', [4096] * 8)],
    ids=["graph", "batch"],
)
def test_each_copy_is_measured_and_none_is_lost(tmp_path, body, init, uploads):
    repository = Repository(tmp_path / "models")
    repository.model("rare", body, config=GPU, top="import ctypes, torch", init=init)
    with watched(repository, tmp_path / "log") as (triton, service):
        time.sleep(2.5)  # until the last captured copy would count as lost
        assert triton.infer("rare", {"X": np.ones(1, np.float32)})["Y"].tolist() == [1] * 8
        (trace,) = traces_with(service, 1)
        copies = [(copy["direction"], copy["bytes"], copy["evidence"]) for copy in trace["spans"][0]["copies"]]
        assert copies == [*(("h2d", size, "measured") for size in uploads), ("d2h", 32, "measured")]
        (instance,) = service.get("/api/v1/status")["instances"]
        assert (instance["probe"]["state"], instance["lost_copies"]) == ("on", 0)


GENERATES = """
x = torch.from_numpy(get(request).as_numpy()).cuda()
assert all((x + step).clone().sum().item() for step in range(20))
if len(x) > 1000:
    self.graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(self.graph):
        y = x + 1
    self.graph.replay()
return tensor("Y", x.float().cpu().numpy())
"""


def test_a_language_models_copies_are_the_same_before_and_after_timing_starts(tmp_path):
    repository, top = Repository(tmp_path / "models"), "import torch\nassert torch.cuda.is_available()"
    repository.model(
        "lm", GENERATES, {"X": "INT64"}, config=GPU, top=top, init="self.weights = torch.ones(2**20).cuda()"
    )
    with watched(repository, tmp_path / "log", {"TENSORHOP_SAMPLE": None}, tap=True) as (triton, service):
        for count, tokens in enumerate((16, 16, 2000, 16), 1):
            time.sleep(0.5)
            triton.infer("lm", {"X": np.arange(tokens)})
            traces = traces_with(service, count)
    _, untimed, with_graph, timed = (trace["spans"][0] for trace in traces)
    facts = ("direction", "bytes", "evidence", "line", "from_device", "to_device")
    before, after = ([[copy[fact] for fact in facts] for copy in span["copies"]] for span in (untimed, timed))
    assert before == after and len(before) == 42
    assert not any(copy["duration_ns"] for copy in untimed["copies"])
    assert all(copy["duration_ns"] for copy in timed["copies"])
    assert "probe" not in with_graph["witnesses"]
