"""The edges of each ensemble, from its config, and how often each was taken."""

from collections import defaultdict
from typing import NamedTuple

from tensorhop_app.analysis.trace import Edge
from tensorhop_app.totals import keys
from tensorhop_app.views.window import Window


class Feed(NamedTuple):
    """One input of one step."""

    edge: Edge
    tensor: str
    calls: float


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


def _runs(window: Window) -> dict[tuple[str, int], float]:
    """A step runs once for each request, unless it follows a step that failed or streams.

    Then it gets those of its model's requests that nothing else accounts for.
    """
    catalog, requests = window.catalog, window.requests
    left: dict[str, float] = defaultdict(float, {model: count for model, (count, _) in requests.items()})
    for (_, callee), calls in window.calls.items():
        left[callee] -= calls
    tapped = window.totals.by_model(keys.Served)
    for key, count, _ in window.totals.rows(keys.FromClients):
        left[key.model] -= count
    runs: dict[tuple[str, int], float] = {}
    unsure: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for ensemble in catalog.ensembles:
        config, (count, errors) = catalog.configs[ensemble], requests.get(ensemble, (0, 0))
        made = {name for step in config.steps for name in step.outputs.values()}
        for position, step in enumerate(config.steps):
            runs[ensemble, position] = count
            is_first = made.isdisjoint(step.inputs.values())
            if count and (errors != 0 or (config.decoupled and not is_first)) and step.model in requests:
                unsure[step.model].append((ensemble, position))
            else:
                left[step.model] -= count
    recorded = _recorded_runs(window) if unsure else {}
    for model, steps in unsure.items():
        likely = {step: recorded.get((step[0], model), 0) / sum(one[0] == step[0] for one in steps) for step in steps}
        for use in steps:
            share = likely[use] / sum(likely.values()) if all(likely.values()) else 1 / len(steps)
            found = max(0.0, left[model]) * share
            # Without the tap, the rest may be its clients' requests.
            runs[use] = found if model in tapped or catalog.configs[use[0]].decoupled else min(found, runs[use])
    return runs


def _recorded_runs(window: Window) -> dict[tuple[str, str], float]:
    """Of each model as a step of each ensemble, to share out the count of a model that several have."""
    by_tensor: dict[tuple[str, str], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for hop, count, _ in window.totals.rows(keys.Hops):
        if hop.ensemble is not None:
            by_tensor[hop.ensemble, hop.target][hop.tensor] += count
    return {step: max(counts.values()) for step, counts in by_tensor.items()}
