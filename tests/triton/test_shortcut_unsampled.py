"""Unsampled batches, coroutines and streams under the tap: they run next to no Python of ours, and lose nothing."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support import native
from tests.support.repository import AS_IF_ON_A_GPU_HOST, DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import outline, stream, whole_traces
from tests.support.triton import FAULT, Triton
from tests.support.wait import until

BATCH = 3
BATCHING = f"""max_batch_size: {BATCH}
dynamic_batching {{ preferred_batch_size: {BATCH} max_queue_delay_microseconds: 100000000 }}
"""
UNSAMPLED = 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "0" } }\n'
# A request's first number says what is to happen to it, and its size is its own.
WELL, CALL_FAILS, CALLS_NOBODY, ANSWERS_AN_ERROR, COUNTS_REFERENCES, BREAKS_A_PART = range(6)
BREAKABLE = [
    *("parameters", "inputs", "output_tensors", "has_error", "device", "watch", "await_execute"),
    *("origin_class", "span_class", "execution_class", "ownership", "read", "batch"),
]
COMMON = """
import gc, sys, tensorhop

def note_ours(frame, event, _):
    if event == "call" and "/tensorhop/" in frame.f_code.co_filename:
        with open(__file__ + ".ran", "a") as file:
            print(frame.f_code.co_name, file=file)

def count_references(core):
    # The probe holds executions until its next turn.
    while core.watch and (core.watch.__self__._arrivals or len(core.watch.__self__._executions) > 4):
        time.sleep(0.01)
    used = [getattr(core, name) for name in dir(core) if name[0] != "_" and name != "latest"]
    used = [value for value in used if not isinstance(value, int)] + [None, True, False, 0, 1, "", (), "leaf"]
    # An empty place in the type cache refers to None, so no other thread may run between clearing it and counting.
    # The sleep lets any that has waited through the collection take its turn first.
    core.constructions.clear(), gc.collect(), time.sleep(0.001), sys._clear_type_cache()
    counts = [sys.getallocatedblocks() // 10, *map(sys.getrefcount, used)]
    with open(__file__ + ".references", "a") as file:
        print(*counts, file=file)

def break_next_part(core, parts=[]):
    # Each call mends what the last one broke.
    for part, whole in parts[-1:]:
        setattr(core, part, whole)
    for part in BREAKABLE[len(parts):][:1]:
        parts.append((part, getattr(core, part)))
        setattr(core, part, parts[-1][1] and object())

def call_for(given):
    if given.flat[0] >= 4:
        (count_references, break_next_part)[int(given.flat[0]) - 4](tensorhop.hooks.install().shortcut._core)
    # A new tensor, which is no evidence of whose call this is.
    return bls({1: "fails", 2: "nobody"}.get(int(given.flat[0]), "leaf"), tensor("X", given.flatten()))

def answer(given):
    if given.flat[0] == 3:
        return pb_utils.InferenceResponse([], pb_utils.TritonError("no good"))
    return respond(tensor("Y", given))

class TritonPythonModel(tensorhop.TensorHopMixin):
    def initialize(self, args):
        self.all_open = threading.Barrier(3)
        sys.setprofile(note_ours), threading.setprofile(note_ours)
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
}
CONFIGS = {"batched": BATCHING, "awaiting": "", "streaming": DECOUPLED}
# What a shape runs of ours for each request, and what any of them may run.
PYTHON = {
    "batched": set(),
    "awaiting": {"_await_execute"},
    "streaming": {"call", "hook", "thread_started", "_note_owner"},
}
ANYWAY = {"watch", "sweep", "<listcomp>"}
WARM_ROUNDS = 2


class Running(NamedTuple):
    repository: Repository
    triton: Triton
    service: Service
    in_c: bool
    rounds: dict[str, list[tuple[int, ...]]]

    def send(self, shape, *fates, name="", first_through=None):
        """Three requests at once. The one at place n has n + 1 numbers, and the id `name` followed by n."""

        def one(place):
            array, request_id = np.full((1,) * (shape == "batched") + (place + 1,), fates[place], "f"), f"{name}{place}"
            model = first_through if first_through and not place else shape
            try:
                if shape == "streaming":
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


