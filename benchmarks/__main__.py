"""python -m benchmarks [NAME...]: real servers side by side. docs/performance.md has the method and the figures."""

import importlib
import os
import platform

from benchmarks.choice import chosen
from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.support.machine import has_gpu

ON_A_GPU = ("gpu", "gpu_latency")
NAMES = ("latency", "tap", "stub", "source", "service", "release", "trees", "history", *ON_A_GPU)


def main() -> None:
    names, rounds = chosen("benchmarks", __doc__, NAMES)
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in names or [name for name in NAMES if name not in ON_A_GPU or has_gpu()]:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").run(rounds)


interrupt_on_stop_signals()  # or its servers would outlive it
main()
