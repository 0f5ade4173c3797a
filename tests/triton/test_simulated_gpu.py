"""A real Triton takes its GPU paths on the simulated GPU, and the native backend makes the copies that it says."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException

from tensorhop.probe.copies import DIRECTIONS
from tensorhop.probe.ring import Ring
from tests.support import native, simulated_gpu
from tests.support.repository import GPU_INPUTS, ON_GPU, Repository
from tests.support.simulated_gpu import CudaRegion, infer_shared
from tests.support.triton import Triton
from tests.support.wait import until

POOL_BYTES = 1 << 20
X = np.full(16, 7, np.float32)
TOO_LARGE = np.full(POOL_BYTES // 2, 7, np.float32)
ENSEMBLES = {
    # Each step makes one d2d for its kernels, and one into the output buffer that it got from the pool.
    "gpu-gpu": "h2d d2d d2d d2d d2d d2h",
    "onnx-onnx": "h2d d2d d2d d2d d2d d2h",
    "gpu-cpu-gpu": "h2d d2d d2d d2h pinned-h2d d2d d2d d2h",
    "ends_on_cpu-gpu": "h2d d2d d2h pinned-h2d d2d d2d d2h",
    "gpu-python-gpu": "h2d d2d d2d d2h pinned-h2d d2d d2d d2h",
    "gpu-python_gpu-gpu": "h2d d2d d2d d2d stub-d2d d2d d2d d2h",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("gpu")


@pytest.fixture(scope="module")
def triton(tmp_path_factory, folder):
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "cpu")
    native.model(repository, "gpu", gpu=True)
    native.model(repository, "callee", gpu=True)
    native.model(repository, "onnx", gpu=True, onnx=True)
    native.model(repository, "ends_on_cpu", gpu=True, ends_on_cpu=True)
    native.model(repository, "batched", gpu=True, batch=2, batch_wait=30_000_000)
    native.model(repository, "streams", gpu=True, stream=2)
    repository.model("python", 'return tensor("Y", get(request).as_numpy())')
    repository.model("python_gpu", 'return renamed(get(request), "Y")', config=ON_GPU + GPU_INPUTS)
    for name in ENSEMBLES:
        native.ensemble(repository, name, name.split("-"))
    env = {**simulated_gpu.environment(folder), "TMPDIR": folder}
    with Triton(repository, env, [f"--cuda-memory-pool-byte-size=0:{POOL_BYTES}"], grpc=True) as server:
        yield server


@pytest.fixture
def copies(triton, folder):
    """Gives those of this test."""
    earlier = len(simulated_gpu.oracle(folder))
    return lambda: simulated_gpu.oracle(folder)[earlier:]


def words(triton, copies):
    return " ".join("stub-" * (copy.pid != triton.pid) + "pinned-" * copy.pinned + copy.direction for copy in copies)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "h2d d2d d2h"),
        ({"complete_later": True}, "h2d d2d d2h"),
        ({"stage_input": True}, "pinned-h2d d2d d2h"),
        ({"stage_output": True}, "h2d d2d pinned-d2h"),
        ({"cpu_operation": True}, "h2d d2d d2h h2d d2h"),
        ({"ends_on_cpu": True}, "h2d d2d d2h"),
        ({"onnx": True}, "h2d d2d d2h"),
        ({"call": "callee"}, "h2d d2d d2d d2d d2d d2h"),
        ({"call": "cpu"}, "h2d d2d d2h h2d d2h"),
        ({"call": "python"}, "h2d d2d d2h h2d d2h"),
    ],
    ids=str,
)
def test_a_lone_request(triton, copies, settings, expected):
    assert np.array_equal(triton.infer("gpu", {"X": X}, parameters=settings)["Y"], X)
    assert words(triton, copies()) == expected
    assert {(copy.bytes, copy.first) for copy in copies()} == {(X.nbytes, 7)}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("complete_later", "h2d:1 h2d:1 d2d:2 d2h:1 d2h:1"),
        ("stage_input", "h2d:2 d2d:2 d2h:1 d2h:1"),
        ("stage_output", "h2d:1 h2d:1 d2d:2 d2h:2"),
        ("cpu_operation", "h2d:1 h2d:1 d2d:2 d2h:2 h2d:2 d2h:1 d2h:1"),
        ("ends_on_cpu", "h2d:1 h2d:1 d2d:2 d2h:2"),
        ("onnx", "h2d:2 d2d:2 d2h:2"),
    ],
)
def test_how_many_requests_of_a_batch_each_copy_holds(triton, copies, setting, expected):
    def ask(number):
        x = np.full((1, X.size), number, np.float32)
        return np.array_equal(triton.infer("batched", {"X": x}, parameters={setting: True})["Y"], x)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(ask, (1, 2)))
    assert " ".join(f"{copy.direction}:{copy.bytes // X.nbytes}" for copy in copies()) == expected
    own = [copy.first for copy in copies() if copy.bytes == X.nbytes]
    assert own.count(1) == own.count(2) == len(own) / 2


def test_a_check_of_the_data_downloads_one_number(triton, copies):
    with pytest.raises(InferenceServerException, match="failed as asked"):
        triton.infer("gpu", {"X": -X}, parameters={"fail": "negative"})
    assert [(copy.direction, copy.bytes) for copy in copies()] == [("h2d", X.nbytes), ("d2d", X.nbytes), ("d2h", 4)]


def test_a_stream_downloads_on_a_thread_of_its_own(triton, copies):
    arrived = queue.Queue()
    with grpc.InferenceServerClient(f"127.0.0.1:{triton.grpc_port}") as client:
        client.start_stream(lambda result, error: arrived.put(result))
        client.async_stream_infer("streams", [grpc.InferInput("X", X.shape, "FP32").set_data_from_numpy(X)])
        assert all(np.array_equal(arrived.get(timeout=30).as_numpy("Y"), X) for _ in range(2))
    assert words(triton, copies()) == "h2d d2d d2d d2h d2h"
    assert copies()[0].thread != copies()[-1].thread


@pytest.mark.parametrize(("name", "expected"), ENSEMBLES.items())
def test_an_ensemble(triton, copies, name, expected):
    assert np.array_equal(triton.infer(name, {"X": X})["Y"], X)
    assert words(triton, copies()) == expected


def test_a_step_reads_its_input_where_the_last_wrote_its_output(triton, copies):
    triton.infer("gpu-gpu", {"X": X})
    assert [copy.source for copy in copies()[1:]] == [copy.target for copy in copies()[:-1]]


def test_a_tensor_too_large_for_the_pool_goes_through_pinned_memory(triton, copies):
    assert np.array_equal(triton.infer("gpu-gpu", {"X": TOO_LARGE})["Y"], TOO_LARGE)
    assert words(triton, copies()) == "h2d d2d pinned-d2h pinned-h2d d2d pinned-d2h"
    assert "falling back to pinned system memory" in triton.log_text()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("gpu", "d2d d2d"),
        ("onnx", "d2d d2d"),
        ("cpu", "d2h h2d"),
        ("python", "d2h h2d"),
        ("python_gpu", "d2d stub-d2d d2d"),
    ],
)
def test_a_clients_cuda_shared_memory(triton, copies, model, expected):
    with CudaRegion(triton, "x", X.nbytes) as x, CudaRegion(triton, "y", X.nbytes) as y:
        x.fill(X)
        assert np.array_equal(infer_shared(triton, model, x, y), X)
    assert words(triton, copies()) == expected


def test_the_probe_in_tritonserver_agrees_with_the_oracle(triton, folder, copies):
    ring = Ring.of_process(triton.pid)
    ring.record(True)
    start_ns = time.time_ns()
    triton.infer("gpu-python-gpu", {"X": X})
    end_ns = time.time_ns()
    until(lambda: ring.settled_ns() > end_ns)
    records = [record for record in ring.read() if record.asked_ns > start_ns]
    assert ring.header().lost == 0
    assert [(DIRECTIONS[r.direction], r.bytes, r.source, r.target, r.thread, r.pinned) for r in records] == [
        (c.direction, c.bytes, c.source, c.target, c.thread, c.pinned) for c in copies()
    ]
    assert {(record.from_gpu, record.to_gpu) for record in records} == {(0, 0)}
    assert not any(record.fingerprint for record in records)  # Only a stub has tensors to compare them with.
