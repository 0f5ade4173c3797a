"""A client and a receiver that cost next to nothing, and the figures that the benchmarks share."""

import abc
import contextlib
import json
import multiprocessing
import os
import random
import re
import socket
import statistics
import struct
import time
from collections.abc import Iterator, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.repository import Repository
from tests.support.tap_process import children, collectors

CPU_HEADING = (
    "CPU µs added to a request: in tritonserver, on the models' threads, in the stubs' background, in the collector"
)


class Sender(abc.ABC):
    @abc.abstractmethod
    def send(self) -> int:
        """Returns the latency in nanoseconds."""

    def send_for(self, seconds: float) -> list[int]:
        deadline, latencies = time.monotonic() + seconds, []
        while time.monotonic() < deadline:
            latencies.append(self.send())
        return latencies


class Client(Sender):
    """Sends one prepared request again and again."""

    def __init__(self, port: int, model: str, name: str, dtype: str, shape: Sequence[int], data: bytes) -> None:
        tensor = {"name": name, "datatype": dtype, "shape": shape, "parameters": {"binary_data_size": len(data)}}
        head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
        self._request = (
            f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: triton\r\nContent-Length: {len(head) + len(data)}\r\n"
            f"Inference-Header-Content-Length: {len(head)}\r\n\r\n"
        ).encode() + (head + data)
        self._socket = socket.create_connection(("127.0.0.1", port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # A server that has crashed must not hang the run. Python's own timeout would add a system call to each request.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 120, 0))

    def send(self) -> int:
        start_ns = time.perf_counter_ns()
        self.ask()
        self.wait_for_answer()
        return time.perf_counter_ns() - start_ns

    def ask(self) -> None:
        self._socket.sendall(self._request)

    def wait_for_answer(self) -> None:
        answer = self._receive()
        while b"\r\n\r\n" not in answer:
            answer += self._receive()
        head, _, body = answer.partition(b"\r\n\r\n")
        length = re.search(rb"\r\nContent-Length: (\d+)", head)
        assert length and head.startswith(b"HTTP/1.1 200"), answer
        while len(body) < int(length[1]):
            body += self._receive()

    def _receive(self) -> bytes:
        received = self._socket.recv(65536)
        if not received:
            raise ConnectionError("The server has gone.")
        return received


def chain(path: Path, mixin: bool, options: str = "") -> Repository:
    """`options` is the text of further arguments for each BLS request."""
    repository = Repository(path)
    for caller, callee in (("top", "middle"), ("middle", "bottom")):
        repository.model(caller, f'return first(bls("{callee}", get(request), {options}).exec())', mixin=mixin)
    repository.model("bottom", 'return pb_utils.Tensor("Y", get(request).as_numpy() + 1)', mixin=mixin)
    return repository


def chain_client(port: int) -> Client:
    return Client(port, "top", "X", "FP32", [256], bytes(1024))


class _Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@contextlib.contextmanager
def discarder() -> Iterator[str]:
    """Takes both kinds of traces, so that neither is charged for its backend."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Discard) as server:
        server.handle_error = lambda *_: None  # type: ignore[method-assign]
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            process.kill()


def spread(values: Sequence[float], form: str) -> str:
    """The median, and the quartiles."""
    low, middle, high = statistics.quantiles(values, n=4, method="inclusive")
    return f"{middle:{form}} ({low:{form}} to {high:{form}})"


def percentile(values: Sequence[float], fraction: float) -> float:
    return sorted(values)[min(len(values) - 1, int(fraction * len(values)))]


def mean_and_interval(values: Sequence[float]) -> str:
    """The interval is that of 95%, by resampling."""
    resampled = [statistics.fmean(random.choices(values, k=len(values))) for _ in range(2000)]
    return (
        f"{statistics.fmean(values):+.1f}% [{percentile(resampled, 0.025):+.1f}, {percentile(resampled, 0.975):+.1f}]"
    )


def stubs_of(server_pid: int) -> list[int]:
    return sorted(children(server_pid).keys() - set(collectors(server_pid)))


def pin_models(server_pid: int) -> None:
    """Gives each model's thread the same core in every server. A virtual machine's cores differ in speed."""
    cores = sorted(os.sched_getaffinity(0))[::-2]
    stubs = sorted(stubs_of(server_pid), key=lambda pid: Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1])
    for number, pid in enumerate(stubs):
        os.sched_setaffinity(pid, {cores[number % len(cores)]})


def cpu_ns(server_pid: int) -> list[int]:
    """CPU time so far, in the parts of `CPU_HEADING`."""
    totals, own_collectors = [0, 0, 0, 0], collectors(server_pid)
    for pid in {server_pid, *children(server_pid), *own_collectors}:
        for task in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                part = 0 if pid == server_pid else 3 if pid in own_collectors else 1 if int(task.name) == pid else 2
                totals[part] += int((task / "schedstat").read_text().split()[0])
    return totals


class Profile:
    """Where a server's CPU time goes, for each request."""

    def __init__(self) -> None:
        self._requests, self._ns = 0, [0, 0, 0, 0]

    @contextlib.contextmanager
    def turn(self, server_pid: int) -> Iterator[list[int]]:
        """Yields a list for the turn's latencies."""
        latencies: list[int] = []
        before = cpu_ns(server_pid)
        yield latencies
        after = cpu_ns(server_pid)
        self._ns = [total + end - start for total, start, end in zip(self._ns, before, after, strict=True)]
        self._requests += len(latencies)

    def per_request_us(self) -> list[float]:
        return [ns / 1000 / self._requests for ns in self._ns]

    def added_us(self, base: "Profile") -> str:
        pairs = zip(self.per_request_us(), base.per_request_us(), strict=True)
        return "".join(f"{own - plain:+8.0f}" for own, plain in pairs)


def resident_mb(pid: int, kind: str = "VmRSS") -> float:
    found = re.search(rf"{kind}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def cpu_seconds(pid: int) -> float:
    """Of all its threads, including those that have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
