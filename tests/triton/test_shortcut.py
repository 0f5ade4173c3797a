"""The shortcut in C: it records what the recorder would, runs no Python, leaks nothing and contains every fault."""

import contextlib
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tensorhop.shortcut.loading import compiled
from tests.support.reading import traces_with
from tests.support.repository import AS_IF_ON_A_GPU_HOST, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until

X = {"X": np.array([1, 2, 3], np.float32)}
HOSTS = pytest.mark.parametrize("host", ["", AS_IF_ON_A_GPU_HOST], ids=["cpu_host", "gpu_host"], scope="module")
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
    "outgrows_its_journal": f"return [{CALL_LEAF} for _ in range(140)][-1]",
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
# Half of the threads' calls are of a kind that ends the shortcut, while the others are in the middle of it.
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


def timeless(value):
    """Which ids and times are there, but not what they are."""
    if isinstance(value, list):
        return list(map(timeless, value))
    if not isinstance(value, dict):
        return value
    made_of_times = ("breakdown", "critical", "timeline")
    varies = [k for k in value if k.endswith("_ns") or k in ("id", "parent_id", "call_id", "source", *made_of_times)]
    return {key: item is None if key in varies else timeless(item) for key, item in value.items()}


def order_of_times(trace: dict[str, Any]) -> list[list[str]]:
    """What happened at each instant, earliest first. One thing causes the next, so no speed can change this."""
    instants = defaultdict(list)

    def add(name: str, timed: dict[str, Any]) -> None:
        assert timed["duration_ns"] > 0, name
        instants[timed["start_ns"]].append(f"{name} starts")
        instants[timed["start_ns"] + timed["duration_ns"]].append(f"{name} ends")

    add("trace", trace)
    for place, span in enumerate(trace["spans"]):
        name = f"span {place} ({span['model']})"
        add(name, span)
        for number, call in enumerate(span["calls"]):
            add(f"{name} call {number}", call)
        for number, tensor in enumerate(span["tensors"]):
            instants[tensor["at_ns"]].append(f"{name} sees {tensor['role']} {number}")
    return [instants[at_ns] for at_ns in sorted(instants)]


@pytest.fixture(scope="module")
def pair(tmp_path_factory, host):
    """A server and its service with the shortcut, and the same without."""
    repository = write(tmp_path_factory.mktemp("models"), host, racing_threads=RACING_THREADS, **BODIES)
    with contextlib.ExitStack() as stack:

        def start(shortcut):
            service = stack.enter_context(Service(patient=True))
            env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1", "TENSORHOP_SHORTCUT": shortcut}
            return stack.enter_context(Triton(repository, env)), service

        with ThreadPoolExecutor(2) as pool:
            yield list(pool.map(start, "10"))


def test_the_shortcut_was_built():
    assert compiled() is not None, "Install Python's headers, and then this package again."


@HOSTS
def test_it_records_what_the_recorder_would(pair):
    # The first request on an edge is the recorder's in any case.
    answers = [{model: [ask(triton, model, str(n)) for n in range(3)] for model in BODIES} for triton, _ in pair]
    assert answers[0] == answers[1]
    for model in BODIES:
        with_it, without = (
            next(trace for trace in traces_with(service, 1, model=model, request_id="2") if trace["model"] == model)
            for _, service in pair
        )
        assert timeless(with_it) == timeless(without), model
        assert order_of_times(with_it) == order_of_times(without), model
        assert not with_it["incomplete"]


@HOSTS
def test_threads_that_race_to_end_it_lose_no_call(pair):
    triton, service = pair[0]
    for _ in range(100):
        assert ask(triton, "racing_threads") == {"Y": [2, 4, 6]}
    for trace in traces_with(service, 100, model="racing_threads"):
        caller, *callees = trace["spans"]
        assert sorted(call["id"] for call in caller["calls"]) == sorted(span["call_id"] for span in callees)
        assert [call["responses"] for call in caller["calls"]] == [1] * 8
        assert len(caller["tensors"]) == 18
    assert service.metric("tensorhop_bls_calls_total", caller="racing_threads") == 800


@pytest.mark.parametrize("sample", ["1", "0"])
def test_every_usual_request_in_the_middle_of_a_chain_runs_none_of_our_python(tmp_path, sample):
    counting = f"""
        if not hasattr(self, "ours"):
            self.ours, self.core = [], tensorhop.hooks.install().shortcut._core
        ours, callees = self.ours, self.core.callees
        # Without the tap, these two run for every request, to see whether it is worth asking if it was cancelled.
        counts = lambda file: "/tensorhop/" in file and not file.endswith(("/mixin.py", "/cancellation.py"))
        sys.setprofile(lambda frame, event, _: counts(frame.f_code.co_filename) and ours.append(event))
        {CALL_LEAF}
        count, ours[:] = len(ours), []
        # Python renews what is known of a callee when that expires, which would make the count depend on the clock.
        callees.update({{key: (float("inf"), callee) for key, (_, callee) in callees.items()}})
        # It also forgets old BLS requests once they pile up, which the next test covers.
        self.core.constructions.clear()
        return tensor("Y", np.array([count], "f"))
        """
    repository = write(tmp_path, "", middle=counting, top='return first(bls("middle", get(request)).exec())')
    with Triton(repository, {"TENSORHOP_SAMPLE": sample}) as triton:
        counts = [ask(triton, "top")["Y"][0] for _ in range(50)]
    # The first request on an edge is the recorder's, and each count includes the end of the request before.
    assert counts[0] > 0
    assert counts[2:] == [0] * 48


