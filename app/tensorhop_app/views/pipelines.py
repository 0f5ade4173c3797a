"""Each model that clients call, with the outline that its requests have in the mean."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from tensorhop_app.structs import api
from tensorhop_app.totals import keys
from tensorhop_app.views.summary import summary_view
from tensorhop_app.views.window import Window, number

_K = TypeVar("_K", bound=keys.ModelKey)
_Place = tuple[str | None, str | None]


def pipelines_view(window: Window) -> api.Pipelines:
    outlines = window.totals.by_model(keys.Outlines)
    steps, wires = _by_model(window, keys.Steps), _by_model(window, keys.Wires)
    trips, times = _by_model(window, keys.StepTrips), _by_model(window, keys.StepTime)
    pipelines = []
    for row in summary_view(window).models:
        model, (requests, whole_ns) = row.model, (outlines[row.model].count or 1, outlines[row.model].sum)
        own_steps = _steps(steps[model], requests)
        ids = {place: step.id for place, step in own_steps.items()} | {(None, None): None}
        traced = {key.part for key, _, _ in steps[model]} | {key.part for key, _, _ in times[model]}
        pipelines.append(
            api.Pipeline(
                model=model,
                requests=row.requests,
                errors=row.errors,
                rate=row.requests / window.seconds,
                latency_ns=row.latency_ns,
                # A request that has not ended has no trace, but it may be stuck in anything that it can call.
                models=sorted({model, *traced, *(window.reached_from(model) if row.open_ns or not traced else ())}),
                steps=list(own_steps.values()),
                wires=[
                    _wire(
                        key, ids[key.source, key.source_before], ids[key.target, key.target_before], n, size, requests
                    )
                    for key, n, size in sorted(wires[model], key=lambda row: (row[0].tensor, -row[1]))
                    if (key.source, key.source_before) in ids and (key.target, key.target_before) in ids
                ],
                round_trips=[
                    _trip(key, own_steps[key.part, key.before].id, count, size, requests)
                    for key, count, size in sorted(trips[model], key=lambda row: -row[2])
                    if (key.part, key.before) in own_steps
                ],
                time=[
                    api.TimeShare(key.part, spent_ns / whole_ns)
                    for key, _, spent_ns in sorted(times[model], key=lambda row: -row[2])
                    if whole_ns
                ],
            )
        )
    return api.Pipelines(pipelines)


def _by_model(window: Window, kind: type[_K]) -> dict[str, list[tuple[_K, float, float]]]:
    rows: dict[str, list[tuple[_K, float, float]]] = defaultdict(list)
    for row in window.totals.rows(kind):
        rows[row[0].model].append(row)
    return rows


def _steps(rows: Iterable[tuple[keys.Steps, float, float]], requests: float) -> dict[_Place, api.PipelineStep]:
    by_place: dict[tuple[str, str | None], list[tuple[keys.Steps, float, float]]] = defaultdict(list)
    for row in rows:
        by_place[row[0].part, row[0].before].append(row)
    steps: dict[_Place, api.PipelineStep] = {}
    for (model, before), forms in by_place.items():
        count = sum(count for _, count, _ in forms)
        commonest, _, _ = max(forms, key=lambda form: form[1])
        steps[model, before] = api.PipelineStep(
            # No model's name holds a slash.
            id=model if before is None else f"{model}/{before}",
            model=model,
            is_caller=before is not None,
            column=commonest.column,
            device="gpu" if commonest.on_gpu else "cpu",
            share_of_requests=min(1.0, count / requests),
            runs=number(sum(runs for _, _, runs in forms) / count),
            at_once=commonest.at_once,
        )
    return dict(sorted(steps.items(), key=lambda item: (item[1].column, item[1].id)))


def _wire(
    key: keys.Wires, source: str | None, target: str | None, count: float, size: float, requests: float
) -> api.PipelineWire:
    sides = (key.made_on, key.carried_on, key.taken_on)
    mean = round(size / count) or None
    return api.PipelineWire(source, target, key.tensor, mean, number(count / requests), *sides, key.round_trip)


def _trip(key: keys.StepTrips, step: str, count: float, size: float, requests: float) -> api.PipelineTrip:
    mean = round(size / count) or None
    return api.PipelineTrip(
        step, key.inside, key.blamed, key.cause, key.tensor, key.line, mean, number(count / requests)
    )
