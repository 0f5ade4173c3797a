"""Median latency that `tensorhop run` adds to ordinary GPU models, with the real service receiving.

python -m benchmarks.gpu_latency [NAME...] runs only some of them, also without a GPU.

How much of a freed buffer glibc gives back depends on the layout of each stub's heap, so page faults, and with them
latency, differ between servers that are set up alike. To take that out of a comparison, set
MALLOC_MMAP_THRESHOLD_=33554432 and MALLOC_TRIM_THRESHOLD_=268435456, which every server inherits.
"""

import contextlib
import random
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.as_run import SETTINGS, as_run, what_was_recorded
from benchmarks.choice import chosen
from benchmarks.gpu_models import MODELS, Served
from benchmarks.load import spread
from tensorhop.cli.loopback import free_port
from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.support.machine import has_gpu
from tests.support.service import Service
from tests.support.tap_process import stub_of
from tests.support.triton import Triton

_PLAIN = "uninstrumented"
# Two servers that are set up alike can differ by several percent for as long as they live.
_REPLICAS = 4
_SETTLE_S, _TURN_S = 1.1, 1.0  # `auto` needs a second to learn the rate
_WARM_UP_REQUESTS, _FEWEST_IN_A_TURN = 3, 6
_WARM_UP_S = 8  # `auto` records a short test in full, whatever that costs


def _page_faults(pid: int) -> int:
    """Minor ones, which a buffer costs each time that the allocator has given its memory back."""
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[7])


class _Server:
    def __init__(self, triton: Triton, served: Served) -> None:
        self._triton, self._served = triton, served
        self.turns: list[list[int]] = []
        self.sent = 0
        self._faults: Counter[str] = Counter()

    def start(self, stack: contextlib.ExitStack) -> None:
        self._client = self._served.client(stack.enter_context(self._triton).port)
        try:
            self.sent = len([self._client.send() for _ in range(_WARM_UP_REQUESTS)])
        except (AssertionError, OSError) as error:
            raise AssertionError(self._triton.log_text()[-3000:]) from error
        self.sent += len(self._client.send_for(_WARM_UP_S))
        self._processes = {"tritonserver": self._triton.pid}
        for model in sorted(self._served.repository.path.iterdir()):
            self._processes[model.name] = stub_of(self._triton.pid, model)

    def take_turn(self) -> None:
        self.sent += len(self._client.send_for(_SETTLE_S))
        self._faults.subtract(self._faults_so_far())
        latencies = self._client.send_for(_TURN_S)
        latencies += [self._client.send() for _ in range(_FEWEST_IN_A_TURN - len(latencies))]
        self._faults.update(self._faults_so_far())
        self.turns.append(latencies)
        self.sent += len(latencies)

    def faults_of_a_request(self) -> dict[str, float]:
        return {name: count / sum(map(len, self.turns)) for name, count in self._faults.items()}

    def _faults_so_far(self) -> dict[str, int]:
        return {name: _page_faults(pid) for name, pid in self._processes.items()}


def _medians_by_round(servers: list[_Server]) -> list[float]:
    rounds = zip(*(server.turns for server in servers), strict=True)
    return [statistics.fmean(map(statistics.median, turns)) for turns in rounds]


def _print_latency(servers: dict[str, list[_Server]]) -> None:
    plain = _medians_by_round(servers[_PLAIN])
    print(f"  {statistics.median(plain) / 1e6:.1f} ms uninstrumented. Added to the median, %: by round; by server")

    def added(some: list[_Server]) -> list[float]:
        return [100 * (own / base - 1) for own, base in zip(_medians_by_round(some), plain, strict=True)]

    for name, own in servers.items():
        each = ", ".join(f"{statistics.median(added([server])):+.1f}" for server in own)
        print(f"    {name:20}{'' if name == _PLAIN else spread(added(own), '+.1f'):24}{each}")


def _print_page_faults(servers: dict[str, list[_Server]]) -> None:
    processes = list(servers[_PLAIN][0].faults_of_a_request())
    print(f"  Page faults of a request, by server: in {'; '.join(processes)}")
    for name, own in servers.items():
        cells = (", ".join(f"{server.faults_of_a_request()[one]:.0f}" for server in own) for one in processes)
        print(f"    {name:20}{''.join(f'{cell:26}' for cell in cells)}".rstrip())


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


def _measure(served: Served, rounds: int, data_dir: Path) -> None:
    print(served.title, flush=True)
    ports = {name: [free_port() for _ in range(_REPLICAS)] for name in SETTINGS}
    polled = [f"--triton=http://127.0.0.1:{port}" for own in ports.values() for port in own]
    with Service(polled, data_dir=data_dir) as service, contextlib.ExitStack() as stack:
        tritons = {_PLAIN: [Triton(served.repository) for _ in range(_REPLICAS)]}
        for name, settings in SETTINGS.items():
            tritons[name] = [as_run(served.repository, service.url, port, **settings) for port in ports[name]]
        servers = {name: [_Server(triton, served) for triton in own] for name, own in tritons.items()}
        running = [server for own in servers.values() for server in own]
        with ThreadPoolExecutor(len(running)) as pool:
            list(pool.map(lambda server: server.start(stack), running))
        for _ in range(rounds):
            for server in random.sample(running, len(running)):
                server.take_turn()
        _print_latency(servers)
        _print_page_faults(servers)
        _print_what_ran(service, served.model, sum(server.sent for name in SETTINGS for server in servers[name]))


def run(rounds: int, models: Iterable[str] = tuple(MODELS)) -> None:
    for model in models:
        with tempfile.TemporaryDirectory() as scratch:
            _measure(MODELS[model](Path(scratch, "models"), has_gpu()), rounds, Path(scratch, "data"))


def main() -> None:
    models, rounds = chosen("benchmarks.gpu_latency", __doc__, MODELS)
    run(rounds, models or MODELS)


if __name__ == "__main__":
    interrupt_on_stop_signals()  # or its servers would outlive it
    main()
