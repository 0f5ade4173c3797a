"""Pipelines' pictures, counts and critical paths, against what their models are known to do.

All traffic runs at once on one Triton with the tap and one without. Nothing here depends on the machine being quick.
"""

import contextlib
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.generated import TENSORS, Generated, flaws_in, send_to_all, write_shared
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

SEEDS = (2, 5, 7, 9, 14)
X = {"X": np.random.default_rng(0).random((1, 16)).astype(np.float32)}
CALL = """
def call(model, x):
    return first(bls(model, pb_utils.Tensor("X", x)).exec()).as_numpy()
"""
CALLERS = {
    "chain": 'c = call("small", x)\ny = call("tiny", c)',
    "forked": 'c = call("small", x)\ny = call("tiny", x)',
    "touching": 'c = call("small", x).copy()\nc[0, 1] += 1\ny = call("tiny", call("medium", c).copy())',
    "guarded": 'y = call("tiny", x)\ny = call("medium", y)\ny = call("tiny", y)',
    "router": 'y = call("large" if x[0, 0] < 0 else "echo", x)',
    "working": 'y = call("tiny", x)\ntime.sleep(0.25)\ny = call("small", y)',
    "constant": 'call("one", x)\ny = call("tiny", np.ones((1, 16), "f"))',
    "misshapen": 'y = call("tiny", call("small", x).reshape(2, 8))',
    "forgiving": 'y = x\nfor _ in range(4):\n    bls("fussy", get(request)).exec()',
}
OVERLAP = """
class TritonPythonModel:
    async def execute(self, requests):
        future = bls("slow", get(requests[0])).async_exec()
        time.sleep(float(get(requests[0]).as_numpy()[0, 0]))
        return [respond(first(await future))]
"""
FAN = """
class TritonPythonModel:
    async def execute(self, requests):
        x = get(requests[0]).as_numpy()
        answers = await asyncio.gather(*[bls("slow", tensor("X", x + n)).async_exec() for n in (1, 2, 3)])
        return [respond(first(bls("tiny", tensor("X", sum(first(one).as_numpy() for one in answers))).exec()))]
"""
RACE = """platform: "ensemble"
input { name: "X" data_type: TYPE_FP32 dims: [-1, 16] }
output [{ name: "Y" data_type: TYPE_FP32 dims: [-1, 16] }, { name: "Z" data_type: TYPE_FP32 dims: [-1, 16] }]
ensemble_scheduling { step [
  { model_name: "strict" model_version: -1 input_map { key: "X" value: "X" } output_map { key: "Y" value: "Y" } },
  { model_name: "beside" model_version: -1 input_map { key: "X" value: "X" } output_map { key: "Y" value: "Z" } }] }
"""
REJECTS = 'x = get(request).as_numpy()\nif x[0, 0] < 0:\n    time.sleep(0.05)\n    raise ValueError("negative")\n'


def write(repository):
    write_shared(repository)
    for name, body in CALLERS.items():
        body = f'x = get(request).as_numpy()\n{body}\nreturn tensor("Y", y)'
        repository.model(name, body, *TENSORS, top=CALL)
    for name, seconds in ("slow", 0.3), ("beside", 0.6):
        repository.model(name, f'time.sleep({seconds})\nreturn tensor("Y", get(request).as_numpy() + 1)', *TENSORS)
    for name in "strict", "gate":
        repository.model(name, f'{REJECTS}return tensor("Y", x + 1)', *TENSORS)
    repository.model("after", 'return tensor("Y", get(request).as_numpy() + 1)', *TENSORS)
    repository.source("overlap", OVERLAP, *TENSORS, ON_CPU)
    repository.source("fan", FAN, *TENSORS, ON_CPU)
    repository.model("one", 'return tensor("Y", np.ones((1, 16), "f"))', *TENSORS)
    repository.ensemble("gated", ["gate", "after"], *TENSORS)
    repository.model("own_step", 'return tensor("Y", get(request).as_numpy() + 1)', *TENSORS)
    repository.ensemble("anonymous", ["tiny", "own_step", "tiny"], *TENSORS)
    repository.model(
        "choosing", 'return refuse("no") if get(request).as_numpy()[0, 0] < 0 else renamed(get(request), "Y")', *TENSORS
    )
    for name in "picked", "also_picked":
        repository.ensemble(name, ["choosing", "tiny"], *TENSORS)
    repository.ensemble("race", ["strict"], *TENSORS)
    (repository.path / "race" / "config.pbtxt").write_text(RACE)
    return [Generated(repository, seed) for seed in SEEDS]


