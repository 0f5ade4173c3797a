"""Clients that give up, clients that stop a stream on purpose, and the ids of refused requests."""

import contextlib

import httpx
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support import native
from tests.support.repository import DECOUPLED, ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import X, grpc_client, grpc_inputs, grpc_stream, nodes, stream
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

# A request lasts until the test has removed its sign, so that no outcome depends on the host's speed.
_LINGER = """
    def linger(request):
        if sign := json.loads(request.parameters()).get("sign"):
            open(sign, "w").close()
            while os.path.exists(sign):
                time.sleep(0.01)
        time.sleep(0.03)
    """
_ANSWERS = 'linger(request)\nreturn renamed(get(request), "Y")'
_AWAITS = """
    import tensorhop
    class TritonPythonModel(tensorhop.TensorHopMixin):
        async def execute(self, requests):
            linger(requests[0])
            return [respond(renamed(get(requests[0]), "Y"))]
    """
_TALKS = """
    import tensorhop
    class TritonPythonModel(tensorhop.TensorHopMixin):
        def execute(self, requests):
            (request,) = requests
            sender, options = request.get_response_sender(), json.loads(request.parameters())
            if not options.get("silent"):
                sender.send(respond(renamed(get(request), "Y")))
            linger(request)
            if options.get("asks") and sender.is_cancelled():
                error = pb_utils.TritonError("aborted", pb_utils.TritonError.CANCELLED)
                return sender.send(pb_utils.InferenceResponse(error=error), flags=1)
            sender.send(respond(renamed(get(request), "Y")))
            sender.send(flags=1)
    """
_ABORTS = """
    import tensorhop
    class TritonPythonModel(tensorhop.TensorHopMixin):
        def execute(self, requests):
            return [pb_utils.InferenceResponse(error=pb_utils.TritonError("no", pb_utils.TritonError.CANCELLED))]
    """
_ZEROS = "data_type: TYPE_FP32 dims: 3 zero_data: true"
_WARM_UP = f'model_warmup {{ batch_size: 1 inputs {{ key: "X" value {{ {_ZEROS} }} }} }}\n'


@pytest.fixture(scope="module", params=["tap", "mixin alone"])
def servers(request, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    repository.model("slow", _ANSWERS, top=_LINGER, config=ON_CPU + _WARM_UP, mixin=True)
    repository.source("awaits", _LINGER + _AWAITS)
    repository.source("talks", _LINGER + _TALKS, config=ON_CPU + DECOUPLED)
    repository.source("aborts", _ABORTS)
    native.model(repository, "plain")
    repository.ensemble("pipeline", ["slow", "plain"])
    native.ensemble(repository, "chat", ["talks", "plain"], decoupled=True)
    tapped = request.param == "tap"
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, grpc=True, tap=tapped) as triton:
        triton.sign = repository.path / "running"
        yield service, triton


only_with_the_tap = pytest.mark.parametrize("servers", ["tap"], indirect=True)  # No stub sees those cases.


@contextlib.contextmanager
def counted(service, model, requests, errors, cancelled):
    def counts():
        node = nodes(service).get(model, {})
        return np.array([node.get(field) or 0 for field in ("requests", "errors", "cancelled")])

    before = counts()
    yield
    until_equal(lambda: (counts() - before).tolist(), [requests, errors, cancelled])


def let_go(triton):
    """Of a request that has been cancelled. gRPC handles that on the thread that then takes this call."""
    with grpc_client(triton) as client:
        for _ in range(20):
            client.infer("plain", grpc_inputs(X["X"]))
    stream(triton, "plain")
    triton.sign.unlink()


def give_up(triton, model):
    with grpc_client(triton) as client:
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            client.infer(model, grpc_inputs(X["X"]), client_timeout=1, parameters={"sign": str(triton.sign)})
        until(triton.sign.exists)
    let_go(triton)


def stop_stream(triton, model, **options):
    with grpc_stream(triton, cancel=True) as (client, answers):
        client.async_stream_infer(model, grpc_inputs(X["X"]), parameters={"sign": str(triton.sign), **options})
        if not options.get("silent"):
            assert answers.get(timeout=60)[1] is None
        until(triton.sign.exists)
    let_go(triton)


def failing(service, model):
    findings = service.get("/api/v1/findings")["findings"]
    return [found for found in findings if found["rule"] == "failing_requests" and found["model"] == model]


