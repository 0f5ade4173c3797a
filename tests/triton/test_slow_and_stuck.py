"""When copies are not the problem: each rule with its fix or twin, and where a request's time goes."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tests.support.reading import span_of
from tests.support.service import Service
from tests.support.tapped import X, grpc_client, grpc_inputs, grpc_stream, nodes, stream, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until, until_equal
from tests.triton.slow_models import write

MS = 1_000_000
ROW = np.ones((1, 4), "f")


def number(value):
    return np.array([value], "f")


class Pipelines:
    def __init__(self, repository, triton, service, client):
        self.repository, self.triton, self.service, self._client = repository, triton, service, client

    def send(self, model, arrays, clients=1):
        def one(array):
            with contextlib.suppress(InferenceServerException):
                self._client.infer(model, grpc_inputs(array))

        with ThreadPoolExecutor(clients) as pool:
            list(pool.map(one, arrays))

    def send_batches(self, model, batches, size=8):
        for _ in range(batches):
            self.send(model, [ROW] * size, size)
        self.analysed(model, batches * size)

    def analysed(self, model, requests):
        """Waits until the rules have seen that many requests, by their weights."""
        until(lambda: self.service.metric("tensorhop_tensor_bytes_total", model=model, role="input"))
        until(lambda: self.service.get("/api/v1/latency", model=model)["requests"] >= requests)
        until(lambda: self.service.get("/api/v1/latency", model=model)["typical"]["traced"])

    def findings(self, model):
        return [finding for finding in self.service.get("/api/v1/findings")["findings"] if finding["model"] == model]

    def warnings(self, model):
        return [finding["rule"] for finding in self.findings(model) if finding["severity"] != "info"]

    def finding(self, model, rule, **wanted):
        def found():
            return [f for f in self.findings(model) if ({"rule": rule} | wanted).items() <= f.items()]

        (finding,) = until(found)
        return finding

    def trace(self, model, request_id, array):
        self.triton.infer(model, {"X": array}, request_id)
        return whole_traces(self.service, 1, model, request_id=request_id)[0]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    repository = write(tmp_path_factory.mktemp("models"))
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with (
            Triton(repository, env, grpc=True, tap=True) as triton,
            grpc_client(triton) as client,
            grpc_stream(triton, cancel=True) as (streaming, _),
        ):
            # These age while the other tests run.
            for model in ("waits", "waits", "calls_itself", "long_stream", "hangs", "fails_mid_stream"):
                streaming.async_stream_infer(model, grpc_inputs(X["X"]))
            yield Pipelines(repository, triton, service, client)


def spent(holder, model, phase):
    return sum(part["duration_ns"] for part in holder["breakdown"] if (part["model"], part["phase"]) == (model, phase))


def queued_during_ns(span, other):
    since_ns = max(span["start_ns"] - span["queue_ns"], other["start_ns"])
    return min(span["start_ns"], other["start_ns"] + other["duration_ns"]) - since_ns


def test_a_slow_tail_is_blamed_on_the_model_that_works_and_names_who_queued_behind_it(run):
    delays = [number(0.25 if n % 33 == 32 else 0.002) for n in range(200)]
    # A request that queued is analysed later, so the first slow one could otherwise overtake all that show the usual.
    run.send("calls_retrieve", delays[:20])
    run.analysed("calls_retrieve", 20)
    run.send("calls_retrieve", delays[20:], clients=4)
    run.analysed("calls_retrieve", 200)
    steps = {trace["id"]: span_of(trace, "retrieve") for trace in whole_traces(run.service, 200, "calls_retrieve")}
    # A busy host can hold up one of the quick ones too.
    held_up = sum(step["duration_ns"] > 50 * MS for step in steps.values())
    until(lambda: run.finding("retrieve", "slow_tail")["count"] >= 6)
    finding = run.finding("retrieve", "slow_tail")
    assert finding["count"] <= held_up
    assert (finding["severity"], finding["share"]) == (
        "warning",
        finding["count"] / 200,
    )
    assert 250 * MS <= finding["cost_ns"] < 500 * MS
    assert "Others queue behind them" in finding["summary"]
    assert "slow_tail" not in run.warnings("calls_retrieve")

    latency = run.service.get("/api/v1/latency", model="calls_retrieve")
    assert sum(bucket["requests"] for bucket in latency["histogram"]) == 200
    assert latency["includes_queue"] and "in the queue of retrieve" in latency["summary"]
    for band in latency["typical"], latency["slow"]:
        assert sum(part["duration_ns"] for part in band["breakdown"]) == pytest.approx(band["mean_ns"], rel=0.001)
    assert spent(latency["slow"], "retrieve", "own") > 5 * spent(latency["typical"], "retrieve", "own")

    # Not all that queued for long, since a host that stalls between two requests causes that too.
    slow = [step for step in steps.values() if step["duration_ns"] >= 250 * MS]
    queued = [step for step in steps.values() if any(queued_during_ns(step, other) > 240 * MS for other in slow)]
    assert queued and all(steps[step["behind"][0]["trace_id"]]["duration_ns"] > 240 * MS for step in queued)


def test_a_steady_model_has_no_slow_tail(run):
    run.send("steady", [X["X"]] * 100)
    run.analysed("steady", 100)
    assert run.warnings("steady") == []


def test_a_batch_delay_counts_only_where_it_gains_nothing(run):
    for model in ("undelayed", "delayed"):
        run.send(model, [ROW] * 6)
    run.send_batches("fills_up", 5, size=4)
    finding = run.finding("delayed", "batch_delay", count=6)
    assert "max_queue_delay_microseconds is 100000" in finding["summary"] and "run alone" in finding["summary"]
    assert finding["saving_ns"] == pytest.approx(100 * MS, rel=0.1)
    assert [run.warnings(model) for model in ("delayed", "undelayed", "fills_up")] == [["batch_delay"], [], []]
    assert spent(whole_traces(run.service, 6, "delayed")[0], "delayed", "batch_wait") > 50 * MS


def test_a_batch_that_is_served_one_request_at_a_time(run):
    for model in ("stacked", "serial", "loops", "reads_first"):
        run.send_batches(model, 5)
    for model in ("serial", "reads_first"):
        finding = run.finding(model, "serial_batch")
        assert finding["line"] == run.repository.line_of(model, 'bls("scorer"')
        assert "batches of about 8" in finding["summary"] and "call scorer once" in finding["fix"]
    assert "Stack the inputs" in run.finding("loops", "serial_batch")["fix"]
    assert [finding["rule"] for finding in run.findings("serial")] == ["serial_batch"]
    assert run.warnings("stacked") == []


def test_a_request_owns_only_its_part_of_a_batch(run):
    run.send_batches("serial", 1)
    traces = whole_traces(run.service, 8, "serial")
    own, rest = (np.median([spent(trace, "serial", phase) for trace in traces]) for phase in ("own", "rest_of_batch"))
    assert own >= 5 * MS and rest >= 7 * 20 * MS and own < rest / 10
    (shown,) = (row for row in run.service.get("/api/v1/findings")["healthy"]["time"] if row["model"] == "serial")
    assert 5 * MS <= shown["own_ns"] < rest / 10


def test_many_strings_cost_more_at_the_boundary_than_in_the_model(run):
    for _ in range(7):
        run.triton.infer("numbers", {"X": np.arange(100_000, dtype=np.int32)})
        run.triton.infer("strings", {"X": np.array([b"word"] * 800_000, object)})
    finding = run.finding("strings", "boundary_cost")
    assert finding["tensor"] == "X" and "800,000 strings" in finding["summary"]
    taken = whole_traces(run.service, 7, "strings")[0]["spans"][0]["tensors"][0]
    assert (taken["name"], taken["bytes"]) == ("X", 800_000 * (4 + len(b"word")))
    assert run.warnings("numbers") == []


def test_work_beside_a_call_is_not_waiting(run):
    beside, reading, parallel = (run.trace("caller", f"case {case}", number(case)) for case in (1, 2, 3))
    assert spent(beside, "takes_1s", "own") > 900 * MS  # Without its own work it would be no quicker.
    assert spent(reading, "caller", "own") >= 5 * 100 * MS
    assert spent(parallel, "takes_1s", "own") > 500 * MS
    assert span_of(parallel, "takes_1s")["critical"] and not span_of(parallel, "takes_15ms")["critical"]


def test_an_output_passed_on_under_the_wrong_name_is_blamed_on_its_line(run):
    run.send("caller", [number(5)] * 3 + [number(4)] * 7)
    until_equal(lambda: nodes(run.service).get("also_quick", {}).get("requests"), 10)
    finding = run.finding("caller", "failing_requests", cause="bad_call", count=7)
    assert finding["line"] == run.repository.line_of("caller", "# wrong name")
    assert finding["severity"] == "critical" and "7 of 10 requests to also_quick" in finding["summary"]
    assert "also_quick takes X (FP32 [-1])" in finding["fix"]
    assert run.findings("also_quick") == []
    assert run.service.get("/api/v1/findings")["verdict"]["level"] == "critical"


def test_errors_are_grouped_by_where_they_began(run):
    run.send("caller", [number(case) for case in (6, 6, *range(10, 40))])
    run.send("raises", [number(0)] * 2)
    run.send("lacks_a_tensor", [X["X"]])
    run.send("no_such_model", [X["X"]] * 3)
    caught = run.finding("caller", "failing_requests", cause="error", count=30)
    assert caught["line"] == run.repository.line_of("caller", "# no such key") and "KeyError" in caught["summary"]
    raised = run.finding("raises", "failing_requests", count=2)
    assert raised["line"] == run.repository.line_of("raises", "1 //")
    assert raised["summary"].endswith("ZeroDivisionError: integer division or modulo by zero")
    assert "A caller handled it" in run.finding("fails", "failing_requests", severity="info", count=2)["summary"]
    assert "no output named Y" in run.finding("silent", "failing_requests", cause="missing_output")["summary"]
    assert "is known to be loaded" in run.finding("no_such_model", "failing_requests", count=3)["fix"]


def test_a_stream_has_its_pace_and_a_stall_shows(run):
    for _ in range(5):
        stream(run.triton, "stalls", number(0))
    run.analysed("stalls", 5)
    assert run.warnings("stalls") == []
    for _ in range(3):
        stream(run.triton, "stalls", number(0.8))
    until_equal(lambda: run.service.metric("tensorhop_response_gap_seconds_count", model="stalls"), 8 * 11)
    assert run.finding("stalls", "slow_tail", cause="stall")["cost_ns"] >= 800 * MS
    streams = run.service.get("/api/v1/latency", model="stalls")["streams"]
    assert 5 * MS <= streams["gap_ns"]["p50"] < 100 * MS < 800 * MS <= streams["longest_gap_ns"]["p99"]
    assert streams["responses_per_s"]["p99"] < 11 / 0.8 < streams["responses_per_s"]["p50"] <= 200
    assert streams["first_response_ns"]["p50"] >= 5 * MS


def test_a_hang_is_found_with_what_it_waits_for_and_a_long_stream_is_left_alone(run):
    finding = run.finding("never_ends", "stuck_request")
    assert (finding["severity"], finding["cause"]) == ("critical", "streaming")
    assert "sent 2 responses" in finding["summary"] and "waits waits for it. 1 more is queued" in finding["summary"]
    assert "COMPLETE_FINAL" in finding["fix"]
    assert run.finding("calls_itself", "stuck_request")["cause"] == "deadlock"
    assert run.findings("waits") == run.findings("long_stream") == []
    assert "stuck" in run.service.get("/api/v1/findings")["verdict"]["text"]


def test_a_callee_that_hangs_does_not_hide_why_its_caller_failed(run):
    finding = run.finding("fails_mid_stream", "failing_requests", count=1)
    assert finding["summary"].endswith("ValueError: no luck")
    assert run.service.get(f"/api/v1/traces/{finding['examples'][0]}")["incomplete"]


def test_a_hang_in_one_of_two_instances_is_found_at_its_line(run):
    run.send("hangs", [number(0)] * 5)
    finding = run.finding("hangs", "stuck_request", line=run.repository.line_of("hangs", "# for ever"))
    assert "in threading.Event.wait" in finding["summary"] and "py-spy" not in finding["fix"]


def test_the_phases_of_every_request_add_up_to_its_duration(run):
    run.send("calls_retrieve", [number(0)])
    rows = until(lambda: run.service.get("/api/v1/traces", limit=1000)["traces"])
    for row in rows[:: 1 + len(rows) // 200]:
        trace = run.service.get(f"/api/v1/traces/{row['id']}")
        assert sum(part["duration_ns"] for part in trace["breakdown"]) == trace["duration_ns"]
        for span in trace["spans"]:
            assert sum(part["duration_ns"] for part in span["timeline"]) == span["queue_ns"] + span["duration_ns"]
