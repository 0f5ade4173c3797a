"""Throughput of the fixed example pipeline on a GPU, beside torch.profiler."""

import contextlib
import os
import random
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.as_run import as_run, what_was_recorded
from benchmarks.load import CPU_HEADING, Client, Profile, mean_and_interval, percentile, resident_mb, stubs_of
from tensorhop_app.resources import models_dir
from tests.support.service import Service
from tests.support.triton import Triton

_GPU_MODELS = ("preprocess", "detect", "crop", "classify")
_CONCURRENCY = 2  # enough to keep the pipeline's one instance busy
# Two servers that are set up alike can differ by several percent for as long as they live, so each round has new ones.
# Each is six CUDA contexts. Near a hundred, the driver has no channel left for another, and says "out of memory".
_REPLICAS = 5
_SETTLE_S, _TURN_S = 2.1, 1.0  # `auto` learns the rate from a whole second of the clock
_WARM_UP_S = 5  # `auto` records a short test in full, whatever that costs
_TURNS = 2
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
        self.rate = 0.0  # the mean of its turns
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
        self.rate += rate / _TURNS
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


def _print_throughput(rounds: list[dict[str, list[_Server]]]) -> None:
    """A host's speed drifts, so each server is set against an uninstrumented one of its own round."""
    base = statistics.median(server.rate for servers in rounds for server in servers[_PLAIN])
    print(f"{base:.0f} requests/s uninstrumented. Throughput lost; the same by round; p99 latency, ms:")
    for name in rounds[0]:
        by_round = [
            [100 * (1 - own.rate / plain.rate) for own, plain in zip(servers[name], servers[_PLAIN], strict=False)]
            for servers in rounds
        ]
        lost = mean_and_interval([share for shares in by_round for share in shares])
        each = ", ".join(f"{statistics.fmean(shares):.1f}" for shares in by_round)
        p99_ms = percentile([ns for servers in rounds for one in servers[name] for ns in one.latencies], 0.99) / 1e6
        print(f"  {name:20}{lost:24}{each:40}{p99_ms:.1f}", flush=True)


def _round(profiles: dict[str, Profile]) -> dict[str, list[_Server]]:
    with tempfile.TemporaryDirectory() as scratch, Service() as service, contextlib.ExitStack() as stack:
        servers = _servers(scratch, service.url)
        running = [(name, server) for name, own in servers.items() for server in own]
        image = os.urandom(720 * 1280 * 3)
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda each: each[1].start(stack, image), random.sample(running, len(running))))
        running[-1][1].warm_up()  # Compiles the kernels for all, and grows by that; its memory is not compared.
        with ThreadPoolExecutor(_REPLICAS) as pool:
            list(pool.map(lambda each: each[1].warm_up(), running))
        for _ in range(_TURNS):
            for name, server in random.sample(running, len(running)):
                server.take_turn(profiles[name])

        status = service.get("/api/v1/status")
        gpu = next(filter(None, (source["gpu"] for source in service.get("/api/v1/sources")["sources"])), "No GPU")
        on = sum(row["probe"]["state"] == "on" for row in status["instances"] + status["servers"])
        taps = sum(tap["state"] == "on" for tap in status["taps"])
        print(f"{gpu}; the probe was on in {on} processes, and the tap in {taps} servers")
        print(what_was_recorded(service))
        added = [_stub_mb(servers[_WATCHED], kind) - _stub_mb(servers[_PLAIN], kind) for kind in ("VmRSS", "RssAnon")]
        print(f"MB added to a stub: {added[0]:+.1f} resident; of that, {added[1]:+.1f} its own and not a shared file's")
    return servers


def run(rounds: int) -> None:
    profiles: dict[str, Profile] = defaultdict(Profile)
    done = []
    for _ in range(rounds):
        done.append(_round(profiles))
        _print_throughput(done)
    print(CPU_HEADING)
    for name in list(done[0])[1:]:
        print(f"  {name:28}{profiles[name].added_us(profiles[_PLAIN])}")
