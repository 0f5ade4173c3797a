"""What no test machine has: two GPUs, other backends, and a full pool on one request in a thousand."""

import pytest

from tensorhop_app.history.sqlite import Store
from tensorhop_app.structs.queries import TraceFilter
from tensorhop_app.structs.wire import BadBatch, Config, ModelStatistics, Snapshot, Step, TensorConfig
from tests.support.batches import MS, Clock, Stub, call, copy, hub_with, span, tensor, traces_of
from tests.support.hub import Hub, Scope
from tests.support.reading import edge_of

MIB = 2**20


def hand_over(sent, received, made="gpu:0", **options):
    made_call = call("callee", 1, 9)
    top = span(0, 10, [tensor("X", "call_input", sent, 1, call=0, **options)], [made_call])
    tensors = [tensor("X", "input", received, 2, **options), tensor("Y", "output", made, 8)]
    return top, span(2, 8, tensors, parent=top, call=made_call)


def rules_of(top, callee, **process):
    hub = hub_with(Stub("top").batch(top), Stub("callee", config={"gpu_inputs": True}, **process).batch(callee))
    return [(finding["rule"], finding["summary"]) for finding in hub.findings(Scope())["findings"]], hub


def test_cross_gpu_on_an_edge():
    found, hub = rules_of(*hand_over("gpu:0", "gpu:1", made="gpu:1"), kind="GPU", device_id=1)
    assert found == [("cross_gpu", "X (4 MiB) moves from gpu:0 in top to gpu:1 in callee.")]
    (seen,) = traces_of(hub)[0]["spans"][1]["copies"]
    assert (seen["direction"], seen["evidence"], seen["duration_ns"]) == ("p2p", "inferred", None)


def test_cross_gpu_in_an_instance_and_its_near_miss():
    found, _ = rules_of(*hand_over("gpu:1", "gpu:1"), kind="GPU", device_id=1)
    assert found == [("cross_gpu", "The instance of callee that Triton placed on gpu:1 works on gpu:0.")]
    assert rules_of(*hand_over("gpu:1", "gpu:1", made="gpu:1"), kind="GPU", device_id=1)[0] == []


def test_strings_on_the_cpu_are_no_pool_fallback():
    assert rules_of(*hand_over("gpu:0", "cpu", dtype="BYTES"))[0] == []


def test_one_fallback_in_a_thousand_is_found_and_visible_and_its_download_is_not_inferred():
    tops, callees = zip(*(hand_over("gpu:0", "gpu:0" if number else "cpu") for number in range(1000)), strict=True)
    hub = hub_with(Stub("top").batch(*tops), Stub("callee", config={"gpu_inputs": True}).batch(*callees))
    (finding,) = hub.findings(Scope())["findings"]
    assert (finding["rule"], finding["share"]) == ("pool_fallback", 0.001)
    assert [copy["direction"] for copy in hub.trace(finding["examples"][0])["spans"][1]["copies"]] == ["h2d"]
    placement = hub.detail(Scope(), "top", "callee", "X")["placement"]
    assert (sum(placement["cpu"]), sum(placement["gpu"])) == (1, 999)


@pytest.mark.parametrize(("threads", "evidence"), [([1], "measured"), ([1, 2], "inferred"), ([], "inferred")])
def test_a_server_copy_that_could_be_anothers_is_left_unattributed(threads, evidence):
    top, callee = hand_over("gpu:0", "cpu")
    copies = [copy("d2h", 4 * MIB, 1.1 + thread / 10, by="server", thread=thread) for thread in threads]
    report = {"probe": {"state": "on"}, "settled_ns": top["end_ns"] + MS, "copies": copies}
    hub = hub_with(Stub("top").batch(top, server_reports=[report]), Stub("callee").batch(callee))
    assert [c["evidence"] for c in traces_of(hub)[0]["spans"][1]["copies"] if c["direction"] == "d2h"] == [evidence]
    assert hub.status(Scope())["servers"][0]["unattributed"]["copies"] == (
        len(threads) if evidence == "inferred" else 0
    )


def backend(name, kind, **more):
    inputs, outputs = ((TensorConfig(tensor_name, "FP32", (1024, 1024)),) for tensor_name in "XY")
    return Config(name, kind, inputs=inputs, outputs=outputs, **more)


def serve_ensemble(middle, batch=None):
    """Ten requests through TensorRT, `middle` and TensorRT again, the last two inside a nested ensemble."""
    configs = {
        "first": backend("tensorrt", "GPU"),
        "middle": middle,
        "last": backend("tensorrt", "GPU"),
        "inner": backend(
            "ensemble", "AUTO", steps=(Step("last", {"X": "T"}, {"Y": "Y"}), Step("middle", {"X": "X"}, {"Y": "T"}))
        ),
        "whole": backend(
            "ensemble", "AUTO", steps=(Step("first", {"X": "X"}, {"Y": "T"}), Step("inner", {"X": "T"}, {"Y": "Y"}))
        ),
    }
    hub = Hub(clock=Clock())
    for requests in (0, 10):
        models = {
            name: ModelStatistics(config, requests, queue_ns=500 * requests, batch_sizes={4: requests})
            for name, config in configs.items()
        }
        hub.add_snapshot(Snapshot("http://test:8000", "up", None, models))
        if batch is not None:
            hub.ingest(batch)
    hub.close()
    return hub.graph(Scope())


