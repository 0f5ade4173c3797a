"""Latency added to a three-model BLS chain of 1 KiB tensors, beside Triton's own OpenTelemetry tracing."""

import contextlib
import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.load import Client, Profile, chain, chain_client, collector, percentile, print_profiles, spread
from tests.support.triton import Triton

_PLAIN, _TRACING = "uninstrumented", "Triton's OpenTelemetry"
_SETTLE_S = 1.1  # `auto` needs a second to learn the rate
_ALONE_S = 1.0
_BLOCKS, _BLOCK_REQUESTS, _COLD_REQUESTS = 20, 60, 8


def _servers(scratch: str, url: str) -> dict[str, Triton]:
    plain, mixed = chain(Path(scratch, "plain"), mixin=False), chain(Path(scratch, "mixed"), mixin=True)
    traced = chain(Path(scratch, "traced"), mixin=False, traced=True)
    tracing = ["mode=opentelemetry", f"opentelemetry,url={url}/v1/traces", "rate=1", "level=TIMESTAMPS"]
    ours = {"TENSORHOP_URL": url, "TENSORHOP_STRICT": None}
    return {
        _PLAIN: Triton(plain),
        "uninstrumented again": Triton(plain),
        _TRACING: Triton(traced, args=[f"--trace-config={setting}" for setting in tracing]),
        "tensorhop, every request": Triton(mixed, {**ours, "TENSORHOP_SAMPLE": "1"}),
        "tensorhop, auto": Triton(mixed, ours),
        "every request, no shortcut": Triton(mixed, {**ours, "TENSORHOP_SAMPLE": "1", "TENSORHOP_SHORTCUT": "0"}),
    }


def _medians_in_alternation(*clients: Client) -> list[float]:
    """A host's speed drifts by more than is being measured, but not within a few dozen requests."""
    latencies: list[list[int]] = [[] for _ in clients]
    for _ in range(_BLOCKS):
        for client, own in zip(clients, latencies, strict=True):
            own += [client.send() for _ in range(_BLOCK_REQUESTS)][_COLD_REQUESTS:]
    return [statistics.median(own) / 1000 for own in latencies]


def _print_added(label: str, base_us: list[float], added_us: dict[str, list[float]]) -> None:
    tracing_us = statistics.median(added_us[_TRACING])
    print(f"{label} latency uninstrumented: {statistics.median(base_us):.0f} µs. Added µs; share of Triton's:")
    for name, own in added_us.items():
        print(f"  {name:28}{spread(own, '.0f'):24}{spread([us / tracing_us for us in own], '.2f')}")


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, collector() as url:
        names = list(_servers(scratch, url))
        alone: dict[str, list[list[int]]] = {name: [] for name in names}
        medians: dict[str, list[list[float]]] = {name: [] for name in names[1:]}
        profiles = {name: Profile() for name in names}
        for _ in range(rounds):
            # New servers each time: where one's memory happens to land is worth 20 µs either way.
            servers = _servers(scratch, url)
            with contextlib.ExitStack() as stack:
                with ThreadPoolExecutor(3) as pool:
                    list(pool.map(stack.enter_context, servers.values()))
                clients = {name: chain_client(server.port) for name, server in servers.items()}
                clients[_PLAIN].send_for(_SETTLE_S)
                for name in random.sample(names, len(names)):
                    clients[name].send_for(_SETTLE_S)
                    # Alone, so that no other server is charged for its background work.
                    with profiles[name].turn(servers[name].pid) as latencies:
                        latencies += clients[name].send_for(_ALONE_S)
                    alone[name].append(latencies)
                    if name != _PLAIN:
                        medians[name].append(_medians_in_alternation(clients[name], clients[_PLAIN]))
                    time.sleep(0.3)

    base = [plain for pairs in medians.values() for _, plain in pairs]
    _print_added("Median", base, {name: [own - plain for own, plain in pairs] for name, pairs in medians.items()})
    means = {name: [statistics.fmean(turn) / 1000 for turn in turns] for name, turns in alone.items()}
    added = {name: [own - plain for own, plain in zip(means[name], means[_PLAIN], strict=True)] for name in medians}
    _print_added("Mean", means[_PLAIN], added)
    p99 = {name: percentile([ns for turn in turns for ns in turn], 0.99) / 1000 for name, turns in alone.items()}
    print("p99 µs; ratio to uninstrumented:")
    for name, value in p99.items():
        print(f"  {name:28}{value:<8.0f}{value / p99[_PLAIN]:.2f}")
    print_profiles(profiles)
