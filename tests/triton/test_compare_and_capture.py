"""Comparisons, limits and `tensorhop.capture`, on one real Triton with the tap."""

import html
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from starlette.testclient import TestClient
from tritonclient.utils import InferenceServerException

import tensorhop
from tensorhop.cli.main import main
from tensorhop_app.cli.captured import BudgetError, CommandError
from tensorhop_app.cli.pytest_plugin import tensorhop_run  # noqa: F401
from tensorhop_app.server import create_app
from tensorhop_app.settings import Settings
from tensorhop_app.structs import api
from tests.support import native
from tests.support.command import closed_url
from tests.support.recorder import received
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import X, grpc_client, grpc_inputs, grpc_stream, stream
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

# X says how many milliseconds it takes, and whether it fails. Its output is not of the declared shape: a finding.
STEP = """
    milliseconds, fails = get(request).as_numpy()
    if fails:
        raise ValueError("no such column")
    time.sleep(milliseconds / 1000)
    return tensor("Y", np.zeros(2, np.float32))
    """


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    repository.model("step", STEP, outputs={"Y": ("FP32", [3])}, mixin=True)
    native.model(repository, "front", call="step")
    native.model(repository, "quick")
    native.model(repository, "busy", delay=15_000)
    native.model(repository, "streams", stream=3, gap=200_000)
    native.model(repository, "hangs", stream=1, final="never")
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
        with Triton(
            repository, env, ["--model-control-mode=explicit", "--load-model=*"], grpc=True, tap=True
        ) as triton:
            until(lambda: service.get("/api/v1/status")["taps"])
            yield triton, service


def send(triton, model, count, milliseconds=0, fails=False, clients=1):
    inputs = grpc_inputs(np.array([milliseconds, fails], np.float32))
    with grpc_client(triton) as client, ThreadPoolExecutor(clients) as pool:
        errors = [call.exception() for call in [pool.submit(client.infer, model, inputs) for _ in range(count)]]
    assert all(isinstance(error, InferenceServerException) == fails for error in errors), errors


@pytest.fixture(scope="module")
def runs(running, tmp_path_factory):
    """Recordings, by name. The number of requests is known here, which spares them the waits of a capture."""
    (triton, service), folder = running, tmp_path_factory.mktemp("runs")

    def traced_and_counted():
        rows = service.get("/api/v1/traces", limit=1000)["traces"]
        return [sum(not row["incomplete"] for row in rows), service.get("/api/v1/summary")["requests"]]

    def record(name, model, count, **how):
        expected = [before + count for before in traced_and_counted()]
        with received(service) as lines:
            send(triton, model, count, **how)
            until_equal(traced_and_counted, expected)
        (folder / name).write_text("\n".join(lines) + "\n")

    record("brief", "front", 10, milliseconds=7)
    record("slow", "front", 6, milliseconds=210)
    # So long that what a busy machine adds to each request is well under the quarter that counts as a change.
    record("usual", "front", 12, milliseconds=200)
    record("again", "front", 12, milliseconds=200)
    record("failing", "front", 12, fails=True)
    record("other", "quick", 12)
    record("queued", "busy", 48, clients=16)
    # Each request runs longer, and waits far less.
    config = triton.repository / "busy/config.pbtxt"
    config.write_text(config.read_text().replace("count: 1", "count: 16").replace("15000", "19000"))
    httpx.post(f"{triton.url}/v2/repository/models/busy/load", timeout=120, trust_env=False).raise_for_status()
    # Rates are of whole seconds, so a shorter burst could look like less load.
    record("spread", "busy", 320, clients=16)
    return folder


def command(capsys, *arguments):
    status = main([*map(str, arguments), "--json"])
    return status, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("before", "after", "level", "changed_in", "untried"),
    [
        ("usual", "failing", "worse", "step", True),
        ("brief", "slow", "worse", "step", False),
        ("usual", "other", "unknown", None, True),
        ("queued", "spread", "better", "busy", False),
        ("usual", "again", "same", None, False),
    ],
)
def test_each_change_gets_its_verdict(runs, capsys, before, after, level, changed_in, untried):
    _, compared = command(capsys, "compare", runs / before, runs / after)
    assert (compared["verdict"]["level"], compared["models"][0]["changed_in"]) == (level, changed_in), compared[
        "verdict"
    ]
    assert ("output_mismatch" in [finding["rule"] for finding in compared["not_exercised"]]) == untried
    assert "output_mismatch" not in [finding["rule"] for finding in compared["fixed"]]

    with TestClient(create_app(Settings(recordings=(runs / before, runs / after))), "http://localhost") as client:
        assert client.get("/api/v1/compare", params={"before": before, "after": after}).json() == compared


