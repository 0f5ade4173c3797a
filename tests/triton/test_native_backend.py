"""The fixtures that stand for other backends do what they say, on a real Triton."""

import queue
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
import tritonclient.grpc as grpc
from tritonclient.utils import InferenceServerException

from tests.support import native
from tests.support.repository import Repository
from tests.support.triton import Triton
from tests.support.wait import until

X = np.arange(1, 5, dtype=np.float32)


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "plain")
    native.model(repository, "later", complete_later=True, delay=20_000)
    native.model(repository, "silent", no_statistics=True)
    native.model(repository, "batched", batch=4, batch_wait=30_000_000, fail="negative")
    native.model(repository, "streams", stream=3, gap=1000)
    native.model(repository, "cancelled", cancellable=True, delay=300_000_000)
    native.model(repository, "rounds", reschedule=2)
    native.model(repository, "streamed_rounds", reschedule=2, decoupled=True)
    native.model(repository, "caller", call="double", pass_trace=True)
    repository.model("double", 'return tensor("Y", get(request).as_numpy() * 2)')
    native.ensemble(repository, "chain", ["plain", "double", "caller", "later"])
    with Triton(repository, grpc=True) as server:
        yield server


def statistics(triton, model):
    return httpx.get(f"{triton.url}/v2/models/{model}/stats", trust_env=False, timeout=60).json()["model_stats"][0]


@contextmanager
def grpc_client(triton):
    with grpc.InferenceServerClient(f"127.0.0.1:{triton.grpc_port}") as client:
        yield client, [grpc.InferInput("X", X.shape, "FP32").set_data_from_numpy(X)]


def streamed(triton, model, **parameters):
    """A word for each response, up to the final one."""
    arrived, words = queue.Queue(), []
    with grpc_client(triton) as (client, inputs):
        client.start_stream(lambda result, error: arrived.put((result, error)))
        client.async_stream_infer(model, inputs, parameters=parameters, enable_empty_final_response=True)
        while True:
            result, error = arrived.get(timeout=30)
            if error:
                return [*words, "error"]
            words.append("Y" if np.array_equal(result.as_numpy("Y"), X) else "empty")
            if result.get_response().parameters["triton_final_response"].bool_param:
                return words


@pytest.mark.parametrize(("model", "factor"), [("plain", 1), ("later", 1), ("rounds", 1), ("caller", 2), ("chain", 4)])
def test_answers(triton, model, factor):
    assert np.array_equal(triton.infer(model, {"X": X})["Y"], X * factor)


def test_an_empty_tensor(triton):
    assert triton.infer("plain", {"X": X[:0]})["Y"].size == 0


def test_a_request_sets_its_own_delay(triton):
    start = time.monotonic()
    triton.infer("plain", {"X": X}, parameters={"delay": 100_000})
    assert time.monotonic() - start >= 0.1


@pytest.mark.parametrize(
    ("parameters", "text"),
    [
        ({"fail": "response"}, "native: failed as asked"),
        ({"fail": "execute"}, "Execute failed as asked"),
        ({"call": "absent"}, "absent"),
        ({"reschedule": 1}, "RESCHEDULE"),
    ],
)
def test_failures(triton, parameters, text):
    with pytest.raises(InferenceServerException, match=text):
        triton.infer("plain", {"X": X}, parameters=parameters)


def test_wrong_outputs(triton):
    def outputs(fault):
        return triton.infer("plain", {"X": X}, parameters={"output": fault})

    assert outputs("wrong_dtype")["Y"].dtype == np.int32
    assert outputs("wrong_shape")["Y"].shape == (4, 1)
    assert outputs("missing") == {}


def test_one_request_of_a_batch_fails_alone(triton):
    with ThreadPoolExecutor(4) as pool:
        answers = {n: pool.submit(triton.infer, "batched", {"X": X[None] * n}) for n in (-1, 1, 2, 3)}
    assert answers.pop(-1).exception()
    assert all(np.array_equal(answer.result()["Y"][0], X * n) for n, answer in answers.items())
    batches = until(lambda: statistics(triton, "batched")["batch_stats"])
    assert [batch["batch_size"] for batch in batches] == [4]


def test_no_statistics(triton):
    for _ in range(2):
        triton.infer("silent", {"X": X})
    assert statistics(triton, "silent")["inference_stats"]["success"]["count"] == 0


@pytest.mark.parametrize(
    ("model", "parameters", "words"),
    [
        ("streams", {}, ["Y", "Y", "Y"]),
        ("streams", {"stream": 0}, ["empty"]),
        ("streams", {"stream": 2, "final": "flags"}, ["Y", "Y", "empty"]),
        ("streams", {"stream": 1, "fail": "response"}, ["Y", "error"]),
        ("streamed_rounds", {}, ["Y", "Y", "Y"]),
    ],
)
def test_streams(triton, model, parameters, words):
    assert streamed(triton, model, **parameters) == words


def test_cancellation_ends_the_delay(triton):
    with grpc_client(triton) as (client, inputs):
        call = client.async_infer("cancelled", inputs, lambda result, error: None)
        time.sleep(0.3)
        call.cancel()
        assert triton.infer("cancelled", {"X": X}, parameters={"delay": 0}, timeout_s=30)
