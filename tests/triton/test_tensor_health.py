"""NaN, infinity and padding in tensors, each beside a twin that is sound, with the tap and with the mixin alone."""

import json

import numpy as np
import pytest

from tests.support import native
from tests.support.command import tensorhop
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import whole_traces
from tests.support.triton import Triton
from tests.support.wait import until

MARKED = 7341.0625
TOKENS = {"input_ids": ("INT64", [-1, -1]), "attention_mask": ("INT64", [-1, -1])}
# The first number of X says what a request is to do.
MATH = """
x = get(request).as_numpy()
with np.errstate(all="ignore"):
    y = [x * 2, x * 0 / 0, np.exp(x), np.where(x > 1e3, -np.inf, x)][int(x[0])]
return tensor("Y", y.astype("f"))
"""
TOKENIZE = """
length = int(get(request).as_numpy()[0])
mask = (np.arange(length) < 20).astype(np.int64)[None]
return [tensor("input_ids", mask * np.arange(1000, 1000 + length)), tensor("attention_mask", mask)]
"""
ENCODE = 'time.sleep(0.02)\nreturn tensor("Y", np.ones(2, "f"))'
SEARCH = """
tokens = bls("tokenize", get(request), outputs=["input_ids", "attention_mask"]).exec().output_tensors()
return first(bls("encode", *tokens).exec())
"""


def x(case, size=4):
    return {"X": np.array([case, *[MARKED] * (size - 1)], "f")}


@pytest.fixture(scope="module", params=["tap", "mixin"])
def run(request, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    repository.model("math", MATH, mixin=True)
    repository.model("caller", 'return first(bls("math", renamed(get(request))).exec())', mixin=True)
    repository.model("tokenize", TOKENIZE, outputs=TOKENS, mixin=True)
    repository.model("encode", ENCODE, inputs=TOKENS, mixin=True)
    repository.model("search", SEARCH, mixin=True, config=ON_CPU)
    if request.param == "tap":
        native.model(repository, "compiled")
        repository.ensemble("chain", ["compiled", "math", "compiled"])
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=request.param == "tap") as triton:
        yield triton, service, request.param == "tap"


def findings(service, rule):
    return [found for found in service.get("/api/v1/findings")["findings"] if found["rule"] == rule]


def traced(run, model, inputs, name, times=1):
    for _ in range(times):
        answer = run[0].infer(model, inputs, name)
    return answer, whole_traces(run[1], times, model, request_id=name)[0]


def tensor_of(trace, model, role):
    return next(t for span in trace["spans"] if span["model"] == model for t in span["tensors"] if t["role"] == role)


def faulty_share(service, model):
    return next(row["non_finite"] for row in service.get("/api/v1/summary")["models"] if row["model"] == model)


def test_finite_values_a_mask_of_minus_infinity_and_a_clients_own_nan_are_no_finding(run):
    _, sound = traced(run, "caller", x(0), "sound")
    answer, masked = traced(run, "caller", x(3), "masked")
    _, given = traced(run, "math", {"X": np.array([0, np.nan], "f")}, "given")
    assert tensor_of(sound, "math", "output")["non_finite"] == 0
    assert tensor_of(masked, "math", "output")["non_finite"] == np.isinf(answer["Y"]).sum() == 3
    assert tensor_of(given, "math", "input")["non_finite"] == 1
    assert findings(run[1], "non_finite") == [] and faulty_share(run[1], "caller") == 0


def test_the_first_step_with_nan_or_an_overflow_is_named_and_no_later_one(run):
    _, service, tapped = run
    answer, trace = traced(run, "chain" if tapped else "caller", x(1), "nan")
    assert tensor_of(trace, "math", "output")["non_finite"] == np.isnan(answer["Y"]).sum() == 4
    traced(run, "caller", x(2), "overflow", times=2)
    (found,) = until(lambda: [f for f in findings(service, "non_finite") if f["count"] == 3])
    assert (found["model"], found["tensor"], found["cause"]) == ("math", "Y", "infinite")
    assert findings(service, "non_finite") == [found] and "inputs have none" in found["summary"]
    assert service.metric("tensorhop_non_finite_tensors_total", model="math", role="output") == 4
    assert faulty_share(service, "caller") == (2 / 4 if tapped else 3 / 5)
    check = tensorhop("check", service.url, "--max-non-finite", "10%", "--model", "caller", "--json")
    assert (check.returncode, json.loads(check.stdout)["result"]) == (1, "broken")
    sent = service.http.get(f"/api/v1/traces/{trace['id']}/recording").text
    assert '"values":"nan"' in sent.replace(" ", "") and "7341.0" not in sent + service.metrics()


def test_padding_names_its_share_who_pays_and_who_pads(run):
    _, service, _ = run
    _, tight = traced(run, "search", x(24), "tight", times=3)
    assert tensor_of(tight, "encode", "input")["padding"] == pytest.approx(4 / 24)
    assert findings(service, "padding") == []
    _, trace = traced(run, "search", x(512), "padded", times=4)
    assert tensor_of(trace, "encode", "input")["padding"] == 492 / 512
    assert tensor_of(trace, "search", "input")["padding"] is None
    (found,) = until(lambda: findings(service, "padding"))
    assert (found["model"], found["tensor"], found["saving_is_upper_bound"]) == ("encode", "input_ids", True)
    assert "96%" in found["summary"] and "added by tokenize" in found["summary"]
    (pipeline,) = (one for one in service.get("/api/v1/pipelines")["pipelines"] if one["model"] == "search")
    assert [wire["padding"] > 0.9 for wire in pipeline["wires"] if wire["target"] == "encode"] == [True, True]
    assert service.metric("tensorhop_padding_elements_total", tensor="input_ids") == pytest.approx(3 * 4 + 4 * 492)
