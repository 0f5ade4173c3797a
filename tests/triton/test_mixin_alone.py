"""Without the tap and without any flag, the collector reads its own server, and says what it cannot read."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tensorhop.cli.loopback import free_port
from tests.support import native, tap_process
from tests.support.reading import traces_with
from tests.support.repository import ON_CPU, Repository
from tests.support.service import Service
from tests.support.tapped import X, grpc_client, grpc_inputs, nodes
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

ECHO = 'return renamed(get(request), "Y")'


def write(path, config=ON_CPU):
    """`caller` calls an ensemble with a native step, and `pair` is an ensemble of two Python models."""
    repository = Repository(path)
    native.model(repository, "native")
    repository.model("one", ECHO, mixin=True, config=config)
    repository.model("two", f"time.sleep(float(get(request).as_numpy()[0]) - 1)\n{ECHO}", mixin=True)
    repository.model("caller", 'return first(bls("mixed", get(request)).exec())', mixin=True)
    repository.ensemble("mixed", ["one", "native"])
    repository.ensemble("pair", ["one", "two"])
    return repository


def clients(service):
    summary = service.get("/api/v1/summary")
    return summary["requests"], {row["model"]: row["requests"] for row in summary["models"]}


def problem(service, cause):
    return next((one for one in service.get("/api/v1/status")["problems"] if one["cause"] == cause), None)


def steps_of(service, request_id):
    return [(t["model"], [s["model"] for s in t["spans"]]) for t in traces_with(service, request_id=request_id)]


@pytest.mark.parametrize("watched", [False, True], ids=["no_flag", "also_watched"])
def test_the_first_request_is_joined_and_every_one_is_counted_once(tmp_path, watched):
    port = free_port()
    service = Service(["--triton", f"127.0.0.1:{port}"] * watched, patient=True)
    with service, Triton(write(tmp_path), {"TENSORHOP_URL": service.url}, port=port) as triton:
        # Triton counts an ensemble's request when it ends, here four seconds after its first step.
        triton.infer("pair", {"X": X["X"] * (1 if watched else 5)}, "first")
        assert steps_of(service, "first") == [("pair", ["one", "two"])]

        with ThreadPoolExecutor(4) as pool:
            sending = [pool.submit(triton.infer, "caller", X) for _ in range(120)]
            while not all(request.done() for request in sending):
                assert clients(service)[1].keys() <= {"caller", "pair"}
        until_equal(lambda: clients(service), (121, {"caller": 120, "pair": 1}))

        os.kill(tap_process.collectors(triton.pid)[0], signal.SIGKILL)
        for _ in range(5):
            triton.infer("mixed", X)
        until_equal(lambda: clients(service), (126, {"caller": 120, "pair": 1, "mixed": 5}))
        assert sum(service.get("/api/v1/timeline")["series"][0]["requests"]) == 126
        assert nodes(service)["native"]["requests"] == 125
        assert not (problem(service, "no_statistics") or problem(service, "unseen_caller"))


def test_a_service_that_starts_late_an_ensemble_that_is_loaded_late_and_a_caller_without_the_mixin(tmp_path):
    repository, service = write(tmp_path), Service(patient=True)
    repository.model("plain", 'return first(bls("two", get(request)).exec())')
    args = ["--model-control-mode=explicit", *(f"--load-model={name}" for name in ("mixed", "two", "plain"))]
    with Triton(repository, {"TENSORHOP_URL": service.url}, args) as triton:
        triton.infer("mixed", X)
        with service:
            until_equal(lambda: clients(service), (1, {"mixed": 1}))
            httpx.post(f"{triton.url}/v2/repository/models/pair/load", timeout=60, trust_env=False).raise_for_status()
            triton.infer("pair", X, "first")
            assert steps_of(service, "first") == [("pair", ["one", "two"])]
            until_equal(lambda: clients(service), (2, {"mixed": 1, "pair": 1}))

            triton.infer("plain", X)
            until_equal(lambda: clients(service)[0], None)
            assert "two" in until(lambda: "two" in clients(service)[1] and problem(service, "unseen_caller"))["models"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--allow-http=false"], "HTTP endpoint is off"),
        (["--http-restricted-api=statistics:key=secret"], "403"),
        (["--http-restricted-api=model-config:key=secret"], "configs cannot be read"),
    ],
    ids=["http_off", "statistics_restricted", "configs_restricted"],
)
def test_without_statistics_ensembles_come_from_their_files_and_the_rest_is_said(tmp_path, flags, reason):
    def send(model, request_id=""):
        with grpc_client(triton) as client:
            client.infer(model, grpc_inputs(X["X"]), request_id=request_id)

    with (
        Service(patient=True) as service,
        Triton(write(tmp_path), {"TENSORHOP_URL": service.url}, flags, grpc=True) as triton,
    ):
        send("pair", "first")
        assert steps_of(service, "first") == [("pair", ["one", "two"])]
        for _ in range(10):
            send("caller")
        until_equal(lambda: clients(service), (11, {"caller": 10, "pair": 1}))
        send("pair")  # With no id, nothing tells its steps from two requests of clients.
        until_equal(lambda: (problem(service, "no_statistics")["models"], clients(service)[0]), (["one", "two"], None))
        assert reason in problem(service, "no_statistics")["text"]
        assert "secret" not in str(service.get("/api/v1/status"))


def test_a_models_own_service_hears_only_of_that_models_ensembles(tmp_path):
    with Service() as main, Service() as own:
        config = ON_CPU + f'parameters {{ key: "TENSORHOP_URL" value: {{ string_value: "{own.url}" }} }}'
        with Triton(write(tmp_path, config), {"TENSORHOP_URL": main.url}) as triton:
            triton.infer("mixed", X)
            for service in (main, own):
                until_equal(lambda one=service: clients(one)[1], {"mixed": 1})
            assert "caller" in nodes(main) and "caller" not in nodes(own)
