"""Latency added to small Python pipelines, beside Triton's own OpenTelemetry tracing."""

import contextlib
import functools
import os
import random
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.load import CPU_HEADING, Sender, cpu_ns, discarder, percentile, spread
from benchmarks.shapes import SHAPES, Shape
from tests.support.service import Service
from tests.support.triton import Triton

_PLAIN, _CONTROL, _TRACING = "uninstrumented", "uninstrumented again", "Triton's OpenTelemetry"
_TAP_ALONE, _AUTO = "tap alone", "tap and mixin, auto"
_FIRST_TRAFFIC_S = 11  # for which the tap's `auto` records beyond its budgets, as it would a short test
_SETTLE_S = 1.1  # `auto` needs a second to learn the rate and the cost
_ALONE_S, _BETWEEN_S = 1.0, 0.25
_BLOCKS, _BLOCK_REQUESTS, _COLD_REQUESTS = 12, 50, 8
_RESAMPLES = 2000


def _servers(shape: Shape, scratch: Path, discarder_url: str, service_url: str) -> dict[str, Triton]:
    plain, mixed = shape.write(scratch / "plain", False, ""), shape.write(scratch / "mixed", True, "")
    traced = shape.write(scratch / "traced", False, "trace=request.trace()")
    tracing = ["mode=opentelemetry", f"opentelemetry,url={discarder_url}/v1/traces", "rate=1", "level=TIMESTAMPS"]
    auto = {"TENSORHOP_URL": service_url, "TENSORHOP_STRICT": None}
    triton = functools.partial(Triton, args=shape.flags, grpc=shape.grpc)
    return {
        _PLAIN: triton(plain),
        _CONTROL: triton(plain),
        _TRACING: triton(traced, args=[*shape.flags, *(f"--trace-config={setting}" for setting in tracing)]),
        _TAP_ALONE: triton(plain, auto, tap=True),
        _AUTO: triton(mixed, auto, tap=True),
        "tap and mixin, every request": triton(mixed, {**auto, "TENSORHOP_SAMPLE": "1"}, tap=True),
        "mixin alone, auto": triton(mixed, auto),
    }


def _alternate(first: Sender, second: Sender) -> tuple[list[int], list[int]]:
    """A host's speed drifts by more than is being measured, but not within a few dozen requests."""
    latencies: tuple[list[int], list[int]] = ([], [])
    for _ in range(_BLOCKS):
        for client, own in zip((first, second), latencies, strict=True):
            own += [client.send() for _ in range(_BLOCK_REQUESTS)]
    return latencies


def _warm_median_us(latencies: list[int]) -> float:
    return statistics.median(ns for at, ns in enumerate(latencies) if at % _BLOCK_REQUESTS >= _COLD_REQUESTS) / 1000


def _cpu_us_since(before: list[int], server: Triton, requests: int) -> list[float]:
    return [(end - start) / 1000 / requests for start, end in zip(before, cpu_ns(server.pid), strict=True)]


@dataclass
class _Results:
    """Of one kind of server. Each pair is its own figure and the uninstrumented server's."""

    medians_us: list[tuple[float, float]] = field(default_factory=list)
    means_us: list[tuple[float, float]] = field(default_factory=list)
    latencies: list[int] = field(default_factory=list)
    cpu_us: list[tuple[list[float], list[float]]] = field(default_factory=list)

    def take_turn(self, shape: Shape, server: Triton, plain_server: Triton) -> None:
        client, plain = shape.client(server), shape.client(plain_server)
        # Alone for the mean and the p99, so that the other server is not charged for its background work.
        around = plain.send_for(_BETWEEN_S)
        client.send_for(_SETTLE_S)
        alone = client.send_for(_ALONE_S)
        before, plain_before = cpu_ns(server.pid), cpu_ns(plain_server.pid)
        own, others = _alternate(client, plain)
        self.cpu_us.append(
            (_cpu_us_since(before, server, len(own)), _cpu_us_since(plain_before, plain_server, len(others)))
        )
        server.stop()
        around += plain.send_for(_BETWEEN_S)
        self.medians_us.append((_warm_median_us(own), _warm_median_us(others)))
        self.means_us.append((statistics.fmean(alone) / 1000, statistics.fmean(around) / 1000))
        self.latencies += alone


