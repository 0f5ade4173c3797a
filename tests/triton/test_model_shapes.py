"""Each shape of model, under TENSORHOP_AUTO beside an uninstrumented server: the same answers, and the right trace."""

import contextlib
import itertools
import queue
import re
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.shared_memory import SharedMemory

import numpy as np
import pytest
import tritonclient.grpc as grpc
import tritonclient.http as http
from tritonclient.utils import InferenceServerException, triton_to_np_dtype

from tensorhop.cli.loopback import free_port
from tests.support.reading import edge_of, family, span_of, traces_with
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal
from tests.triton import shape_models

X = {"X": np.array([1, 2, 3], np.float32)}
_ids = (f"request-{number}" for number in itertools.count())


class Servers:
    def __init__(self, repository, plain, watched, unsampled, service):
        self.repository, self.plain, self.watched, self.service = repository, plain, watched, service
        self.unsampled = unsampled

    def on_each(self, send):
        """`send(triton)` must give the same on every server, errors included."""
        outcomes = []
        for triton in (self.plain, self.watched, self.unsampled):
            try:
                outcomes.append(send(triton))
            except InferenceServerException as error:
                # Addresses differ between runs, and so does where the event loop stands when Triton looks.
                outcomes.append(re.sub(r"0x[0-9a-f]+|asyncio/\w+\.py\(\d+\)", "...", str(error)))
        np.testing.assert_equal(outcomes[1:], outcomes[:1] * 2, err_msg=str(outcomes))
        return outcomes[0]

    def trace(self, model, inputs=X, **options):
        request_id = next(_ids)
        if not options:  # The first request is always recorded, for its new placement.
            self.on_each(lambda triton: triton.infer(model, inputs))
        result = self.on_each(lambda triton: triton.infer(model, inputs, request_id, **options))
        return result, traces_with(self.service, model=model, request_id=request_id)[-1]

    def together(self, model, send):
        """Four requests at once; returns their traces."""
        ids = [next(_ids) for _ in range(4)]
        with ThreadPoolExecutor(4) as pool:
            self.on_each(lambda triton: list(pool.map(lambda n: send(triton, n, ids[n]), range(4))))
        return [traces_with(self.service, model=model, request_id=request_id)[0] for request_id in ids]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    repository = shape_models.write(tmp_path_factory.mktemp("models"))
    port = free_port()
    with Service(["--triton", f"127.0.0.1:{port}"], patient=True) as service, contextlib.ExitStack() as stack:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "1"}
        tritons = [
            Triton(repository, {"TENSORHOP_DISABLED": "1"}, grpc=True),
            Triton(repository, env, grpc=True, port=port),
            # Requests that are not sampled take another way through the mixin.
            Triton(repository, {"TENSORHOP_AUTO": "1", "TENSORHOP_SAMPLE": "0"}, grpc=True),
        ]
        with ThreadPoolExecutor(3) as pool:
            started = list(pool.map(stack.enter_context, tritons))
        until(lambda: service.get("/api/v1/status")["tritons"][0]["state"] == "up")
        yield Servers(repository, *started, service)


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
    for request_id in ("", "passes"):
        result = servers.on_each(lambda triton, name=request_id: triton.infer("passes_parameters", X, name))

    def with_every_span():
        rows = servers.service.get("/api/v1/traces", model="passes_parameters", request_id="passes")["traces"]
        return [row for row in rows if row["spans"] == 7]

    trace = servers.service.get(f"/api/v1/traces/{until(with_every_span)[0]['id']}")
    assert trace["incomplete"]  # The instrumented step of mixed_ensemble is in a trace of its own.
    text = result["Y"].astype(np.uint8).tobytes().decode()
    assert "mine" in text and "tensorhop" not in text
    # Context reaches the instrumented callee, and the ensemble all of whose steps are; no other.
    callees = sorted((span["model"], span["ensemble"] or "") for span in trace["spans"][1:])
    assert callees == sorted(
        [("shows_request", ""), ("leaf", "showing_ensemble"), ("shows_request", "showing_ensemble")] * 2
    )
    graph = servers.service.get("/api/v1/graph")
    assert edge_of(graph, "passes_parameters", "unwatched")["calls"] == 4
    assert [node["instrumented"] for node in graph["nodes"] if node["model"] == "unwatched"] == [False]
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
    assert len({servers.on_each(lambda triton: triton.infer("seeded", X))["Y"][0] for _ in range(5)}) == 5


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
    servers.on_each(lambda triton: stream(triton, "cancellable", "cancel", cancel=True))
    (trace,) = traces_with(servers.service, request_id="cancel")
    assert (trace["spans"][0]["cancelled"], trace["spans"][0]["responses"]) == (True, 1)


