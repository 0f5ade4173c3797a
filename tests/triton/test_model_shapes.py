"""
Each shape of model, with the tap and with the mixin alone, beside an uninstrumented server: the same answers, the right
trace, and the client's own counts. No service is given a flag.
"""

import contextlib
import itertools
import queue
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from tests.support.reading import edge_of, family, span_of, traces_with
from tests.support.service import Service
from tests.support.tapped import nodes
from tests.support.triton import Triton
from tests.support.wait import until, until_equal
from tests.triton import shape_models

X = {"X": np.array([1, 2, 3], np.float32)}
_ids = (f"request-{number}" for number in itertools.count())


class Servers:
    """Every request goes to all four, so that their models' states stay alike. `service` is that of one of them."""

    def __init__(self, repository, tritons, services, sent, tap):
        self.repository, self._tritons, self.sent, self.tap = repository, tritons, sent, tap
        self.service = services[tap]

    def on_each(self, model, send, requests=1):
        """`send(triton)` makes so many requests to `model`, and must give the same on every server, errors included."""
        outcomes = []
        for triton in self._tritons:
            try:
                outcomes.append(send(triton))
            except InferenceServerException as error:
                # Addresses differ between runs, and so does where the event loop stands when Triton looks.
                outcomes.append(re.sub(r"0x[0-9a-f]+|asyncio/\w+\.py\(\d+\)", "...", str(error)))
        self.sent[model] += requests
        np.testing.assert_equal(outcomes[1:], outcomes[:1] * 3, err_msg=str(outcomes))
        return outcomes[0]

    def infer(self, model, inputs=X, request_id="", times=1, **options):
        for _ in range(times):
            result = self.on_each(model, lambda triton: triton.infer(model, inputs, request_id, **options))
        return result

    def trace(self, model, inputs=X, **options):
        request_id = next(_ids)
        if not options:  # The first request is always recorded, for its new placement.
            self.infer(model, inputs)
        result = self.infer(model, inputs, request_id, **options)
        return result, traces_with(self.service, model=model, request_id=request_id)[-1]

    def together(self, model, send):
        """Four requests at once; returns their traces."""
        ids = [next(_ids) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            self.on_each(model, lambda triton: list(pool.map(lambda n: send(triton, n, ids[n]), range(4))), 4)
        return [traces_with(self.service, model=model, request_id=request_id)[0] for request_id in ids]

    def pipelines(self):
        return {row["model"]: row for row in self.service.get("/api/v1/pipelines")["pipelines"]}

    def assert_the_clients_counts(self):
        """Of all that any test has sent so far."""

        def counted():
            return {model: row["requests"] for model, row in self.pipelines().items()}

        until_equal(counted, dict(self.sent))


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    repository = shape_models.write(tmp_path_factory.mktemp("models"))
    with Service(patient=True) as alone, Service() as tapped, contextlib.ExitStack() as stack:
        env = {"TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
        tritons = [
            Triton(repository, {"TENSORHOP_DISABLED": "1"}, grpc=True),
            Triton(repository, env | {"TENSORHOP_URL": alone.url}, grpc=True),
            Triton(repository, env | {"TENSORHOP_URL": tapped.url}, grpc=True, tap=True),
            # Requests that are not sampled take another way through the mixin.
            Triton(repository, env | {"TENSORHOP_SAMPLE": "0"}, grpc=True),
        ]
        with ThreadPoolExecutor(4) as pool:
            yield repository, list(pool.map(stack.enter_context, tritons)), {False: alone, True: tapped}, Counter()


@pytest.fixture(params=[True, False], ids=["tap", "mixin_alone"])
def servers(running, request):
    return Servers(*running, request.param)


def stream(triton, model, request_id, x=X["X"], cancel=False):
    results, outputs = queue.Queue(), []
    with grpc.InferenceServerClient(f"127.0.0.1:{triton.grpc_port}") as client:
        client.start_stream(lambda result, error: results.put(result or error))
        tensor = grpc.InferInput("X", list(x.shape), "FP32").set_data_from_numpy(x)
        client.async_stream_infer(model, [tensor], request_id=request_id, enable_empty_final_response=True)
        while True:
            result = results.get(timeout=30)
            outputs += [result.as_numpy("Y")] if result.get_response().outputs else []
            if cancel or result.get_response().parameters["triton_final_response"].bool_param:
                client.stop_stream(cancel_requests=cancel)
                return outputs


def test_the_mixin_and_auto_together_record_once(servers):
    result, trace = servers.trace("middle")
    assert result["Y"].tolist() == [2, 4, 6]
    assert family(trace) == [("", "middle"), ("middle", "leaf")]
    seen = [
        (t["role"], t["name"], t["dtype"], t["shape"], t["bytes"], t["device"]) for t in trace["spans"][0]["tensors"]
    ]
    roles = [("input", "X"), ("call_input", "X"), ("call_output", "Y"), ("output", "Y")]
    assert seen == [(role, name, "FP32", [3], 12, "cpu") for role, name in roles]
    assert trace["spans"][0]["calls"][0]["line"] == servers.repository.line_of("middle", 'bls("leaf"')


def test_async_calls_overlap_and_each_finds_its_callee(servers):
    _, trace = servers.trace("async_fan_out")
    top = "async_fan_out"
    assert family(trace) == [("", top), (top, "leaf"), (top, "leaf"), (top, "middle"), ("middle", "leaf")]
    calls = span_of(trace, top)["calls"]
    assert [(call["model"], call["responses"]) for call in calls] == [("leaf", 1), ("middle", 1), ("leaf", 1)]
    assert calls[2]["start_ns"] < calls[0]["start_ns"] + calls[0]["duration_ns"]
    assert {call["id"] for call in calls} <= {span["call_id"] for span in trace["spans"]}


@pytest.mark.parametrize("model", ["from_helper_and_threads", "prebuilt"])
def test_calls_from_helpers_and_threads_and_requests_built_early_or_run_twice(servers, model):
    for _ in range(2):
        _, trace = servers.trace(model)
        assert family(trace) == [("", model), *[(model, "leaf")] * 3]
        assert len({span["call_id"] for span in trace["spans"]}) == 4


def test_no_model_sees_a_parameter_or_id_of_ours(servers):
    request_id = next(_ids)
    for given in ("", request_id):
        text = servers.infer("passes_parameters", X, given)["Y"].astype(np.uint8).tobytes().decode()
        assert "mine" in text and "tensorhop" not in text
    # Without the tap, context reaches the instrumented callee, and the ensemble all of whose steps are; no other.
    joined = [("shows_request", ""), ("leaf", "showing_ensemble"), ("shows_request", "showing_ensemble")]
    joined += [("leaf", "mixed_ensemble")] * servers.tap

    def callees():
        rows = servers.service.get("/api/v1/traces", model="passes_parameters", request_id=request_id)["traces"]
        traces = [servers.service.get(f"/api/v1/traces/{row['id']}") for row in rows]
        spans = [span for trace in traces for span in trace["spans"][1:] if "mixin" in span["witnesses"]]
        return [trace["incomplete"] for trace in traces], sorted((s["model"], s["ensemble"] or "") for s in spans)

    until_equal(callees, ([not servers.tap], sorted(joined * 2)))
    graph = servers.service.get("/api/v1/graph")
    assert [node["instrumented"] for node in graph["nodes"] if node["model"] == "unwatched"] == [False]
    calls = 2 * servers.sent["passes_parameters"]
    until_equal(lambda: edge_of(servers.service.get("/api/v1/graph"), "passes_parameters", "unwatched")["calls"], calls)
    until_equal(lambda: [row["model"] for row in servers.service.get("/api/v1/status")["unreported"]], ["unwatched"])


def test_versions_and_instances(servers):
    result, trace = servers.trace("calls_versions")
    assert result["Y"].tolist() == [2, 4, 6, 3, 6, 9, 3, 6, 9]
    assert [span["version"] for span in trace["spans"][1:]] == ["1", "2", "2"]
    instances = servers.service.get("/api/v1/status")["instances"]
    assert len({row["instance"] for row in instances if row["model"] == "leaf"}) == 2


@pytest.mark.parametrize("model", ["own_bases", "chooses_execute", "auto_completes"])
def test_a_models_own_class_structure(servers, model):
    result, trace = servers.trace(model)
    assert result["Y"].shape == (3,)
    assert [tensor["role"] for tensor in span_of(trace, model)["tensors"]] == ["input", "output"]


def test_sequences(servers):
    servers.trace("sequence", sequence_id=7, sequence_start=True)
    result, trace = servers.trace("sequence", sequence_id=7, sequence_end=True)
    assert result["Y"].tolist() == [2, 4, 6]
    assert family(trace) == [("", "sequence")]


def test_sampling_leaves_the_models_random_numbers_alone(servers):
    assert len({servers.infer("seeded")["Y"][0] for _ in range(5)}) == 5


def send_row(model):
    return lambda triton, n, request_id: triton.infer(model, {"X": np.full((1, 2), n, np.float32)}, request_id)


@pytest.mark.parametrize("model", ["batch_each", "batch_tasks"])
def test_in_a_batch_each_call_is_under_its_own_request(servers, model):
    for trace in servers.together(model, send_row(model)):
        span = span_of(trace, model)
        assert (span["batch_size"], [call["shared"] for call in span["calls"]]) == (4, [False])
        assert span_of(trace, "leaf")["parent_id"] == span["id"]


def test_a_call_for_the_whole_batch_is_marked_as_such(servers):
    traces = servers.together("batch_together", send_row("batch_together"))
    assert [call["shared"] for trace in traces for call in trace["spans"][0]["calls"]] == [True]


@pytest.mark.parametrize(("model", "responses"), [("streams", 3), ("async_streams", 1)])
def test_decoupled_models_that_answer_after_execute_returned(servers, model, responses):
    traces = servers.together(
        model, lambda triton, n, request_id: stream(triton, model, request_id, np.ones(n + 1, "f"))
    )
    for size, trace in enumerate(traces, 1):
        span = span_of(trace, model)
        assert span["responses"] == responses
        assert 50e6 <= span["first_response_ns"] <= span["duration_ns"]
        assert [call["shared"] for call in span["calls"]] == [False]
        assert span_of(trace, "leaf")["tensors"][0]["shape"] == [size]
        assert sum(tensor["count"] for tensor in span["tensors"] if tensor["role"] == "output") == responses


def test_a_decoupled_bls_iterator(servers):
    result, trace = servers.trace("reads_stream")
    assert result["Y"].shape == (9,)
    assert family(trace) == [("", "reads_stream"), ("reads_stream", "streams"), ("streams", "leaf")]
    assert span_of(trace, "reads_stream")["calls"][0]["responses"] == 3


def test_a_cancelled_request(servers):
    request_id = next(_ids)
    servers.on_each("cancellable", lambda triton: stream(triton, "cancellable", request_id, cancel=True))
    (trace,) = traces_with(servers.service, request_id=request_id)
    assert (trace["spans"][0]["cancelled"], trace["spans"][0]["responses"]) == (True, 1)


def test_a_rescheduled_request(servers):
    request_id = next(_ids)
    assert servers.infer("reschedules", X, request_id)["Y"].tolist() == [1, 2, 3]
    traces = traces_with(servers.service, 1 if servers.tap else 2, request_id=request_id)
    tries = sorted((span["rescheduled"], trace["error"]) for trace in traces for span in trace["spans"])
    assert tries == [(False, None), (True, None)]
    until_equal(lambda: servers.pipelines()["reschedules"]["requests"], servers.sent["reschedules"])


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("raises", "ValueError: no good"),
        ("raises_async", "KeyError: 'no good'"),
        ("error_response", "no good"),
        ("calls_failing", "no good"),
        ("calls_missing", "no_such_model"),
        ("returns_rubbish", "return"),
        ("raises_in_bls", "TypeError"),
    ],
)
def test_errors_reach_the_client_word_for_word(servers, model, error):
    message, trace = servers.trace(model)
    assert error in message and error in trace["error"]
    until(lambda: servers.service.metric("tensorhop_request_errors_total", model=model) >= 1)