def starting(value):
    return {"X": np.concatenate([[[value]], X["X"][:, 1:]], axis=1).astype(np.float32)}


def drive(triton, generated):
    def send(model, inputs, clients=1):
        def one(numbered):
            with contextlib.suppress(InferenceServerException):
                triton.infer(model, numbered[1], f"{model}-{numbered[0]}")

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(one, enumerate(inputs)))

    routed = [starting(-1)] * 40 + [X] * 360
    random.Random(0).shuffle(routed)
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(send, model, [X] * 4) for model in ("chain", "forked", "guarded", "forgiving")]
        jobs += [pool.submit(send, "working", [X] * 6, 6), pool.submit(send, "race", [starting(-1)] * 2)]
        jobs += [pool.submit(send, "touching", [{"X": np.random.default_rng(0).random((4096, 16), "f")}] * 4)]
        jobs += [pool.submit(send, "overlap", [starting(0.05), starting(1.5)])]
        jobs += [pool.submit(send, model, [X] * 2) for model in ("constant", "misshapen")]
        jobs += [pool.submit(send, "gated", [starting(-1), X] * 10)]
        jobs += [pool.submit(lambda: [triton.infer("anonymous", X) for _ in range(5)])]
        [job.result() for job in jobs]
    send("fan", [X] * 2)
    for model, inputs in [("picked", starting(-1)), *[("picked", X), ("also_picked", X)] * 4]:
        with contextlib.suppress(InferenceServerException):
            triton.infer(model, inputs)
    send("router", routed, 4)
    send_to_all(triton, generated, 20)


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as pool:

        def start(tap, folder):
            repository = Repository(folder / "models")
            generated, service = write(repository), stack.enter_context(Service(patient=True))
            env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1"}
            triton = stack.enter_context(Triton(repository, env, tap=tap))
            drive(triton, generated)
            return SimpleNamespace(tap=tap, service=service, triton=triton, generated=generated)

        folders = [tmp_path_factory.mktemp("pictures") for _ in range(2)]
        yield dict(zip(("tap", "mixin"), pool.map(start, (True, False), folders), strict=True))


@pytest.fixture(params=["tap", "mixin"])
def run(both, request):
    return both[request.param]


def picture(run, model):
    def found():
        return next(
            (p for p in run.service.get("/api/v1/pipelines")["pipelines"] if p["model"] == model and p["steps"]), None
        )

    return until(found)


def wires(run, model):
    return {(wire["source"], wire["target"]) for wire in picture(run, model)["wires"]}


def trace(run, request_id):
    def whole():
        rows = run.service.get("/api/v1/traces", request_id=request_id)["traces"]
        return next((row for row in rows if not row["incomplete"]), None)

    return run.service.get(f"/api/v1/traces/{until(whole)['id']}")


def on_path(found):
    spent = Counter()
    for part in found["breakdown"]:
        spent[part["model"]] += part["duration_ns"] / 1e6
    return spent


def test_generated_pipelines_are_drawn_as_they_ran(run):
    until_equal(lambda: flaws_in(run.service, run.triton, run.generated), [])


def test_a_wire_follows_the_data_and_not_its_name_and_shape(run):
    assert wires(run, "chain") == {(None, "small"), ("small", "tiny"), ("tiny", None)}
    assert wires(run, "forked") == {(None, "small"), (None, "tiny"), ("small", "forked/tiny"), ("tiny", None)}
    for wire in picture(run, "chain")["wires"]:
        assert (wire["dtype"], wire["shape"], wire["bytes"], wire["certainty"]) == ("FP32", [1, 16], 64, "observed")


