"""A report says what the dashboard says, and the service asks a tapped Triton for no statistics."""

import json
import os
import signal

import httpx
import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tensorhop.cli.main import main
from tests.support import native
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tap_process import stub_of
from tests.support.tapped import X, nodes
from tests.support.triton import Triton
from tests.support.wait import until, until_equal
from tests.unit.test_cli_recordings import Page

PICKY = """
    if get(request).as_numpy()[0] < 0:
        raise ValueError("negative")
    return renamed(get(request), "Y")
    """
NEGATIVE = {"X": np.array([-1], np.float32)}


def test_resolved_findings_and_replaced_instances_are_told_as_on_the_dashboard(tmp_path, capsys):
    repository = Repository(tmp_path / "models")
    for model in ("healed", "failing", "restarted", "dead"):
        repository.model(model, PICKY, mixin=True)
    args = ["--model-control-mode=explicit", "--load-model=*"]
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url}, args) as triton:

        def findings():
            for _ in range(5):
                triton.infer("healed", X)
            return {
                found["model"]: found["state"]
                for found in service.get("/api/v1/findings")["findings"]
                if found["rule"] != "crashed"
            }

        def instances():
            return [(one["model"], one["state"]) for one in service.get("/api/v1/status")["instances"]]

        for model in ["healed", "failing"] * 5:
            with pytest.raises(InferenceServerException):
                triton.infer(model, NEGATIVE)
        until(lambda: len(instances()) == 4)
        for model in ("restarted", "dead"):
            os.kill(stub_of(triton.pid, repository.path / model), signal.SIGKILL)
        (repository.path / "restarted/1/model.py").touch()
        httpx.post(f"{triton.url}/v2/repository/models/restarted/load", timeout=120, trust_env=False).raise_for_status()
        until_equal(findings, {"healed": "resolved", "failing": "active"})
        until(lambda: {("restarted", "replaced"), ("dead", "silent")} <= set(instances()))

        main(["report", service.url, "--markdown", "-o", str(tmp_path / "report.html")])
        markdown, page = capsys.readouterr().out, Page(tmp_path / "report.html")
        main(["report", service.url, "--json"])
        report = json.loads(capsys.readouterr().out)
        assert report["problems"] == service.get("/api/v1/status")["problems"]
        assert report["verdict"] == service.get("/api/v1/findings")["verdict"]

    assert [one["title"] for one in report["problems"] if one["cause"] == "silent_model"] == ["dead stopped reporting"]
    assert all("dead stopped reporting" in text and "restarted stopped" not in text for text in (markdown, page.text))
    current, resolved = markdown.split("#### Resolved")
    assert "** in `failing`" in current and "** in `healed`" not in current
    states = [found["state"] for found in report["findings"]]
    assert "** in `dead`" in current and "** in `restarted`" not in current
    assert "**resolved failing" in resolved and "critical" not in resolved
    assert (page.count("finding", "critical"), page.count("finding", "ok")) == (
        states.count("active"),
        states.count("resolved"),
    )


@pytest.mark.parametrize("tap", [True, False])
def test_statistics_are_polled_only_without_the_tap(tmp_path, tap):
    repository = Repository(tmp_path)
    native.model(repository, "plain")
    args = ["--log-verbose=1", "--model-control-mode=explicit", "--load-model=*"]
    triton = Triton(repository, {"TENSORHOP_URL": (service := Service()).url}, args, tap=tap)
    with Service(["--triton", triton.url], port=service.port) as service, triton:

        def asked(path):
            """By Triton's own log."""
            return triton.log_text().count(f"HTTP request: 0 /v2/{path}")

        def after_polls(count):
            polls = asked("health/ready") + count
            until(lambda: asked("health/ready") >= polls)
            return asked("models/stats")

        until(lambda: "plain" in nodes(service) and len(service.get("/api/v1/status")["taps"]) == tap)
        before = after_polls(3)
        for _ in range(7):
            triton.infer("plain", X)
        # An edit that only the whole config shows is still noticed.
        config = tmp_path / "plain/config.pbtxt"
        config.write_text(config.read_text() + 'parameters { key: "note" value: { string_value: "edited" } }')
        until_equal(lambda: nodes(service)["plain"]["requests"], 7)
        httpx.post(f"{triton.url}/v2/repository/models/plain/load", timeout=120, trust_env=False).raise_for_status()
        until(lambda: any(change["kind"] == "config" for change in service.get("/api/v1/timeline")["changes"]))
        assert (after_polls(3) > before) != tap
        assert [one["state"] for one in service.get("/api/v1/status")["tritons"]] == ["up"]