def test_every_dtype_with_strings_empty_tensors_and_optional_inputs(servers):
    numeric = shape_models.DTYPES.split()[:-1]
    inputs = {name: np.ones(3, triton_to_np_dtype(name)) for name in numeric}
    _, trace = servers.trace("echo", inputs | {"STRING": np.array([b"", "é".encode(), b"abc"], object)})
    seen = {t["name"]: (t["dtype"], t["bytes"]) for t in trace["spans"][0]["tensors"]}
    expected = {name: (name, inputs[name].nbytes) for name in numeric} | {"STRING": ("BYTES", 17)}
    assert seen == expected | {f"O_{name}": value for name, value in expected.items()}

    _, trace = servers.trace("echo", {"FP32": np.ones(0, np.float32)})
    assert [(t["shape"], t["bytes"]) for t in trace["spans"][0]["tensors"]] == [([0], 0)] * 2


def test_scalars(servers):
    _, trace = servers.trace("scalar", {"X": np.array([2], np.float32)})
    assert [(t["shape"], t["bytes"]) for t in trace["spans"][0]["tensors"]] == [([1], 4), ([], 4)]


def test_bf16(servers):
    request_id = next(_ids)

    def send(triton):
        with http.InferenceServerClient(f"127.0.0.1:{triton.port}") as client:
            tensor = http.InferInput("X", [3], "BF16").set_data_from_numpy(np.ones(3, triton_to_np_dtype("BF16")))
            return client.infer("bfloat", [tensor], request_id=request_id).as_numpy("Y").tolist()

    assert servers.on_each("bfloat", send) == [1, 1, 1]
    (trace,) = traces_with(servers.service, request_id=request_id)
    assert [(t["dtype"], t["bytes"], t["zero_copy"]) for t in trace["spans"][0]["tensors"]] == [("BF16", 6, True)] * 2