def test_a_constant_is_not_wired_to_an_output_that_equals_it(run):
    assert ("one", "tiny") not in wires(run, "constant")


def test_a_fan_out_is_fed_by_the_code_before_it(run):
    way = [None, "fan/slow", "slow", "fan/tiny", "tiny", None]
    assert wires(run, "fan") == set(pairwise(way))
    assert [(s["runs"], s["at_once"]) for s in picture(run, "fan")["steps"] if s["id"] == "slow"] == [(3, True)]


def test_a_refused_call_has_its_wire_with_the_shape_that_was_refused(run):
    [wire] = [wire for wire in picture(run, "misshapen")["wires"] if wire["target"] == "tiny"]
    assert (wire["source"], wire["shape"], wire["taken_shape"]) == ("small", [1, 16], [2, 8])


def test_a_large_copy_is_the_same_tensor_only_if_no_element_was_changed(run):
    way = [None, "small", "touching/medium", "medium", "tiny", None]
    found = {(wire["source"], wire["target"]): wire["certainty"] for wire in picture(run, "touching")["wires"]}
    assert found == dict.fromkeys(pairwise(way), "observed")


def test_a_model_that_is_used_twice_is_two_steps(run):
    assert [step["id"] for step in picture(run, "guarded")["steps"] if not step["is_caller"]] == [
        "tiny",
        "medium",
        "tiny#2",
    ]
    assert wires(run, "guarded") == {(None, "tiny"), ("tiny", "medium"), ("medium", "tiny#2"), ("tiny#2", None)}
    assert [(step["id"], step["runs"]) for step in picture(run, "forgiving")["steps"] if not step["is_caller"]] == [
        ("fussy", 4)
    ]


def test_an_ensemble_whose_steps_cannot_be_tied_to_its_requests_is_drawn_from_its_config(run):
    def steps():
        found = picture(run, "anonymous")["steps"]
        return [(s["id"], s["share_of_requests"], s["runs"], s["share"] is not None) for s in found]

    names = ["tiny", "own_step", "tiny#2"]
    until_equal(steps, [(name, 1, 1, run.tap) for name in names])
    until_equal(lambda: wires(run, "anonymous"), set(zip([None, *names], [*names, None], strict=True)))


def test_the_errors_of_a_step_that_ensembles_share_are_those_of_the_one_that_failed(run):
    def steps(model):
        return [(s["id"], round(s["share_of_requests"], 2), s["errors"]) for s in picture(run, model)["steps"]]

    def failing():
        return [f["pipelines"] for f in run.service.get("/api/v1/findings")["findings"] if f["model"] == "choosing"]

    until_equal(lambda: steps("picked"), [("choosing", 1, 1), ("tiny", 0.8, 0)])
    until_equal(lambda: steps("also_picked"), [("choosing", 1, 0), ("tiny", 1, 0)])
    until_equal(failing, [["picked"]])


def test_a_rare_branch_has_its_exact_share_of_requests(run):
    def shares():
        return {
            s["id"]: round(s["share_of_requests"], 3) for s in picture(run, "router")["steps"] if not s["is_caller"]
        }

    until_equal(shares, {"large": 0.1, "echo": 0.9})


def test_a_callers_code_and_its_queue_are_steps(run):
    until_equal(lambda: picture(run, "working")["requests"], 6)

    def longest():
        steps = sorted(picture(run, "working")["steps"], key=lambda step: -step["share"])
        return [step["id"] for step in steps if step["is_caller"]][: 1 + run.tap]

    # Only the tap sees a client's request wait.
    until_equal(longest, ["working//queue"] * run.tap + ["working/small"])


def test_work_beside_a_call_is_on_the_path_only_if_it_outlasts_the_call(run):
    hidden, outlasting = (trace(run, f"overlap-{number}") for number in (0, 1))
    callee = hidden["spans"][1]
    assert sum(end - start for start, end in callee["critical"]) >= callee["duration_ns"] >= 300e6
    assert on_path(outlasting)["overlap"] >= 1500 and not on_path(outlasting)["slow"]


