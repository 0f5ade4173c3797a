"""What the probe leaves out to stay cheap, and that it says so. The probe is real, over a mock CUPTI."""

import time

import numpy as np
import pytest

from tensorhop.probe import locate
from tests.gpu.servers import in_parallel
from tests.support import mock_gpu
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import stream, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until

# As `torch.cuda.is_available()` does at the top of a model, before the mixin knows the config.
STARTS_CUDA = f"""
import ctypes
ctypes.CDLL({locate.library_path()!r}).InitializeInjection()
cupti = ctypes.CDLL(os.environ["TENSORHOP_CUPTI"])
timing = ctypes.c_int.in_dll(cupti, "mock_timing")
"""
LOADS_WEIGHTS = "self.weights = up(np.ones(2**18, 'f'))"
GENERATES = """
x = up(get(request).as_numpy())
vendor.generate(x)
{}
x.cpu()
return tensor("Y", np.array([timing.value], "f"))
"""
LANGUAGE_MODELS = {
    "small": "",
    "large": "self.weights.cpu()",
    "trip": "x = torch.from_numpy(x.cpu().numpy() + 1).cuda()",
    "unnamed_direction": "torch.copy(10, 1, 2, 64)",
    "chatty": "[vendor.generate(x) for _ in range(100)]",
}
STREAMS = """
import tensorhop
class TritonPythonModel(tensorhop.TensorHopMixin):
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=self.answer, args=(request, request.get_response_sender())).start()
    def answer(self, request, sender):
        x = get(request).as_numpy()
        time.sleep(0.01)
        sender.send(respond(tensor("Y", up(x).cpu().numpy())), pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
TOKENS = {"X": np.arange(16)}
REQUESTS = 60


def sampling(share):
    return ON_CPU + f'parameters {{ key: "TENSORHOP_SAMPLE" value: {{ string_value: "{share}" }} }}\n'


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("economy")
    env, top = mock_gpu.install(folder)
    repository, options = Repository(folder / "models"), {"top": top + STARTS_CUDA, "mixin": True}
    for name, step in LANGUAGE_MODELS.items():
        repository.model(name, GENERATES.format(step), {"X": "INT64"}, init=LOADS_WEIGHTS, **options)
    repository.model("all_recorded", GENERATES.format(""), {"X": "INT64"}, config=sampling(1), **options)
    repository.model("floats", GENERATES.format(""), **options)
    repository.model(
        "half", 'return tensor("Y", up(get(request).as_numpy()).cpu().numpy())', config=sampling(0.5), **options
    )
    repository.source("half_streams", options["top"] + STREAMS, config=sampling(0.5) + DECOUPLED)
    with Service() as service:
        env |= {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": None}
        with Triton(repository, env, tap=True, grpc=True) as triton:
            stubs = len(list(repository.path.iterdir()))
            until(
                lambda: [row["probe"]["state"] for row in service.get("/api/v1/status")["instances"]] == ["on"] * stubs
            )
            yield triton, service


def request(running, model, name, inputs=TOKENS):
    """Whether CUPTI was timing when the request ended, and its trace."""
    triton, service = running
    (timing,) = triton.infer(model, inputs, name)["Y"]
    return bool(timing), whole_traces(service, 1, model, request_id=name)[0]


def wait_for_timing(running, model, inputs=TOKENS):
    """The requests that ask are few enough to be recorded, each."""
    until(lambda: time.sleep(0.1) or running[0].infer(model, inputs)["Y"][0], timeout=60)
    until(lambda: is_timed(request(running, model, str(time.time_ns()), inputs)[1]), timeout=60)


def is_timed(trace):
    copies = trace["spans"][0]["copies"]
    return copies and all(copy["duration_ns"] is not None and copy["pinned"] is not None for copy in copies[:2])


def test_a_language_models_small_copies_are_seen_with_their_lines_and_no_time_is_claimed(running):
    for number in range(3):
        timing, trace = request(running, "small", str(number))
        copies = trace["spans"][0]["copies"]
        assert not timing
        assert [(copy["direction"], copy["bytes"]) for copy in copies] == [
            ("h2d", 128),
            *[("d2h", 8)] * 20,
            ("d2h", 128),
        ]
        assert all(copy["evidence"] == "measured" and copy["line"].startswith("small/1/model.py:") for copy in copies)
        assert {copy[key] for copy in copies for key in ("duration_ns", "wait_ns", "pinned", "gb_per_s")} == {None}
        assert copies[0]["to_device"] == "gpu:1"
    service = running[1]
    (row,) = [row for row in service.get("/api/v1/summary")["models"] if row["model"] == "small"]
    assert (row["host_bytes"], row["copy_ns"]) == (2 * 128 + 20 * 8, None)
    assert "sync_stall" in {finding["rule"] for finding in service.get("/api/v1/findings", model="small")["findings"]}
    assert not service.metric("tensorhop_copy_seconds_count", model="small")
    totals = service.get("/api/v1/detail", model="small")["copies"]
    assert [(row["count"], row["measured"], row["duration_ns"]) for row in totals] == [(63, 63, None), (3, 3, None)]


@pytest.mark.parametrize(("model", "inputs"), [("all_recorded", TOKENS), ("floats", {"X": np.ones(32, np.float32)})])
def test_the_same_copies_are_timed_in_another_kind_of_model_or_when_all_is_recorded(running, model, inputs):
    wait_for_timing(running, model, inputs)


def test_a_large_copy_starts_the_timing(running):
    timing, trace = request(running, "large", "first")
    assert not timing and 2**20 in [copy["bytes"] for copy in trace["spans"][0]["copies"]]
    wait_for_timing(running, "large")


def test_a_round_trip_is_found_untimed_with_no_saving_and_starts_the_timing(running):
    timing, trace = request(running, "trip", "first")
    assert not timing
    assert [(trip["certainty"], trip["saving_ns"]) for trip in trace["round_trips"]] == [("traced", None)]
    wait_for_timing(running, "trip")


def test_a_request_with_a_copy_that_its_call_does_not_describe_is_not_taken_for_measured(running):
    _, trace = request(running, "unnamed_direction", "first")
    assert "probe" not in trace["spans"][0]["witnesses"]
    wait_for_timing(running, "unnamed_direction")


def test_many_copies_count_against_the_budget(running):
    triton, service = running

    def weights(model):
        rows = service.get("/api/v1/traces", model=model, limit=5)["traces"]
        return {service.get(f"/api/v1/traces/{row['id']}")["weight"] for row in rows if not row["partial"]}

    def is_thinned():
        for _ in range(5):
            triton.infer("chatty", TOKENS), triton.infer("floats", {"X": np.ones(32, np.float32)})
            time.sleep(0.15)
        return weights("chatty") - {1}

    until(is_thinned, timeout=90)
    assert weights("floats") == {1}


@pytest.mark.parametrize("model", ["half", "half_streams"])
def test_resting_through_unsampled_requests_costs_sampled_ones_no_copy(running, model):
    triton, service = running
    until(lambda: time.sleep(0.1) or send(triton, model, 0) or measured_sizes(service, model), timeout=60)
    in_parallel(lambda number: send(triton, model, number + 1), REQUESTS, concurrency=3)
    until(lambda: send(triton, model, REQUESTS + 1) or size_of(REQUESTS + 1) in measured_sizes(service, model), 60)
    sampled = [trace for trace in whole_traces(service, 1, model) if not trace["partial"]]
    sent_together = [
        trace for trace in sampled if size_of(0) < trace["spans"][0]["tensors"][0]["bytes"] <= size_of(REQUESTS)
    ]
    assert 0 < len(sent_together) < REQUESTS
    for trace in sent_together:
        (span,) = trace["spans"]
        assert [copy["bytes"] for copy in span["copies"]] == [span["tensors"][0]["bytes"]] * 2


def size_of(number):
    return 4 * (32 + number)


def send(triton, model, number):
    x = np.arange(size_of(number) // 4, dtype=np.float32)
    stream(triton, model, x) if model == "half_streams" else triton.infer(model, {"X": x})


def measured_sizes(service, model):
    rows = service.get("/api/v1/traces", model=model, limit=3)["traces"]
    spans = [span for row in rows for span in service.get(f"/api/v1/traces/{row['id']}")["spans"]]
    return {copy["bytes"] for span in spans for copy in span["copies"] if copy["duration_ns"]}