def test_shared_memory_inputs(servers):
    request_id = next(_ids)

    def send(triton):
        with http.InferenceServerClient(f"127.0.0.1:{triton.port}") as client:
            client.register_system_shared_memory("input", f"/{memory.name}", 12)
            tensor = http.InferInput("X", [3], "FP32").set_shared_memory("input", 12)
            result = client.infer("middle", [tensor], request_id=request_id)
            client.unregister_system_shared_memory()
            return result.as_numpy("Y").tolist()

    memory = SharedMemory(create=True, size=12)
    try:
        memory.buf[:12] = X["X"].tobytes()
        assert servers.on_each("middle", send) == [2, 4, 6]
    finally:
        memory.close()
        memory.unlink()
    assert traces_with(servers.service, request_id=request_id)[0]["spans"][0]["tensors"][0]["bytes"] == 12


def steps_of(trace):
    return [(span["model"], span["join"]) for span in trace["spans"] if "mixin" in span["witnesses"]]


def test_ensemble_steps_join_by_a_request_id_even_one_that_is_used_again(servers):
    request_id = next(_ids)
    assert servers.infer("two_steps", X, request_id, times=3)["Y"].tolist() == [4, 8, 12]
    joins = ["tap", "tap"] if servers.tap else [None, "inferred"]
    for trace in traces_with(servers.service, 3, model="two_steps", request_id=request_id):
        assert steps_of(trace) == list(zip(["step_one", "step_two"], joins, strict=True))
    edge = edge_of(servers.service.get("/api/v1/graph"), "step_one", "step_two")
    assert (edge["kind"], edge["ensemble"], edge["calls"]) == ("ensemble", "two_steps", servers.sent["two_steps"])
    assert [(t["name"], t["from_device"], t["device"]) for t in edge["tensors"]] == [("X", "cpu", "cpu")]


