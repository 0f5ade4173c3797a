"""Unusual calls are recorded alike with the tap and without, and a request that is not recorded is cheap."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.repository import AS_IF_ON_A_GPU_HOST, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import whole_traces
from tests.support.triton import FAULT, Triton
from tests.support.wait import until, until_equal

X = {"X": np.array([1, 2, 3], np.float32)}
CALL_LEAF = 'first(bls("leaf", get(request)).exec())'
BODIES = {
    "plain": f"return {CALL_LEAF}",
    "with_options": """
        memory = pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0)
        options = {"parameters": {"a": "é"}, "model_version": 1, "request_id": "mine", "preferred_memory": memory}
        return first(bls("leaf", get(request), **options).exec())
        """,
    "calls_unwatched": 'return first(bls("unwatched", get(request)).exec())',
    "by_position_midway": f"""
        {CALL_LEAF}
        pb_utils.InferenceRequest("", 0, [get(request)], ["Y"], "leaf").exec()
        return {CALL_LEAF}
        """,
    "executes_twice": 'built = bls("leaf", get(request))\nbuilt.exec()\nreturn first(built.exec())',
    "executes_the_last_ones": """
        built, self.built = getattr(self, "built", None), bls("leaf", tensor("X", np.ones(3, "f")))
        return first((built or self.built).exec())
        """,
    "holds_many_requests": """
        return [first(built.exec()) for built in [bls("leaf", get(request)) for _ in range(50)]][-1]
        """,
    "calls_often": f"return [{CALL_LEAF} for _ in range(140)][-1]",
    "survives_a_failed_call": f'assert bls("fails", get(request)).exec().has_error()\nreturn {CALL_LEAF}',
    "survives_bad_arguments": f"""
        with contextlib.suppress(TypeError):
            bls("leaf", get(request), timeout="soon")
        return {CALL_LEAF}
        """,
    "fails": 'raise ValueError("no good")',
    "fails_after_a_call": f"{CALL_LEAF}\nraise ValueError('no good')",
    "misnames_its_output": 'return tensor("Z", np.ones(1, "f"))',
    "odd_tensors": """
        odd = [np.array([b"a", b"bc"], object), np.zeros((0, 2), "f"), np.array(True), np.zeros([1] * 17, "e")]
        bls("fails", *(tensor(f"T{number}", array) for number, array in enumerate(odd))).exec()
        return renamed(get(request), "Y")
        """,
}
RACING_THREADS = """
def call(number):
    if number % 2:
        return pb_utils.InferenceRequest("", 0, [get(request)], ["Y"], "leaf").exec()
    return bls("leaf", get(request)).exec()
with ThreadPoolExecutor(4) as pool:
    return [first(response) for response in pool.map(call, [0, 0, 0, 0, 0, 1, 0, 1])][0]
"""
IMPORTS = "import contextlib, gc, sys\nfrom concurrent.futures import ThreadPoolExecutor\n"


def write(path, host, **bodies):
    repository = Repository(path)
    repository.model("unwatched", 'return renamed(get(request), "Y")')
    for name, body in {"leaf": 'return tensor("Y", get(request).as_numpy() * 2)', **bodies}.items():
        # Threads change over as often as they can.
        repository.model(name, body, top=host + IMPORTS, init="sys.setswitchinterval(1e-6)", mixin=True)
    return repository


def ask(triton, model, request_id="", inputs=X):
    try:
        return {name: array.tolist() for name, array in triton.infer(model, inputs, request_id).items()}
    except InferenceServerException as error:
        return str(error)


def calls_of(trace):
    """What each model's own code did, which the tap adds nothing to."""
    spans = [span for span in trace["spans"] if "mixin" in span["witnesses"]]
    calls = [
        (span["model"], call["model"], call["line"], bool(call["error"])) for span in spans for call in span["calls"]
    ]
    tensors = [(seen["role"], seen["name"], seen["dtype"], seen["shape"]) for seen in spans[0]["tensors"]]
    return calls, tensors, spans[0]["error_line"]


