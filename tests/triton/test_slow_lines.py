"""The line that takes a model's time, on a real Triton."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.repository import ON_CPU
from tests.support.service import Service
from tests.support.tapped import X, stream, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until
from tests.triton import costly_models

REQUESTS = 20
PASS_ON = 'return renamed(get(request), "Y")'
CALLER = f"""
first(bls("sleeps", get(request)).exec())
time.sleep(0.03)  # own
{PASS_ON}"""
TAIL = f"""
time.sleep(0.015)  # usual
if get(request).as_numpy()[0]: time.sleep(0.25)  # rare
{PASS_ON}"""
# Each makes a call of 0.1 s, beside other work or beside a wait for that call.
BESIDE = {
    "outlasts": "time.sleep(0.4)",
    "joins": "done.result()\ntime.sleep(0.1)",
    "polls": "while not done.done():\n    time.sleep(0.04)",
    "locks": "lock.acquire()\ntime.sleep(0.1)",
    "async_outlasts": "future = call.async_exec()\n        await asyncio.sleep(0.4)\n        await future",
    "async_joins": "await asyncio.create_task(then_rests(call))",
    "async_blocks_and_outlasts": "f = call.async_exec(); await asyncio.sleep(1e-5); time.sleep(0.6); await f",
    "async_gathers_what_outlasts": "await asyncio.gather(call.async_exec(), asyncio.sleep(0.6))  # gathers",
    "async_thread_outlasts": "await asyncio.gather(call.async_exec(), asyncio.to_thread(time.sleep, 0.6))",
    "async_gathers_what_follows": "await asyncio.gather(then_rests(call), asyncio.sleep(0.15))",
    "async_polls": "future = call.async_exec()\n        while not future.done(): await asyncio.sleep(0.04)",
}
IN_A_THREAD = """
call, lock = bls("tenth", get(request)), threading.Lock()
lock.acquire()
done = POOL.submit(lambda: (call.exec(), time.sleep(0.05), lock.release()))
{}
return renamed(get(request), "Y")"""
IN_A_COROUTINE = """
async def then_rests(call):
    await call.async_exec()
    await asyncio.sleep(0.1)

class TritonPythonModel(__import__("tensorhop").TensorHopMixin):
    async def execute(self, requests):
        call = bls("tenth", get(requests[0]))
        {}
        return [respond(renamed(get(requests[0]), "Y"))]
"""
UNPROFILED = ON_CPU + 'parameters { key: "TENSORHOP_PROFILE" value: { string_value: "0" } }'


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    repository = costly_models.write(tmp_path_factory.mktemp("models"))
    repository.model("caller", CALLER, mixin=True)
    repository.model("tail", TAIL, mixin=True)
    repository.model("unprofiled", f"time.sleep(0.03)\n{PASS_ON}", config=UNPROFILED, mixin=True)
    repository.model("tenth", f"time.sleep(0.1)\n{PASS_ON}", mixin=True)
    for name, body in BESIDE.items():
        if name.startswith("async"):
            repository.source(name, IN_A_COROUTINE.format(body))
        else:
            pool = "import concurrent.futures\nPOOL = concurrent.futures.ThreadPoolExecutor(1)"
            repository.model(name, IN_A_THREAD.format(body), top=pool, mixin=True)
    for version, added in (1, ""), (2, "time.sleep(0.04)\n"):
        both = ON_CPU + "version_policy { all {} }"
        repository.model("versioned", f"{added}time.sleep(0.02)\n{PASS_ON}", config=both, version=version, mixin=True)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, grpc=True, tap=True) as triton:

        def drive(model):
            for number in range(60 if model == "tail" else REQUESTS):
                if model == "streams":
                    stream(triton, model)
                elif model == "tail":
                    triton.infer(model, {"X": np.array([number > 20 and number % 10 == 9], "f")}, str(number))
                else:
                    triton.infer(model, X, model_version=str(1 + number % 2) if model == "versioned" else "")

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(drive, ["tail", *costly_models.MODELS, "caller", "unprofiled", "versioned"]))
        for model in BESIDE:
            triton.infer(model, X)
        yield repository, service


def profile(service, model):
    whole_traces(service, REQUESTS, model)
    return service.get("/api/v1/profile", model=model)


def finding(service, model, rule):
    def found():
        return [f for f in service.get("/api/v1/findings")["findings"] if (f["model"], f["rule"]) == (model, rule)]

    return until(found)[0]


@pytest.mark.parametrize("model", costly_models.MODELS)
def test_the_top_line_and_whether_it_computes(run, model):
    repository, service = run
    top, *others = profile(service, model)["lines"]
    assert top["line"] == repository.line_of(model, "# top") and top["code"].endswith("# top")
    assert (top["on_cpu"] > 0.5) == costly_models.MODELS[model][0]
    assert sum(line["share"] for line in others if line["code"].endswith("# idle")) < 0.1


def test_the_finding_names_the_line_and_the_library_under_it(run):
    repository, service = run
    whole_traces(service, REQUESTS, "library")
    found = finding(service, "library", "slow_python")
    assert found["line"] == repository.line_of("library", "# top") and "difflib" in found["path"][0]["code"]
    assert "computing at" in found["summary"] and "in difflib.SequenceMatcher.ratio" in found["summary"]


def test_time_in_a_call_is_the_callees(run):
    repository, service = run
    lines = profile(service, "caller")["lines"]
    assert lines[0]["line"] == repository.line_of("caller", "# own")
    assert sum(line["share"] for line in lines if "exec()" in line["code"]) < 0.1


@pytest.mark.parametrize("model", BESIDE)
def test_a_call_beside_other_code_is_on_the_critical_path_only_if_that_waited_for_it(run, model):
    (trace,) = whole_traces(run[1], 1, model)
    in_callee_ns = sum(part["duration_ns"] for part in trace["breakdown"] if part["model"] == "tenth")
    assert in_callee_ns < 50e6 if model.endswith("outlasts") else in_callee_ns >= 100e6


def test_a_wait_beside_a_call_has_its_line_and_the_callee_no_finding(run):
    repository, service = run
    model = "async_gathers_what_outlasts"
    (trace,) = whole_traces(service, 1, model)
    top = trace["spans"][0]["lines"][0]
    assert top["line"] == repository.line_of(model, "# gathers") and top["on_cpu"] < 0.5
    assert not [name for name in finding(service, "tenth", "slow_python")["pipelines"] if name.endswith("outlasts")]


def test_a_slow_tail_and_one_slow_request_name_the_rare_line(run):
    repository, service = run
    rare = repository.line_of("tail", "# rare")
    (trace,) = whole_traces(service, 1, "tail", request_id="59")
    assert trace["spans"][0]["lines"][0]["line"] == rare
    assert finding(service, "tail", "slow_tail")["line"] == rare


def test_what_changed_between_two_versions(run):
    repository, service = run
    change = profile(service, "versioned")["change"]
    added, kept = change["lines"][0], next(line for line in change["lines"] if line["code"] == "time.sleep(0.02)")
    assert (change["previous_version"], change["version"]) == ("1", "2")
    assert (added["line"], added["before_ns"]) == (repository.line_of("versioned", "sleep(0.04)", 2), 0)
    assert kept["before_ns"] and kept["after_ns"]


def test_it_can_be_turned_off(run):
    assert profile(run[1], "unprofiled") == {"lines": [], "change": None}