def test_concurrent_ensemble_requests_with_one_id_are_never_mixed(servers):
    request_id = next(_ids)

    def send(triton):
        return list(pool.map(lambda n: triton.infer("two_steps", {"X": np.ones(n + 1, "f")}, request_id), range(32)))

    with ThreadPoolExecutor(8) as pool:
        servers.on_each("two_steps", send, 32)

    def spans():
        rows = servers.service.get("/api/v1/traces", request_id=request_id, limit=200)["traces"]
        return sum(row["spans"] for row in rows)

    until_equal(spans, 32 * (3 if servers.tap else 2))
    for trace in traces_with(servers.service, request_id=request_id):
        assert len({tuple(tensor["shape"]) for span in trace["spans"] for tensor in span["tensors"]}) == 1


def test_a_bls_caller_of_an_ensemble_with_a_native_step(servers):
    servers.infer("calls_half_native", times=60)
    servers.assert_the_clients_counts()
    shares = {row["model"]: row["share"] for row in until(lambda: servers.pipelines()["calls_half_native"]["time"])}
    assert shares.keys() == {"calls_half_native", "half_native", *["own_step", "native"] * servers.tap}
    assert sum(shares.values()) == pytest.approx(1)
    unjoined = [one for one in servers.service.get("/api/v1/status")["problems"] if one["cause"] == "unjoined"]
    assert ["half_native" in one["models"] for one in unjoined] == [True] * (not servers.tap)
    for model in ("half_native", "own_step"):
        until_equal(lambda name=model: nodes(servers.service)[name]["requests"], servers.sent["calls_half_native"])


def test_nested_ensembles_that_clients_call_at_either_level(servers):
    outer = next(_ids)
    servers.infer("outer", X, outer)
    servers.infer("inner", times=3)
    (trace,) = traces_with(servers.service, request_id=outer)
    assert (trace["model"], [model for model, _ in steps_of(trace)]) == ("outer", ["step_one", "step_two"])
    servers.assert_the_clients_counts()


def test_models_that_clients_and_other_models_both_call(servers):
    for callee in ("native_callee", "all_native", "showing_ensemble", "inner", "middle"):
        servers.infer("calls_any", times=5, parameters={"callee": callee})
        servers.infer(callee, times=3)
    servers.infer("step_two", times=2)
    servers.infer("native_last", times=2)
    servers.assert_the_clients_counts()


def test_an_ensemble_whose_first_step_rejects_some_requests(servers):
    servers.infer("rejecting", {"X": -X["X"]}, times=3)
    servers.infer("rejecting", times=3)
    servers.assert_the_clients_counts()
    until_equal(lambda: servers.pipelines()["rejecting"]["errors"], servers.sent["rejecting"] // 2)


def test_every_shape_gave_the_clients_own_counts(servers):
    servers.infer("leaf")
    servers.assert_the_clients_counts()
