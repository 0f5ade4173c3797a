"""One node, edge or tensor: its placement over time, its shapes and its copies."""

from collections import defaultdict
from typing import NamedTuple

from tensorhop_app.model import api
from tensorhop_app.totals import keys
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.timeline import Total
from tensorhop_app.totals.totals import joined
from tensorhop_app.views.window import Window, listed_shape, number

_MAX_POINTS = 400

_Sighting = keys.Tensors | keys.Hops


class _Selection(NamedTuple):
    model: str
    target: str | None
    tensor: str | None

    @property
    def kind(self) -> type[_Sighting]:
        return keys.Tensors if self.target is None else keys.Hops

    def holds(self, key: _Sighting) -> bool:
        if isinstance(key, keys.Tensors):
            return key.model == self.model and self.tensor in (None, key.tensor)
        return key.source == self.model and key.target == self.target and self.tensor in (None, key.tensor)


def detail_view(
    window: Window, model: str, target: str | None, tensor: str | None, findings: list[api.Finding]
) -> api.Detail:
    selection = _Selection(model, target, tensor)
    tensors = _tensors(window, selection)
    names = {entry.name for entry in tensors} if tensor or target else None
    return api.Detail(
        sampled=window.sampled,
        placement=_placement(window, selection),
        tensors=tensors,
        batch_sizes=window.batch_sizes().get(target or model, {}),
        copies=_copies(window, target or model, names),
        findings=[
            finding
            for finding in findings
            if finding.model in (model, target)
            and (names is None or finding.tensor in names or (not tensor and finding.model == target))
        ],
    )


def _role(key: _Sighting) -> str:
    if isinstance(key, keys.Tensors):
        return key.role
    return "input" if key.direction == "request" else "call_output"


def _tensors(window: Window, selection: _Selection) -> list[api.TensorTotals]:
    sightings: dict[tuple[str, str, str], list[tuple[_Sighting, float]]] = defaultdict(list)
    for key, count, _ in window.totals.rows(selection.kind):
        if selection.holds(key):
            sightings[key.tensor, _role(key), key.dtype].append((key, count))
    tensors = []
    for (name, role, dtype), seen in sightings.items():
        cpu: api.Amount = 0
        gpu: api.Amount = 0
        shapes: dict[keys.Shape, float] = defaultdict(float)
        for key, count in seen:
            if key.device == "cpu":
                cpu = number(cpu + count)
            else:
                gpu = number(gpu + count)
            shapes[key.shape] += count
        commonest = sorted(shapes.items(), key=lambda item: -item[1])
        counted = [api.ShapeCount(listed_shape(shape), number(count)) for shape, count in commonest]
        tensors.append(api.TensorTotals(name, role, dtype, cpu, gpu, counted))
    return tensors


def _placement(window: Window, selection: _Selection) -> api.Placement:
    steps = window.steps(_MAX_POINTS)
    choice = Choice((selection.kind,), (selection.model,), window.version)
    part = joined(window.history.series(window.origin, steps.cuts_s, choice))
    sightings = [(n, key) for n, key in enumerate(part.keys) if isinstance(key, _Sighting) and selection.holds(key)]

    def series(on_cpu: bool) -> list[api.Amount]:
        columns = [column for column, key in sightings if (key.device == "cpu") == on_cpu]
        return [number(count) for count in part.counts[:, columns].sum(axis=1).tolist()]

    return api.Placement(steps.times_s, series(on_cpu=True), series(on_cpu=False))


def _copies(window: Window, model: str, names: set[str] | None) -> list[api.CopyTotals]:
    times: dict[str, Histogram] = defaultdict(Histogram)
    for timed, count, total in window.totals.rows(keys.CopyTime):
        if timed.model == model and (names is None or timed.tensor in names):
            times[timed.direction].add(timed.bucket, count, total)
    copies: dict[str, Total] = defaultdict(Total)
    for key, count, size in window.totals.rows(keys.Copies):
        if key.model == model and (names is None or key.tensor in names):
            copies[key.direction].add(count, size)
    return [
        api.CopyTotals(
            direction=direction,
            count=number(copied.count),
            bytes=round(copied.sum),
            measured=number(times[direction].count),
            duration_ns=times[direction].percentiles(),
        )
        for direction, copied in sorted(copies.items())
    ]