@pytest.mark.parametrize(
    ("run", "flag", "limit", "result"),
    [
        ("queued", "--max-p99", "100 ms", "broken"),
        ("queued", "--max-p99", "60 s", "passed"),
        ("failing", "--max-p99", "60 s", "unverified"),
        ("failing", "--max-error-rate", "1%", "broken"),
        ("usual", "--max-error-rate", "0", "passed"),
    ],
)
def test_limits_on_latency_and_errors(runs, capsys, run, flag, limit, result):
    status, checked = command(capsys, "check", runs / run, flag, limit)
    assert (status, checked["result"]) == (int(result != "passed"), result)


def test_a_capture_holds_exactly_the_traffic_of_its_block(running, tmp_path, capsys):
    triton, service = running
    send(triton, "quick", 5)
    with grpc_client(triton) as client:
        with tensorhop.capture(service.url, timeout=120) as run:
            send(triton, "front", 12)
            send(triton, "front", 1, fails=True)
            stream(triton, "streams")
            # Still running when the block ends, and for longer than a capture of idle servers would wait.
            client.async_infer("step", grpc_inputs(np.array([5000, 0], np.float32)), lambda result, error: None)
        send(triton, "quick", 5)

    assert [trace.model for trace in run.traces] == ["front"] * 13 + ["streams", "step"]
    assert all(isinstance(trace, api.Trace) and not trace.incomplete for trace in run.traces)
    assert all("mixin" in trace.spans[-1].witnesses for trace in run.traces[:12])
    assert ("output_mismatch", "step") in [(finding.rule, finding.model) for finding in run.findings]

    kept = run.assert_budget(model="streams", max_p99="60 s", max_first_response="60 s", max_error_rate=0)
    p99, first, _ = kept.checks
    assert first.value < p99.value - 200e6
    (tmp_path / "budget.toml").write_text('max_error_rate = "1%"\n[models.step]\nmax_p99 = "1 s"\n')
    with pytest.raises(BudgetError, match=r"^Failed: 2 of 4 limits broken") as failure:
        run.assert_budget(tmp_path / "budget.toml")
    assert re.search(r"front +13 +error rate +8% +1% +broken", str(failure.value))
    with pytest.raises(BudgetError, match="No traffic for quick"):
        run.assert_budget(model="quick", max_error_rate=0)
    with pytest.raises(ValueError, match="write max_p99"):
        run.assert_budget(max_p9="1 s")
    with pytest.raises(ValueError, match="no limit"):
        run.assert_budget()

    assert "no such column" in html.unescape(run._repr_html_()) and "15 requests" in repr(run)
    run.save(tmp_path / "run.jsonl.gz")
    assert command(capsys, "report", tmp_path / "run.jsonl.gz")[1]["summary"]["requests"] == 15


@pytest.fixture
def tensorhop_url(running):
    return running[1].url


@pytest.fixture
def hanging(running):
    """Leaves a request open for good, and gives the capture that timed out on it."""
    triton, service = running
    with grpc_stream(triton, cancel=True) as (client, answers):
        with tensorhop.capture(service.url, timeout=1) as run:
            client.async_stream_infer("hangs", grpc_inputs(X["X"]))
            answers.get(timeout=60)
            until(lambda: service.get("/api/v1/status")["taps"][0]["open"])
        yield run


def test_a_request_that_hangs_fails_its_own_capture_and_not_the_fixtures(running, hanging, tensorhop_run):  # noqa: F811
    with pytest.raises(BudgetError, match="1 request was still open after 1 s"):
        hanging.assert_budget(max_p99="60 s")
    assert "Requests still open" in hanging._repr_html_()
    send(running[0], "quick", 3)
    checked = tensorhop_run.assert_budget(max_p99="60 s", max_error_rate=0)
    assert {(check.model, check.requests) for check in checked.checks} == {("quick", 3)}


def test_a_capture_that_cannot_work_says_why():
    with pytest.raises(CommandError, match="No service answers"), tensorhop.capture(closed_url()):
        pytest.fail("The block ran.")
    with pytest.raises(ValueError, match="timeout"):
        tensorhop.capture(closed_url(), timeout=0)
    with pytest.raises(RuntimeError, match=r"with tensorhop\.capture"):
        _ = tensorhop.capture(closed_url()).traces


def test_importing_the_package_loads_nothing_for_capture():
    code = "import sys, tensorhop; print({'tensorhop_app', 'tensorhop.cli', 'httpx'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
