"""The collector asks only its own server, and asks a large one seldom. This process stands in for the server."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tensorhop.collector.server_poll import ServerPoll
from tensorhop.common.server import Server
from tensorhop.common.triton_poller import TritonPoller

COUNTS = {"success": {"count": 5}, "fail": {"count": 6}, "queue": {"ns": 0}}
ENSEMBLE = {"platform": "ensemble", "ensemble_scheduling": {"step": [{"model_name": "step"}]}}


@contextlib.contextmanager
def triton(models=1, release="2.51.0", address="127.0.0.1", config=None):
    """Yields its port, and the paths that it has been asked for."""
    asked = []
    statistics = {"model_stats": [{"name": f"m{n}", "version": "1", "inference_stats": COUNTS} for n in range(models)]}
    answers = {"/v2": {"version": release}, "/v2/models/stats": statistics, "/v2/repository/index": []}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response_only(200)
            self.end_headers()
            self.wfile.write(json.dumps(answers.get(self.path, config or {})).encode())

        do_POST = do_GET

    with HTTPServer((address, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port, asked
        server.shutdown()


def poll_once(pid, *flags):
    server = Server(pid)
    server.command = ["tritonserver", "--model-repository=models", *flags]
    return ServerPoll(server)._poll()


@pytest.fixture
def other_process():
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        yield process
        process.communicate(b"\n")


def test_another_address_and_port():
    with triton(address="127.0.0.2") as (port, _):
        snapshot = poll_once(os.getpid(), "--http-address", "127.0.0.2", f"--http-port={port}")
    assert snapshot["models"]["m0"]["versions"]["1"]["requests"] == 11


def test_a_port_that_another_process_holds_is_never_asked(other_process):
    with triton() as (port, asked):
        assert poll_once(other_process.pid, f"--http-port={port}") is None
    assert not asked


def test_nor_is_one_that_the_server_shares():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as own:
        with socket.create_server(own.getsockname(), reuse_port=True) as shared:
            command = [sys.executable, "-c", "input()"]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[shared.fileno()])
        snapshot = poll_once(os.getpid(), f"--http-port={own.getsockname()[1]}")
        process.communicate(b"\n")
    assert "shares its HTTP port" in snapshot["error"]


@pytest.mark.parametrize(("never_reloads", "configs"), [(True, 0), (False, 10)])
def test_a_server_with_many_models_is_asked_seldom_and_little(never_reloads, configs):
    with triton(400) as (port, asked):
        poller = TritonPoller(f"http://127.0.0.1:{port}", str, never_reloads)
        poller.poll()
        asked.clear()
        assert len(poller.poll()["models"]) == 400
    assert (len(asked), poller.pause_s) == (2 + configs, 2)


@pytest.mark.parametrize(
    ("release", "config", "errors"), [("2.51.0", ENSEMBLE, 3), ("2.42.0", ENSEMBLE, 6), ("2.51.0", {}, 6)]
)
def test_an_ensembles_failures_count_once(release, config, errors):
    with triton(release=release, config=config) as (port, _):
        counts = TritonPoller(f"http://127.0.0.1:{port}", str).poll()["models"]["m0"]["versions"]["1"]
    assert (counts["requests"], counts["errors"]) == (5 + errors, errors)