def test_a_rescheduled_request(servers):
    assert servers.on_each(lambda triton: triton.infer("reschedules", X, "again"))["Y"].tolist() == [1, 2, 3]
    traces = traces_with(servers.service, 2, request_id="again")
    assert [(t["spans"][0]["rescheduled"], t["error"]) for t in traces] == [(True, None), (False, None)]


@pytest.mark.parametrize(
    ("model", "error"),
    [
        ("raises", "ValueError: no good"),
        ("raises_async", "KeyError: 'no good'"),
        ("error_response", "no good"),
        ("calls_failing", "no good"),
        ("calls_missing", "no_such_model"),
        ("returns_rubbish", "int"),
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
    def send(triton):
        with http.InferenceServerClient(f"127.0.0.1:{triton.port}") as client:
            tensor = http.InferInput("X", [3], "BF16").set_data_from_numpy(np.ones(3, triton_to_np_dtype("BF16")))
            return client.infer("bfloat", [tensor], request_id="bf16").as_numpy("Y").tolist()

    assert servers.on_each(send) == [1, 1, 1]
    (trace,) = traces_with(servers.service, request_id="bf16")
    assert [(t["dtype"], t["bytes"], t["zero_copy"]) for t in trace["spans"][0]["tensors"]] == [("BF16", 6, True)] * 2


def test_shared_memory_inputs(servers):
    def send(triton):
        with http.InferenceServerClient(f"127.0.0.1:{triton.port}") as client:
            client.register_system_shared_memory("input", f"/{memory.name}", 12)
            tensor = http.InferInput("X", [3], "FP32").set_shared_memory("input", 12)
            return client.infer("middle", [tensor], request_id="shared").as_numpy("Y").tolist()

    memory = SharedMemory(create=True, size=12)
    try:
        memory.buf[:12] = X["X"].tobytes()
        assert servers.on_each(send) == [2, 4, 6]
    finally:
        memory.close()
        memory.unlink()
    assert traces_with(servers.service, request_id="shared")[0]["spans"][0]["tensors"][0]["bytes"] == 12


def test_ensemble_steps_join_by_a_request_id_even_one_that_is_used_again(servers):
    for _ in range(3):
        assert servers.on_each(lambda triton: triton.infer("two_steps", X, "1"))["Y"].tolist() == [4, 8, 12]
    for trace in traces_with(servers.service, 3, model="two_steps", request_id="1"):
        assert [(span["model"], span["join"]) for span in trace["spans"]] == [
            ("step_one", None),
            ("step_two", "inferred"),
        ]
    edge = edge_of(servers.service.get("/api/v1/graph"), "step_one", "step_two")
    assert (edge["kind"], edge["ensemble"], edge["calls"]) == ("ensemble", "two_steps", 3)
    assert [(t["name"], t["from_device"], t["device"]) for t in edge["tensors"]] == [("X", "cpu", "cpu")]


def test_concurrent_ensemble_requests_with_one_id_are_never_mixed(servers):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: servers.watched.infer("two_steps", {"X": np.ones(n + 1, "f")}, "same"), range(64)))

    def spans():
        return sum(
            row["spans"] for row in servers.service.get("/api/v1/traces", request_id="same", limit=200)["traces"]
        )

    until(lambda: spans() == 128)
    for trace in traces_with(servers.service, request_id="same"):
        assert len({tuple(tensor["shape"]) for span in trace["spans"] for tensor in span["tensors"]}) == 1
