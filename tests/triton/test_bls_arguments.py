"""Every form of a BLS request's arguments that Triton takes is seen, and none behaves otherwise for being seen."""

import contextlib
import json
import re

import numpy as np
import pytest

from tests.support.reading import family, traces_with
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

# Each method of these objects writes its name in `ran`.
OBJECTS = """
import collections, enum
import c_python_backend_utils as native
ran = []

def spy(*bases, **methods):
    def logged(name, method):
        return lambda *args: (ran.append(name), method(*args))[1]
    methods = {"__repr__": lambda _: "spy", **methods}
    return type("Spy", bases, {name: logged(name, method) for name, method in methods.items()})

def odd(base):
    names = "__str__ __index__ __int__ __eq__ __hash__ __len__ __bytes__ decode encode partition"
    return spy(base, **dict.fromkeys(names.split(), lambda *_: 7))

def sequence(*items):
    return spy(__len__=lambda _: len(items), __getitem__=lambda _, index: items[index])()

def generator(*items):
    ran.append("advanced")
    yield from items

def changed_later(build):
    name, request_id = bytearray(b"leaf"), bytearray(b"mine")
    built = build(model_name=name, request_id=request_id)
    name[:] = request_id[:] = b"else"
    return built

def initialized_twice(built):
    built.__init__(model_name="unwatched", inputs=[], requested_output_names=[])
    return built

Name = enum.Enum("Name", {"LEAF": "leaf"}, type=str)
Version = enum.IntEnum("Version", {"FIRST": 1})
One = spy(__index__=lambda _: 1)
Request = spy(native.InferenceRequest, **dict.fromkeys(
    "flags inputs parameters requested_output_names __eq__ __hash__".split(), lambda *_: 7
))
Memory = spy(native.PreferredMemory, __eq__=lambda *_: True, __hash__=lambda _: 7)
CPU = native.TRITONSERVER_MEMORY_CPU
"""
CALLER = """
class TritonPythonModel:
    async def execute(self, requests):
        return [await self.ask(request) for request in requests]

    async def ask(self, request):
        ran.clear()
        try:
            outcome = first(await build(request).async_exec()).as_numpy()[0].decode()
        except Exception as error:
            outcome = f"{type(error).__name__}: {error} after {error.__context__!r}"
        return respond(tensor("Y", np.array([json.dumps([outcome, ran])], object)))
"""
BUILD = """
def build(request):
    x = tensor("X", np.ones(3, "f"))
    def b(make=native.InferenceRequest, **given):
        return make(**{"model_name": "leaf", "inputs": [x], "requested_output_names": ["Y"], **given})
    return eval(get(request).as_numpy()[0], {**globals(), "x": x, "b": b})
"""
SYNC_CALLER = CALLER.replace("async def", "def").replace("await ", "").replace("async_exec", "exec")
LEAF = """
seen = [request.parameters(), request.request_id(), request.correlation_id(), request.flags(), request.timeout()]
return tensor("Y", np.array([json.dumps([VERSION, *seen])], object))
"""
TAKEN = [
    "b()",
    'b(model_name=b"leaf")',
    'b(model_name=bytearray(b"leaf"))',
    'b(model_name=np.str_("leaf"))',
    'b(model_name=np.bytes_(b"leaf"))',
    r'b(model_name=b"leaf\0\0")',
    "b(model_name=Name.LEAF)",
    'b(model_name=odd(str)("leaf"))',
    'b(model_name=odd(bytes)(b"leaf"))',
    "changed_later(b)",
    "b(model_version=True)",
    "b(model_version=np.int64(1))",
    "b(model_version=np.int8(-1))",
    "b(model_version=np.True_)",
    "b(model_version=np.float32(1))",
    "b(model_version=np.array([1]))",
    "b(model_version=Version.FIRST)",
    "b(model_version=odd(int)(1))",
    "b(model_version=One())",
    "b(model_version=spy(__int__=lambda _: 1)())",
    "b(inputs=(x,), requested_output_names=(b'Y',))",
    "b(inputs=collections.deque([x]), requested_output_names=np.array(['Y']))",
    "b(inputs=np.array([x], object))",
    "b(inputs=sequence(x), requested_output_names=sequence('Y'))",
    "b(inputs=spy(list, __iter__=list.__iter__, __len__=list.__len__)([x]))",
    "b(parameters=None)",
    "b(parameters={'a': 'é', 'b': True, 'c': 2**40})",
    "b(parameters=collections.OrderedDict(b=1, a=2))",
    "b(parameters=spy(dict, items=dict.items, keys=dict.keys, __iter__=dict.__iter__, copy=dict.copy)(a=1))",
    "b(parameters={np.str_('a'): Name.LEAF, 'b': Version.FIRST})",
    "b(request_id=b'mine', correlation_id='some')",
    "b(request_id=odd(str)('mine'), correlation_id=odd(int)(5))",
    "b(flags=One(), timeout=spy(__index__=lambda _: 10**8)())",
    "b(flags=np.uint32(1), timeout=np.int64(10**8))",
    "b(preferred_memory=native.PreferredMemory(CPU))",
    "b(preferred_memory=native.PreferredMemory(preferred_device_id=np.int64(0), preferred_memory_type=CPU))",
    "b(preferred_memory=Memory(CPU, spy(__index__=lambda _: 0)()))",
    "b(Request)",
    "b(Request, model_version=One())",
    "initialized_twice(b())",
    "native.InferenceRequest('', 0, [x], ['Y'], b'leaf')",
    "native.InferenceRequest('', 0, sequence(x), ['Y'], Name.LEAF, One(), parameters={'a': 1})",
]
REFUSED = [
    "b(model_name=None)",
    "b(model_name=memoryview(b'leaf'))",
    r"b(model_name='\udc80')",
    "b(model_name=b'leaf', timeout='soon')",
    "b(model_version=1.0)",
    "b(model_version='1')",
    "b(model_version=np.ones(2))",
    "b(model_version=spy(__index__=lambda _: 1 / 0)())",
    "b(model_version=One(), inputs=sequence(x), flags=-1)",
    "b(inputs=generator(x))",
    "b(inputs=[spy()()])",
    "b(requested_output_names=generator('Y'))",
    "b(requested_output_names='Y')",
    "b(parameters='{}')",
    "b(parameters={'a': 1.5}, flags=One())",
    "b(preferred_memory=None)",
    "b(trace=None)",
    "b(correlation_id=np.int64(1))",
    "b(request=1)",
    "native.InferenceRequest('', 0, [x], ['Y'], 'leaf', model_name='leaf')",
    "native.PreferredMemory(0, One())",
    "native.PreferredMemory(preference=1)",
    "b().exec(None)",
    "b(Request).exec('yes')",
    "b().exec(request=True)",
    "native.InferenceRequest.exec(5)",
]
# The shape of the `bls` example in Triton's Python backend: the client names the callee in a string tensor.
BY_NAME = """
name = pb_utils.get_input_tensor_by_name(request, "MODEL_NAME").as_numpy()[0]
built = pb_utils.InferenceRequest(model_name=name, requested_output_names=["Y"], inputs=[get(request)])
return built.exec().output_tensors()
"""
STREAM = """
class TritonPythonModel:
    def execute(self, requests):
        for request in requests:
            final = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL
            request.get_response_sender().send(respond(renamed(get(request), "Y")), flags=final)
"""
READS_STREAMS = """
bls(b"stream", get(request)).exec(True).__next__()
bls(b"stream", get(request)).exec(decoupled=np.True_).__next__()
bls(b"leaf", get(request)).exec(decoupled=0)
return renamed(get(request), "Y")
"""
# Built before there are hooks.
EARLY = """
import c_python_backend_utils as native
early = native.InferenceRequest("", 0, [native.Tensor("X", np.ones(1, "f"))], ["Y"], "leaf")
"""
TEXT = {"inputs": {"X": "STRING"}, "outputs": {"Y": "STRING"}}
X = {"X": np.ones(3, np.float32)}
MODES = {"mixin": (False, "1"), "tap": (True, "1"), "unsampled": (False, "0"), "unsampled_tap": (True, "0")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    for version in (1, 2):
        config = ON_CPU + "version_policy { all {} }"
        repository.model("leaf", LEAF, None, TEXT["outputs"], config, version, top=f"VERSION = {version}")
    repository.source("sync", OBJECTS + BUILD + SYNC_CALLER, **TEXT)
    repository.source("async", OBJECTS + BUILD + CALLER, **TEXT)
    inputs, outputs = {"X": "FP32", "MODEL_NAME": "STRING"}, {"Y": "STRING"}
    repository.model("by_name", BY_NAME, inputs, outputs)
    repository.source("stream", STREAM, config=ON_CPU + DECOUPLED)
    repository.model("reads_streams", READS_STREAMS)
    repository.model("early", "return first(early.exec())", outputs=TEXT["outputs"], top=EARLY)
    return repository


def ask(triton, model, form, request_id=""):
    (answer,) = triton.infer(model, {"X": np.array([form.encode()], object)}, request_id)["Y"]
    return json.loads(re.sub(rb"0x[0-9a-f]+", b"", answer))


@pytest.fixture(scope="module")
def without_us(repository):
    with Triton(repository) as triton:
        return {(model, form): ask(triton, model, form) for model in ("sync", "async") for form in TAKEN + REFUSED}


@pytest.fixture(scope="module", params=MODES)
def served(request, repository):
    tap, sample = MODES[request.param]
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(Service())
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "TENSORHOP_STRICT": None}
        env |= {"TENSORHOP_SAMPLE": sample}
        yield request.param, stack.enter_context(Triton(repository, env, allow_faults=True, tap=tap)), service


