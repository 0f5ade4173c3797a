"""One node, edge or tensor: its placement over time, its shapes and its copies."""

from collections import defaultdict
from typing import NamedTuple

from tensorhop_app.structs import api
from tensorhop_app.totals import keys
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.sums import Total
from tensorhop_app.totals.totals import joined
from tensorhop_app.views.window import Window, listed_shape, number

_MAX_POINTS = 400

_TensorKey = keys.Tensors | keys.Hops


class _Selection(NamedTuple):
    model: str
    target: str | None
    tensor: str | None

    @property
    def kind(self) -> type[_TensorKey]:
        return keys.Tensors if self.target is None else keys.Hops

    def holds(self, key: _TensorKey) -> bool:
        if isinstance(key, keys.Tensors):
            return key.model == self.model and self.tensor in (None, key.tensor)
        return key.source == self.model and key.target == self.target and self.tensor in (None, key.tensor)

    def made(self, key: keys.Copies | keys.CopyTime) -> bool:
        here = key.model == self.model if self.target is None else (key.source, key.target) == (self.model, self.target)
        return here and self.tensor in (None, key.tensor)


def detail_view(
    window: Window, model: str, target: str | None, tensor: str | None, findings: list[api.Finding]
) -> api.Detail:
    selection = _Selection(model, target, tensor)
    tensors = _tensors(window, selection)
    return api.Detail(
        sampled=window.sampled,
        placement=_placement(window, selection),
        tensors=tensors,
        # A batch can mix the requests of several callers.
        batch_sizes=window.batch_sizes().get(model, {}) if target is None else {},
        copies=_copies(window, selection),
        findings=_findings(window, selection, {entry.name for entry in tensors}, findings),
    )


def _findings(window: Window, selection: _Selection, names: set[str], findings: list[api.Finding]) -> list[api.Finding]:
    model, target, tensor = selection
    if target is None:
        return [found for found in findings if found.model == model and tensor in (None, found.tensor)]
    trips = {
        (trip.model, trip.cause, trip.tensor)
        for trip, _, _ in window.totals.rows(keys.RoundTrips)
        if (trip.source, trip.target) == (model, target) and tensor in (None, trip.tensor)
    }
    return [
        found
        for found in findings
        if (
            (found.model, found.cause, found.tensor) in trips
            if found.rule == "host_round_trip"
            else found.model in (model, target) and (found.tensor in names or (not tensor and found.model == target))
        )
    ]


def _role(key: _TensorKey) -> str:
    if isinstance(key, keys.Tensors):
        return key.role
    return "input" if key.direction == "request" else "call_output"


def _tensors(window: Window, selection: _Selection) -> list[api.TensorTotals]:
    tensor_keys: dict[tuple[str, str, str], list[tuple[_TensorKey, float]]] = defaultdict(list)
    for key, count, _ in window.totals.rows(selection.kind):
        if selection.holds(key):
            tensor_keys[key.tensor, _role(key), key.dtype].append((key, count))
    tensors = []
    for (name, role, dtype), seen in tensor_keys.items():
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
    tensor_keys = [(n, key) for n, key in enumerate(part.keys) if isinstance(key, _TensorKey) and selection.holds(key)]

    def series(on_cpu: bool) -> list[api.Amount]:
        columns = [column for column, key in tensor_keys if (key.device == "cpu") == on_cpu]
        return [number(count) for count in part.counts[:, columns].sum(axis=1).tolist()]

    return api.Placement(steps.times_s, series(on_cpu=True), series(on_cpu=False))


def _copies(window: Window, selection: _Selection) -> list[api.CopyTotals]:
    times: dict[str, Histogram] = defaultdict(Histogram)
    for timed, count, total in window.totals.rows(keys.CopyTime):
        if selection.made(timed):
            times[timed.direction].add(timed.bucket, count, total)
    copies: dict[str, Total] = defaultdict(Total)
    measured: dict[str, float] = defaultdict(float)
    for key, count, size in window.totals.rows(keys.Copies):
        if selection.made(key):
            copies[key.direction].add(count, size)
            measured[key.direction] += count * (key.evidence == "measured")
    return [
        api.CopyTotals(
            direction=direction,
            count=number(copied.count),
            bytes=round(copied.sum),
            measured=number(measured[direction]),
            duration_ns=times[direction].percentiles(),
        )
        for direction, copied in sorted(copies.items())
    ]
