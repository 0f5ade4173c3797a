"""The tap's trees and counts, through ensembles that mix backends and BLS, with no request id and no `--triton`."""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import tritonclient.http as http
from tritonclient.http import InferRequestedOutput
from tritonclient.utils import InferenceServerException, shared_memory

from tests.support import native, tap_process
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import (
    X,
    grpc_client,
    grpc_inputs,
    grpc_stream,
    nodes,
    outline,
    statistics,
    stream,
    whole_traces,
)
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

PIPELINE = "pipeline(first, caller(inner(leaf, relay(last)), last), nested(last, leaf))"
PASS_ON = 'return renamed(get(request), "Y")'
# Until it is full, however slowly the clients come.
BATCH_WAIT_US = 60_000_000
BATCHING = ON_CPU + f"max_batch_size: 8 dynamic_batching {{ max_queue_delay_microseconds: {BATCH_WAIT_US} }}\n"


def write(path):
    repository = Repository(path)
    native.model(repository, "first", instances=2, delay=100)
    native.model(repository, "last", instances=2)
    native.model(repository, "relay", call="last", instances=2)
    repository.model("leaf", PASS_ON, mixin=True)
    calls = 'return first(bls("last", renamed(first(bls("inner", get(request)).exec()))).exec())'
    repository.model("caller", calls, config=ON_CPU.replace("{", "{ count: 2"), mixin=True)
    repository.ensemble("inner", ["leaf", "relay"])
    repository.ensemble("nested", ["last", "leaf"])
    repository.ensemble("pipeline", ["first", "caller", "nested"])

    flatten = 'first(bls("alone", tensor("X", get(request).as_numpy()[0])).exec())\n' + PASS_ON
    repository.model("bare_batcher", flatten, config=BATCHING)
    repository.model("bare", 'return first(bls("alone", get(request)).exec())')
    repository.model("tolerant", 'bls("fails", get(request)).exec()\n' + PASS_ON, mixin=True)
    native.model(repository, "alone")
    native.model(repository, "batches", batch=8, batch_wait=BATCH_WAIT_US)
    native.model(repository, "fails", fail="response")
    native.model(repository, "gives_up", fail="execute")
    native.model(repository, "misshapen", output="wrong_shape")
    native.model(repository, "silent", output="missing")
    native.model(repository, "streams", stream=3, gap=20_000)
    native.model(repository, "repeats", reschedule=2)
    native.model(repository, "cached", config="response_cache { enable: true }\n")
    repository.ensemble("failing", ["alone", "fails", "alone"])
    repository.ensemble("failing_inside", ["alone", "failing"])
    repository.ensemble("giving_up", ["gives_up"])
    repository.ensemble("caching", ["cached", "alone"])
    native.ensemble(repository, "streaming", ["streams", "alone"], decoupled=True)
    queue = "dynamic_batching { default_queue_policy { max_queue_size: 1 } }\nmax_batch_size: 1\n"
    repository.model("narrow", "time.sleep(1)\n" + PASS_ON, config=ON_CPU + queue)
    native.ensemble(repository, "crowded", ["narrow"], batch=1)
    late = "dynamic_batching { default_queue_policy { default_timeout_microseconds: 1000 } }\nmax_batch_size: 1\n"
    repository.model("impatient", "time.sleep(0.3)\n" + PASS_ON, config=ON_CPU + late)
    native.ensemble(repository, "timing_out", ["impatient"], batch=1)
    native.model(repository, "wants_two", dims=(2,))
    repository.ensemble("misfitting", ["alone", "wants_two"])
    repository.model("sometimes", PASS_ON, outputs={"Y": "FP32", "EXTRA": "FP32"})
    native.model(repository, "hangs", stream=1, final="never")
    return repository


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """Explicit control, under which a stub cannot trust the configs on disk."""
    args = ["--model-control-mode=explicit", "--load-model=*", "--cache-config=local,size=1048576"]
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with Triton(write(tmp_path_factory.mktemp("models")), env, args, grpc=True, tap=True) as triton:
            yield triton, service


