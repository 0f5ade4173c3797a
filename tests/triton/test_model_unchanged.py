"""What a model can see of its own process is as on an uninstrumented server: threads, tracebacks and lifetimes."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from tests.support.repository import AS_IF_ON_A_GPU_HOST, DECOUPLED, ON_CPU, Repository
from tests.support.tap_traffic import control
from tests.support.triton import Triton
from tests.support.wait import until

X = {"X": np.array([1, 2, 3], np.float32)}
TEXT = {"Y": "STRING"}
TOP = f"""{AS_IF_ON_A_GPU_HOST}
import ctypes, struct, traceback, weakref

def report(value):
    return respond(tensor("Y", np.array([json.dumps(value)], object)))
"""
JOINS_THREADS = """
def join_others():
    others = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    for thread in others:
        thread.join(2)
    return [[thread.name for thread in others], threading.active_count()]

class TritonPythonModel:
    def execute(self, requests):
        return [report(join_others())]

    def finalize(self):
        print("threads in finalize:", join_others())
        raise ValueError("not finalized")
"""
CATCHES_ERRORS = """
def caught(attempt):
    try:
        attempt()
    except Exception:
        return traceback.format_exc()

def read_past_the_end(request):
    stream = iter(bls("streams", get(request)).exec(decoupled=True))
    while True:
        next(stream)

def start_twice():
    thread = threading.Thread(target=int)
    thread.start()
    thread.start()

class TritonPythonModel:
    def initialize(self, args):
        args["model_name"]

    def execute(self, requests):
        request, given = requests[0], get(requests[0])
        attempts = {
            "exec": lambda: bls("leaf", given).exec(decoupled=None),
            "exec, in the call": lambda: bls("leaf", given).exec(decoupled=np.ones(2)),
            "async_exec": lambda: bls("leaf", given).async_exec(),
            "stream": lambda: read_past_the_end(request),
            "request": lambda: bls("leaf", given, timeout="soon"),
            "request, refused": lambda: bls("leaf", None),
            "preference": lambda: pb_utils.PreferredMemory("here"),
            "tensor": lambda: pb_utils.Tensor("", np.ones(1)),
            "from_dlpack": lambda: pb_utils.Tensor.from_dlpack("X", 1),
            "to_dlpack": lambda: tensor("X", np.array([b"a"], object)).to_dlpack(),
            "as_numpy": lambda: given.as_numpy(1),
            "no object": lambda: pb_utils.Tensor.to_dlpack(),
            "parameters": lambda: request.parameters("key"),
            "inputs": lambda: request.inputs(0),
            "response": lambda: pb_utils.InferenceResponse([None]),
            "send": lambda: request.get_response_sender().send(None),
            "release flags": lambda: request.set_release_flags("again"),
            "thread": start_twice,
            "own execute": lambda: self.execute([]),
            "own initialize": lambda: self.initialize({}),
            "own finalize": lambda: self.finalize(1),
        }
        return self.answer(request, report({name: caught(attempt) for name, attempt in attempts.items()}))

    def finalize(self):
        pass
"""
ANSWERS = """
    def answer(self, request, response):
        return [response]
"""
SENDS = """
    def answer(self, request, response):
        request.get_response_sender().send(response, flags=1)
"""
STREAMS = """
class TritonPythonModel:
    def execute(self, requests):
        requests[0].get_response_sender().send(respond(renamed(get(requests[0]), "Y")), flags=1)
"""
# Triton takes a GPU tensor of any type without looking at its memory, but cannot give a complex one back as DLPack.
# Up to 24.07, BF16 was such a type too.
DROPS_A_TENSOR = """
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
NAME, shape = b"dltensor", (ctypes.c_int64 * 1)(0)
harmless_deleter = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value
ON_GPU, COMPLEX = 2, 5
fields = (0, ON_GPU, 0, 1, COMPLEX, 64, 1, ctypes.addressof(shape), 0, 0, 0, harmless_deleter)
managed = ctypes.create_string_buffer(struct.pack("PiiiBBHPPQPP", *fields))