def clients_requests(service):
    return {row["model"]: row["requests"] for row in service.get("/api/v1/summary")["models"] if row["model"] in BODIES}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A server and its service with the tap, and the same without. test_model_shapes.py has a host without a GPU."""
    repository = write(tmp_path_factory.mktemp("models"), AS_IF_ON_A_GPU_HOST, racing_threads=RACING_THREADS, **BODIES)
    with contextlib.ExitStack() as stack:

        def start(tap):
            service = stack.enter_context(Service(patient=True))
            env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
            return stack.enter_context(Triton(repository, env, tap=tap)), service

        with ThreadPoolExecutor(2) as pool:
            yield list(pool.map(start, [True, False]))


def test_the_same_is_recorded_with_the_tap_and_without(pair):
    answers = [{model: [ask(triton, model, str(n)) for n in range(2)] for model in BODIES} for triton, _ in pair]
    assert answers[0] == answers[1]
    for _, service in pair:
        until_equal(lambda one=service: clients_requests(one), dict.fromkeys(BODIES, 2))
    for model in BODIES:
        with_it, without = (whole_traces(service, 1, model, request_id="1")[0] for _, service in pair)
        assert calls_of(with_it) == calls_of(without), model
        for trace in (with_it, without):
            call_ids = {call["id"] for span in trace["spans"] for call in span["calls"]}
            assert all(span["call_id"] in call_ids for span in trace["spans"][1:] if "mixin" in span["witnesses"]), (
                model
            )


@pytest.mark.parametrize("which", [0, 1], ids=["tap", "mixin_alone"])
def test_threads_that_call_at_once_lose_no_call(pair, which):
    triton, service = pair[which]
    for _ in range(30):
        assert ask(triton, "racing_threads") == {"Y": [2, 4, 6]}
    for trace in whole_traces(service, 30, "racing_threads"):
        caller, *callees = trace["spans"]
        assert sorted(call["id"] for call in caller["calls"]) == sorted(span["call_id"] for span in callees)
        assert [call["responses"] for call in caller["calls"]] == [1] * 8
        assert len(caller["tensors"]) == 18
    until(lambda: service.metric("tensorhop_bls_calls_total", caller="racing_threads") == 240)


def test_under_the_tap_a_request_that_is_not_recorded_is_only_checked_and_counted(tmp_path):
    counting = f"""
        ours = self.ours = getattr(self, "ours", [])
        note = lambda frame, event, _: event == "call" and "/tensorhop/" in frame.f_code.co_filename and ours.append(1)
        sys.setprofile(note)
        {CALL_LEAF}
        count, ours[:] = len(ours), []
        return tensor("Y", np.array([count, len(tensorhop.mixin.current_instance().recorder.facts)], "f"))
        """
    repository = write(tmp_path, "", middle=counting, top='return first(bls("middle", get(request)).exec())')
    with Triton(repository, {"TENSORHOP_SAMPLE": "0"}, tap=True) as triton:
        answers = [ask(triton, "top")["Y"] for _ in range(20)]
    assert all(0 < functions <= 10 and not facts for functions, facts in answers[2:]), answers


def test_under_the_tap_what_is_not_recorded_is_counted_exactly(tmp_path):
    # Each request is built where the one before was, and by position it takes another way through the hooks.
    varied = f"""
        if not getattr(self, "is_inside", False):
            self.is_inside = True
            self.execute([request])
            with ThreadPoolExecutor(1) as pool:
                pool.submit(self.execute, [request]).result()
            self.is_inside = False
            pb_utils.InferenceRequest("", 0, [get(request)], ["Y"], "unwatched").exec()
            assert bls("absent\\0", get(request)).exec().has_error()
        return {CALL_LEAF}
        """
    repository = write(
        tmp_path, AS_IF_ON_A_GPU_HOST, varied=varied, plain=BODIES["plain"], many=BODIES["holds_many_requests"]
    )
    expected = {("varied", "leaf"): 15, ("varied", "unwatched"): 5, ("plain", "leaf"): 5, ("many", "leaf"): 250}
    with (
        Service() as service,
        Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "0"}, tap=True) as triton,
    ):
        for model in ["varied", "plain", "many"] * 5:
            assert ask(triton, model) == {"Y": [2, 4, 6]}
        for (caller, callee), calls in expected.items():
            until_equal(partial(service.metric, "tensorhop_bls_calls_total", caller=caller, callee=callee), calls)
        until_equal(partial(service.metric, "tensorhop_bls_calls_total", caller="varied"), 25)
        for model, requests in {"varied": 5, "plain": 5, "leaf": 270}.items():
            until_equal(partial(service.metric, "tensorhop_requests_total", model=model), requests)


def test_a_failed_async_call_is_one_finding_with_its_line_and_count_whether_or_not_it_was_sampled(tmp_path):
    repository = Repository(tmp_path)
    repository.source(
        "swallows",
        """
        import tensorhop
        class TritonPythonModel(tensorhop.TensorHopMixin):
            async def execute(self, requests):
                await bls("absent", get(requests[0])).async_exec()
                return [respond(renamed(get(requests[0]), "Y"))]
        """,
    )
    # With weights of 4, no estimate can come to 39.
    with (
        Service() as service,
        Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "0.25"}, tap=True) as triton,
    ):
        for _ in range(39):
            ask(triton, "swallows")

        def failures():
            found = service.get("/api/v1/findings")["findings"]
            return [(one["line"], one["count"]) for one in found if one["rule"] == "failing_requests"]

        until_equal(failures, [(repository.line_of("swallows", "async_exec"), 39)])


def test_a_call_whose_request_was_built_while_nothing_was_recorded_is_still_joined(tmp_path):
    keeps = """
        self.built = getattr(self, "built", None) or bls("leaf", tensor("X", np.ones(3, "f")))
        return first(self.built.exec())
        """
    repository = write(tmp_path, "")
    never = ON_CPU + 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "0" } }'
    repository.model("keeps", keeps, config=never, mixin=True)
    repository.ensemble("sampled", ["keeps"])
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=True) as triton:
        assert ask(triton, "keeps") == ask(triton, "sampled") == {"Y": [2, 2, 2]}
        (trace,) = whole_traces(service, 1, "sampled")
    _, caller, callee = trace["spans"]
    (call,) = caller["calls"]
    assert (call["id"], call["line"]) == (callee["call_id"], repository.line_of("keeps", "self.built.exec"))


def test_under_the_tap_only_a_recorded_request_meets_the_hooks_on_tensors(tmp_path):
    looks = 'return tensor("Y", np.array([hasattr(pb_utils.Tensor.to_dlpack, "__code__")], "f"))'
    repository = write(tmp_path, "")
    never = ON_CPU + 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "0" } }'
    repository.model("looks", looks, config=never, mixin=True)
    repository.ensemble("sampled", ["looks"])
    with Triton(repository, {"TENSORHOP_SAMPLE": "1"}, tap=True) as triton:
        hooked = [ask(triton, model)["Y"] for model in ("looks", "looks", "sampled", "looks", "sampled")]
    assert hooked == [[0], [0], [1], [0], [1]]


def test_requests_that_are_gone_are_forgotten(tmp_path):
    building = """
        held = [bls("leaf", get(request)) for _ in range(get(request).shape()[0] - 1)]
        remembered = tensorhop.stub.hooks.install().forget_old_requests.__self__.by_id
        return tensor("Y", np.array([len(remembered)], "f"))
        """
    with Triton(write(tmp_path, "", building=building)) as triton:
        assert ask(triton, "building", inputs={"X": np.ones(101, "f")}) == {"Y": [100]}
        until(lambda: ask(triton, "building", inputs={"X": np.ones(1, "f")}) == {"Y": [0]})


@pytest.mark.parametrize("sample", ["1", "0"])
def test_no_context_goes_to_a_callee_that_lost_the_mixin_since_the_request_was_built(tmp_path, sample):
    slow = """
        callees = tensorhop.stub.hooks.install().calls.registry._answers
        callees["shows", -1] = (float("inf"), tensorhop.stub.registry.Callee(1, False))
        built = bls("shows", get(request))
        callees.clear()
        return first(built.exec())
        """
    repository = write(tmp_path, "", slow=slow)
    repository.model("shows", 'return tensor("Y", np.array([len(json.loads(request.parameters()))], "f"))')
    with Triton(repository, {"TENSORHOP_SAMPLE": sample}, ["--model-control-mode=poll"]) as triton:
        assert [ask(triton, "slow") for _ in range(3)] == [{"Y": [0]}] * 3


# Breaks each method of the classes that a request passes through, in turn. The length of X says what to do.
SABOTAGE = """
from tensorhop.stub import calls, lines, neighbours, origins, ownership, placements, recorder, registry, tensors
from tensorhop.stub.hooks.bls_requests import BlsRequests
CLASSES = [calls.Calls, lines.Lines, neighbours.Neighbours, ownership.Ownership, placements.Placements]
CLASSES += [recorder.Recorder, registry.Registry, tensors.Describer]
PARTS = [(cls, name, part) for cls in CLASSES for name, part in vars(cls).items() if callable(part) and name[1] != "_"]
PARTS += [(BlsRequests, name, vars(BlsRequests)[name]) for name in ("callee", "twin", "_read")]
def break_next(broken=[]):
    for cls, name, part in broken[-1:]:
        setattr(cls, name, part)
    for cls, name, part in PARTS[len(broken):][:1]:
        broken.append((cls, name, part))
        setattr(cls, name, lambda *_: 1 / 0)
        return 1
    return 0
