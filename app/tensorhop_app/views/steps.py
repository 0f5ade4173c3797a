"""One pipeline's steps, from the places that its recorded requests had."""

from collections import defaultdict
from dataclasses import dataclass, field

from tensorhop_app.analysis.places import AT_THE_END, QUEUE, WHOLE, Path
from tensorhop_app.totals import keys
from tensorhop_app.views.window import Window

# The models on the way to a step, each with its turn among the steps of that model there.
Route = tuple[tuple[str, int], ...]


@dataclass(eq=False)
class MeanStep:
    """Its amounts are sums over the recorded requests."""

    model: str
    kind: str  # "model", "code", "queue" or "group"
    route: Route  # of a caller's code before a call, that call's
    group: Route
    id: str
    column: int = 0
    requests: float = 0.0
    runs: float = 0.0
    at_once: float = 0.0
    on_gpu: float = 0.0
    errors: float = 0.0
    is_seen: bool = False
    phases: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    # Exact counts show it to be in so many times as many requests as the recorded ones do.
    scale: float = 1.0


def id_of(route: Route) -> str:
    """No model's name holds a slash."""
    return "//".join(model if turn == 1 else f"{model}#{turn}" for model, turn in route)


class MeanSteps:
    def __init__(self, window: Window, model: str, rows: list[tuple[keys.Steps, float, float]]) -> None:
        self._window, self._model = window, model
        self._routes = _routes([key for key, _, _ in rows])
        self._groups = {route[:length] for route in self._routes.values() for length in range(len(route))}
        self._steps: dict[tuple[str, str], MeanStep] = {}
        for key, count, runs in rows:
            if step := self.find(key.part, key.before, key.path, add=True):
                step.column = max(step.column, key.column)
                step.requests += count
                step.runs += runs
                step.is_seen |= key.before != WHOLE
                step.at_once += count * key.at_once
                step.on_gpu += count * key.on_gpu
        # Without the tap, an ensemble within another has no request of its own.
        for route in filter(None, self._groups):
            group = self._step(route[-1][0], "group", route, route[:-1], id_of(route), add=True)
            inner = [step for step in self.all() if step.route[: len(route)] == route and step.kind != "group"]
            if group is not None and inner:
                group.column = min(step.column for step in inner)
                if not group.requests:
                    group.requests = group.runs = max(step.requests for step in inner)

    def all(self) -> list[MeanStep]:
        return sorted(self._steps.values(), key=lambda step: (step.column, step.id))

    def find(self, model: str, before: str | None, path: keys.Path, add: bool = False) -> MeanStep | None:
        """None for a place that no whole request had, or that came after the limit on a pipeline's places."""
        route = None if isinstance(path, str) else self._routes.get(path)
        if route is None:
            return None
        is_group = route in self._groups
        if before == WHOLE and is_group:
            return self._step(model, "group", route, route[:-1], id_of(route), add) if route else None
        # Totals that were stored without paths have all their steps at the top.
        if before == WHOLE or (before is None and not (is_group and (route or model == self._model))):
            return self._step(model, "model", route, route[:-1], id_of(route) or model, add)
        before = before or AT_THE_END  # also for a caller that made no call this time
        if before in (AT_THE_END, QUEUE) or not route:
            kind = "queue" if before == QUEUE else "code"
            return self._step(model, kind, route, route, f"{id_of(route) or model}/{before}", add)
        return self._step(model, "code", route, route[:-1], f"{id_of(route[:-1]) or model}/{id_of(route[-1:])}", add)

    def correct(self, recorded: float, requests: float, shared: set[str]) -> None:
        """Scales what only some requests do, or do a varying number of times, to the exact counts of it.

        `shared` are the models that also work for others, so that their counts say nothing of this pipeline.
        """
        window, by_edge = self._window, defaultdict[tuple[str, str], list[MeanStep]](list)
        for step in self._steps.values():
            if step.kind in ("model", "group") and step.route:
                by_edge[step.group[-1][0] if step.group else self._model, step.model].append(step)
        scales: dict[Route, float] = {(): 1.0}
        for (caller, callee), steps in by_edge.items():
            exact = None
            if (caller, callee) in window.calls and caller not in shared:
                exact = window.calls[caller, callee]
            elif callee not in shared and sum(model == callee for _, model in by_edge) == 1:
                exact = window.requests.get(callee, (None,))[0]
            # A step that every request runs as often needs no correction, and nor does a batch's one call show it.
            steady = [step for step in steps if step.requests > 0.999 * recorded and _is_whole(step.runs / recorded)]
            varying = [step for step in steps if step not in steady]
            if exact and varying and all(step.runs > 0.999 * step.requests for step in steps):
                left = exact / requests * recorded - sum(step.runs for step in steady)
                scale = max(left, 0) / sum(step.runs for step in varying) or 1.0
                scales.update((step.route, scale) for step in varying)
        for step in self._steps.values():
            outwards = (step.route[:length] for length in range(len(step.route), -1, -1))
            step.scale = next(scales[route] for route in outwards if route in scales)

    def _step(self, model: str, kind: str, route: Route, group: Route, name: str, add: bool) -> MeanStep | None:
        if add and (kind, name) not in self._steps:
            self._steps[kind, name] = MeanStep(model, kind, route, group, name)
        return self._steps.get((kind, name))


def _is_whole(runs: float) -> bool:
    return abs(runs - round(runs)) < 1e-6


def _routes(steps: list[keys.Steps]) -> dict[Path, Route]:
    """Numbers a model's steps in order. Each revision of a caller is numbered apart, so that an edit adds none."""
    columns: dict[Path, int] = {}
    for key in steps:
        path = () if isinstance(key.path, str) else key.path
        for length in range(1, len(path) + 1):
            columns[path[:length]] = max(columns.get(path[:length], 0), key.column)
    routes: dict[Path, Route] = {(): ()}
    turns: dict[tuple[Path, str, str], int] = defaultdict(int)
    for path in sorted(columns, key=lambda path: (len(path), columns[path], path)):
        model, revision, _ = path[-1]
        turns[path[:-1], model, revision] += 1
        routes[path] = (*routes[path[:-1]], (model, turns[path[:-1], model, revision]))
    return routes