def calls(service, model):
    return service.metric("tensorhop_bls_calls_total", caller=model)


def calls_to_leaf(service, model):
    edges = service.get("/api/v1/graph")["edges"]
    return sum(edge["calls"] for edge in edges if (edge["source"], edge["target"]) == (model, "leaf"))


def faults(service, model):
    return service.metric("tensorhop_mixin_faults_total", model=model)


def test_the_forms_are_sorted_as_triton_sorts_them(without_us):
    assert [form for form in TAKEN + REFUSED if without_us["sync", form][0].startswith("[")] == TAKEN


@pytest.mark.parametrize("model", ["sync", "async"])
def test_every_form_behaves_as_without_us_and_each_call_is_seen(served, without_us, model):
    mode, triton, service = served
    for form in REFUSED + TAKEN + TAKEN:
        assert ask(triton, model, form, "taken" if form in TAKEN else "") == without_us[model, form], form
    total = 2 * len(TAKEN)
    until(lambda: service.metric("tensorhop_requests_total", model=model) == total + len(REFUSED))
    until_equal(lambda: (calls(service, model), faults(service, model)), (total, 0))
    until_equal(lambda: calls_to_leaf(service, model), total)
    if "unsampled" in mode:
        return
    traces = traces_with(service, total, model=model, request_id="taken")
    for form, trace in zip(TAKEN * 2, traces, strict=True):
        assert family(trace) == [("", model), (model, "leaf")], form
        (call,) = trace["spans"][0]["calls"]
        assert call["preferred_memory"] == ("cpu" if "preferred_memory" in form else None), form


def test_a_callee_named_by_the_client(served):
    mode, triton, service = served
    for _ in range(5):
        triton.infer("by_name", {**X, "MODEL_NAME": np.array([b"leaf"], object)})
    until(lambda: calls(service, "by_name") == 5)
    if "unsampled" not in mode:
        joined = [("", "by_name"), ("by_name", "leaf")]
        assert [family(trace) for trace in traces_with(service, 5, model="by_name")] == [joined] * 5


def test_the_forms_of_decoupled(served):
    mode, triton, service = served
    triton.infer("reads_streams", X)
    until(lambda: calls(service, "reads_streams") == 3)
    assert faults(service, "reads_streams") == 0
    if "unsampled" not in mode:
        (trace,) = traces_with(service, model="reads_streams")
        assert [callee for _, callee in family(trace)] == ["reads_streams", "leaf", "stream", "stream"]


def test_a_call_that_cannot_be_read_is_a_fault_and_is_answered(served):
    _, triton, service = served
    assert all(json.loads(triton.infer("early", X)["Y"][0])[:2] == [2, "{}"] for _ in range(3))
    until(lambda: faults(service, "early") == 3)
    assert calls(service, "early") == 0 and triton.log_text().count("\nUnreadableCall\n") == 1
