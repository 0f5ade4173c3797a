"""The pipelines whose latency is measured: one for each way in which a Python model can take its requests."""

import queue
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from benchmarks.load import Client, Sender, chain, chain_client
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.triton import Triton

BATCH = RESPONSES = 4
_MIXED = "import tensorhop\nclass TritonPythonModel(tensorhop.TensorHopMixin):"
_BATCHING = f"""
max_batch_size: {BATCH}
dynamic_batching {{ preferred_batch_size: {BATCH} max_queue_delay_microseconds: 1000000 }}
"""
_BATCHED = """
    def execute(self, requests):
        request = requests[0]
        joined = np.concatenate([get(one).as_numpy()[0] for one in requests])
        answer = first(bls("bottom", tensor("X", joined), OPTIONS).exec()).as_numpy()
        return [respond(tensor("Y", row[None])) for row in answer.reshape(len(requests), -1)]
"""
_ASYNC = """
    async def execute(self, requests):
        (request,) = requests
        answers = await asyncio.gather(*(bls("bottom", get(request), OPTIONS).async_exec() for _ in range(2)))
        return [respond(first(answers[-1]))]
"""
_DECOUPLED = f"""
    def execute(self, requests):
        (request,) = requests
        sender, answer = request.get_response_sender(), first(bls("bottom", get(request), OPTIONS).exec()).as_numpy()
        for _ in range({RESPONSES}):
            sender.send(respond(tensor("Y", answer)))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""


class Shape(NamedTuple):
    write: Callable[[Path, bool, str], Repository]  # as `chain`
    client: Callable[[Triton], Sender]
    flags: tuple[str, ...] = ()
    grpc: bool = False


def _one_caller(execute: str, config: str) -> Callable[[Path, bool, str], Repository]:
    def write(path: Path, mixin: bool, options: str) -> Repository:
        repository = Repository(path)
        head = _MIXED if mixin else "class TritonPythonModel:"
        repository.source("top", head + execute.replace("OPTIONS", options), config=ON_CPU + config)
        repository.model("bottom", 'return pb_utils.Tensor("Y", get(request).as_numpy() + 1)', mixin=mixin)
        return repository

    return write


def _http_client(server: Triton) -> Sender:
    return chain_client(server.port)


class _BatchClient(Sender):
    """Fills one batch, and waits for all of its answers."""

    def __init__(self, server: Triton) -> None:
        self._clients = [Client(server.port, "top", "X", "FP32", [1, 256], bytes(1024)) for _ in range(BATCH)]

    def send(self) -> int:
        start_ns = time.perf_counter_ns()
        for client in self._clients:
            client.ask()
        for client in self._clients:
            client.wait_for_answer()
        return time.perf_counter_ns() - start_ns


class _StreamClient(Sender):
    def __init__(self, server: Triton) -> None:
        self._request = service_pb2.ModelInferRequest(model_name="top", raw_input_contents=[bytes(1024)])
        self._request.inputs.add(name="X", datatype="FP32", shape=[256])
        self._request.parameters["triton_enable_empty_final_response"].bool_param = True
        self._requests: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._channel = grpc.insecure_channel(f"127.0.0.1:{server.grpc_port}")
        stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        self._responses = stub.ModelStreamInfer(iter(self._requests.get, None))

    def send(self) -> int:
        start_ns = time.perf_counter_ns()
        self._requests.put(self._request)
        for _ in range(RESPONSES + 1):
            response = next(self._responses)
            assert not response.error_message, response.error_message
        return time.perf_counter_ns() - start_ns


SHAPES = {
    "chain": Shape(chain, _http_client),
    # With several HTTP threads, Triton 2.51's OpenTelemetry tracing crashes on this one at once.
    "batched": Shape(_one_caller(_BATCHED, _BATCHING), _BatchClient, ("--http-thread-count=1",)),
    "async": Shape(_one_caller(_ASYNC, ""), _http_client),
    "decoupled": Shape(_one_caller(_DECOUPLED, DECOUPLED), _StreamClient, grpc=True),
}