@pytest.fixture(
    scope="module",
    params=[("1", ""), ("1", AS_IF_ON_A_GPU_HOST), ("0", AS_IF_ON_A_GPU_HOST)],
    ids=["cpu_host", "gpu_host", "without_the_shortcut"],
)
def running(request, tmp_path_factory):
    shortcut, host = request.param
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "leaf")
    native.model(repository, "fails", fail="response")
    for shape, execute in SHAPES.items():
        ragged = {"X": ("FP32", [-1], "allow_ragged_batch: true")} if shape == "batched" else None
        repository.source(
            shape, f"{host}BREAKABLE = {BREAKABLE}{COMMON}{execute}", ragged, config=ON_CPU + UNSAMPLED + CONFIGS[shape]
        )
    native.ensemble(repository, "sampled_batched", ["batched"], batch=BATCH)
    native.ensemble(repository, "sampled_streaming", ["streaming"], decoupled=True)
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1", "TENSORHOP_SHORTCUT": shortcut}
        with Triton(repository, {**env, "TENSORHOP_STRICT": None}, grpc=True, tap=True, allow_faults=True) as triton:
            running = Running(repository, triton, service, shortcut == "1", {shape: [] for shape in SHAPES})
            for shape in [*SHAPES] * WARM_ROUNDS:  # The first request on an edge is the recorder's.
                running.send(shape, WELL, WELL, WELL)
            yield running


@pytest.mark.parametrize("shape", SHAPES)
def test_usual_requests_run_next_to_none_of_our_python(running, shape):
    ran = running.repository.path / shape / "1" / "model.py.ran"
    ran.write_text("")
    running.send(shape, WELL, WELL, WELL)
    names = set(ran.read_text().split()) - ANYWAY
    assert names == PYTHON[shape] if running.in_c else names > {"begin", *PYTHON[shape]}


@pytest.mark.parametrize("shape", SHAPES)
def test_what_goes_wrong_is_kept_under_its_own_request_and_all_is_counted(running, shape):
    running.send(shape, CALL_FAILS, CALLS_NOBODY, WELL, name=f"first-{shape}")  # as the first on their edges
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


@pytest.mark.parametrize("shape", ["batched", "streaming"])
def test_a_sampled_request_among_unsampled_ones_gets_only_its_own_call(running, shape):
    running.send(shape, WELL, WELL, WELL, name=shape, first_through=f"sampled_{shape}")
    trace = running.trace(f"sampled_{shape}", f"{shape}0", "tap")
    assert outline(trace) == f"sampled_{shape}({shape}(leaf))" and "mixin" in trace["spans"][1]["witnesses"]
    assert [(call["model"], call["shared"]) for call in trace["spans"][1]["calls"]] == [("leaf", False)]
    assert trace["spans"][2]["tensors"][0]["shape"] == [1]


@pytest.mark.parametrize("shape", SHAPES)
def test_it_keeps_and_drops_no_reference(running, shape):
    """A leak moves a count in every period. Caches and the background threads move it too, but not for ever."""
    if not running.in_c:
        pytest.skip("Python counts its own references")
    written = running.repository.path / shape / "1" / "model.py.references"
    for _ in range(20):
        for _ in range(10):
            running.send(shape, WELL, WELL, WELL)
        running.send(shape, COUNTS_REFERENCES, WELL, WELL)
        counts = np.loadtxt(written, ndmin=2)
        if len(counts) > 1 and (np.abs(np.diff(counts, axis=0)).min(axis=0) < [3, *[10] * (counts.shape[1] - 1)]).all():
            return
    pytest.fail(f"These counts never came to rest:\n{counts[:, np.ptp(counts, axis=0) > 0]}")


def test_there_was_no_fault_so_far_and_one_in_any_part_does_not_reach_the_model(running):
    assert FAULT not in running.triton.log_text()
    for shape in SHAPES if running.in_c else ():
        for _ in range(len(BREAKABLE) + 1):
            running.send(shape, BREAKS_A_PART, WELL, WELL)
            running.send(shape, WELL, WELL, WELL)
        until(lambda shape=shape: running.service.metric("tensorhop_mixin_faults_total", model=shape))
