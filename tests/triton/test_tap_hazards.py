"""Triton's own faults, which the tap must neither bring out nor share."""

import pytest

from tests.support import native, tap_process
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tap_traffic import hasty_requests, outcome, tally, write_hasty_model
from tests.support.tapped import X, outline, whole_traces
from tests.support.triton import Triton


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    write_hasty_model(repository)
    native.model(repository, "fails", fail="response")
    native.model(repository, "slow", delay=300_000)
    steps = ", ".join(
        f'{{ model_name: "{model}" model_version: -1 input_map {{ key: "X" value: "X" }} '
        f'output_map {{ key: "Y" value: "{output}" }} }}'
        for model, output in (("slow", "Y"), ("fails", "Z"))
    )
    forked = f"ensemble_scheduling {{ step [{steps}] }}\n"
    repository._config("forked", 'platform: "ensemble"\n', None, {"Y": "FP32", "Z": "FP32"}, forked, 1)
    # Triton skips a step whose output nobody asks for.
    maps = " ".join(f'output_map {{ key: "{name}" value: "{name}" }}' for name in "YZ")
    step = f'{{ model_name: "forked" model_version: -1 input_map {{ key: "X" value: "X" }} {maps} }}'
    inside = f"ensemble_scheduling {{ step [{step}] }}\n"
    repository._config("forked_inside", 'platform: "ensemble"\n', None, {"Y": "FP32", "Z": "FP32"}, inside, 1)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, grpc=True, tap=True) as triton:
        yield triton, service, tap_process.shared_memory(triton)


@pytest.mark.parametrize(
    ("model", "tree"), [("forked", "forked(slow, fails)"), ("forked_inside", "forked_inside(forked(slow, fails))")]
)
def test_an_ensemble_that_fails_beside_a_running_step_ends_though_triton_never_releases_it(running, model, tree):
    triton, service, shared = running
    before = tap_process.counts(shared)
    assert "failed as asked" in outcome(triton, model, X)
    assert tap_process.left_open(shared) == []
    failed = {"fails": 1, "forked": 1, model: 1}
    assert tap_process.counts(shared) - before == tally(failed, **failed, slow=1)
    (trace,) = whole_traces(service, 1, model)
    assert "failed as asked" in trace["error"]
    assert outline(trace).replace("fails, slow", "slow, fails") == tree


def test_a_response_may_be_made_while_its_request_is_released(running):
    """Unless the two are kept apart, a traced request crashes Triton within about a thousand of these."""
    triton, _, shared = running
    before = tap_process.counts(shared)
    assert hasty_requests(triton, 3000) == []
    assert tap_process.left_open(shared) == []
    assert tap_process.counts(shared) - before == tally(hasty=3000, hasty_step=3000)