"""
SABOTAGED = f"""
way = get(request).shape()[0]
if way == 1:
    return tensor("Y", np.array([break_next()], "f"))
if way == 3:
    assert bls("nobody", get(request)).exec().has_error()
if way == 4:
    built = pb_utils.InferenceRequest("", 0, [get(request)], ["Y"], "leaf")
    built.exec(), built.exec(), get(request).to_dlpack()
return {CALL_LEAF}
"""


@pytest.mark.parametrize(("tap", "sample"), [(False, "1"), (False, "0"), (True, "1"), (True, "0")])
def test_whatever_it_calls_may_fail_and_the_model_still_answers(tmp_path, tap, sample):
    repository = write(tmp_path, AS_IF_ON_A_GPU_HOST)
    repository.model("sabotaged", SABOTAGED, top=AS_IF_ON_A_GPU_HOST + SABOTAGE, mixin=True)
    env = {"TENSORHOP_SAMPLE": sample, "TENSORHOP_STRICT": None}
    with Triton(repository, env, allow_faults=True, tap=tap) as triton:
        parts = 0
        while ask(triton, "sabotaged", inputs={"X": np.ones(1, "f")}) == {"Y": [1]}:
            parts += 1
            for way in (2, 3, 4):
                assert ask(triton, "sabotaged", inputs={"X": np.ones(way, "f")}) == {"Y": [2] * way}, parts
        assert parts > 50 and FAULT in triton.log_text()
