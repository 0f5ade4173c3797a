"""Latency added to a three-model BLS chain of 1 KiB tensors, beside Triton's own OpenTelemetry tracing."""

import contextlib
import os
import random
import statistics
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.load import CPU_HEADING, Client, chain, chain_client, collector, cpu_ns, percentile, spread, stubs_of
from tensorhop.spans import context
from tests.support.tap_process import relays
from tests.support.triton import Triton

_PLAIN, _CONTROL, _TRACING = "uninstrumented", "uninstrumented again", "Triton's OpenTelemetry"
_SETTLE_S = 1.1  # `auto` needs a second to learn the rate
_ALONE_S, _BETWEEN_S = 1.0, 0.5
_BLOCKS, _BLOCK_REQUESTS, _COLD_REQUESTS = 20, 60, 8


def _servers(scratch: str, url: str) -> dict[str, Triton]:
    plain, mixed = chain(Path(scratch, "plain"), mixin=False), chain(Path(scratch, "mixed"), mixin=True)
    traced = chain(Path(scratch, "traced"), mixin=False, options="trace=request.trace()")
    parameters = {context.KEY: context.unrecorded("0" * 8)}
    passing = chain(Path(scratch, "passing"), mixin=False, options=f"parameters={parameters}")
    tracing = ["mode=opentelemetry", f"opentelemetry,url={url}/v1/traces", "rate=1", "level=TIMESTAMPS"]
    ours = {"TENSORHOP_URL": url, "TENSORHOP_STRICT": None}
    return {
        _PLAIN: Triton(plain),
        _CONTROL: Triton(plain),
        "a constant parameter alone": Triton(passing),
        _TRACING: Triton(traced, args=[f"--trace-config={setting}" for setting in tracing]),
        "tap alone": Triton(plain, ours, tap=True),
        "tap and mixin, auto": Triton(mixed, ours, tap=True),
        "mixin, every request": Triton(mixed, {**ours, "TENSORHOP_SAMPLE": "1"}),
        "mixin, auto": Triton(mixed, ours),
        "every request, no shortcut": Triton(mixed, {**ours, "TENSORHOP_SAMPLE": "1", "TENSORHOP_SHORTCUT": "0"}),
    }


def _alternate(first: Client, second: Client) -> tuple[list[int], list[int]]:
    """A host's speed drifts by more than is being measured, but not within a few dozen requests."""
    latencies: tuple[list[int], list[int]] = ([], [])
    for _ in range(_BLOCKS):
        for client, own in zip((first, second), latencies, strict=True):
            own += [client.send() for _ in range(_BLOCK_REQUESTS)]
    return latencies


def _warm_median_us(latencies: list[int]) -> float:
    return statistics.median(ns for at, ns in enumerate(latencies) if at % _BLOCK_REQUESTS >= _COLD_REQUESTS) / 1000


def _cpu_ns(server: Triton) -> list[int]:
    """The parts of `CPU_HEADING`, and then the relay's, which is a child of the server but no stub."""
    own_relays = relays(server.pid)
    stubs = [pid for pid in stubs_of(server.pid) if pid not in own_relays]
    return [*cpu_ns(server.pid, stubs), sum(sum(cpu_ns(pid, [])) for pid in own_relays)]


def _cpu_us_since(before: list[int], server: Triton, requests: int) -> list[float]:
    return [(end - start) / 1000 / requests for start, end in zip(before, _cpu_ns(server), strict=True)]


@dataclass
class _Results:
    """Of one kind of server. Each pair is its own figure and the uninstrumented server's."""

    medians_us: list[tuple[float, float]] = field(default_factory=list)
    means_us: list[tuple[float, float]] = field(default_factory=list)
    latencies: list[int] = field(default_factory=list)
    cpu_us: list[tuple[list[float], list[float]]] = field(default_factory=list)

    def take_turn(self, server: Triton, plain_server: Triton) -> None:
        client, plain = chain_client(server.port), chain_client(plain_server.port)
        # Alone for the mean and the p99, so that the other server is not charged for its background work.
        around = plain.send_for(_BETWEEN_S)
        client.send_for(_SETTLE_S)
        alone = client.send_for(_ALONE_S)
        before, plain_before = _cpu_ns(server), _cpu_ns(plain_server)
        own, others = _alternate(client, plain)
        self.cpu_us.append(
            (_cpu_us_since(before, server, len(own)), _cpu_us_since(plain_before, plain_server, len(others)))
        )
        time.sleep(0.3)
        around += plain.send_for(_BETWEEN_S)
        self.medians_us.append((_warm_median_us(own), _warm_median_us(others)))
        self.means_us.append((statistics.fmean(alone) / 1000, statistics.fmean(around) / 1000))
        self.latencies += alone


def _print_added(label: str, pairs: dict[str, list[tuple[float, float]]]) -> None:
    base_us = statistics.median(plain for own in pairs.values() for _, plain in own)
    added = {name: [us - plain for us, plain in own] for name, own in pairs.items()}
    tracing_us = statistics.median(added[_TRACING])
    print(f"{label} uninstrumented: {base_us:.0f} µs. Added µs; share of Triton's:")
    for name, own in added.items():
        print(f"  {name:28}{spread(own, '.0f'):24}{spread([us / tracing_us for us in own], '.2f')}")


def run(rounds: int) -> None:
    results: dict[str, _Results] = defaultdict(_Results)
    with tempfile.TemporaryDirectory() as scratch, collector() as url:
        for _ in range(rounds):
            # New servers each time: where one's memory happens to land is worth 20 µs either way.
            servers = _servers(scratch, url)
            with contextlib.ExitStack() as stack:
                with ThreadPoolExecutor(3) as pool:
                    list(pool.map(stack.enter_context, servers.values()))
                plain = servers.pop(_PLAIN)
                chain_client(plain.port).send_for(_SETTLE_S)
                for name in random.sample(list(servers), len(servers)):
                    results[name].take_turn(servers[name], plain)

    results = {name: results[name] for name in servers}
    _print_added("Median latency", {name: own.medians_us for name, own in results.items()})
    _print_added("Mean latency", {name: own.means_us for name, own in results.items()})
    p99 = {name: percentile(own.latencies, 0.99) / 1000 for name, own in results.items()}
    print("p99 µs; ratio to uninstrumented:")
    for name, value in p99.items():
        print(f"  {name:28}{value:<8.0f}{value / p99[_CONTROL]:.2f}")
    _print_added("CPU time", {name: [(sum(a), sum(b)) for a, b in own.cpu_us] for name, own in results.items()})
    print(f"{CPU_HEADING}, in the relay")
    for name, own in results.items():
        parts = [statistics.median(us[part] - plain[part] for us, plain in own.cpu_us) for part in range(4)]
        print(f"  {name:28}{''.join(f'{us:+8.0f}' for us in parts)}")
    print("Load over the last 1, 5 and 15 minutes:", *(f"{load:.1f}" for load in os.getloadavg()))
