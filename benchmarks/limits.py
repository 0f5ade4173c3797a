"""Saturates each pipeline, applies its first advice exactly as printed, and measures by the clients' own clock."""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.as_run import as_run
from benchmarks.limited_pipelines import CASES, Case
from benchmarks.load import Client
from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.support.edits import apply_edits
from tests.support.repository import Repository
from tests.support.service import Service

_SETTLE_S, _REPORTED_S = 1.0, 2.5


class Result(NamedTuple):
    is_named: bool
    is_predicted: bool  # or no edit was advised
    is_harmless: bool
    knew_ceiling: bool | None
    text: str


def _drive(port: int, case: Case, seconds: float, rate: float | None = None) -> float:
    """Returns the requests a second that `top` answered. With a `rate`, they come at random times."""
    begin = time.monotonic()
    end = begin + _SETTLE_S + seconds

    def send(model: str, number: int) -> float:
        client, draw = (
            Client(port, model, "X", "FP32", case.shape, np.ones(case.shape, "f").tobytes()),
            random.Random(number),
        )
        times, due = [], begin
        while time.monotonic() < end:
            if rate:
                due += draw.expovariate(rate / case.clients)
                time.sleep(max(0, min(due, end) - time.monotonic()))
                if due >= end:
                    break
            client.send()
            times.append(time.monotonic())
            time.sleep(case.pause_s)
        steady = [at for at in times if begin + _SETTLE_S <= at <= end]
        return (len(steady) - 1) / (steady[-1] - steady[0]) if model == "top" and len(steady) > 1 else 0

    models = ["top"] * case.clients + ["other"] * case.others
    with ThreadPoolExecutor(len(models)) as pool:
        return sum(pool.map(send, models, range(len(models))))


def _read(service: Service, since: float) -> tuple[dict[str, Any], dict[str, Any]]:
    """The pipeline, and the first finding."""
    time.sleep(_REPORTED_S)
    scope = {"from": int(since)}
    pipelines = {row["model"]: row for row in service.get("/api/v1/pipelines", **scope)["pipelines"]}
    return pipelines["top"], next(iter(service.get("/api/v1/findings", **scope)["findings"]), {})


def _run(name: str, seconds: float) -> Result:
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder, Service() as service:
        case.write(Repository(folder))
        with as_run(Path(folder), service.url) as triton:
            since, before = time.time(), _drive(triton.port, case, seconds)
            pipeline, finding = _read(service, since)
            ceiling = None
            if case.model and not case.others:  # What the other pipeline leaves to this one changes with the load.
                since = time.time() + 1
                _drive(triton.port, case, max(seconds, 60 / before), before / 3)
                ceiling = (_read(service, since)[0]["bottleneck"] or {}).get("max_rate", 0)
        after, predicted = before, finding.get("predicted_rate")
        if finding.get("edits"):
            apply_edits(Path(folder), [finding])
            with as_run(Path(folder), service.url) as triton:
                after = _drive(triton.port, case, seconds)
    named = pipeline["bottleneck"] or {}
    is_named = (named.get("model"), named.get("limit"), finding.get("model")) == (case.model, case.limit, case.model)
    text = f"{name:19}{named.get('model', '-'):8}{named.get('limit', '-'):10}{before:7.1f}{ceiling or 0:8.1f}"
    return Result(
        is_named if case.model else finding.get("rule") == name,
        abs(after - (predicted or 0)) <= 0.15 * (predicted or 0) if finding.get("edits") else case.limit != "instances",
        after >= 0.95 * before,
        None if ceiling is None else abs(ceiling - before) <= 0.2 * before,
        f"{text}{predicted or 0:10.1f}{after:9.1f}  {finding.get('rule')}"
        f"\n    {finding.get('summary')}\n    {finding.get('advice')}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="pipelines, or all that need `nothing`, `cores` or a `gpu`")
    parser.add_argument("--seconds", type=float, default=6, help="of each measurement")
    parser.add_argument("--at-once", type=int, default=1, help="for pipelines that only sleep")
    options = parser.parse_args()
    names = [name for name, case in CASES.items() if {name, case.needs} & set(options.names or ("nothing", "cores"))]
    print(f"{'':19}{'bottleneck':18}{'rate':>7}{'ceiling':>8}{'predicted':>10}{'measured':>9}")
    results = []
    with ThreadPoolExecutor(options.at_once) as pool:
        for result in pool.map(_run, names, [options.seconds] * len(names)):
            print("MISS" if False in result[:4] else "    ", result.text, flush=True)
            results.append(result)
    ceilings = [result.knew_ceiling for result in results if result.knew_ceiling is not None]
    right = sum(result.is_named and result.is_predicted for result in results)
    print(f"{right} of {len(results)} had the true bottleneck, and a rate within 15% of the predicted one.")
    print(f"{sum(not result.is_harmless for result in results)} got slower.")
    print(f"From a third of the load, {sum(ceilings)} of {len(ceilings)} ceilings were within 20%.")


if __name__ == "__main__":
    interrupt_on_stop_signals()  # or its servers would outlive it
    main()