def test_an_ensemble_of_other_backends_shows_its_cpu_step_from_configs_alone():
    graph = serve_ensemble(backend("onnxruntime", "CPU"))
    assert edge_of(graph, "inner", "middle")["causes"] == {"cpu_step": 10}
    assert sum(edge["round_trips"] for edge in graph["edges"]) == 10
    (node,) = (node for node in graph["nodes"] if node["model"] == "first")
    assert [node[key] for key in ("backend", "device", "queue_ns", "batch_sizes")] == [
        "tensorrt",
        "gpu",
        500,
        {"4": 10},
    ]
    assert not any(edge["round_trips"] for edge in serve_ensemble(backend("onnxruntime", "GPU"))["edges"])


FROM_INPUT = [{"origin": "tensor", "index": 0, "certainty": "traced"}]


@pytest.mark.parametrize(
    ("output", "links", "causes"),
    [
        ("cpu", None, {"cpu_step": 10}),
        ("cpu", FROM_INPUT, {"cpu_step": 10}),
        ("cpu", [], {}),
        ("gpu:0", FROM_INPUT, {"forced_cpu_input": 10}),
        ("gpu:0", None, {}),
    ],
)
def test_a_python_step_between_two_tensorrt_steps(output, links, causes):
    spans = [
        span(n, n + 0.5, [tensor("X", "input", "cpu", n), tensor("Y", "output", output, n + 0.5, links=links)])
        for n in range(10)
    ]
    graph = serve_ensemble(backend("python", "CPU"), Stub("middle").batch(*spans))
    assert edge_of(graph, "inner", "middle")["causes"] == causes
    assert sum(edge["round_trips"] for edge in graph["edges"]) == sum(causes.values())


@pytest.mark.parametrize(
    ("name", "sent", "found"),
    [
        ("onnxruntime", "gpu:0", "round_trips"),
        ("onnxruntime", "cpu", "possible_round_trips"),
        ("python", "gpu:0", "possible_round_trips"),
    ],
)
def test_only_a_compiled_graph_with_its_inputs_on_the_gpu_has_nothing_else_to_upload(name, sent, found):
    tensors = [tensor("X", "call_input", sent, 1, call=0), tensor("Y", "call_output", "gpu:0", 9, call=0)]
    top = span(0, 10, tensors, [call("callee", 1, 9, expected_spans=0)])
    copies = [copy("d2h", MIB, 4, by="server"), copy("h2d", 2 * MIB, 6, by="server")]
    hub = Hub(clock=Clock())
    hub.ingest(Stub("top").batch(top, server_reports=[{"probe": {"state": "on"}, "copies": copies}]))
    models = {"top": ModelStatistics(Config()), "callee": ModelStatistics(backend(name, "GPU", gpu_inputs=True))}
    hub.add_snapshot(Snapshot("http://test:8000", "up", None, models))
    hub.close()
    (trace,) = traces_of(hub)
    assert [key for key in ("round_trips", "possible_round_trips") if trace[key]] == [found]


def test_a_link_that_points_nowhere_is_refused():
    linked = tensor("Y", "output", links=[{"origin": "copy", "index": 0, "certainty": "traced"}])
    with pytest.raises(BadBatch, match=r"tensors\[0\].links"):
        hub_with(Stub("model").batch(span(0, 1, [linked])))


def test_in_a_flood_the_store_gets_errors_slow_requests_and_ordinary_ones(tmp_path):
    store = Store(tmp_path, 3600, 2**30)
    hub, stub = Hub(store, clock=Clock()), Stub("model")
    spans = [span(0, 1) for _ in range(12_000)]
    spans[6000], spans[6001] = span(0, 1, error="failed"), span(0, 15, request_id="slow")
    for start in range(0, len(spans), 500):
        hub.ingest(stub.batch(*spans[start : start + 500]))
        hub.tick()
        store.flush()
    reopened = Hub(store)
    assert [
        len(reopened.traces(Scope(), TraceFilter(**f))["traces"]) for f in ({"error": True}, {"request_id": "slow"})
    ] == [1, 1]
    assert store.get(spans[6002]["id"]) is not None
    assert hub.graph(Scope())["nodes"][0]["batch_sizes"] == {"1": 12_000}
    store.close()


@pytest.mark.parametrize(
    ("library", "advised", "never"), [("onnxruntime", "io_binding", "PyTorch"), (None, "PyTorch", "io_binding")]
)
def test_a_librarys_download_is_avoided_in_that_librarys_own_way(library, advised, never):
    first, between, last = (f"two/1/model.py:{number}" for number in (10, 11, 12))
    link = {"origin": "copy", "index": 0, "certainty": "traced", "way": "clipped"}
    copies = [
        copy("d2h", 4 * MIB, 2, line=first, library=library),
        copy("h2d", 4 * MIB, 6, line=last, library=library, links=[link]),
    ]
    path = [{"line": line, "code": "..."} for line in (first, between, last)]
    ways = {"clipped": {"path": path, "start": first, "end": last, "calls": ["np.clip"]}}
    hub = hub_with(Stub("two", gpu="H100", kind="GPU").batch(span(0, 10, copies=copies, probed=True), ways=ways))
    (finding,) = hub.findings(Scope())["findings"]
    assert finding["rule"] == "host_round_trip" and "np.clip" in finding["fix"]
    assert advised in finding["fix"] and never not in finding["fix"]