alive = weakref.WeakSet()

class TritonPythonModel:
    def execute(self, requests):
        count = tensor("Y", np.array([str(len(alive))], object))
        built = pb_utils.Tensor.from_dlpack(f"T{time.time_ns()}", new_capsule(managed, NAME, None))
        alive.add(built)
        return [respond(count, built)]  # Triton drops an output that was not asked for.
"""


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """An uninstrumented server, one that records every request, and one under the tap that records none."""
    repository = Repository(tmp_path_factory.mktemp("models"))
    repository.model("leaf", 'return renamed(get(request), "Y")')
    repository.source("streams", STREAMS, config=ON_CPU + DECOUPLED)
    repository.source("joins_threads", TOP + JOINS_THREADS, outputs=TEXT)
    repository.source("catches_errors", TOP + CATCHES_ERRORS + ANSWERS, outputs=TEXT)
    repository.source("catches_decoupled", TOP + CATCHES_ERRORS + SENDS, outputs=TEXT, config=ON_CPU + DECOUPLED)
    repository.model(
        "asks_decoupled", 'return first(next(bls("catches_decoupled", get(request)).exec(True)))', None, TEXT
    )
    repository.source("drops_a_tensor", TOP + DROPS_A_TENSOR, outputs=TEXT)
    watched = {"TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
    flags = ["--model-control-mode=explicit", "--load-model=*"]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as pool:
        tapped = Triton(repository, {**watched, "TENSORHOP_SAMPLE": "0"}, flags, tap=True)
        yield list(
            pool.map(stack.enter_context, [Triton(repository, {}, flags), Triton(repository, watched, flags), tapped])
        )


def reports(servers, model):
    """Each server's third, since the first request on an edge is always recorded."""
    answers = [[triton.infer(model, X, timeout_s=60)["Y"][0] for _ in range(3)][-1] for triton in servers]
    return [json.loads(re.sub(rb"0x[0-9a-f]+", b"...", answer)) for answer in answers]


def test_a_model_that_joins_every_thread_finds_none_of_ours_in_execute_or_finalize(servers):
    assert reports(servers, "joins_threads") == [[[], 1]] * 3
    errors = []
    for triton in servers:
        control(triton, "joins_threads", "unload")
        until(lambda triton=triton: "successfully unloaded 'joins_threads'" in triton.log_text(), timeout=60)
        assert "threads in finalize: [[], 1]" in triton.log_text()
        errors.append(re.findall(r"ValueError: not finalized\W+n?\W*n?At:.*(?:\n  .*)*", triton.log_text()))
    assert errors[0] and errors[1:] == errors[:1] * 2


@pytest.mark.parametrize("model", ["catches_errors", "asks_decoupled"])
def test_an_error_that_the_model_catches_has_the_same_traceback(servers, model):
    plain, *watched = reports(servers, model)
    assert [name for name, text in plain.items() if text is None] == []
    assert watched == [plain] * 2


def test_a_tensor_that_has_no_dlpack_form_is_freed(servers):
    assert reports(servers, "drops_a_tensor") == [0] * 3


@pytest.mark.parametrize("code", ["import no_such_module", "def broken(:", "json.loads('')"])
def test_a_model_that_cannot_be_imported_is_refused_in_the_same_words(servers, code):
    Repository(servers[0].repository).source("unimportable", code)
    paths = [f"{triton.url}/v2/repository/models/unimportable/load" for triton in servers[:2]]
    errors = [httpx.post(path, trust_env=False, timeout=60).json()["error"] for path in paths]
    # Triton reads importlib's own frames once they have moved on to their clean-up.
    plain, watched = (re.sub(r"_bootstrap>\(\d+\)", "", error) for error in errors)
    assert "Error: " in plain and watched == plain
