"""A gate passes only on what was seen: each way of being blind, beside a twin that sees."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

import tensorhop
from tensorhop.cli.main import main
from tensorhop_app.cli.captured import BudgetError
from tensorhop_app.cli.inputs import LiveInput
from tensorhop_app.structs.queries import Scope
from tests.support import mock_gpu, native, simulated_gpu
from tests.support.command import Running
from tests.support.reading import traces_with
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tap_process import collectors
from tests.support.tapped import X, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

NO_TRIPS, NO_ERRORS = ("--max-round-trips", 0), ("--max-error-rate", 0)
PROBE_OFF = ON_CPU + 'parameters { key: "TENSORHOP_PROBE" value: { string_value: "0" } }'
UPLOAD, ANSWER = "x = up(get(request).as_numpy()) * 2\n", '\nreturn pb_utils.Tensor("Y", (x * 5).cpu().numpy())'
TRIP = "x = up(np.sqrt(x.cpu().numpy()))"


@pytest.fixture
def check(capsys):
    """Gives the checks by model and limit."""

    def run(*arguments):
        status = main(["check", *map(str, arguments), "--json"])
        result = json.loads(capsys.readouterr().out)
        assert (status == 0) == (result["result"] == "passed")
        return {(one["model"], one["budget"].removeprefix("max_")): one for one in result["checks"]}

    return run


def states(checks):
    return {key: one["state"] for key, one in checks.items()}


def collector_of(triton):
    [pid] = until(lambda: collectors(triton.pid))
    return pid


def fail(triton, model, times, inputs=X, **options):
    for _ in range(times):
        with pytest.raises(InferenceServerException):
            triton.infer(model, inputs, **options)


def test_a_round_trip_under_a_probe_that_is_off_does_not_pass_live_recorded_or_stored(tmp_path, check):
    env, top = mock_gpu.install(tmp_path)
    repository = Repository(tmp_path / "models")
    repository.model("unprobed", UPLOAD + TRIP + ANSWER, top=top, mixin=True, config=PROBE_OFF)
    repository.model("trips", UPLOAD + TRIP + ANSWER, top=top, mixin=True)
    repository.model("clean", UPLOAD + ANSWER, top=top, mixin=True)
    repository.model("plain", UPLOAD + TRIP + ANSWER, top=top)
    for callee in ("unprobed", "plain", "clean"):
        call = f'return renamed(first(bls("{callee}", get(request)).exec()), "Y")'
        repository.model(f"calls_{callee}", call, top=top, mixin=True)
    expected = {"trips": "broken", "clean": "passed", "calls_clean": "passed"}
    expected |= dict.fromkeys(["unprobed", "calls_unprobed", "calls_plain"], "unverified")
    by_check = {(model, "round_trips"): state for model, state in expected.items()}
    with Service(data_dir=tmp_path / "data") as service:
        with Triton(repository, {**env, "TENSORHOP_URL": service.url}, graceful=True) as triton:
            with tensorhop.capture(service.url) as run:
                for model in [*expected] * 4:
                    triton.infer(model, {"X": np.random.default_rng().random(2**18, np.float32)})
                traces_with(service, 4 * len(expected))
            live = check(service.url, *NO_TRIPS)
        assert states(live) == by_check
        assert "probe was off in unprobed" in live["calls_unprobed", "round_trips"]["note"]
        assert "TENSORHOP_PROBE turns the probe off" in live["unprobed", "round_trips"]["note"]
        assert "inside plain" in live["calls_plain", "round_trips"]["note"]
        assert live["unprobed", "round_trips"]["value"] is None

        run.assert_budget(model="clean", max_round_trips=0)
        with pytest.raises(BudgetError, match=r"(?s)^Not verified.*probe was off in unprobed"):
            run.assert_budget(model="unprobed", max_round_trips=0)
        run.save(tmp_path / "run.gz")
        assert states(check(tmp_path / "run.gz", *NO_TRIPS)) == by_check

        service.stop()
        service.start()
        assert states(check(service.url, *NO_TRIPS, "--window", "1h")) == by_check


@pytest.mark.parametrize(("injected", "on_gpu"), [(True, "broken"), (False, "unverified")])
def test_a_compiled_models_round_trip_needs_the_probe_in_tritonserver(tmp_path, check, injected, on_gpu):
    repository = Repository(tmp_path / "models")
    native.model(repository, "trips", gpu=True, cpu_operation=True)
    native.model(repository, "on_cpu")
    env = simulated_gpu.environment(tmp_path / "gpu") | ({} if injected else simulated_gpu.NO_PROBE)
    with Service() as service, Triton(repository, {**env, "TENSORHOP_URL": service.url}, tap=True) as triton:
        until(
            lambda: [s for s in service.get("/api/v1/status")["servers"] if (s["probe"]["state"] == "on") == injected]
        )
        for model in ("trips", "on_cpu"):
            for _ in range(4):
                triton.infer(model, {"X": np.ones(2**18, np.float32)})
            whole_traces(service, 4, model)
        assert states(check(service.url, *NO_TRIPS, *NO_ERRORS)) == {
            ("trips", "round_trips"): on_gpu,
            ("trips", "error_rate"): "passed",
            ("on_cpu", "round_trips"): "passed",
            ("on_cpu", "error_rate"): "passed",
        }


@pytest.fixture
def tapped(tmp_path):
    """Has answered 100 requests, all of which the service has counted."""
    repository = Repository(tmp_path / "models")
    native.model(repository, "plain")
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, tap=True) as triton:
        for _ in range(100):
            triton.infer("plain", X)
        until_equal(lambda: service.get("/api/v1/summary")["requests"], 100)
        yield triton, service


def test_a_window_keeps_its_traffic_while_a_check_waits_for_reports(tapped):
    traffic = LiveInput(tapped[1].url, Scope(window=4))
    requests = traffic.summary().requests
    traffic.catch_up()
    assert traffic.summary().requests >= requests


def test_without_a_gpu_or_with_a_frozen_collector_nothing_passes_unseen(tapped, check, tmp_path):
    triton, service = tapped
    seeing = check(service.url, *NO_ERRORS, *NO_TRIPS, "--max-host-bytes", 0, "--max-copy-time", 0, "--max-p99", "60 s")
    assert {limit: (one["state"], one["unseen"]) for (_, limit), one in seeing.items()} == {
        **dict.fromkeys(["round_trips", "host_bytes", "copy_time"], ("unverified", ["no_gpu"])),
        **dict.fromkeys(["error_rate", "p99"], ("passed", [])),
    }

    collector, file = collector_of(triton), tmp_path / "frozen.gz"
    with (
        Running("check", service.url, *NO_ERRORS, "--seconds", 10) as next_seconds,
        Running("record", service.url, "--seconds", 600, "-o", file) as record,
    ):
        next_seconds.wait_for("Recording")
        record.wait_for("Recording")
        triton.infer("plain", X)
        until_equal(lambda: service.get("/api/v1/summary")["requests"], 101)
        os.kill(collector, signal.SIGSTOP)
        try:
            fail(triton, "plain", 400, parameters={"fail": "response"})
            # At once, while the service still takes the collector for alive.
            [frozen] = check(service.url, *NO_ERRORS).values()
            assert (frozen["state"], frozen["unseen"]) == ("unverified", ["silent_server"])
            assert service.get("/api/v1/findings")["verdict"]["level"] == "info"
            assert next_seconds.process.wait(60) == 1 and "Not verified" in next_seconds.output()
            record.press_ctrl_c()
        finally:
            os.kill(collector, signal.SIGCONT)
    assert states(check(file, *NO_ERRORS)) == {("plain", "error_rate"): "unverified"}
    until_equal(lambda: service.get("/api/v1/summary")["requests"], 501)
    [thawed] = check(service.url, *NO_ERRORS).values()
    assert (thawed["state"], thawed["value"], thawed["unseen"]) == ("broken", 400 / 501, [])
    assert states(check(service.url, "--max-error-rate", "80%")) == {("plain", "error_rate"): "passed"}


@pytest.mark.parametrize(("frozen", "status", "unseen"), [(True, 3, ["timeout"]), (False, 0, [])])
def test_a_recording_knows_whether_its_server_was_heard_after_its_end(tapped, check, tmp_path, frozen, status, unseen):
    triton, service = tapped
    collector, file = collector_of(triton), tmp_path / "recorded.gz"
    with Running("record", service.url, "--seconds", 600, "-o", file) as record:
        record.wait_for("Recording")
        triton.infer("plain", X)
        until_equal(lambda: service.get("/api/v1/summary")["requests"], 101)
        service.http.get("/api/v1/record", params={"seconds": 1})  # by when ours has been sent that request
        os.kill(collector, signal.SIGSTOP if frozen else signal.SIGCONT)
        try:
            fail(triton, "plain", 4, parameters={"fail": "response"})
            record.process.send_signal(signal.SIGINT)
            record.wait_for("Waiting")
            assert (record.press_ctrl_c() if frozen else record.process.wait(60)) == status
        finally:
            os.kill(collector, signal.SIGCONT)
    [errors] = check(file, *NO_ERRORS).values()
    assert errors["state"] == ("unverified" if frozen else "broken")
    assert [cause for cause in errors["unseen"] if cause != "collector_vanished"] == unseen


def test_a_saved_capture_knows_that_it_gave_up(tapped, check, tmp_path):
    triton, service = tapped
    collector = collector_of(triton)
    try:
        with tensorhop.capture(service.url, timeout=0.5) as run:
            triton.infer("plain", X)
            until_equal(lambda: service.get("/api/v1/summary")["requests"], 101)
            os.kill(collector, signal.SIGSTOP)
            service.http.get("/api/v1/record", params={"seconds": 1})  # by when its last report has been passed on
    finally:
        os.kill(collector, signal.SIGCONT)
    run.save(tmp_path / "run.gz")
    assert "timeout" in check(tmp_path / "run.gz", *NO_ERRORS)["plain", "error_rate"]["unseen"]


def test_failures_around_a_replaced_collector_are_counted(tapped, check):
    triton, service = tapped
    collector = collector_of(triton)
    os.kill(collector, signal.SIGSTOP)
    fail(triton, "plain", 400, parameters={"fail": "response"})
    os.kill(collector, signal.SIGKILL)
    [replaced] = check(service.url, *NO_ERRORS).values()
    assert (replaced["state"], replaced["value"], replaced["unseen"]) == ("broken", 0.8, [])


@pytest.mark.parametrize("has_statistics", [False, True])
def test_the_mixin_alone_sees_neither_the_queue_nor_a_refusal(tmp_path, check, has_statistics):
    repository = Repository(tmp_path)
    for model in ("queued", "idle"):
        repository.model(model, 'time.sleep(0.1)\nreturn renamed(get(request), "Y")', mixin=True)
    flags = [] if has_statistics else ["--http-restricted-api=statistics:key=value"]
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, flags) as triton:
        with ThreadPoolExecutor(8) as clients:  # Each waits for the seven others, so about 800 ms.
            list(clients.map(lambda _: triton.infer("queued", X), range(16)))
        triton.infer("idle", X)
        fail(triton, "idle", 4, {"WRONG": X["X"]})
        traces_with(service, 17)
        (budget := tmp_path / "budget.toml").write_text('max_p99 = "650 ms"\n[models.idle]\nmax_p99 = "60 s"')
        checks = check(service.url, "--budget", budget, *NO_ERRORS)
    assert states(checks) == {
        ("queued", "p99"): "unverified",
        ("idle", "p99"): "passed" if has_statistics else "unverified",
        ("queued", "error_rate"): "unverified",
        ("idle", "error_rate"): "unverified",
    }
    assert "queue" in checks["queued", "p99"]["note"] and "refusals" in checks["idle", "error_rate"]["note"]
