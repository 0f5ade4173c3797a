"""Servers that are started in less usual ways: with namespaces, as several ranks, and inside Python."""

import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from tensorhop.tap.locate import preloaded
from tests.backend.build import SOURCES, shared_library
from tests.support import native
from tests.support.machine import clean_environment
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tapped import nodes
from tests.support.triton import Triton, core_library, require_triton
from tests.support.wait import until, until_equal

X = {"X": np.ones(3, np.float32)}


@pytest.fixture(scope="module")
def service():
    with Service() as running:
        yield running


@pytest.mark.parametrize("tap", [True, False], ids=["tap", "mixin_alone"])
def test_with_namespaces_and_unsampled_failures_all_is_named(service, tmp_path, tap):
    first, second, own = Repository(tmp_path / "first"), Repository(tmp_path / "second"), f"_{tap}"
    for repository, ensemble in ((first, "one"), (second, "other")):
        native.model(repository, "shared")
        repository.ensemble(ensemble + own, ["shared"])
    first.model("callee" + own, 'raise ValueError("no")', mixin=True)
    first.model("caller" + own, f'return first(bls("callee{own}", get(request)).exec())', mixin=True)
    args = [f"--model-repository={second.path}", "--model-namespacing=true"]
    args += [f"--backend-config=python,shm-region-prefix-name={(prefix := f'own_{uuid.uuid4().hex}_')}"]
    env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "0"}
    # From 26.04, Triton never calls itself ready while two namespaces have a model of one name.
    with Triton(first, env, args, tap=tap, ready=False) as triton:
        until(lambda: nodes(service).get("other" + own, {}).get("backend") == "ensemble")
        assert {one["state"] for one in service.get("/api/v1/status")["tritons"] if one["url"] == triton.url} <= {"up"}
        triton.infer("one" + own, X)
        with pytest.raises(InferenceServerException):
            triton.infer("caller" + own, X)
        until_equal(lambda: nodes(service)["one" + own]["requests"], 1)
        until(lambda: {"caller" + own, "callee" + own} <= set(_models_in_errors(service)))
        findings = until(lambda: [f for f in service.get("/api/v1/findings")["findings"] if f["model"].endswith(own)])
        assert [(found["model"], found["cause"]) for found in findings] == [("callee" + own, "error")]
        assert len(list(Path("/dev/shm").glob(prefix + "*"))) == 2
    assert list(Path("/dev/shm").glob(prefix + "*")) == []  # though the server was killed


def _models_in_errors(service):
    for row in service.get("/api/v1/traces", error="true")["traces"]:
        yield from (span["model"] for span in service.get(f"/api/v1/traces/{row['id']}")["spans"] if span["error"])


def test_an_idle_rank_does_not_speak_for_the_one_that_serves(tmp_path):
    serving, idle = Repository(tmp_path / "serving"), Repository(tmp_path / "idle")
    native.model(serving, "engine")
    with Service() as service, Triton(serving, {"TENSORHOP_URL": service.url}, tap=True) as triton:
        triton.infer("engine", X)
        until_equal(lambda: nodes(service).get("engine", {}).get("requests"), 1)
        args = ["--allow-http=false"]
        with Triton(idle, {"TENSORHOP_URL": service.url}, args, port=triton.port, grpc=True, graceful=True, tap=True):
            pass  # Its last batch is sent before it has gone.
        status = service.get("/api/v1/status")
        assert [(tap["pid"], tap["state"]) for tap in status["taps"]] == [(triton.pid, "on")]
        assert [problem["cause"] for problem in status["problems"] if problem["cause"] != "no_gpu"] == []


def test_a_core_inside_python_is_a_server(service, tmp_path):
    repository, server = Repository(tmp_path / "models"), require_triton()
    native.model(repository, "embedded")
    command, environment = server.prepare(tmp_path, clean_environment({"TENSORHOP_URL": service.url}))
    core = core_library(command, environment)
    bindings = shared_library("bindings.so", [SOURCES / "bindings.c"], [str(core), f"-Wl,-rpath,{core.parent}"])
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL).serve(sys.argv[2].encode()); input()"
    arguments = [sys.executable, "-c", script, str(bindings), str(repository.path)]
    with subprocess.Popen(arguments, env=preloaded(environment), stdin=subprocess.PIPE) as python:
        try:
            until_equal(lambda: nodes(service).get("not_loaded", {}).get("refused"), 1)
            until_equal(lambda: nodes(service).get("embedded", {}).get("backend"), "native")
        finally:
            python.kill()
