"""The edges of each ensemble, from its config, and how often each was taken.

No witness counts that. It follows from the counts of each model's requests and errors, which may only bound it.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from tensorhop_app.analysis.trace import Edge
from tensorhop_app.structs.wire import Step
from tensorhop_app.totals import keys
from tensorhop_app.views.window import Window

_Use = tuple[str, int]  # an ensemble, and a position in its config


class Bounds(NamedTuple):
    least: float = 0.0
    most: float = 0.0

    @property
    def exact(self) -> float | None:
        return self.least if self.least == self.most else None

    def plus(self, other: "Bounds") -> "Bounds":
        return Bounds(self.least + other.least, self.most + other.most)


class Feed(NamedTuple):
    """One input of one step."""

    edge: Edge
    tensor: str
    calls: Bounds


def feeds_in(window: Window) -> list[Feed]:
    """An ensemble within another is one of its steps, and has its own edges."""
    runs, feeds = _runs(window), []
    for ensemble in window.catalog.ensembles:
        steps = window.catalog.configs[ensemble].steps
        made_by = {name: step.model for step in steps for name in step.outputs.values()}
        for position, step in enumerate(steps):
            for own, name in step.inputs.items():
                feeds.append(
                    Feed(Edge(made_by.get(name, ensemble), step.model, ensemble), own, runs[ensemble, position])
                )
    return feeds


def feeding(step: Step, steps: Sequence[Step]) -> list[Step]:
    """Directly, or through other steps."""
    found: list[Step] = []
    needed = set(step.inputs.values())
    while new := [other for other in steps if other not in found and needed & set(other.outputs.values())]:
        found += new
        needed.update(name for other in new for name in other.inputs.values())
    return found


def failed_before(window: Window, ensemble: str, step: Step, steps: Sequence[Step]) -> Bounds:
    """The ensemble's requests that failed before they reached this one of its `steps`."""
    errors = window.errors_in_triton
    if not (failed := errors[ensemble]) or not (earlier := feeding(step, steps)):
        return Bounds()
    before, in_all = (sum(errors[other.model] for other in some) for some in (earlier, steps))
    after = sum(errors[other.model] for other in steps if other == step or step in feeding(other, steps))
    # A failure that no step has, such as that of a tensor which a step refuses, may have come at any point.
    unexplained = max(0, failed - in_all)
    return Bounds(max(0, min(before, failed - in_all + before)), min(failed, in_all - after + unexplained))


def _runs(window: Window) -> dict[_Use, Bounds]:
    """A step runs once for each request, unless the ensemble fails, answers from its cache, or streams before it."""
    configs, requests = window.catalog.configs, window.requests
    refused, tapped = window.totals.by_model(keys.Refused), window.totals.by_model(keys.Served)
    lacks_statistics = any(one.snapshot and not (one.snapshot.counted or one.tap) for one in window.sources)
    # Each model's requests that are not known to come from elsewhere. Without the tap, clients may have sent some.
    left = defaultdict(float, {model: count for model, (count, _) in requests.items()})
    for (_, callee), calls in window.calls.items():
        left[callee] -= calls
    for key, count, _ in window.totals.rows(keys.FromClients):
        left[key.model] -= count
    runs: dict[_Use, Bounds] = {}
    unsure: dict[str, list[_Use]] = defaultdict(list)
    for ensemble in window.catalog.ensembles:
        config, count = configs[ensemble], requests.get(ensemble, (0, 0))[0] - refused[ensemble].count
        for position, step in enumerate(config.steps):
            earlier = feeding(step, config.steps) if config.decoupled and count else ()
            failed = failed_before(window, ensemble, step, config.steps)
            found = Bounds(0 if config.cached else max(0, count - failed.most), max(0, count - failed.least))
            if lacks_statistics or any(one.model in configs and configs[one.model].decoupled for one in earlier):
                found = Bounds(0, math.inf)
            runs[ensemble, position] = found
            if found.exact is None:
                unsure[step.model].append((ensemble, position))
            else:
                left[step.model] -= found.least
    recorded = _recorded_runs(window) if unsure and not window.sampled else Counter()
    for model, uses in unsure.items():
        if lacks_statistics and model not in window.catalog.instrumented:
            continue
        rest, bounds = max(0.0, left[model]), {use: runs[use] for use in uses}
        all_recorded = model in tapped and sum(recorded[ensemble, model] for ensemble, _ in uses) == rest
        for use in uses:
            others = [bounds[other] for other in uses if other != use]
            most = max(0.0, rest - sum(other.least for other in others))
            least = rest - sum(other.most for other in others) if model in tapped else 0
            # The counts of a live window are not all of the same moment, so the bounds can cross.
            most = min(most, bounds[use].most)
            runs[use] = Bounds(min(max(least, bounds[use].least), most), most)
            if all_recorded:
                runs[use] = Bounds(recorded[use[0], model], recorded[use[0], model])
    return runs


def _recorded_runs(window: Window) -> Counter[tuple[str, str]]:
    """Of each model as a step of each ensemble."""
    by_tensor: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for hop, count, _ in window.totals.rows(keys.Hops):
        if hop.ensemble is not None:
            by_tensor[hop.ensemble, hop.target][hop.tensor] += count
    return Counter({step: round(max(counts.values())) for step, counts in by_tensor.items()})
