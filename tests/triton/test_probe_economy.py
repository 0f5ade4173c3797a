"""What the probe leaves out to stay cheap, and that it says so. The probe is real, over a simulated driver."""

import time

import numpy as np
import pytest

from tests.gpu.servers import in_parallel
from tests.support import mock_gpu
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import stream, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until

GENERATES = """
x = up(get(request).as_numpy())
[vendor.generate(x) for _ in range({})]
return tensor("Y", x.cpu().numpy())
"""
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
X = {"X": np.ones(32, np.float32)}
REQUESTS = 60


def sampling(share):
    return ON_CPU + f'parameters {{ key: "TENSORHOP_SAMPLE" value: {{ string_value: "{share}" }} }}\n'


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("economy")
    env, top = mock_gpu.install(folder)
    repository, options = Repository(folder / "models"), {"top": top, "mixin": True}
    repository.model("few", GENERATES.format(1), **options)
    repository.model("chatty", GENERATES.format(100), **options)
    repository.model(
        "half", 'return tensor("Y", up(get(request).as_numpy()).cpu().numpy())', config=sampling(0.5), **options
    )
    repository.source("half_streams", options["top"] + STREAMS, config=sampling(0.5) + DECOUPLED)
    with Service() as service:
        env |= {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": None}
        with Triton(repository, env, tap=True, grpc=True) as triton:
            yield triton, service


def test_small_copies_have_their_lines_and_times_from_the_first_request(running):
    triton, service = running
    triton.infer("few", X)
    copies = whole_traces(service, 1, "few")[0]["spans"][0]["copies"]
    expected = [("h2d", 128), *[("d2h", 4)] * 20, ("d2h", 128)]
    assert [(copy["direction"], copy["bytes"]) for copy in copies] == expected
    assert all(copy["evidence"] == "measured" and copy["line"].startswith("few/1/model.py:") for copy in copies)
    assert all(copy["duration_ns"] > 0 for copy in copies)
    assert "sync_stall" in {finding["rule"] for finding in service.get("/api/v1/findings", model="few")["findings"]}


def test_many_copies_count_against_the_budget(running):
    triton, service = running

    def weights(model):
        rows = service.get("/api/v1/traces", model=model, limit=5)["traces"]
        return {service.get(f"/api/v1/traces/{row['id']}")["weight"] for row in rows if not row["partial"]}

    def is_thinned():
        for _ in range(5):
            triton.infer("chatty", X), triton.infer("few", X)
            time.sleep(0.15)
        return weights("chatty") - {1}

    until(is_thinned, timeout=90)
    assert weights("few") == {1}


@pytest.mark.parametrize("model", ["half", "half_streams"])
def test_resting_through_unsampled_requests_costs_sampled_ones_no_copy(running, model):
    triton, service = running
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
