"""What the status page counts as our own time. How long that is, the benchmarks show."""

from concurrent.futures import ThreadPoolExecutor

from tests.support import native
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import X
from tests.support.triton import Triton
from tests.support.wait import until

REQUESTS = 20
WAITS = {
    "sleeps": 'time.sleep(0.05)\nreturn renamed(get(request), "Y")',
    "calls": 'return first(bls("slow", get(request)).exec())',
    "leaves_the_shortcut": 'return first(pb_utils.InferenceRequest("", 0, [get(request)], ["Y"], "slow").exec())',
}


def test_the_time_of_a_model_and_of_its_callees_is_not_overhead(tmp_path):
    repository = Repository(tmp_path)
    native.model(repository, "slow", instances=2, delay=50_000)
    for name, body in WAITS.items():
        repository.model(name, body, mixin=True)

    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=True) as triton:
        with ThreadPoolExecutor(len(WAITS)) as pool:
            list(pool.map(lambda model: [triton.infer(model, X) for _ in range(REQUESTS)], WAITS))

        def reported():
            triton.infer("slow", X)  # An idle relay speaks only at its heartbeat.
            status = service.get("/api/v1/status")
            spent = [row["overhead"] for row in status["instances"]]
            relayed = status["taps"] and status["taps"][0]["overhead"]["background_cores"]
            return relayed and len(spent) == len(WAITS) and all(one["share"] for one in spent) and spent

        for spent in until(reported, timeout=60):
            assert spent["request_ns"] > 0 and spent["share"] < 0.5
            assert spent["request_ns"] / spent["share"] > 45e6
