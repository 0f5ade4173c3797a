"""Unsampled batches, coroutines and streams under the tap: what goes wrong in them is not lost."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support import native
from tests.support.repository import AS_IF_ON_A_GPU_HOST, DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import outline, stream, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

BATCH = 3
BATCHING = f"""max_batch_size: {BATCH}
dynamic_batching {{ preferred_batch_size: {BATCH} max_queue_delay_microseconds: 100000000 }}
"""
UNSAMPLED = 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "0" } }\n'
# A request's first number says what is to happen to it, and its size is its own.
WELL, CALL_FAILS, CALLS_NOBODY, ANSWERS_AN_ERROR = range(4)
COMMON = """
import tensorhop

def call_for(given):
    # A new tensor, which is no evidence of whose call this is.
    return bls({1: "fails", 2: "nobody"}.get(int(given.flat[0]), "leaf"), tensor("X", given.flatten()))

def answer(given):
    if given.flat[0] == 3:
        return pb_utils.InferenceResponse([], pb_utils.TritonError("no good"))
    return respond(tensor("Y", given))

class TritonPythonModel(tensorhop.TensorHopMixin):
    def initialize(self, args):
        self.all_open = threading.Barrier(3)
"""
SHAPES = {
    "batched": """
    def execute(self, requests):
        return [call_for(given := get(request).as_numpy()).exec() and answer(given) for request in requests]
    """,
    "awaiting": """
    async def execute(self, requests):
        given = get(requests[0]).as_numpy()
        await call_for(given).async_exec()
        return [answer(given)]
    """,
    "streaming": """
    def execute(self, requests):
        given, sender = get(requests[0]).as_numpy(), requests[0].get_response_sender()
        threading.Thread(target=self.serve, args=(requests[0], given, sender)).start()
    def serve(self, request, given, sender):
        self.all_open.wait()
        call_for(given).exec()
        sender.send(respond(tensor("Y", given)))
        self.all_open.wait()
        sender.send(response=answer(given), flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
    "streaming_in_line": """
    def execute(self, requests):
        given, sender = get(requests[0]).as_numpy(), requests[0].get_response_sender()
        sender.send(respond(tensor("Y", given)))
        call_for(given).exec()
        sender.send(response=answer(given), flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
    "batched_with_one_call": """
    def execute(self, requests):
        givens = [get(request).as_numpy() for request in requests]
        call_for(min(givens, key=lambda given: given.flat[0] != 1)).exec()
        return [answer(given) for given in givens]
    """,
}
CONFIGS = {"batched": BATCHING, "awaiting": "", "streaming": DECOUPLED}
BATCHES_TO_LEARN = 32  # after which the tap names a batch's requests only to a model that calls for them one by one


class Running(NamedTuple):
    repository: Repository
    triton: Triton
    service: Service
    rounds: dict[str, list[tuple[int, ...]]]

    def send(self, shape, *fates, name="", first_through=None):
        """Three requests at once. The one at place n has n + 1 numbers, and the id `name` followed by n."""

        def one(place):
            array, request_id = (
                np.full((1,) * shape.startswith("batched") + (place + 1,), fates[place], "f"),
                f"{name}{place}",
            )
            model = first_through if first_through and not place else shape
            try:
                if shape.startswith("streaming"):
                    last = stream(self.triton, model, array, request_id=request_id)[-1]
                    assert last == array.tolist() or fates[place] == ANSWERS_AN_ERROR
                else:
                    assert (self.triton.infer(model, {"X": array}, request_id)["Y"] == array).all()
            except InferenceServerException as error:
                assert fates[place] == ANSWERS_AN_ERROR, error

        self.rounds[shape].append(fates)
        with ThreadPoolExecutor(BATCH) as pool:
            list(pool.map(one, range(BATCH)))

    def trace(self, model, request_id, witness="mixin"):
        """A tree that was not sampled does not wait long for the mixin's span, which then stands alone."""

        def found():
            traces = whole_traces(self.service, 1, model, request_id=request_id)
            return next((trace for trace in traces if witness in trace["spans"][0]["witnesses"]), None)

        return until(found, timeout=60)


@pytest.fixture(scope="module", params=["", AS_IF_ON_A_GPU_HOST], ids=["cpu_host", "gpu_host"])
def running(request, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "leaf")
    native.model(repository, "fails", fail="response")
    for shape, execute in SHAPES.items():
        ragged = {"X": ("FP32", [-1], "allow_ragged_batch: true")} if shape.startswith("batched") else None
        repository.source(
            shape, f"{request.param}{COMMON}{execute}", ragged, config=ON_CPU + UNSAMPLED + CONFIGS[shape.split("_")[0]]
        )
    native.ensemble(repository, "sampled_batched", ["batched"], batch=BATCH)
    native.ensemble(repository, "sampled_streaming", ["streaming"], decoupled=True)
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with Triton(repository, env, grpc=True, tap=True) as triton:
            yield Running(repository, triton, service, {shape: [] for shape in SHAPES})


@pytest.mark.parametrize("shape", ["batched", "awaiting", "streaming", "streaming_in_line"])
def test_what_goes_wrong_is_kept_under_its_own_request_and_all_is_counted(running, shape):
    for _ in range(BATCHES_TO_LEARN + 1 if shape == "batched" else 1):
        running.send(shape, WELL, WELL, WELL)
    running.send(shape, ANSWERS_AN_ERROR, CALLS_NOBODY, CALL_FAILS, name=shape + "-")
    erring, lost, failed = (running.trace(shape, f"{shape}-{place}") for place in range(BATCH))

    assert erring["spans"][0]["error_line"] == running.repository.line_of(shape, "no good")
    assert [(call["model"], bool(call["error"])) for call in lost["spans"][0]["calls"]] == [("nobody", True)]
    assert failed["spans"][0]["batch_size"] == (BATCH if shape == "batched" else 1)
    tree = running.trace(shape, f"{shape}-2", "tap")
    assert outline(tree) == f"{shape}(fails)" and tree["spans"][1]["join"] == "tap"
    assert tree["spans"][1]["tensors"][0]["shape"] == [3]

    fates, metric = [fate for sent in running.rounds[shape] for fate in sent], running.service.metric
    until(lambda: metric("tensorhop_requests_total", model=shape) == len(fates))
    until(lambda: metric("tensorhop_request_errors_total", model=shape) == fates.count(ANSWERS_AN_ERROR))
    until(lambda: metric("tensorhop_bls_calls_total", caller=shape) == len(fates))
    assert metric("tensorhop_bls_calls_total", caller=shape, callee="nobody") == fates.count(CALLS_NOBODY)


def test_what_goes_wrong_in_a_batch_that_is_not_tracked_is_kept(running):
    shape = "batched_with_one_call"
    for _ in range(BATCHES_TO_LEARN + 1):
        running.send(shape, WELL, WELL, WELL)
    running.send(shape, WELL, ANSWERS_AN_ERROR, WELL, name="erring")
    running.send(shape, WELL, WELL, CALL_FAILS, name="failing")

    erring = running.trace(shape, "erring1")["spans"][0]
    assert (erring["error_line"], erring["batch_size"]) == (running.repository.line_of(shape, "no good"), BATCH)

    def failed_calls():
        calls = [call for trace in whole_traces(running.service, 2, shape) for call in trace["spans"][0]["calls"]]
        return [(call["model"], call["shared"]) for call in calls if call["error"]]

    until_equal(failed_calls, [("fails", True)])
    until(lambda: running.service.metric("tensorhop_bls_calls_total", caller=shape) == BATCHES_TO_LEARN + 3)


@pytest.mark.parametrize("shape", ["batched", "streaming"])
def test_a_sampled_request_among_unsampled_ones_gets_only_its_own_call(running, shape):
    running.send(shape, WELL, WELL, WELL, name=shape, first_through=f"sampled_{shape}")
    trace = running.trace(f"sampled_{shape}", f"{shape}0", "tap")
    assert outline(trace) == f"sampled_{shape}({shape}(leaf))" and "mixin" in trace["spans"][1]["witnesses"]
    assert [(call["model"], call["shared"]) for call in trace["spans"][1]["calls"]] == [("leaf", False)]
    assert trace["spans"][2]["tensors"][0]["shape"] == [1]
