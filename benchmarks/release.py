"""Spans a second of the service's CPU time on the examples' GPU traffic, beside release 0.1.0 from this repository."""

import itertools
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from benchmarks import workloads
from benchmarks.load import cpu_seconds, spread
from benchmarks.service import send
from tests.support.service import Service

RELEASE = "97a90b2"
_LAPS = 25
_FIRST_DIMENSION = re.compile(rb'("tensors":\[\{[^\[]*"shape":\[)\d+')


def run(rounds: int) -> None:
    workload = workloads.example_models_on_a_gpu()
    print("As recorded")
    _compare(workload.batches, workload.lap_spans, rounds)
    print("With a tensor in each span whose shape never comes again")
    _compare(lambda: _never_alike(workload.batches()), workload.lap_spans, rounds)


def environment_of(commit: str, folder: str) -> dict[str, str]:
    """Unpacks that commit into the folder, for a service to run."""
    archive = subprocess.run(["git", "archive", commit], cwd=Path(__file__).parents[1], capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": f"{folder}/app:{folder}/instrumentation"}


def _never_alike(batches: Iterator[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """The worst case for this tree, which analyses each pattern of trace only once."""
    sizes = itertools.count(1)
    for body, spans in batches:
        yield _FIRST_DIMENSION.sub(lambda found: b"%s%d" % (found[1], next(sizes)), body), spans


def _compare(new_batches: Callable[[], Iterator[tuple[bytes, int]]], lap_spans: int, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        paths = {RELEASE: environment_of(RELEASE, scratch), "this tree": {}}
        services = {
            name: running.enter_context(Service(env=env, data_dir=Path(scratch, name))) for name, env in paths.items()
        }
        batches = {name: new_batches() for name in services}
        rates: dict[str, list[float]] = {name: [] for name in services}
        # The first turn uses up the store's allowance for a burst.
        for _ in range(1 + rounds):
            for name, service in services.items():
                used = cpu_seconds(service.pid)
                spans = send(service, batches[name], _LAPS * lap_spans)
                time.sleep(0.3)
                rates[name].append(spans / (cpu_seconds(service.pid) - used))
        sent = (1 + rounds) * _LAPS * lap_spans
        for name, service in services.items():
            analysed = service.metric("tensorhop_request_seconds_count") / sent
            print(f"  {name}: {spread(rates[name][1:], ',.0f')} spans a second of CPU; analysed {analysed:.1%}")
    ratios = [now / then for then, now in zip(*(own[1:] for own in rates.values()), strict=True)]
    print(f"  ratio: {spread(ratios, '.2f')}")
