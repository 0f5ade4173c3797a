"""The rules that a CPU can show, each with a near miss, on a real Triton."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorhop.cli.loopback import free_port
from tests.support.reading import traces_with
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import nodes
from tests.support.triton import Triton
from tests.support.wait import until

X = {"X": np.ones(4, np.float32)}
ECHO = 'return tensor("Y", get(request).as_numpy())'
BATCHING = ON_CPU + "max_batch_size: 8 dynamic_batching {}"


def write(path):
    repository = Repository(path)
    repository.model("echo", ECHO, outputs={"Y": ("FP32", [4])})
    repository.model("wrong_dtype", 'return tensor("Y", np.ones(4))')
    repository.model("wrong_shape", 'return tensor("Y", np.ones(5, "f"))', outputs={"Y": ("FP32", [4])})
    repository.model("missing", "return []", outputs={"Z": "FP32"})
    repository.model("in_place", "return []", outputs={"X": "FP32"})
    loop = 'return [first(bls("echo", get(request)).exec()) for _ in range({})][-1]'
    repository.model("chatty", loop.format(40))
    repository.model("terse", loop.format(5))
    repository.model("slow", f"time.sleep(0.2)\n{ECHO}")
    repository.model("calls_slow", 'return first(bls("slow", get(request)).exec())')
    for name in ("crowded", "one_client"):
        repository.model(name, f"time.sleep(0.05)\n{ECHO}")
    repository.model("blocked", 'return first(bls("one_client", get(request)).exec())')
    for name in ("many_shapes", "one_shape"):
        repository.model(name, f"time.sleep(0.05)\n{ECHO}", config=BATCHING)
    return repository


def polled_requests(service, model):
    return sum(int(size) * executions for size, executions in nodes(service)[model]["batch_sizes"].items())


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    port = free_port()
    with Service(["--triton", f"127.0.0.1:{port}"]) as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
        with Triton(write(tmp_path_factory.mktemp("models")), env, port=port) as triton, ThreadPoolExecutor(6) as pool:
            for model in ("wrong_dtype", "wrong_shape", "missing", "in_place", "chatty", "terse", "calls_slow") * 4:
                triton.infer(model, X)
            for model in ("crowded", "blocked"):
                list(pool.map(lambda _, model=model: triton.infer(model, X), range(30)))
            list(pool.map(lambda n: triton.infer("many_shapes", {"X": np.ones((1, n + 1), "f")}), range(30)))
            list(pool.map(lambda _: triton.infer("one_shape", {"X": np.ones((1, 4), "f")}), range(30)))
            traces_with(service, 7 * 4 + 4 * 30)
            until(lambda: all(node["queue_ns"] for node in service.get("/api/v1/graph")["nodes"]))
            until(lambda: polled_requests(service, "one_shape") == 30)
            found = service.get("/api/v1/findings")["findings"]
            assert all(service.get(f"/api/v1/traces/{finding['examples'][0]}") for finding in found)
    return lambda rule: {finding["model"]: finding for finding in found if finding["rule"] == rule}


def test_output_mismatch(findings):
    found = findings("output_mismatch")
    assert {model: (finding["tensor"], finding["severity"]) for model, finding in found.items()} == {
        "wrong_dtype": ("Y", "warning"),
        "wrong_shape": ("Y", "warning"),
        "missing": ("Z", "warning"),
        "in_place": ("X", "warning"),
    }
    assert "as FP64, but its config says FP32" in found["wrong_dtype"]["summary"]
    assert "Return a tensor named X" in found["in_place"]["fix"]


def test_chatty_calls(findings):
    ((model, finding),) = findings("chatty_calls").items()
    assert (model, finding["share"]) == ("chatty", 1)
    assert "40 small calls to echo" in finding["summary"] and finding["line"].startswith("chatty/1/model.py:")
    assert 0 < finding["saving_ns"] < finding["cost_ns"]


def test_slow_python_names_the_model_that_works_not_the_one_that_waits(findings):
    found = findings("slow_python")
    assert found["slow"]["cost_ns"] >= 200e6 and found["slow"]["saving_ns"] is None
    assert not {"calls_slow", "blocked", "echo"} & found.keys()


def test_queueing(findings):
    found = findings("queueing")
    assert found["crowded"]["cause"] == "instances" and "`count: " in found["crowded"]["fix"]
    # Requests wait at its caller, which only waits for it in turn.
    assert "most of it at blocked" in found["one_client"]["summary"] and "blocked" not in found
    assert "for one_client and `count: " in found["one_client"]["fix"] and "decoupled" in found["one_client"]["fix"]


def test_unbatched_shapes(findings):
    assert list(findings("unbatched_shapes")) == ["many_shapes"]