def ones(*shape):
    return {"X": np.ones(shape, np.float32)}


def counted_nodes(running):
    """Once the service has the counts of every request that has ended, which can come after its tree."""
    triton, service = running
    shared = tap_process.shared_memory(triton)
    assert tap_process.left_open(shared) == []
    until_equal(lambda: tap_process.counts_in_service(service), tap_process.counts(shared))
    return nodes(service)


def error_of(triton, model, inputs=X, **options):
    with pytest.raises(InferenceServerException) as raised:
        triton.infer(model, inputs, **options)
    return raised.value.message()


def test_a_thousand_concurrent_requests_give_exactly_their_trees_and_counts(running):
    triton, service = running
    # Each request has a size of its own, which shows on any span that has strayed into another's tree.
    with grpc_client(triton) as client, ThreadPoolExecutor(64) as pool:
        over_grpc = [pool.submit(client.infer, "pipeline", grpc_inputs(ones(n)["X"])) for n in range(1, 1001, 2)]
        with ThreadPoolExecutor(64) as others:
            list(others.map(lambda n: triton.infer("pipeline", ones(n)), range(2, 1001, 2)))
        assert all(future.result() for future in over_grpc)
    each = {"pipeline": 1, "first": 1, "caller": 1, "inner": 1, "leaf": 2, "relay": 1, "last": 3, "nested": 1}
    # The sum of 4 bytes times 1 to 1000, which only analysed traces add to.
    until_equal(lambda: service.metric("tensorhop_tensor_bytes_total", model="caller", role="input"), 2002000)
    traces = whole_traces(service, 400, "pipeline")
    sizes = [{tensor["bytes"] for span in trace["spans"] for tensor in span["tensors"]} for trace in traces]
    assert all(len(own) == 1 for own in sizes) and len(set(map(min, sizes))) == len(traces)
    assert {outline(trace) for trace in traces} == {PIPELINE}

    counted, tritons = counted_nodes(running), statistics(triton)
    assert service.metric("tensorhop_request_seconds_count", model="caller") == 1000
    for model, times in each.items():
        own = tritons[model]
        assert counted[model]["requests"] == own["success"]["count"] == 1000 * times, model
        if model not in ("pipeline", "inner", "nested"):
            assert counted[model]["queue_ns"] == pytest.approx(own["queue"]["ns"] / 1000 / times, rel=0.02, abs=1e5)
    edges = service.get("/api/v1/graph")["edges"]
    calls = {(edge["source"], edge["target"]): edge["calls"] for edge in edges if edge["kind"] == "bls"}
    assert calls == {("caller", "inner"): 1000, ("caller", "last"): 1000, ("relay", "last"): 1000}
    # Every tensor of every request was followed across every edge.
    steps = {
        (edge["source"], edge["target"]): edge["bytes"] for edge in edges if edge["ensemble"] in ("pipeline", "nested")
    }
    assert steps == dict.fromkeys(
        [("pipeline", "first"), ("first", "caller"), ("caller", "nested"), ("nested", "last"), ("last", "leaf")],
        2002000,
    )
    assert [(row["model"], row["requests"]) for row in service.get("/api/v1/summary")["models"]] == [("pipeline", 1000)]
    assert service.get("/api/v1/status")["dropped"] == {}


