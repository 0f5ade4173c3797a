"""Errors that come faster than a mixin records them are still one finding for each cause, with the client's count."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until_equal

BODY = """\
x = get(request).as_numpy()[0]
if x == 1: return [pb_utils.InferenceResponse(error=pb_utils.TritonError("bad input"))]
if x == 2: return [pb_utils.InferenceResponse(error=pb_utils.TritonError("no such voice"))]
return [pb_utils.InferenceResponse([renamed(get(request), "Y")])]"""
MODEL = """import tensorhop
class TritonPythonModel(tensorhop.TensorHopMixin):
    def execute(self, requests):
        [request] = requests
        """ + BODY.replace("\n", "\n        ")


@pytest.fixture(scope="module", params=["tap", "mixin"])
def running(request, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("bursts"))
    for name in ("one_cause", "two_causes"):
        repository.source(name, MODEL, {"X": "FP32"}, {"Y": "FP32"})
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "0.0001"}
        with Triton(repository, env, tap=request.param == "tap") as triton:
            yield triton, service, repository, request.param == "tap"


def fail(triton, model, value, times):
    for _ in range(times):
        with pytest.raises(InferenceServerException):
            triton.infer(model, {"X": np.full(1, value, np.float32)})


def counts(service, model):
    findings = service.get("/api/v1/findings")["findings"]
    return {f["line"]: f["count"] for f in findings if (f["model"], f["rule"]) == (model, "failing_requests")}


def test_one_cause_is_one_finding_with_the_clients_count(running):
    triton, service, repository, _ = running
    fail(triton, "one_cause", 1, 400)
    until_equal(lambda: counts(service, "one_cause"), {repository.line_of("one_cause", "bad input"): 400})


def test_two_causes_stay_apart(running):
    triton, service, repository, tap = running
    lines = [repository.line_of("two_causes", text) for text in ("bad input", "no such voice")]
    burst = 300 if tap else 20  # The mixin alone cannot tell the causes of those that it passes over.
    fail(triton, "two_causes", 2, 7)
    fail(triton, "two_causes", 1, burst)
    until_equal(lambda: counts(service, "two_causes"), dict(zip(lines, [burst, 7], strict=True)))