@pytest.mark.parametrize("model", ["slow", "awaits"])
def test_a_request_that_ran_out_of_its_deadline_has_failed(servers, model):
    service, triton = servers
    assert triton.infer(model, X)["Y"].tolist() == [1, 2, 3]
    until(lambda: service.get("/api/v1/traces", model=model)["traces"] and nodes(service)[model]["requests"])
    assert (nodes(service)[model]["errors"], nodes(service)[model]["cancelled"], failing(service, model)) == (0, 0, [])
    give_up(triton, model)
    until_equal(lambda: [nodes(service)[model][field] for field in ("errors", "cancelled")], [1, 1])
    (finding,) = until(lambda: failing(service, model))
    assert (finding["cause"], finding["severity"]) == ("cancelled", "critical")
    assert finding["summary"].startswith("Clients gave up on 1 of ")
    assert service.metric("tensorhop_cancelled_requests_total", model=model) == 1


@pytest.mark.parametrize("asks", [False, True])
def test_a_stream_that_is_stopped_after_it_has_answered_has_not(servers, asks):
    service, triton = servers
    with counted(service, "talks", requests=2, errors=0, cancelled=1):
        assert stream(triton, "talks") == [[1, 2, 3]] * 2
        stop_stream(triton, "talks", asks=asks)
    until(lambda: len(service.get("/api/v1/traces", model="talks")["traces"]) == nodes(service)["talks"]["requests"])
    assert not any(row["error"] for row in service.get("/api/v1/traces", model="talks")["traces"])
    assert not failing(service, "talks")


@only_with_the_tap
def test_nor_has_an_ensemble_that_streams_or_its_steps(servers):
    service, triton = servers
    with counted(service, "chat", requests=2, errors=0, cancelled=2):
        stop_stream(triton, "chat", asks=False)
        stop_stream(triton, "chat", asks=True)
    until(lambda: len(service.get("/api/v1/traces", model="chat")["traces"]) == 2)
    assert [nodes(service)[model]["errors"] for model in ("talks", "plain")] == [0, 0]
    assert not [found for model in ("chat", "talks", "plain") for found in failing(service, model)]


@pytest.mark.parametrize("asks", [False, True])
def test_a_stream_that_is_stopped_before_its_first_response_has_failed(servers, asks):
    service, triton = servers
    with counted(service, "talks", requests=1, errors=1, cancelled=1):
        stop_stream(triton, "talks", asks=asks, silent=True)
    assert [found["cause"] for found in until(lambda: failing(service, "talks"))] == ["cancelled"]


@only_with_the_tap
def test_an_ensemble_that_was_given_up_is_one_finding(servers):
    service, triton = servers
    with counted(service, "pipeline", requests=1, errors=1, cancelled=1):
        give_up(triton, "pipeline")
    assert [found["cause"] for found in until(lambda: failing(service, "pipeline"))] == ["cancelled"]
    assert not failing(service, "plain")


def test_an_error_that_a_model_calls_cancelled_is_its_own(servers):
    service, triton = servers
    with counted(service, "aborts", requests=1, errors=1, cancelled=0), pytest.raises(InferenceServerException):
        triton.infer("aborts", X)
    assert [found["cause"] for found in until(lambda: failing(service, "aborts"))] == ["error"]


@only_with_the_tap
def test_a_refused_request_keeps_its_id(servers):
    service, triton = servers
    row = np.ones((1, 3), np.float32)
    with pytest.raises(InferenceServerException):
        triton.infer("plain", {"X": row}, "shape over HTTP")
    with grpc_client(triton) as client, pytest.raises(InferenceServerException):
        client.infer("plain", grpc_inputs(row), request_id="shape over gRPC")
    garbled = {"id": "garbled", "inputs": [{"name": "X", "shape": [1], "datatype": "FP32", "data": ["a"]}]}
    for body in (garbled, {"inputs": garbled["inputs"]}):
        assert httpx.post(f"{triton.url}/v2/models/plain/infer", json=body, trust_env=False).is_error

    def refused():
        rows = service.get("/api/v1/traces", error=True, model="plain")["traces"]
        return sorted(row["request_id"] for row in rows if row["model"] == "plain")

    until_equal(refused, ["", "garbled", "shape over HTTP", "shape over gRPC"])
    assert len(service.get("/api/v1/traces", request_id="garbled")["traces"]) == 1