def test_a_span_has_the_facts_of_both_witnesses(running):
    triton, service = running
    triton.infer("pipeline", X, "mine")
    (trace,) = whole_traces(service, 1, "pipeline", request_id="mine")
    spans = {span["model"]: span for span in reversed(trace["spans"])}
    root, compiled, python = spans["pipeline"], spans["first"], spans["caller"]
    assert (root["backend"], root["queue_ns"], root["duration_ns"]) == ("ensemble", 0, trace["duration_ns"])
    assert (compiled["backend"], compiled["version"], compiled["witnesses"]) == ("native", "1", ["tap"])
    assert compiled["instance"].startswith("first_0") and compiled["ensemble"] == "pipeline"
    assert sum(compiled["phases"].values()) == compiled["duration_ns"] and compiled["phases"]["compute_ns"] >= 100_000
    assert [(t["name"], t["role"], t["dtype"], t["shape"], t["memory"]) for t in compiled["tensors"]] == [
        ("X", "input", "FP32", [3], "cpu"),
        ("Y", "output", "FP32", [3], "cpu"),
    ]
    assert python["witnesses"] == ["tap", "mixin"]
    assert [call["line"].split(":")[0] for call in python["calls"]] == ["caller/1/model.py"] * 2
    assert spans["inner"]["call_id"] == python["calls"][0]["id"]
    by_id = {span["id"]: span for span in trace["spans"]}
    for span in trace["spans"][1:]:
        parent = by_id[span["parent_id"]]
        assert parent["start_ns"] <= span["start_ns"] - span["queue_ns"] <= span["start_ns"]
        assert span["start_ns"] + span["duration_ns"] <= parent["start_ns"] + parent["duration_ns"]
    assert compiled["tensors"][1]["flow"] == python["tensors"][0]["flow"]


def test_without_the_mixin_a_call_says_that_it_is_the_whole_batchs(running):
    triton, service = running
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: triton.infer("bare_batcher", ones(1, 3)), range(16)))
    bare = whole_traces(service, 16, "bare_batcher")
    assert sum(len(trace["spans"]) - 1 for trace in bare) == 16
    assert {span["join"] for trace in bare for span in trace["spans"][1:]} == {"batch"}
    triton.infer("bare", X)
    (alone,) = whole_traces(service, 1, "bare")
    assert (outline(alone), alone["spans"][1]["join"]) == ("bare(alone)", "tap")


def test_requests_that_ran_together_share_a_batch(running):
    triton, service = running
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: triton.infer("batches", ones(2, 3)), range(4)))
    spans = [trace["spans"][0] for trace in whole_traces(service, 4, "batches")]
    sizes = Counter(span["batch_id"] for span in spans)
    assert all(span["batch_size"] == sizes[span["batch_id"]] for span in spans) and len(sizes) < 4
    wanted = dict(Counter(str(2 * size) for size in sizes.values()))
    until(lambda: nodes(service).get("batches", {}).get("batch_sizes") == wanted)


@pytest.mark.parametrize(
    ("model", "tree", "failed"),
    [
        ("failing", "failing(alone, fails)", ["failing", "fails"]),
        ("failing_inside", "failing_inside(alone, failing(alone, fails))", ["failing_inside", "failing", "fails"]),
        ("giving_up", "giving_up(gives_up)", ["giving_up", "gives_up"]),
    ],
)
def test_a_failed_ensemble_is_a_failure_under_its_own_name(running, model, tree, failed):
    triton, service = running
    message = error_of(triton, model)
    (trace,) = whole_traces(service, 1, model)
    assert (trace["error"], outline(trace)) == (message, tree)
    assert [span["model"] for span in trace["spans"] if span["error"]] == failed
    assert not any(span["refused"] for span in trace["spans"])
    assert counted_nodes(running)[model]["errors"] >= 1
    assert next(row for row in service.get("/api/v1/summary")["models"] if row["model"] == model)["errors"] == 1


def test_an_error_that_the_caller_handles_is_not_the_clients(running):
    triton, service = running
    triton.infer("tolerant", X)
    (trace,) = whole_traces(service, 1, "tolerant")
    assert trace["error"] is None and [bool(span["error"]) for span in trace["spans"]] == [False, True]


