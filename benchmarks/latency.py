"""Latency added to a three-model BLS chain of 1 KiB tensors, beside Triton's own OpenTelemetry tracing."""

import contextlib
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.load import Profile, chain, chain_client, collector, percentile, print_profiles, spread
from tests.support.triton import Triton

# `auto` needs a second to learn the rate again after the other servers' turns.
_SETTLE_S, _MEASURE_S = 1.1, 1.5


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, collector() as url, contextlib.ExitStack() as stack:
        plain, mixed = chain(Path(scratch, "plain"), mixin=False), chain(Path(scratch, "mixed"), mixin=True)
        traced = chain(Path(scratch, "traced"), mixin=False, traced=True)
        tracing = ["mode=opentelemetry", f"opentelemetry,url={url}/v1/traces", "rate=1", "level=TIMESTAMPS"]
        ours = {"TENSORHOP_URL": url, "TENSORHOP_STRICT": None}
        servers = {
            "uninstrumented": Triton(plain),
            "uninstrumented again": Triton(plain),
            "Triton's OpenTelemetry": Triton(traced, args=[f"--trace-config={setting}" for setting in tracing]),
            "tensorhop, every request": Triton(mixed, {**ours, "TENSORHOP_SAMPLE": "1"}),
            "tensorhop, auto": Triton(mixed, ours),
            "tensorhop, no request": Triton(mixed, {**ours, "TENSORHOP_SAMPLE": "0"}),
        }
        clients = {name: chain_client(stack.enter_context(server).port) for name, server in servers.items()}
        turns: dict[str, list[list[int]]] = {name: [] for name in servers}
        profiles = {name: Profile(server.pid) for name, server in servers.items()}
        for _ in range(rounds):
            for name in random.sample(list(clients), len(clients)):
                clients[name].send_for(_SETTLE_S)
                with profiles[name].turn() as latencies:
                    latencies += clients[name].send_for(_MEASURE_S)
                turns[name].append(latencies)
                time.sleep(0.3)  # What it still has to export is not charged to the next.

    for label, summarise in (("median", statistics.median), ("mean", statistics.fmean)):
        base = [summarise(turn) for turn in turns["uninstrumented"]]
        added = {
            name: [(summarise(turn) - plain_ns) / 1000 for turn, plain_ns in zip(own, base, strict=True)]
            for name, own in turns.items()
        }
        tracing_us = statistics.median(added["Triton's OpenTelemetry"])
        print(f"{label} latency uninstrumented: {statistics.median(base) / 1000:.0f} µs. Added µs; share of Triton's:")
        for name in list(servers)[1:]:
            print(f"  {name:26}{spread(added[name], '.0f'):24}{spread([us / tracing_us for us in added[name]], '.2f')}")
    p99 = {name: percentile([ns for turn in own for ns in turn], 0.99) / 1000 for name, own in turns.items()}
    print("p99 µs; ratio to uninstrumented:")
    for name, value in p99.items():
        print(f"  {name:26}{value:<8.0f}{value / p99['uninstrumented']:.2f}")
    print_profiles(profiles)
