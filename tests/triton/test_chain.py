"""A three-level BLS chain with the mixin: exact counts, sampling, and a model's life from load to unload."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from tensorhop.cli.loopback import free_port
from tests.support.reading import family, span_of, traces_with
from tests.support.repository import AS_IF_ON_A_GPU_HOST, ON_CPU, Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

X = {"X": np.ones(256, np.float32)}
BOTTOM = """
if get(request).shape() == [13]:
    raise ValueError("unlucky")
return tensor("Y", get(request).as_numpy() + 1)
"""
SHOW_PARAMETERS = 'return tensor("Y", np.array([len(request.parameters())], "f"))'


def chain(path):
    repository = Repository(path)
    repository.model("top", 'return first(bls("middle", get(request)).exec())', mixin=True)
    repository.model("middle", 'return first(bls("bottom", get(request)).exec())', mixin=True)
    repository.model("bottom", BOTTOM, mixin=True)
    return repository


def send(triton, count, concurrency=4):
    with ThreadPoolExecutor(concurrency) as pool:
        results = list(pool.map(lambda _: triton.infer("top", X, "1")["Y"][0], range(count)))
    assert results == [2] * count


def assert_counts(service, count):
    until(
        lambda: all(service.metric("tensorhop_requests_total", model=m) >= count for m in ("top", "middle", "bottom"))
    )
    until(lambda: service.metric("tensorhop_bls_calls_total") >= 2 * count)
    graph = service.get("/api/v1/graph")
    assert [(e["source"], e["target"], e["kind"], e["calls"]) for e in graph["edges"]] == [
        ("middle", "bottom", "bls", count),
        ("top", "middle", "bls", count),
    ]
    assert [node["requests"] for node in graph["nodes"]] == [count] * 3
    for caller, callee in (("top", "middle"), ("middle", "bottom")):
        assert service.metric("tensorhop_bls_calls_total", caller=caller, callee=callee) == count
        assert service.metric("tensorhop_requests_total", model=callee) == count


def test_n_requests_give_n_calls_on_each_edge_and_the_right_parents(tmp_path):
    with Service() as service, Triton(chain(tmp_path), {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": 1}) as triton:
        send(triton, 60)
        assert_counts(service, 60)
        traces = traces_with(service, 60)
        assert len(traces) == 60
        for trace in traces:
            assert family(trace) == [("", "top"), ("middle", "bottom"), ("top", "middle")]
            for caller, callee in (("top", "middle"), ("middle", "bottom")):
                (call,) = span_of(trace, caller)["calls"]
                assert 0 < span_of(trace, callee)["start_ns"] - call["start_ns"] < call["duration_ns"]
        assert service.metric("tensorhop_tensor_bytes_total", model="bottom", role="input", device="cpu") == 60 * 1024

        service.stop()
        send(triton, 20)


def test_under_sampling_counts_stay_exact_traces_whole_and_errors_kept(tmp_path):
    env = {"TENSORHOP_SAMPLE": 0.25}
    with Service(patient=True) as service, Triton(chain(tmp_path), env | {"TENSORHOP_URL": service.url}) as triton:
        send(triton, 400)
        assert_counts(service, 400)
        traces = traces_with(service, 51)
        sampled = [trace for trace in traces if not trace["partial"]]
        assert 50 <= len(sampled) <= 150
        assert all(trace["weight"] == 4 and len(trace["spans"]) == 3 for trace in sampled)
        # The first request shows a placement not seen before, so it is kept even if it was not sampled.
        assert len(traces) - len(sampled) <= 1

        def bytes_match_the_traces():
            """Read again each time, since the last traces may not have been stored before."""
            count = sum(not trace["partial"] for trace in traces_with(service, 50))
            return service.metric("tensorhop_tensor_bytes_total", model="top", role="input") == count * 4096

        until(bytes_match_the_traces)
        assert service.get("/api/v1/graph")["sampled"]

        for _ in range(10):
            with pytest.raises(Exception, match="unlucky"):
                triton.infer("top", {"X": np.ones(13, np.float32)})
        until(lambda: len(service.get("/api/v1/traces", model="top", error=True)["traces"]) == 10)
        until_equal(lambda: service.metric("tensorhop_request_errors_total", model="top"), 10)


def test_load_unload_and_reload_with_and_without_the_mixin(tmp_path):
    repository = chain(tmp_path)
    repository.model("bottom", SHOW_PARAMETERS, mixin=True)
    port, args = free_port(), ["--model-control-mode=explicit", "--load-model=*"]

    def control(action):
        httpx.post(f"{triton.url}/v2/repository/models/bottom/{action}", timeout=60, trust_env=False).raise_for_status()

    def states():
        return sorted(row["state"] for row in service.get("/api/v1/status")["instances"] if row["model"] == "bottom")

    def triton_state():
        return service.get("/api/v1/status")["tritons"][0]["state"]

    with Service(["--triton", f"127.0.0.1:{port}"]) as service:
        until(lambda: triton_state() == "down")
        with Triton(repository, {"TENSORHOP_URL": service.url}, args, port=port) as triton:
            until(lambda: triton_state() == "up")
            assert triton.infer("top", X, "with")["Y"][0] == len("{}")
            control("unload")
            until(lambda: states() == ["unloaded"])
            assert len(traces_with(service, request_id="with")[0]["spans"]) == 3

            control("load")
            triton.infer("top", X, "again")
            assert len(traces_with(service, request_id="again")[0]["spans"]) == 3
            assert states() == ["reporting", "unloaded"]

            # Replaced under traffic by a model that would not hide our parameter.
            repository.model("bottom", SHOW_PARAMETERS)
            with ThreadPoolExecutor(1) as pool:
                reloading = pool.submit(control, "load")
                while not reloading.done():
                    assert triton.infer("top", X)["Y"][0] == len("{}")
            until(lambda: [row["model"] for row in service.get("/api/v1/status")["unreported"]] == ["bottom"])
            assert triton.infer("top", X, "without")["Y"][0] == len("{}")
            assert len(traces_with(service, request_id="without")[0]["spans"]) == 2
        until(lambda: triton_state() == "down")


def test_ensemble_steps_join_by_tritons_trace_context(tmp_path):
    repository = chain(tmp_path)
    repository.model("last", BOTTOM, mixin=True)
    repository.ensemble("whole", ["top", "last"])
    tracing = ["mode=opentelemetry", f"opentelemetry,url=http://127.0.0.1:{free_port()}/", "rate=1", "level=TIMESTAMPS"]
    args = [f"--trace-config={setting}" for setting in tracing]
    with (
        Service(patient=True) as service,
        Triton(repository, {"TENSORHOP_URL": service.url}, args) as triton,
    ):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: triton.infer("whole", {"X": np.ones(n + 20, "f")}), range(12)))
        traces = traces_with(service, 12, model="whole")
        assert len({trace["otel_trace_id"] for trace in traces}) == 12
        for trace in traces:
            assert (len(trace["spans"]), span_of(trace, "last")["join"]) == (4, "trace_context")
            assert len({tuple(tensor["shape"]) for span in trace["spans"] for tensor in span["tensors"]}) == 1


def test_a_fault_of_ours_or_a_bad_setting_never_reaches_the_model(tmp_path):
    repository = chain(tmp_path)
    sabotage = "import tensorhop.stub.tensors\ntensorhop.stub.tensors.Describer.describe = lambda *_: 1 / 0"
    repository.model("middle", 'return first(bls("bottom", get(request)).exec())', mixin=True, top=sabotage)
    setting = 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "often" } }'
    repository.model("bottom", BOTTOM, mixin=True, config=ON_CPU + setting)
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_STRICT": None}
        with Triton(repository, env, allow_faults=True) as triton:
            send(triton, 20)
            until(lambda: service.metric("tensorhop_mixin_faults_total", model="middle") >= 20)
            until(lambda: service.metric("tensorhop_dropped_spans_total", reason="fault") == 20)
            assert triton.log_text().count("tensorhop: internal fault") == 1
            assert triton.log_text().count("TENSORHOP_SAMPLE must be auto or a fraction") == 1


@pytest.mark.parametrize("host", ["", AS_IF_ON_A_GPU_HOST], ids=["cpu_host", "gpu_host"])
def test_nothing_of_a_request_is_kept_once_it_has_ended(tmp_path, host):
    """With the collector off, so that a cycle counts as a leak. The benchmarks show memory over 100,000 requests."""
    repository = chain(tmp_path)
    repository.model(
        "top",
        """
        if get(request).shape() == [1]:
            kept = sum(str(type(o).__module__).startswith("tensorhop") for o in gc.get_objects())
            alive = sum(reference() is not None for reference in self.seen)
            return tensor("Y", np.array([native.shared_memory.free_memory(), kept, alive], "f"))
        built = bls("middle", get(request))
        result = first(built.exec())
        self.seen += map(weakref.ref, (request, built, result, *request.inputs()))
        return result
        """,
        top=host + "import gc, weakref, c_python_backend_utils as native",
        init="gc.disable()\nself.seen = []",
        mixin=True,
    )
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": 0.5}) as triton:

        def held():
            return triton.infer("top", {"X": np.ones(1, np.float32)})["Y"]

        def has_sent_all():
            """Spans leave in order, and an error is sent whether or not it was sampled."""
            return service.get("/api/v1/traces", model="top", error=True)["traces"]

        def growth():
            free, kept, alive = held()
            # What is held of the last executions varies with whether they were sampled. A leak would add 150 or more.
            return free_before - free, max(0, kept - kept_before - 20), alive

        send(triton, 200)  # A stub remembers its latest 64 recorded calls.
        with pytest.raises(Exception, match="unlucky"):
            triton.infer("top", {"X": np.ones(13, np.float32)})
        until(has_sent_all)
        free_before, kept_before, _ = held()
        send(triton, 300)
        until_equal(growth, (0, 0, 0))
        assert not re.search(r"torch|cupy|libcuda\.so", Path(f"/proc/{stub_pid(service)}/maps").read_text())


def stub_pid(service):
    return service.get("/api/v1/status")["instances"][0]["pid"]


def test_past_the_limits_on_calls_and_on_unsampled_errors_counts_stay_exact(tmp_path):
    repository = chain(tmp_path)
    repository.model("top", 'return [first(bls("bottom", get(request)).exec()) for _ in range(2010)][-1]', mixin=True)
    never = ON_CPU + 'parameters { key: "TENSORHOP_SAMPLE" value: { string_value: "0" } }'
    sabotage = "import tensorhop.stub.recorder\ntensorhop.stub.recorder.PARTIALS_PER_SECOND = 0"
    repository.model("middle", 'raise ValueError("always")', mixin=True, config=never, top=sabotage)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}) as triton:
        triton.infer("top", X)
        (trace,) = traces_with(service, model="top")
        assert (len(trace["spans"]), span_of(trace, "top")["truncated"]) == (2001, True)
        until(lambda: service.metric("tensorhop_requests_total", model="bottom") == 2010)
        assert service.metric("tensorhop_bls_calls_total", caller="top") == 2010
        assert service.metric("tensorhop_dropped_spans_total", reason="call_limit") == 10

        for _ in range(5):
            with pytest.raises(Exception, match="always"):
                triton.infer("middle", X)
        until(lambda: service.metric("tensorhop_request_errors_total", model="middle") == 5)
        until_equal(lambda: service.metric("tensorhop_dropped_spans_total", reason="partial_limit"), 5)