def test_forgetting_old_bls_requests_does_not_end_it(tmp_path):
    building = f"""
        held = [bls("leaf", get(request)) for _ in range(100)]
        {CALL_LEAF}
        core = tensorhop.hooks.install().shortcut._core
        return tensor("Y", np.array([core.request is request, len(core.constructions)], "f"))
        """
    with Triton(write(tmp_path, "", building=building)) as triton:
        answers = [ask(triton, "building")["Y"] for _ in range(20)]
    assert all(in_shortcut and remembered < 300 for in_shortcut, remembered in answers[1:])


@pytest.mark.parametrize("sample", ["1", "0"])
def test_no_context_goes_to_a_callee_that_lost_the_mixin_since_the_request_was_built(tmp_path, sample):
    slow = """
        callees = tensorhop.hooks.install().shortcut._core.callees
        callees["shows", -1] = (float("inf"), tensorhop.triton.registry.Callee(1, False))
        built = bls("shows", get(request))
        callees.clear()
        time.sleep(0.15)
        return first(built.exec())
        """
    repository = write(tmp_path, "", slow=slow)
    repository.model("shows", 'return tensor("Y", np.array([len(json.loads(request.parameters()))], "f"))')
    with Triton(repository, {"TENSORHOP_SAMPLE": sample}) as triton:
        assert [ask(triton, "slow") for _ in range(3)] == [{"Y": [0]}] * 3


# The core holds these where Python cannot see them.
NOTE_WHAT_IS_WRAPPED = """
from tensorhop.shortcut.handover import Shortcut
WRAPPED, wrap = [], Shortcut.wrap
Shortcut.wrap = lambda self, kind, name, *hooks: WRAPPED.extend(hooks) or wrap(self, kind, name, *hooks)
"""


@HOSTS
def test_it_keeps_and_drops_no_reference(tmp_path, host):
    """A reference too few would crash a model only after hours, so the counts of what it uses are watched."""
    watching = f"""
        if get(request).shape() == [1]:
            core = tensorhop.hooks.install().shortcut._core
            of_this_request = ("request", "journal", "latest")
            used = [getattr(core, name) for name in dir(core) if name[0] != "_" and name not in of_this_request]
            used = [value for value in used if not isinstance(value, int)] + [None, True, False, 0, "", "leaf"]
            assert WRAPPED
            used += [*WRAPPED, *core.placements, *range(1, 4), "tensorhop_context"]
            core.constructions.clear()
            tensorhop.spans.tracebacks._suspended.clear()
            gc.collect()
            sys._clear_type_cache()
            return tensor("Y", (np.array([sys.getallocatedblocks(), *map(sys.getrefcount, used)]) % 2**23).astype("f"))
        memory = pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0)
        bls("unwatched", get(request), parameters={{"a": 1}}, preferred_memory=memory).exec()
        if get(request).shape() == [2]:
            bls("fails", tensor("X", np.array([b"text"], object))).exec()
            bls("leaf", get(request), timeout="soon")
        return {CALL_LEAF}
        """
    top = 'return first(bls("watching", get(request)).exec())'
    repository = write(tmp_path, host + NOTE_WHAT_IS_WRAPPED, watching=watching, top=top, fails=BODIES["fails"])
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": 0.5}) as triton:

        def after(count):
            for number in range(count):
                ask(triton, ("top", "watching")[number % 2], inputs={"X": np.ones(3 - (number % 5 == 0), np.float32)})
            time.sleep(1)
            return triton.infer("watching", {"X": np.ones(1, np.float32)})["Y"]

        # A leak moves a count in every period. Caches and the background threads move it too, but not for ever.
        # The rarest way through is taken about 17 times in a period, and the usual ones 87 times.
        counts = [after(350)]
        for _ in range(20):
            counts.append(after(350))
            blocks, *references = np.abs(np.diff(counts, axis=0)).min(axis=0)
            if blocks < 70 and max(references) < 12:
                return
    pytest.fail(f"These counts never came to rest:\n{np.array(counts)[:, np.ptp(counts, axis=0) > 0]}")


