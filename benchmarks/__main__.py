"""python -m benchmarks [NAME...]: real servers side by side. docs/performance.md has the method and the figures."""

import argparse
import importlib
import os
import platform

from tests.support.machine import has_gpu

ON_A_GPU = ("gpu", "gpu_latency")
NAMES = ("latency", "stub", "source", "service", "release", "history", *ON_A_GPU)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; default: all that can run")
    parser.add_argument("--rounds", type=int, default=8, help="turns that each server takes (default 8)")
    options = parser.parse_args()
    if not set(options.names) <= set(NAMES) or options.rounds < 2:
        parser.error(f"choose from {', '.join(NAMES)}, and at least 2 rounds")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in options.names or [name for name in NAMES if name not in ON_A_GPU or has_gpu()]:
        print(f"\n== {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").run(options.rounds)


main()
