"""NVIDIA's ONNX Runtime backend under the tap. conftest.py collects this only where TRITON_HOME has that backend."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support import onnx
from tests.support.edits import apply_edits
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import grpc_client, grpc_inputs, nodes, outline, statistics, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

DOUBLE, ROOT = [("Mul", np.float32(2))], [("Sqrt",)]
WIDTH = 768
HEAVY = [("Expand", [256, WIDTH]), *[("MatMul", np.eye(WIDTH, dtype="f")), ("Tanh",)] * 4, ("Gather", 0)]
ROW = np.ones((1, 3), "f")


def batcher(delay_us):
    return ON_CPU + f"dynamic_batching {{ max_queue_delay_microseconds: {delay_us} }}\n"


def write(repository):
    for name, operations in {"double": DOUBLE, "root": ROOT, "bad_root": ROOT, "after": DOUBLE}.items():
        onnx.model(repository, name, operations)
    repository.ensemble("steps", ["double", "root"])
    repository.ensemble("spoiled", ["bad_root", "after"])
    repository.model("caller", 'return first(bls("steps", get(request)).exec())')
    onnx.model(repository, "pairs", [("Reshape", [-1, 2]), ("Reshape", [-1])])
    repository.ensemble("paired", ["after", "pairs"])
    onnx.model(repository, "batched", DOUBLE, width=3, batch=4, config=batcher(30_000_000))
    onnx.model(repository, "delayed", DOUBLE, width=3, batch=4, config=batcher(100_000))
    onnx.model(repository, "prompt", DOUBLE, width=3, batch=4, config=batcher(0))
    onnx.model(repository, "crowded", HEAVY, width=WIDTH, config=ON_CPU.replace("{", "{ count: 4"))
    return repository


@pytest.fixture(scope="module")
def service():
    with Service() as running:
        yield running


@pytest.fixture(scope="module")
def triton(service, tmp_path_factory):
    repository = write(Repository(tmp_path_factory.mktemp("models")))
    env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
    with Triton(repository, env, ["--model-control-mode=explicit", "--load-model=*"], grpc=True, tap=True) as server:
        yield server


def findings(service, *models, **wanted):
    found = service.get("/api/v1/findings")["findings"]
    return [one for one in found if one["model"] in models and wanted.items() <= one.items()]


def load(triton, model):
    return httpx.post(f"{triton.url}/v2/repository/models/{model}/load", trust_env=False, timeout=120)


def follow(triton, finding):
    """Returns the config that Triton has once the edits are loaded."""
    apply_edits(triton.repository, [finding])
    load(triton, finding["model"]).raise_for_status()
    return httpx.get(f"{triton.url}/v2/models/{finding['model']}/config", trust_env=False).json()


def test_its_steps_join_their_callers_trace_with_tritons_own_times(triton, service):
    for _ in range(5):
        assert triton.infer("caller", {"X": np.array([2, 8], "f")})["Y"].tolist() == [2, 4]
    traces = whole_traces(service, 5, "caller")
    assert {outline(trace) for trace in traces} == {"caller(steps(double, root))"}
    spans = [span for trace in traces for span in trace["spans"] if span["model"] == "root"]
    assert {span["backend"] for span in spans} == {"onnxruntime"}
    assert [(one["name"], one["dtype"], one["shape"]) for one in spans[0]["tensors"]] == [
        ("X", "FP32", [2]),
        ("Y", "FP32", [2]),
    ]
    counted_ns = statistics(triton)["root"]["compute_infer"]["ns"]
    assert sum(span["phases"]["compute_ns"] for span in spans) == pytest.approx(counted_ns, rel=0.01)
    assert findings(service, "caller", "steps", "double", "root", severity="warning") == []


def test_a_batch_is_seen_as_one(triton, service):
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda number: triton.infer("batched", {"X": ROW * number})["Y"][0, 0], range(4))
    assert list(answers) == [0, 2, 4, 6]
    spans = [trace["spans"][0] for trace in whole_traces(service, 4, "batched")]
    assert {(span["batch_size"], span["batch_id"]) for span in spans} == {(4, spans[0]["batch_id"])}


def test_a_failed_operator_is_named_at_its_step(triton, service):
    triton.infer("paired", {"X": np.ones(2, "f")})
    with pytest.raises(InferenceServerException, match="cannot be reshaped"):
        triton.infer("paired", {"X": np.ones(3, "f")})
    (finding,) = until(lambda: findings(service, "paired", "after", "pairs", rule="failing_requests"))
    assert (finding["model"], finding["cause"]) == ("pairs", "error")
    assert "while running Reshape node. Name:'to_T1'" in finding["summary"]
    counted = statistics(triton)["pairs"]
    assert (counted["success"]["count"], counted["fail"]["count"]) == (1, 1)
    until_equal(lambda: [nodes(service)["pairs"][key] for key in ("requests", "errors")], [2, 1])


def test_a_nan_is_placed_where_it_began(triton, service):
    for _ in range(5):
        assert np.isnan(triton.infer("spoiled", {"X": np.array([-1], "f")})["Y"]).all()
    found = until(lambda: findings(service, "spoiled", "bad_root", "after", "root", rule="non_finite"))
    assert [(one["model"], one["cause"]) for one in found] == [("bad_root", "nan")]


def test_a_graph_that_does_not_load_is_named_with_the_reason(triton, service):
    onnx.model(Repository(triton.repository), "broken", [("Unheard",)])
    assert load(triton, "broken").is_error
    (finding,) = until(lambda: findings(service, "broken", rule="failed_load"))
    assert "No Op registered for" in finding["summary"]


def test_a_batchers_delay_is_edited_away(triton, service):
    for model in ("prompt", "delayed") * 10:
        triton.infer(model, {"X": ROW})
    (finding,) = until(lambda: findings(service, "prompt", "delayed", rule="batch_delay"))
    assert finding["model"] == "delayed"
    assert follow(triton, finding)["dynamic_batching"]["max_queue_delay_microseconds"] == 0
    assert triton.infer("delayed", {"X": ROW})["Y"].tolist() == [[2, 2, 2]]


@contextlib.contextmanager
def under_load(triton, model, array, clients=12):
    enough = Event()

    def send():
        with grpc_client(triton) as client:
            while not enough.is_set():
                client.infer(model, grpc_inputs(array))

    with ThreadPoolExecutor(clients) as pool:
        sending = [pool.submit(send) for _ in range(clients)]
        try:
            yield
        finally:
            enough.set()
    for client in sending:
        client.result()


def test_the_printed_thread_count_makes_its_pools_smaller(triton, service):
    def threads():
        return len(os.listdir(f"/proc/{triton.pid}/task"))

    x = np.ones(WIDTH, "f")
    with under_load(triton, "crowded", x):
        (finding,) = until(lambda: findings(service, "crowded", rule="oversubscribed"))
    expected, before = triton.infer("crowded", {"X": x})["Y"], threads()
    assert "intra_op_thread_count" in follow(triton, finding)["parameters"]
    until(lambda: threads() < before)
    assert np.array_equal(triton.infer("crowded", {"X": x})["Y"], expected)