def _resampled_medians(values: list[float], seed: str) -> list[float]:
    draw = random.Random(seed).choices
    return [statistics.median(draw(values, k=len(values))) for _ in range(_RESAMPLES)]


def _interval(resampled: list[float], form: str) -> str:
    return f"[{percentile(resampled, 0.025):{form}}, {percentile(resampled, 0.975):{form}}]"


def _print_added(label: str, pairs: dict[str, list[tuple[float, float]]]) -> None:
    """Quartiles show how rounds differ. Only an interval shows whether there were enough to tell two rows apart."""
    base_us = statistics.median(plain for own in pairs.values() for _, plain in own)
    added = {name: [us - plain for us, plain in own] for name, own in pairs.items()}
    resampled = {name: _resampled_medians(own, name) for name, own in added.items()}
    has_shares = _TRACING in added and percentile(resampled[_TRACING], 0.025) > 0
    print(f"{label} uninstrumented: {base_us:.0f} µs. Added µs (quartiles) [95% interval]; share of Triton's [95%]:")
    for name, own in added.items():
        share = "none: Triton's is within the noise, or lost its turns"
        if has_shares:
            pairs_us = zip(resampled[name], resampled[_TRACING], strict=True)
            shares = [us / tracing for us, tracing in pairs_us if tracing > 0]
            share = f"{statistics.median(own) / statistics.median(added[_TRACING]):.2f} {_interval(shares, '.2f')}"
        print(f"  {name:30}{spread(own, '.0f'):24}{_interval(resampled[name], '.0f'):16}{share}")


def _print(results: dict[str, _Results]) -> None:
    _print_added("Median latency", {name: own.medians_us for name, own in results.items()})
    _print_added("Mean latency", {name: own.means_us for name, own in results.items()})
    cpu_us = {name: [(sum(us), sum(plain)) for us, plain in own.cpu_us] for name, own in results.items()}
    _print_added("CPU time of all its processes", cpu_us)
    print(f"p99 µs; then {CPU_HEADING}")
    for name, own in results.items():
        parts = [statistics.median(us[part] - plain[part] for us, plain in own.cpu_us) for part in range(4)]
        print(f"  {name:30}{percentile(own.latencies, 0.99) / 1000:<8.0f}{''.join(f'{us:+8.0f}' for us in parts)}")


def measure(shape: Shape, rounds: int, without: Collection[str] = ()) -> None:
    results: dict[str, _Results] = defaultdict(_Results)
    with tempfile.TemporaryDirectory() as scratch, discarder() as discarder_url, Service() as service:
        for _ in range(rounds):
            # New servers each time: where one's memory happens to land is worth 20 µs either way.
            servers = _servers(shape, Path(scratch), discarder_url, service.url)
            servers = {name: server for name, server in servers.items() if name not in without}
            with contextlib.ExitStack() as stack:
                with ThreadPoolExecutor(3) as pool:
                    list(pool.map(stack.enter_context, servers.values()))
                plain = servers.pop(_PLAIN)
                for name in servers.keys() & {_TAP_ALONE, _AUTO}:
                    shape.client(servers[name]).send_for(_FIRST_TRAFFIC_S)
                shape.client(plain).send_for(_BETWEEN_S)
                for name in random.sample(list(servers), len(servers)):
                    try:
                        results[name].take_turn(shape, servers[name], plain)
                    except Exception as error:
                        # Triton 2.51's tracing has races of its own, which batches and streams meet now and then.
                        if name != _TRACING:
                            raise
                        print(f"{name} lost a turn: {str(error)[:80]!r}")
    # Quartiles need two turns.
    _print({name: results[name] for name in servers if len(results[name].medians_us) > 1})


def run(rounds: int) -> None:
    for name, shape in SHAPES.items():
        print(f"-- {name}", flush=True)
        measure(shape, rounds, () if name == "chain" else (_TAP_ALONE, "mixin alone, auto"))
    print("Load over the last 1, 5 and 15 minutes:", *(f"{load:.1f}" for load in os.getloadavg()))
