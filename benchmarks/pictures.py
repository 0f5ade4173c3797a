"""python -m benchmarks.pictures FIRST_SEED COUNT [--mixin-alone] [--predict]: generated pipelines and their truth."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from tensorhop.cli.terminal import interrupt_on_stop_signals
from tests.support.generated import LEAVES, Generated, flaws_in, send_to_all, write_shared
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.triton import Triton

_SETTLE_S = 8
_PAIRS = 20


def _predict(service: Service, triton: Triton, pipeline: Generated) -> None:
    """Takes a third off the work of the largest step on the path, and of one that is not on it."""
    [picture] = [row for row in service.get("/api/v1/pipelines")["pipelines"] if row["model"] == pipeline.name]
    # Branches, failures and loops of varying length would hide the gain.
    if any(step["share_of_requests"] < 1 or step["runs"] % 1 for step in picture["steps"]):
        return
    steps = [step for step in picture["steps"] if step["model"] in LEAVES and not step["group"]]
    steps = sorted(steps, key=lambda step: -step["share"])
    for step in steps[:1] + [step for step in steps[1:] if step["share"] < 0.005]:
        times: dict[str, list[float]] = {"": [], step["id"]: []}
        for quick in random.sample([*times] * _PAIRS, 2 * _PAIRS):
            began, failed = time.perf_counter(), pipeline.failed
            pipeline.send(triton, 1, quick=quick)
            times[quick] += [1000 * (time.perf_counter() - began)] * (pipeline.failed == failed)
        predicted = step["phases"].get("own", 0) / 3e6
        gained = statistics.median(times[""]) - statistics.median(times[step["id"]])
        print(f"{pipeline.name}, {step['id']}: predicted {predicted:.1f} ms, and its client gained {gained:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--requests", type=int, default=40)
    parser.add_argument("--mixin-alone", action="store_true")
    parser.add_argument("--predict", action="store_true", help="one pipeline at a time, and then with a quicker step")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Service() as service:
        repository = Repository(Path(scratch, "models"))
        write_shared(repository)
        pipelines = [Generated(repository, seed) for seed in range(options.first, options.first + options.count)]
        with Triton(
            repository, {"TENSORHOP_URL": service.url, "TENSORHOP_AUTO": "1"}, tap=not options.mixin_alone
        ) as triton:
            for some in [[one] for one in pipelines] if options.predict else [pipelines]:
                send_to_all(triton, some, options.requests)
            deadline = time.monotonic() + _SETTLE_S
            while (flaws := flaws_in(service, triton, pipelines)) and time.monotonic() < deadline:
                time.sleep(1)
            sampled = service.get("/api/v1/graph")["sampled"]
            print(
                *flaws, f"{len(pipelines)} pipelines, {'' if sampled else 'not '}sampled: {len(flaws)} flaws", sep="\n"
            )
            for pipeline in pipelines if options.predict else ():
                if pipeline.kind == "caller":
                    _predict(service, triton, pipeline)


if __name__ == "__main__":
    interrupt_on_stop_signals()
    main()
