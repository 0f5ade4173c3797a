"""Throughput of the fixed example pipeline on a GPU, beside torch.profiler."""

import contextlib
import os
import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.as_run import as_run, what_was_recorded
from benchmarks.load import CPU_HEADING, Client, Profile, percentile, resident_mb, spread, stubs_of
from tensorhop_app.resources import models_dir
from tests.support.service import Service
from tests.support.triton import Triton

_GPU_MODELS = ("preprocess", "detect", "crop", "classify")
_CONCURRENCY = 2  # enough to keep the pipeline's one instance busy
# Two servers that are set up alike can differ by several percent for as long as they live, so each kind has several.
# Each is six CUDA contexts. Near a hundred, the driver has no channel left for another, and says "out of memory".
_REPLICAS = 5
_SETTLE_S, _TURN_S = 1.1, 1.0  # `auto` needs a second to learn the rate
_WARM_UP_S = 5  # `auto` records a short test in full, whatever that costs
_PROFILER_ROUNDS = 8  # It keeps everything in memory.
_PLAIN, _WATCHED = "uninstrumented", "tensorhop"
_PROFILER = """
import torch
PROFILER = torch.profiler.profile()
TritonPythonModel.initialize = lambda self, args: PROFILER.start()
"""


def _repository(path: Path, appended: str = "") -> Path:
    for model in ("pipeline", *_GPU_MODELS):
        shutil.copytree(models_dir() / model, path / model)
    for model in _GPU_MODELS:
        with (path / model / "1/model.py").open("a") as file:
            file.write(appended)
    return path


def _saturate(clients: list[Client], seconds: float) -> tuple[float, list[int]]:
    started = time.monotonic()
    with ThreadPoolExecutor(len(clients)) as pool:
        latencies = [ns for some in pool.map(lambda client: client.send_for(seconds), clients) for ns in some]
    return len(latencies) / (time.monotonic() - started), latencies


class _Server:
    def __init__(self, triton: Triton, samples: bool = False, is_profiler: bool = False) -> None:
        self.triton, self.is_profiler = triton, is_profiler
        self.rates: list[float] = []
        self.latencies: list[int] = []
        self._settle_s = _SETTLE_S if samples else 0.1

    def start(self, stack: contextlib.ExitStack, image: bytes) -> None:
        port = stack.enter_context(self.triton).port
        self._clients = [Client(port, "pipeline", "IMAGE", "UINT8", [720, 1280, 3], image) for _ in range(_CONCURRENCY)]

    def warm_up(self) -> None:
        try:
            self._clients[0].send_for(0.2)
            self._clients[0].send_for(0 if self.is_profiler else _WARM_UP_S)
        except AssertionError as error:
            raise AssertionError(self.triton.log_text()[-3000:]) from error

    def take_turn(self, profile: Profile) -> None:
        _saturate(self._clients, self._settle_s)
        with profile.turn(self.triton.pid) as latencies:
            rate, taken = _saturate(self._clients, _TURN_S)
            latencies += taken
        self.rates.append(rate)
        self.latencies += taken


def _servers(scratch: str, url: str) -> dict[str, list[_Server]]:
    models, off = _repository(Path(scratch, "models")), {"TENSORHOP_DISABLED": "1"}
    profiled = _repository(Path(scratch, "profiled"), _PROFILER)
    return {
        _PLAIN: [_Server(Triton(models, off)) for _ in range(_REPLICAS)],
        _WATCHED: [_Server(as_run(models, url), samples=True) for _ in range(_REPLICAS)],
        "torch.profiler": [_Server(Triton(profiled, off), is_profiler=True) for _ in range(_REPLICAS - 1)],
    }


def _stub_mb(servers: list[_Server], kind: str) -> float:
    return statistics.fmean(resident_mb(pid, kind) for server in servers for pid in stubs_of(server.triton.pid))


def _print_throughput(servers: dict[str, list[_Server]]) -> None:
    by_round = {
        name: [statistics.fmean(rates) for rates in zip(*(server.rates for server in own), strict=True)]
        for name, own in servers.items()
    }
    base = statistics.median(by_round[_PLAIN])
    print(f"{base:.0f} requests/s uninstrumented. Throughput lost, %: by round; by server. Then p99 latency, ms:")
    for name, own in servers.items():
        lost = [100 * (1 - rate / plain) for rate, plain in zip(by_round[name], by_round[_PLAIN], strict=False)]
        each = ", ".join(f"{100 * (1 - statistics.median(server.rates) / base):.1f}" for server in own)
        p99_ms = percentile([ns for server in own for ns in server.latencies], 0.99) / 1e6
        print(f"  {name:28}{spread(lost, '.1f'):24}{each:32}{p99_ms:.1f}")


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, Service() as service, contextlib.ExitStack() as stack:
        servers = _servers(scratch, service.url)
        profiles = {name: Profile() for name in servers}
        running = [(name, server) for name, own in servers.items() for server in own]
        image = os.urandom(720 * 1280 * 3)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda each: each[1].start(stack, image), random.sample(running, len(running))))
        running[-1][1].warm_up()  # Compiles the kernels for all, and grows by that; its memory is not compared.
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda each: each[1].warm_up(), running))
        for number in range(1, rounds + 1):
            for name, server in random.sample(running, len(running)):
                server.take_turn(profiles[name])
                if server.is_profiler and number == _PROFILER_ROUNDS:
                    server.triton.stop()
                    running.remove((name, server))

        status = service.get("/api/v1/status")
        gpu = next(filter(None, (source["gpu"] for source in service.get("/api/v1/sources")["sources"])), "No GPU")
        on = sum(row["probe"]["state"] == "on" for row in status["instances"] + status["servers"])
        taps = sum(tap["state"] == "on" for tap in status["taps"])
        print(f"{gpu}; the probe was on in {on} processes, and the tap in {taps} servers")
        print(what_was_recorded(service))
        _print_throughput(servers)
        print(CPU_HEADING)
        for name in list(servers)[1:]:
            print(f"  {name:28}{profiles[name].added_us(profiles[_PLAIN])}")
        added = [_stub_mb(servers[_WATCHED], kind) - _stub_mb(servers[_PLAIN], kind) for kind in ("VmRSS", "RssAnon")]
        print(f"MB added to a stub: {added[0]:+.1f} resident; of that, {added[1]:+.1f} its own and not a shared file's")