def test_every_kind_of_refusal_is_counted_once_with_its_message(running):
    triton, service = running
    before = counted_nodes(running)["alone"]
    messages = [error_of(triton, "alone", inputs) for inputs in (ones(2, 2), {"Z": X["X"]}, {"X": np.ones(3, "i")})]
    messages.append(error_of(triton, "alone", model_version="7"))
    answer = httpx.post(f"{triton.url}/v2/models/alone/infer", content=b"{not json", trust_env=False, timeout=60)
    messages.append(answer.json()["error"])
    with grpc_client(triton) as client:
        for model, inputs in (("alone", grpc_inputs(ones(2, 2)["X"])), ("absent", grpc_inputs(X["X"]))):
            with pytest.raises(InferenceServerException) as raised:
                client.infer(model, inputs)
            messages += [raised.value.message()] * (model == "alone")
    assert "decoupled" in error_of(triton, "streams")
    error_of(triton, "absent")
    triton.infer("alone", X)
    until_equal(lambda: nodes(service)["alone"]["requests"], before["requests"] + 7)
    counted = counted_nodes(running)
    assert (counted["alone"]["errors"], counted["alone"]["refused"]) == (6, 6)
    assert (counted["absent"]["refused"], counted["streams"]["refused"]) == (2, 1)
    assert service.metric("tensorhop_refused_requests_total", model="alone") == 6
    traces = whole_traces(service, 6, "alone", error="true")
    assert sorted(trace["error"] for trace in traces) == sorted(messages)
    assert all(trace["spans"][0]["refused"] for trace in traces)


def test_a_full_queue_refuses_a_step(running):
    triton, service = running

    def fails(_):
        with contextlib.suppress(InferenceServerException):
            return not triton.infer("crowded", ones(1, 3))
        return True

    with ThreadPoolExecutor(8) as pool:
        failures = sum(pool.map(fails, range(8)))
    traces = whole_traces(service, 8, "crowded")
    assert 0 < failures == sum(trace["spans"][1]["refused"] for trace in traces)
    assert all(("queue size" in (trace["error"] or "")) == trace["spans"][1]["refused"] for trace in traces)
    counted = counted_nodes(running)
    assert (counted["narrow"]["refused"], counted["crowded"]["errors"]) == (failures, failures)


def causes(service, *models):
    found = service.get("/api/v1/findings")["findings"]
    return {
        (one["model"], one["cause"]) for one in found if one["rule"] == "failing_requests" and one["model"] in models
    }


def test_a_step_that_never_ran_has_its_ensembles_cause(running):
    triton, service = running
    with ThreadPoolExecutor(6) as pool:
        errors = [sent.exception() for sent in [pool.submit(triton.infer, "timing_out", ones(1, 3)) for _ in range(6)]]
    steps = [trace["spans"][1] for trace in whole_traces(service, 6, "timing_out")]
    assert 0 < sum("timeout expired" in str(error) for error in errors) == sum(step["refused"] for step in steps)
    assert all("timeout expired" in step["error"] for step in steps if step["refused"])
    until_equal(lambda: causes(service, "timing_out", "impatient"), {("impatient", "overload")})

    assert "unexpected shape" in error_of(triton, "misfitting", ones(3))
    assert until(lambda: causes(service, "misfitting", "wants_two")) == {("misfitting", "bad_call")}


def test_refusals_before_a_request_is_made_are_counted_and_a_look_at_a_model_is_not(running):
    triton, _ = running
    with httpx.Client(base_url=f"{triton.url}/v2/models/", trust_env=False, timeout=60) as client:
        assert client.get("unloaded").is_error and client.get("wants_two").is_success
        for path in ("unloaded/generate", "unloaded/generate_stream", "giving_up/versions/7/generate"):
            assert client.post(path, json={"X": "a" * 20_000}).is_error
        assert client.get("unloaded").is_error
        assert client.post("silent/infer", content=b"{}", headers={"Inference-Header-Content-Length": "99"}).is_error
        assert client.post("gives_up/generate", content=b"{}", headers={"Content-Encoding": "gzip"}).is_error
    counted = counted_nodes(running)
    refused = {model: counted[model]["refused"] for model in ("unloaded", "giving_up", "silent", "gives_up")}
    assert refused == {"unloaded": 2, "giving_up": 1, "silent": 1, "gives_up": 1}


def test_an_output_may_be_left_out_unless_the_client_names_it(running):
    triton, service = running
    triton.infer("sometimes", X)
    whole_traces(service, 1, "sometimes")
    triton.infer("sometimes", X, outputs=[InferRequestedOutput("Y"), InferRequestedOutput("EXTRA")])
    whole_traces(service, 2, "sometimes")
    found = until(lambda: [one for one in service.get("/api/v1/findings")["findings"] if one["model"] == "sometimes"])
    assert [(one["rule"], one["tensor"], one["count"]) for one in found] == [("output_mismatch", "EXTRA", 1)]