def test_the_path_of_a_failed_ensemble_runs_through_the_step_that_it_waited_for(both):
    spent = on_path(trace(both["tap"], "race-0"))
    # From 26.02, an ensemble holds its error back until its other steps have ended.
    if both["tap"].triton.version() >= (2, 66):
        assert spent["beside"] >= 600 and not spent["strict"]
    else:
        assert spent["strict"] >= 50 and not spent["beside"]


def test_an_ensembles_later_edges_lack_the_requests_that_failed_before(run):
    def calls():
        return {e["target"]: e["calls"] for e in run.service.get("/api/v1/graph")["edges"] if e["ensemble"] == "gated"}

    until_equal(calls, {"gate": 20, "after": 10})


def test_a_nested_ensemble_is_one_step_of_its_parent(run):
    edges = run.service.get("/api/v1/graph")["edges"]
    found = {(e["source"], e["target"]): e["ensemble"] for e in edges if (e["ensemble"] or "").startswith("p5")}
    assert found == {
        ("p5", "p5_a"): "p5",
        ("p5_a", "p5_inner"): "p5",
        ("p5_inner", "p5_a"): "p5",
        ("p5_inner", "p5_b"): "p5_inner",
    }
    drawn = picture(run, "p5")
    assert [(group["id"], group["kind"]) for group in drawn["groups"]] == [("p5_inner", "ensemble")]
    assert [step["group"] for step in drawn["steps"]] == [None, "p5_inner", None]


def test_a_finding_names_only_the_pipelines_in_which_it_occurs(run):
    def failing():
        found = run.service.get("/api/v1/findings")["findings"]
        return {
            name for f in found if (f["rule"], f["model"]) == ("failing_requests", "fussy") for name in f["pipelines"]
        }

    failed = {one.name for one in run.generated if any(fact[0] == "error" for facts in one.facts() for fact in facts)}
    until_equal(failing, {"forgiving", *failed})


def test_a_callees_errors_find_the_request_that_handled_them(run):
    def found(**query):
        return {
            row["request_id"]
            for row in run.service.get("/api/v1/traces", request_id_prefix="forgiving", **query)["traces"]
        }

    until_equal(lambda: len(found(model="fussy", error=True)), 4)
    assert not found(model="fussy", error=False) and not found(model="forgiving", error=True)


def test_a_batchs_shared_call_is_each_requests_and_leads_to_where_it_is_traced(run):
    rows = run.service.get("/api/v1/traces", model="p2")["traces"]
    traces = {row["id"]: run.service.get(f"/api/v1/traces/{row['id']}") for row in rows}
    riders = [found for found in traces.values() if found["spans"][0]["shared_calls"]]
    assert riders
    for found in riders:
        assert "unseen" not in {part["phase"] for part in found["breakdown"]} and on_path(found)["medium"] >= 12
        listing = traces[found["spans"][0]["shared_calls"][0]["trace_id"]]
        assert listing["spans"][0]["calls"][0]["start_ns"] == found["spans"][0]["shared_calls"][0]["start_ns"]


def test_counts_go_to_the_seconds_in_which_requests_ran_also_while_the_service_is_frozen(both):
    """Requests are sent in the middle of each second, so that a late tick does not move them."""

    def check(run):
        began_s, sent = int(time.time()) + 1, Counter()
        try:
            for second, requests in enumerate((5, 6, 3, 6, 2), began_s):
                time.sleep(max(0, second + 0.35 - time.time()))
                if second >= began_s + 2:
                    os.kill(run.service.pid, signal.SIGSTOP)
                for _ in range(requests):
                    run.triton.infer("after", X)
                    sent[int(time.time())] += 1
        finally:
            time.sleep(1)
            os.kill(run.service.pid, signal.SIGCONT)

        def counted():
            timeline = run.service.get("/api/v1/timeline", model="after", **{"from": began_s})
            return +Counter(dict(zip(timeline["t"], timeline["series"][0]["requests"], strict=True)))

        until_equal(counted, sent)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(check, both.values()))