CONFIGURATIONS = [(host, sample) for host in ("cpu_host", "gpu_host") for sample in ("1", "0")]
# The parts that the shortcut calls or looks into, under the hosts and sample rates that must reach them. After a
# dot comes a method of that field, or a place in it.
REACHED = {
    ("any", "any"): """parameters request_id has_error origin_of constructions callees call_counters bls.callee
        bls.sweep handover._answer_in_full""",
    ("any", "1"): """inputs output_tensors name to_dlpack describe_in_full tail_of line_of missing_outputs
        handover._catch_up sampled_callers user_files without_dlpack""",
    ("any", "0"): "unsampled_callers placements.0 placements.1 placements.2 placements.3",
    ("gpu_host", "1"): "as_numpy fingerprint watch_recorded",
    ("gpu_host", "0"): "inputs output_tensors device watch_unrecorded",
}
PARTS = sorted({part for parts in REACHED.values() for part in parts.split()})
# A failed look-up is a miss, and a tensor without DLPack is read another way, so these are reached without a fault.
TABLES = {"unsampled_callers", "sampled_callers", "callees", "call_counters", "user_files"}
FORGIVEN = {*TABLES, "to_dlpack"}
# Whether a partial trace is within their limit depends on the clock.
FOR_PARTIAL_TRACES = {"tail_of", "name", "to_dlpack", "describe_in_full", "without_dlpack", "as_numpy", "fingerprint"}
SABOTAGE = f"""
import tensorhop.faults
touched = []

def broken(*_):
    touched.append(True)
    raise ZeroDivisionError

class BrokenKey:
    def __init__(self, key):
        self.key = key
    def __hash__(self):
        return hash(self.key)
    __eq__ = broken

class WithBrokenMethod:
    def __init__(self, whole, method):
        vars(self).update({{"whole": whole, method: broken}})
    def __getattr__(self, name):
        return getattr(self.whole, name)

def damaged(whole, field, member):
    if member.isdigit():
        return tuple(broken if place == int(member) else item for place, item in enumerate(whole))
    if member:
        return WithBrokenMethod(whole, member)
    return dict.fromkeys(map(BrokenKey, whole)) if field in {sorted(TABLES)} else broken

def sabotage(core, part):
    field, _, member = part.partition(".")
    whole, faults = getattr(core, field), tensorhop.faults.count
    # Without a GPU some parts are absent, and anything in their place would switch them on.
    if whole is not None:
        setattr(core, field, damaged(whole, field, member))
    def mend():
        setattr(core, field, whole)
        # Or tensors that were refused once would never be asked again.
        core.without_dlpack.clear()
        outcome, touched[:] = [len(touched), tensorhop.faults.count - faults], []
        return tensor("Y", np.array(outcome, "f"))
    return mend
"""
# The length of X chooses the way, since a request id is itself a part that may be broken.
WAYS = range(3, 7)
SABOTAGED = f"""
core, way = tensorhop.hooks.install().shortcut._core, get(request).shape()[0]
if way == 1:
    self.mend = sabotage(core, request.request_id())
elif way == 2:
    return self.mend()
elif way == 4:
    core.bls._by_id.update(dict.fromkeys(range(1000), (lambda: None,)))  # requests that are gone, to be swept
    built = bls("leaf", get(request), model_version=1)
    return first(eval("built.exec()"))  # from a file that is not the user's
elif way == 5:
    assert bls("fails", tensor("TEXT", np.array([b"text"], object))).exec().has_error()
elif way == 6:
    limit, core.max_entries = core.max_entries, 0
    {CALL_LEAF}
    core.max_entries = limit
return {CALL_LEAF}
"""


@pytest.mark.parametrize(("host", "sample"), CONFIGURATIONS)
def test_whatever_it_calls_may_fail_and_the_model_still_answers(tmp_path: Path, host: str, sample: str) -> None:
    top = AS_IF_ON_A_GPU_HOST if host == "gpu_host" else ""
    calling = 'return first(bls("sabotaged", get(request)).exec())'
    repository = write(tmp_path, top, calling=calling, fails=BODIES["fails"])
    # With a second output, the shortcut has to ask which are missing.
    repository.model("sabotaged", SABOTAGED, outputs={"Y": "FP32", "Z": "FP32"}, top=top + SABOTAGE, mixin=True)
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": sample, "TENSORHOP_STRICT": None}
        with Triton(repository, env, allow_faults=True) as triton:

            def send(length: int, model: str = "sabotaged", request_id: str = "") -> Any:
                return ask(triton, model, request_id, {"X": np.ones(length, np.float32)})

            def take_every_way(part: str) -> None:
                for model in ("sabotaged", "calling"):
                    assert [send(way, model) for way in WAYS] == [{"Y": [2] * way} for way in WAYS], part

            take_every_way("none")
            touches, faults = {}, {}
            for part in PARTS:
                assert send(1, request_id=part) == {"Y": [2]}, part
                take_every_way(part)
                touches[part], faults[part] = send(2)["Y"]

            configuration = [(its_host, its_sample) for its_host in (host, "any") for its_sample in (sample, "any")]
            reached = {part for key in configuration for part in REACHED.get(key, "").split()}
            reached |= {part for part in FOR_PARTIAL_TRACES if touches[part] or faults[part]}
            assert {part for part in PARTS if touches[part] or faults[part]} == reached
            assert {part for part in PARTS if faults[part]} == reached - FORGIVEN
            assert [part for part in reached - FORGIVEN if faults[part] < touches[part]] == []
            until(lambda: service.metric("tensorhop_mixin_faults_total", model="sabotaged") == sum(faults.values()))
