"""What counts as our own time, and how `auto` keeps it within a budget. How long it is, the benchmarks show."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import native, tap_process
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import X
from tests.support.triton import Triton
from tests.support.wait import until

REQUESTS = 20
WAITS = {
    "sleeps": 'time.sleep(0.05)\nreturn renamed(get(request), "Y")',
    "calls": 'return first(bls("slow", get(request)).exec())',
    "calls_by_position": 'return first(pb_utils.InferenceRequest("", 0, [get(request)], ["Y"], "slow").exec())',
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "slow", instances=2, delay=50_000)
    for name, body in WAITS.items():
        repository.model(name, body, mixin=True)
    native.model(repository, "step")
    repository.ensemble("cheap", ["step"])
    repository.ensemble("costly", ["step"] * 100)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=True) as triton:
        yield triton, service


def test_the_time_of_a_model_and_of_its_callees_is_not_overhead(running):
    triton, service = running
    with ThreadPoolExecutor(len(WAITS)) as pool:
        list(pool.map(lambda model: [triton.infer(model, X) for _ in range(REQUESTS)], WAITS))

    def reported():
        triton.infer("slow", X)  # An idle collector speaks only at its heartbeat.
        status = service.get("/api/v1/status")
        spent = [row["overhead"] for row in status["instances"]]
        collected = status["taps"] and status["taps"][0]["overhead"]["background_cores"]
        return collected and len(spent) == len(WAITS) and all(one["share"] for one in spent) and spent

    for spent in until(reported, timeout=60):
        assert spent["request_ns"] > 0 and spent["share"] < 0.5
        assert spent["request_ns"] / spent["share"] > 45e6


def test_at_one_rate_a_costly_pipeline_is_sampled_and_a_cheap_one_is_not_and_both_are_counted(running):
    triton, service = running
    sent = 0

    def sampled(**query):
        return [row for row in service.get("/api/v1/traces", limit=1000, **query)["traces"] if not row["partial"]]

    def latest_weight(**query):
        return next((service.get(f"/api/v1/traces/{row['id']}")["weight"] for row in sampled(**query)), 0)

    def is_thinned():
        nonlocal sent
        for _ in range(5):
            triton.infer("cheap", X), triton.infer("costly", X)
            sent += 1
            time.sleep(0.07)
        return latest_weight(model="costly") > 1

    def is_recorded_after_a_pause():
        time.sleep(1.1)
        triton.infer("costly", X, "alone")
        return latest_weight(request_id="alone") == 1

    until(is_thinned, timeout=90)
    until(lambda: tap_process.counts_in_service(service)["costly", "requests"] == sent, timeout=60)
    until(lambda: len(sampled(model="cheap")) == sent, timeout=60)
    assert len(sampled(model="costly")) >= 10 and latest_weight(model="costly") < 15
    until(is_recorded_after_a_pause, timeout=60)