def test_a_stream_has_each_response_and_a_step_for_each(running):
    triton, service = running
    assert len(stream(triton, "streaming")) == 3
    (trace,) = whole_traces(service, 1, "streaming")
    assert outline(trace) == "streaming(streams, alone, alone, alone)"
    for span in trace["spans"][:2]:
        assert span["responses"] == len(span["response_ns"]) == span["tensors"][1]["count"] == 3
        assert min(np.diff(span["response_ns"])) > 0 and span["first_response_ns"] == span["response_ns"][0]
    counted = counted_nodes(running)
    assert counted["streaming"]["first_response_ns"]["p50"] == pytest.approx(
        trace["spans"][0]["first_response_ns"], 1e-3
    )
    assert counted["streaming"]["latency_ns"]["p50"] == pytest.approx(trace["duration_ns"], 1e-3)
    assert counted["alone"]["first_response_ns"] is None


def test_a_rescheduled_request_and_a_cached_one_each_count_once(running):
    triton, service = running
    triton.infer("repeats", X)
    assert outline(whole_traces(service, 1, "repeats")[0]) == "repeats"
    for model in ("caching", "caching", "cached"):
        triton.infer(model, ones(5))
    steps = [trace["spans"][1] for trace in whole_traces(service, 2, "caching")]
    assert sorted((span["cached"], span["error"]) for span in steps) == [(False, None), (True, None)]
    assert whole_traces(service, 1, "cached")[0]["spans"][0]["cached"]
    counted = counted_nodes(running)
    assert (counted["repeats"]["requests"], counted["cached"]["requests"], counted["cached"]["errors"]) == (1, 3, 0)


def test_output_mismatch_covers_a_compiled_backend(running):
    triton, service = running
    for model in ("misshapen", "silent", "alone"):
        with contextlib.suppress(InferenceServerException):
            triton.infer(model, X)

    def mismatched():
        findings = service.get("/api/v1/findings")["findings"]
        return {finding["model"] for finding in findings if finding["rule"] == "output_mismatch"}

    until(lambda: mismatched() >= {"misshapen", "silent"})
    assert mismatched() - {"sometimes"} == {"misshapen", "silent"}


def test_a_clients_system_shared_memory_is_named(running):
    triton, service = running
    name = f"tensorhop_test_{triton.port}"
    region = shared_memory.create_shared_memory_region(name, f"/{name}", 24)
    try:
        with http.InferenceServerClient(f"127.0.0.1:{triton.port}") as client:
            client.register_system_shared_memory(name, f"/{name}", 24)
            given, wanted = http.InferInput("X", [3], "FP32"), http.InferRequestedOutput("Y")
            given.set_shared_memory(name, 12)
            wanted.set_shared_memory(name, 12, 12)
            client.infer("nested", [given], outputs=[wanted])
            client.unregister_system_shared_memory(name)
    finally:
        shared_memory.destroy_shared_memory_region(region)
    root, step, _ = whole_traces(service, 1, "nested")[0]["spans"]
    assert [tensor["memory"] for tensor in root["tensors"] + step["tensors"]] == ["system_shm"] * 3 + ["cpu"]


def test_a_request_that_is_still_open_is_reported_with_its_age(running):
    triton, service = running

    def still_open():
        return service.get("/api/v1/status")["taps"][0]["open"]

    until(lambda: not still_open())
    with grpc_stream(triton, cancel=True) as (client, answers):
        client.async_stream_infer("hangs", grpc_inputs(X["X"]))
        answers.get(timeout=60)
        (first,) = until(lambda: [request for request in still_open() if request["responses"]])
        assert (first["model"], first["state"], first["responses"]) == ("hangs", "streaming", 1)
        until(lambda: still_open()[0]["age_ns"] > first["age_ns"])
        assert service.metric("tensorhop_oldest_open_request_seconds", model="hangs") > 1
