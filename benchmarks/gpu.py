"""Throughput of the fixed example pipeline on a GPU, beside torch.profiler and Triton's TENSORS trace."""

import contextlib
import os
import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.load import Client, Profile, percentile, print_profiles, spread
from tensorhop.probe.locate import server_environment
from tensorhop_app.resources import models_dir
from tests.support.service import Service
from tests.support.triton import Triton

_GPU_MODELS = ("preprocess", "detect", "crop", "classify")
_CONCURRENCY = 2  # enough to keep the pipeline's one instance busy
_SETTLE_S, _MEASURE_S = 1.1, 2.0
_SLOW_ROUNDS = 2  # The two profilers keep everything, in memory or on disk.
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


def _turn(clients: list[Client], seconds: float) -> tuple[float, list[int]]:
    started = time.monotonic()
    with ThreadPoolExecutor(len(clients)) as pool:
        latencies = [ns for some in pool.map(lambda client: client.send_for(seconds), clients) for ns in some]
    return len(latencies) / (time.monotonic() - started), latencies


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, Service() as service, contextlib.ExitStack() as stack:
        models, off = _repository(Path(scratch, "models")), {"TENSORHOP_DISABLED": "1"}
        ours = {"TENSORHOP_URL": service.url}
        tracing = [f"triton,file={scratch}/trace.json", "rate=1", "level=TENSORS"]
        servers = {
            "uninstrumented": Triton(models, off),
            "uninstrumented again": Triton(models, off),
            "tensorhop": Triton(models, {**ours, **server_environment()}),
            "no probe": Triton(models, {**ours, "TENSORHOP_PROBE": "0"}),
            "no probe, none recorded": Triton(models, {**ours, "TENSORHOP_PROBE": "0", "TENSORHOP_SAMPLE": "0"}),
            "torch.profiler": Triton(_repository(Path(scratch, "profiled"), _PROFILER), off),
            "Triton's TENSORS trace": Triton(models, off, [f"--trace-config={setting}" for setting in tracing]),
        }
        with ThreadPoolExecutor(len(servers)) as pool:
            list(pool.map(stack.enter_context, servers.values()))
        image = os.urandom(720 * 1280 * 3)
        clients = {
            name: [
                Client(server.port, "pipeline", "IMAGE", "UINT8", [720, 1280, 3], image) for _ in range(_CONCURRENCY)
            ]
            for name, server in servers.items()
        }
        with ThreadPoolExecutor(len(servers)) as pool:
            list(pool.map(lambda own: own[0].send(), clients.values()))  # compiles the kernels
        turns: dict[str, list[tuple[float, list[int]]]] = {name: [] for name in servers}
        profiles = {name: Profile() for name in servers}
        for number in range(rounds):
            names = list(servers) if number < _SLOW_ROUNDS else list(servers)[:-2]
            for name in random.sample(names, len(names)):
                _turn(clients[name], _SETTLE_S)
                with profiles[name].turn(servers[name].pid) as latencies:
                    turns[name].append(_turn(clients[name], _MEASURE_S))
                    latencies += turns[name][-1][1]
            for name in list(servers)[-2:] if number == _SLOW_ROUNDS - 1 else ():
                servers[name].stop()
        status = service.get("/api/v1/status")
        gpu = next(filter(None, (source["gpu"] for source in service.get("/api/v1/sources")["sources"])))
        on = sum(row["probe"]["state"] == "on" for row in status["instances"] + status["servers"])

    base = [rate for rate, _ in turns["uninstrumented"]]
    print(f"{gpu}: {statistics.median(base):.0f} requests/s uninstrumented; the probe was on in {on} processes")
    print("Throughput lost, %; p99 latency, ms:")
    for name, own in turns.items():
        lost = [100 * (1 - rate / plain) for (rate, _), plain in zip(own, base, strict=False)]
        p99_ms = percentile([ns for _, latencies in own for ns in latencies], 0.99) / 1e6
        print(f"  {name:26}{spread(lost, '.1f'):28}{p99_ms:.1f}")
    print_profiles(profiles)
