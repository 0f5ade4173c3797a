"""A real Triton beside a service that is down, frozen, failing or guarded. Each model reports to its own address."""

import os
import re
import signal
import ssl
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
import trustme

from tensorhop.cli.loopback import free_port
from tests.support.command import Running
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.triton import Triton
from tests.support.wait import until, until_equal

TOKEN = "the-right-token"
WRONG_TOKEN = "the-wrong-token"

CONFIG = """
backend: "python"
input [{ name: "X", data_type: TYPE_INT32, dims: [1] }]
output [{ name: "Y", data_type: TYPE_INT32, dims: [1] }]
instance_group [{ kind: KIND_CPU }]
"""
MODEL = """
import triton_python_backend_utils as pb_utils
from tensorhop import TensorHopMixin

class TritonPythonModel(TensorHopMixin):
    def execute(self, requests):
        return [pb_utils.InferenceResponse([pb_utils.Tensor("Y", 2 * r.inputs()[0].as_numpy())]) for r in requests]
"""


class Relay(ThreadingHTTPServer):
    """Stands between mixin and service. It can swallow a batch, or pass it on and still answer 500."""

    def __init__(self, service):
        super().__init__(("127.0.0.1", 0), RelayHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.service = service
        self.mode = "working"
        self.failed_with_spans = 0
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class RelayHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        relay, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        mode = relay.mode if b'"trace_id"' in body else "working"
        try:
            status = 500 if mode == "failing" else relay.service.http.post(self.path, content=body).status_code
        except httpx.TransportError:
            status = 502
        if mode != "working":
            status = 500
            relay.failed_with_spans += 1
        self.send_response(status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    authority, tls_port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    with ExitStack() as stack:
        service = stack.enter_context(Service(env={"TENSORHOP_TOKEN": TOKEN}, data_dir=folder / "data"))
        relay = stack.enter_context(Relay(service))
        models = {
            "direct": {},
            "relayed": {"TENSORHOP_URL": relay.url},
            "small_buffer": {"TENSORHOP_BUFFER_MB": "0.01"},
            "wrong_token": {"TENSORHOP_TOKEN": WRONG_TOKEN},
            "https": {"TENSORHOP_URL": f"https://127.0.0.1:{tls_port}"},
            "https_wrong_name": {"TENSORHOP_URL": f"https://localhost:{tls_port}"},
            "unloaded": {},
        }
        for name, parameters in models.items():
            (folder / "models" / name / "1").mkdir(parents=True)
            (folder / "models" / name / "1" / "model.py").write_text(MODEL)
            lines = [f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in parameters.items()]
            (folder / "models" / name / "config.pbtxt").write_text("\n".join([CONFIG, *lines]))
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_TOKEN": TOKEN, "TENSORHOP_SAMPLE": "1"}
        args = ["--model-control-mode=explicit", "--load-model=*", "--disable-auto-complete-config"]
        triton = stack.enter_context(Triton(folder / "models", env | {"SSL_CERT_FILE": folder / "ca.pem"}, args))
        yield SimpleNamespace(service=service, relay=relay, triton=triton, folder=folder, tls_port=tls_port)
        logs = triton.log_text() + service.log_text()
        assert TOKEN not in logs and WRONG_TOKEN not in logs and "Traceback" not in logs


def infer(site, model, count, label):
    """A request that waited for the network would take the mixin's five-second timeout."""
    began = time.monotonic()
    for number in range(count):
        assert site.triton.infer(model, {"X": np.array([number], np.int32)}, request_id=label)["Y"] == [2 * number]
    assert time.monotonic() - began < max(count, 20)


def traces(site, label):
    return len(site.service.get("/api/v1/traces", request_id=label, limit=1000)["traces"])


def counted(site, model):
    """Requests by the mixin's counters, and by the spans that were added up: each has four bytes of input."""
    by_spans = site.service.metric("tensorhop_tensor_bytes_total", model=model, role="input") / 4
    return site.service.metric("tensorhop_requests_total", model=model), by_spans


def expect_exactly(site, model, label, count, before=(0, 0)):
    """One more request follows, and batches arrive in order, so any repeat has arrived by then."""
    infer(site, model, 1, f"{label}-end")
    until(lambda: traces(site, f"{label}-end"), timeout=60)
    until(lambda: traces(site, label) == count)
    until(lambda: counted(site, model)[0] >= before[0] + count + 1)
    assert counted(site, model) == (before[0] + count + 1, before[1] + count + 1)


def freeze(site):
    os.kill(site.service.pid, signal.SIGSTOP)
    thaw = ExitStack()
    thaw.callback(os.kill, site.service.pid, signal.SIGCONT)
    return thaw


def test_a_frozen_service_holds_up_nothing_and_gets_each_request_once(site):
    before = counted(site, "direct")
    with freeze(site):
        infer(site, "direct", 50, "frozen")
        # By now the mixin has sent the batch again, and both copies wait in the frozen service's sockets.
        until(lambda: "timed out" in site.triton.log_text(), timeout=60)
        infer(site, "direct", 50, "frozen")
    expect_exactly(site, "direct", "frozen", 100, before)


@pytest.mark.parametrize("mode", ["failing", "losing answers"])
def test_a_batch_that_got_a_500_is_retried_and_counts_once(site, mode):
    before = counted(site, "relayed")
    site.relay.mode, site.relay.failed_with_spans = mode, 0
    infer(site, "relayed", 30, mode)
    until(lambda: site.relay.failed_with_spans >= 3)
    site.relay.mode = "working"
    expect_exactly(site, "relayed", mode, 30, before)


def test_a_batch_retried_across_a_restart_counts_once(site):
    site.relay.mode, site.relay.failed_with_spans = "losing answers", 0
    infer(site, "relayed", 1, "before the restart")
    until(lambda: site.relay.failed_with_spans and traces(site, "before the restart"))
    site.service.stop()
    site.relay.mode = "working"
    site.service.start()
    infer(site, "relayed", 5, "after the restart")
    expect_exactly(site, "relayed", "after the restart", 5)
    assert traces(site, "before the restart") == 1


def test_a_service_without_a_store_counts_once_what_waited_for_it(tmp_path):
    repository, x = Repository(tmp_path), {"X": np.ones(1, "f")}
    repository.model("model", 'return renamed(get(request), "Y")', mixin=True)
    with Service() as service, Triton(repository, {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}) as triton:
        for _ in range(50):
            triton.infer("model", x)
        for name in ("tensorhop_request_seconds_count", "tensorhop_requests_total"):
            until_equal(lambda name=name: service.metric(name), 50)
        service.stop()
        # Over several seconds, whose counts are kept apart, while the spans all leave with the first.
        for _ in range(30):
            triton.infer("model", x)
            time.sleep(0.1)
        service.start()
        triton.infer("model", x, "end")
        until(lambda: service.get("/api/v1/traces", request_id="end")["traces"])
        # Not with 31, since the stop may have cut off the answer to a batch, which then comes again.
        until_equal(
            lambda: service.metric("tensorhop_requests_total") - service.metric("tensorhop_request_seconds_count"), 0
        )


def test_what_was_held_while_the_service_was_down_arrives_and_the_overflow_is_counted(site):
    site.service.stop()
    try:
        infer(site, "direct", 100, "down")
        infer(site, "small_buffer", 300, "overflow")
    finally:
        site.service.start()
    expect_exactly(site, "direct", "down", 100)

    def dropped():
        return site.service.metric("tensorhop_dropped_spans_total", reason="buffer_full")

    until(lambda: counted(site, "small_buffer") == (300, 300 - dropped()), timeout=60)
    assert 0 < dropped() < 300
    status = site.service.get("/api/v1/status")
    assert status["dropped"] == {"buffer_full": dropped()}
    assert [instance["model"] for instance in status["instances"] if instance["dropped"]] == ["small_buffer"]


def control(site, verb):
    url = f"{site.triton.url}/v2/repository/models/unloaded/{verb}"
    httpx.post(url, timeout=120, trust_env=False).raise_for_status()


def unload(site):
    done = site.triton.log_text().count("successfully unloaded 'unloaded'")
    control(site, "unload")
    until(lambda: site.triton.log_text().count("successfully unloaded 'unloaded'") > done)


def test_unloading_flushes_the_last_spans_and_does_not_wait_for_a_frozen_service(site):
    infer(site, "unloaded", 10, "last")
    unload(site)
    until(lambda: counted(site, "unloaded") == (10, 10))
    instances = site.service.get("/api/v1/status")["instances"]
    assert [instance["state"] for instance in instances if instance["model"] == "unloaded"] == ["unloaded"]

    control(site, "load")
    with freeze(site):
        infer(site, "unloaded", 10, "unheard")
        unload(site)


def test_a_wrong_token_is_refused_and_said_so_without_the_token(site):
    infer(site, "wrong_token", 5, "refused")
    until(lambda: re.search("answered 401: .*The token is missing or wrong", site.triton.log_text()), timeout=60)
    assert counted(site, "wrong_token") == (0, 0)


def test_https_carries_batches_and_the_certificate_is_checked(site):
    arguments = ["serve", "--port", site.tls_port, "--tls-cert", site.folder / "server.pem"]
    trust = ssl.create_default_context(cafile=site.folder / "ca.pem")
    with Running(*arguments, env={"TENSORHOP_TOKEN": TOKEN}) as secure:
        assert secure.dashboard_url() == f"https://127.0.0.1:{site.tls_port}"
        with httpx.Client(base_url=secure.dashboard_url(), verify=trust, trust_env=False, timeout=60) as http:
            assert "Secure" in http.post("/sign-in", data={"token": TOKEN}).headers["set-cookie"]
            infer(site, "https", 5, "encrypted")
            infer(site, "https_wrong_name", 5, "encrypted")
            until(lambda: "CERTIFICATE_VERIFY_FAILED" in site.triton.log_text(), timeout=60)
            until(lambda: len(http.get("/api/v1/traces").json()["traces"]) == 5, timeout=60)
            assert [node["model"] for node in http.get("/api/v1/graph").json()["nodes"]] == ["https"]
        assert secure.press_ctrl_c() == 0
        assert len(secure.output().splitlines()) == 1
