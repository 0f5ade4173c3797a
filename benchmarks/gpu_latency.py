"""Median latency that `tensorhop run` adds to ordinary GPU models, with the real service receiving.

python -m benchmarks.gpu_latency [NAME...] runs only some of them, also without a GPU.

Servers take turns at every request, since a host's speed drifts by more within a second than is being measured. Under
light traffic all of them do, so each is mostly idle. Under load, one pair does.
"""

import contextlib
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.as_run import as_run, what_was_recorded
from benchmarks.choice import chosen
from benchmarks.gpu_models import MODELS, Served
from benchmarks.load import mean_and_interval, pin_models, stubs_of
from tensorhop.cli.loopback import free_port
from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.support.machine import has_gpu
from tests.support.service import Service
from tests.support.triton import Triton

# Two servers that are set up alike can differ by a percent or two for as long as they live, so each round has new ones.
_REPLICAS = 10
_MEASURED_S = 20  # of each kind of traffic
_FEWEST_SWEEPS = 12  # so that a slow model has a median too
_STARTED_AT_ONCE = 10
_WARM_UP_REQUESTS, _COUNTED_REQUESTS = 5, 2
_SETTLE_S = 1.1  # `auto` records the first requests after a pause
_WARM_UP_S = 12  # `auto` records a short test in full, whatever that costs


def _page_faults(pid: int) -> int:
    """Minor ones, which a buffer costs each time that the allocator has given its memory back."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7])


class _Server:
    def __init__(self, triton: Triton, served: Served) -> None:
        self._triton, self._served = triton, served
        self.sent = 0

    def start(self, stack: contextlib.ExitStack) -> None:
        self._client = self._served.client(stack.enter_context(self._triton).port)
        try:
            for _ in range(_WARM_UP_REQUESTS):
                self.send()
        except (AssertionError, OSError) as error:
            raise AssertionError(self._triton.log_text()[-3000:]) from error

    def send(self) -> int:
        self.sent += 1
        return self._client.send()

    def pin(self) -> None:
        pin_models(self._triton.pid)

    def faults_of_a_request(self) -> int:
        stubs = stubs_of(self._triton.pid)
        before = sum(map(_page_faults, stubs))
        for _ in range(_COUNTED_REQUESTS):
            self.send()
        return (sum(map(_page_faults, stubs)) - before) // _COUNTED_REQUESTS


def _take_turns(servers: Sequence[_Server], seconds: float, fewest: int = 1) -> dict[_Server, float]:
    """For each, its median latency. Every request is set against its own sweep, which takes out the host's drift."""
    sweeps: list[dict[_Server, int]] = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(sweeps) < fewest:
        sweeps.append({server: server.send() for server in random.sample(servers, len(servers))})
    usual = [statistics.median(sweep.values()) for sweep in sweeps]
    overall = statistics.median(usual)
    return {
        server: overall * statistics.median(sweep[server] / ns for sweep, ns in zip(sweeps, usual, strict=True))
        for server in servers
    }


def _print_added(traffic: str, pairs: list[tuple[_Server, _Server]], medians: dict[_Server, float]) -> None:
    added = [100 * (medians[watched] / medians[plain] - 1) for plain, watched in pairs]
    plain_ms = statistics.median(medians[plain] for plain, _ in pairs) / 1e6
    print(f"  {traffic}: {plain_ms:.1f} ms, and {mean_and_interval(added)} with tensorhop")
    print(f"    by pair of servers: {', '.join(f'{one:+.1f}' for one in added)}", flush=True)


def _under_load(pairs: list[tuple[_Server, _Server]], seconds: float) -> dict[_Server, float]:
    medians: dict[_Server, float] = {}
    for pair in pairs:
        _take_turns(pair, _SETTLE_S)
        medians |= _take_turns(pair, seconds / len(pairs), _FEWEST_SWEEPS)
    return medians


def _print_what_ran(service: Service, model: str, sent: int) -> None:
    """A low figure means nothing if a witness was off."""
    time.sleep(2)  # for the last batches
    status, graph = service.get("/api/v1/status"), service.get("/api/v1/graph")
    gpu = next(filter(None, (source["gpu"] for source in graph["sources"])), "No GPU")
    probes = Counter(row["probe"]["state"] for row in status["instances"] + status["servers"])
    taps = Counter(tap["state"] for tap in status["taps"])
    counted = sum(node["requests"] for node in graph["nodes"] if node["model"] == model)
    print(f"  {gpu}; taps {dict(taps)}; probes {dict(probes)}; {counted:,} of {sent:,} requests counted")
    print(f"  {what_was_recorded(service)}", flush=True)


def _measure(
    served: Served, data_dir: Path, light: dict[_Server, float], loaded: dict[_Server, float]
) -> list[tuple[_Server, _Server]]:
    """One round. It adds its servers' medians to `light` and `loaded`."""
    ports = [free_port() for _ in range(_REPLICAS)]
    polled = [f"--triton=http://127.0.0.1:{port}" for port in ports]
    with Service(polled, data_dir=data_dir) as service, contextlib.ExitStack() as stack:
        pairs = [
            (_Server(Triton(served.repository), served), _Server(as_run(served.repository, service.url, port), served))
            for port in ports
        ]
        running = [server for pair in pairs for server in pair]
        with ThreadPoolExecutor(_STARTED_AT_ONCE) as pool:
            list(pool.map(lambda server: server.start(stack), running))
        with ThreadPoolExecutor(len(pairs)) as pool:
            list(pool.map(lambda pair: _take_turns(pair, _WARM_UP_S), pairs))
        for server in running:
            server.pin()
        light |= _take_turns(running, _MEASURED_S, _FEWEST_SWEEPS)
        loaded |= _under_load(pairs, _MEASURED_S)
        for name, side in zip(("uninstrumented", "with tensorhop"), zip(*pairs, strict=True), strict=True):
            print(f"  Page faults of a request in the stubs, {name}: {[one.faults_of_a_request() for one in side]}")
        _print_what_ran(service, served.model, sum(watched.sent for _, watched in pairs))
    return pairs


def run(rounds: int, models: Iterable[str] = tuple(MODELS)) -> None:
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            served = MODELS[model](Path(scratch, "models"), has_gpu())
            pairs: list[tuple[_Server, _Server]] = []
            light: dict[_Server, float] = {}
            loaded: dict[_Server, float] = {}
            for number in range(1, rounds + 1):
                print(f"{served.title}, up to round {number}", flush=True)
                pairs += _measure(served, Path(scratch, f"data-{number}"), light, loaded)
                _print_added("Light traffic", pairs, light)
                _print_added("Under load", pairs, loaded)


def main() -> None:
    models, rounds = chosen("benchmarks.gpu_latency", __doc__, MODELS, fewest_rounds=1)
    run(rounds, models or MODELS)


if __name__ == "__main__":
    interrupt_on_stop_signals()  # or its servers would outlive it
    main()
