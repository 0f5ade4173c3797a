"""Each model that clients call, with the outline that its requests have in the mean."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, TypeVar

from tensorhop_app.structs import api
from tensorhop_app.structs.fields import CERTAINTIES
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Total
from tensorhop_app.views.saturation import is_saturated
from tensorhop_app.views.steps import MeanStep, MeanSteps, id_of
from tensorhop_app.views.summary import summary_view
from tensorhop_app.views.untied_steps import untied_errors, untied_steps
from tensorhop_app.views.window import Window, number

_K = TypeVar("_K", bound=keys.ModelKey)
_KINDS = (keys.Steps, keys.StepTime, keys.StepErrors, keys.Wires, keys.WireCopies, keys.StepTrips)
# A caller's queue, or code of its own that handles no tensor, is a step if it has this much of a request's time.
_LEAST_SHARE, _LEAST_NS = 0.01, 1_000_000
_FOR_TRITON = 0.2  # Its handling of a caller's tensors, which every caller has, counts only so much towards that.
_Ends = tuple[MeanStep | None, MeanStep | None]


def pipelines_view(window: Window) -> api.Pipelines:
    rows: dict[str, dict[type[keys.Key], list[Any]]] = defaultdict(lambda: defaultdict(list))
    for kind in _KINDS:
        for row in window.totals.rows(kind):
            rows[row[0].model][kind].append(row)
    for values in window.totals.rows(keys.NonFinite):
        rows[values[0].pipeline][keys.NonFinite].append(values)
    for padding in window.totals.rows(keys.Padding):
        rows[padding[0].pipeline][keys.Padding].append(padding)
    summary = summary_view(window).models
    users = Counter(model for row in summary for model in window.reached_from(row.model))
    shared = {model for model, pipelines in users.items() if pipelines > 1}
    outlines = window.totals.by_model(keys.Outlines)
    tapped = window.totals.by_model(keys.Served)

    def picture(row: api.SummaryRow) -> api.Pipeline:
        own, may_be_untied = rows[row.model], row.model not in tapped and row.requests > (row.errors or 0)
        untied = _add_untied_steps(window, row, own, outlines[row.model]) if may_be_untied else []
        return _Picture(window, row, own, outlines[row.model], shared, untied).view()

    return api.Pipelines(list(map(picture, summary)))


def _add_untied_steps(
    window: Window, row: api.SummaryRow, rows: dict[type[keys.Key], list[Any]], outlines: Total
) -> list[keys.Steps]:
    """Their time is not known, and so no step's share of it is."""
    seen = rows[keys.Steps]
    untied = list(untied_steps(window, row.model, [key for key, _, _ in seen]))
    if untied:
        recorded = outlines.count = max((count for _, count, _ in seen), default=row.requests)
        rows[keys.StepTime] = []
        for key, share in untied:
            rows[type(key)].append((key, share * recorded, share * recorded * isinstance(key, keys.Steps)))
    return [key for key, _ in untied if isinstance(key, keys.Steps)]


class _Picture:
    def __init__(
        self,
        window: Window,
        row: api.SummaryRow,
        rows: dict[type[keys.Key], list[Any]],
        outlines: Total,
        shared: set[str],
        untied: list[keys.Steps],
    ) -> None:
        self._window, self._row, self._all_rows = window, row, rows
        self._recorded = outlines.count or 1
        self._steps = steps = MeanSteps(window, row.model, self._rows(keys.Steps))
        if window.sampled and row.requests and outlines.count and not window.version:
            steps.correct(outlines.count, row.requests, shared)
        self._by_model: dict[str, float] = defaultdict(float)
        for key, _, spent_ns in self._rows(keys.StepTime):
            if step := steps.find(key.step or key.part, key.before, key.path):
                spent_ns *= step.scale
                step.phases[key.phase] += spent_ns
            self._by_model[key.part] += spent_ns
        self._whole_ns = sum(self._by_model.values())
        all_kept = not window.errors_not_kept
        for failed, estimated, seen in self._rows(keys.StepErrors):
            if step := steps.find(failed.part, failed.before, failed.path):
                step.errors += seen if all_kept else max(seen, estimated)
        self._untied_errors = {
            steps.find(one.part, one.before, one.path): untied_errors(window, row.model, one.part) for one in untied
        }

    def view(self) -> api.Pipeline:
        window, row, wires, trips = self._window, self._row, list(self._wires()), list(self._trips())
        touched = {end for wire in wires for end in (wire.source, wire.target)} | {trip.step for trip in trips}
        shown = [step for step in self._steps.all() if step.id in touched or self._is_worth_a_box(step)]
        columns = sorted({step.column for step in shown if step.kind != "group"})
        views = {step: self._step(step, 1 + sum(column < step.column for column in columns)) for step in shown}
        traced = {step.model for step in shown} | self._by_model.keys()
        return api.Pipeline(
            model=row.model,
            requests=row.requests,
            errors=row.errors,
            rate=row.requests / window.seconds,
            latency_ns=row.latency_ns,
            # A request that has not ended has no trace, but it may be stuck in anything that it can call.
            models=sorted({row.model, *traced, *(window.reached_from(row.model) if row.open_ns or not traced else ())}),
            steps=[view for step, view in views.items() if step.kind != "group"],
            wires=wires,
            round_trips=trips,
            time=[
                api.TimeShare(model, spent_ns / self._whole_ns)
                for model, spent_ns in sorted(self._by_model.items(), key=lambda item: -item[1])
                if self._whole_ns
            ],
            groups=[view for step, view in views.items() if step.kind == "group"],
            bottleneck=row.bottleneck,
            headroom=row.headroom,
            saturated=is_saturated(row),
        )

    def _rows(self, kind: type[_K]) -> list[tuple[_K, float, float]]:
        return self._all_rows[kind]

    def _is_worth_a_box(self, step: MeanStep) -> bool:
        spent_ns = sum(ns * (_FOR_TRITON if phase in ("inputs", "outputs") else 1) for phase, ns in step.phases.items())
        takes_time = spent_ns >= max(_LEAST_SHARE * self._whole_ns, _LEAST_NS * step.requests)
        return step.kind in ("model", "group") or takes_time or step.errors > 0

    def _step(self, step: MeanStep, column: int) -> api.PipelineStep:
        window, requests = self._window, step.requests or 1
        in_all = step.requests > 0.999 * self._recorded
        share = min(1.0, step.requests * (1 if in_all else step.scale) / self._recorded)
        # A step that no witness tied to these requests has no times, and so may well be on the critical path.
        is_timed = self._whole_ns and (step.phases or step.is_seen or step.kind != "model")
        config, errors = window.catalog.configs.get(step.model), self._untied_errors.get(step, step.errors)
        return api.PipelineStep(
            id=step.id,
            model=step.model,
            is_caller=step.kind in ("code", "queue"),
            column=column,
            device="gpu" if 2 * step.on_gpu >= requests else "cpu",
            share_of_requests=share,
            runs=number(step.runs * step.scale / (share * self._recorded or 1)),
            at_once=2 * step.at_once >= requests,
            kind=step.kind if step.kind != "group" else "ensemble" if config and config.steps else "caller",
            group=id_of(step.group) or None,
            share=sum(step.phases.values()) / self._whole_ns if is_timed else None,
            phases={
                phase: round(spent_ns / self._recorded)
                for phase, spent_ns in sorted(step.phases.items(), key=lambda item: -item[1])
                if phase
            },
            errors=None if errors is None else number(errors),
        )

    def _ends(self, key: keys.Wires) -> _Ends | None:
        source = self._steps.find(key.source, key.source_before, key.source_path) if key.source else None
        target = self._steps.find(key.target, key.target_before, key.target_path) if key.target else None
        return None if (key.source and not source) or (key.target and not target) else (source, target)

    def _wires(self) -> Iterator[api.PipelineWire]:
        alike: dict[tuple[_Ends, tuple[Any, ...]], list[tuple[keys.Wires, float, float]]] = defaultdict(list)
        for row in (*self._rows(keys.Wires), *self._rows(keys.WireCopies)):
            if ends := self._ends(key := row[0]):
                alike[
                    ends, (key.tensor, key.taken_as, key.made_on, key.carried_on, key.taken_on, key.round_trip)
                ].append(row)
        for ((source, target), _), found in sorted(alike.items(), key=lambda item: _order(item[0][0], item[1][0][0])):
            rows = [row for row in found if type(row[0]) is keys.Wires]
            copies = [row for row in found if type(row[0]) is keys.WireCopies]
            count, copied = (sum(row[1] for row in own) for own in (rows, copies))
            if not count:
                continue
            key = max(rows, key=lambda row: row[1])[0]
            rarer = min(filter(None, (target, source)), key=lambda step: step.requests * step.scale, default=None)
            taken_as, given = key.taken_as or key.tensor, self._share(keys.NonFinite, source, "output", key.tensor)
            yield api.PipelineWire(
                source=source.id if source else None,
                target=target.id if target else None,
                tensor=key.tensor,
                bytes=round(sum(size for _, _, size in rows) / count) or None,
                per_request=number(count * (rarer.scale if rarer else 1) / self._recorded),
                made_on=key.made_on,
                carried_on=key.carried_on,
                taken_on=key.taken_on,
                round_trip=key.round_trip,
                taken_as=taken_as,
                dtype=key.dtype,
                shape=_usual_shape([(one.shape, times) for one, times, _ in rows]),
                taken_shape=_usual_shape([(_taken_shape(one), times) for one, times, _ in rows]),
                certainty=min((row[0].certainty for row in rows), key=CERTAINTIES.index),
                copy_ns=round(sum(spent_ns for _, _, spent_ns in copies) / copied) if copied else None,
                non_finite=self._share(keys.NonFinite, target, "input", taken_as) if given is None else given,
                padding=self._share(keys.Padding, target, "input", taken_as),
            )

    def _share(
        self, kind: type[keys.NonFinite | keys.Padding], step: MeanStep | None, role: str, name: str
    ) -> float | None:
        total = Total()
        for key, count, part in self._all_rows[kind] if step else ():
            if step and (key.model, getattr(key, "role", "input"), key.tensor) == (step.model, role, name):
                total.add(count, part)
        return total.sum / total.count if total.count else None

    def _trips(self) -> Iterator[api.PipelineTrip]:
        alike: dict[tuple[MeanStep, bool, str, str, str | None, str | None], Total] = defaultdict(Total)
        for key, count, size in self._rows(keys.StepTrips):
            if step := self._steps.find(key.part, key.before, key.path):
                alike[step, key.inside, key.blamed, key.cause, key.tensor, key.line].add(count, size)
        for labels, total in sorted(alike.items(), key=lambda item: -item[1].sum):
            mean, per_request = round(total.sum / total.count) or None, total.count * labels[0].scale / self._recorded
            yield api.PipelineTrip(labels[0].id, *labels[1:], mean, number(per_request))


def _order(ends: _Ends, key: keys.Wires) -> tuple[str, int, float, str]:
    source, target = ends
    return (
        key.tensor,
        source.column if source else 0,
        target.column if target else float("inf"),
        target.id if target else "",
    )


def _taken_shape(key: keys.Wires) -> keys.Shape:
    return key.shape if key.taken_shape == keys.OTHER else key.taken_shape


def _usual_shape(rows: list[tuple[keys.Shape, float]]) -> list[int] | None:
    """That of most of the tensors, or else -1 for each dimension in which they differ."""
    shapes: dict[tuple[int, ...], float] = defaultdict(float)
    for shape, count in rows:
        if not isinstance(shape, str):
            shapes[shape] += count
    if not shapes:
        return None
    commonest = max(shapes, key=shapes.__getitem__)
    others = [shape for shape in shapes if len(shape) == len(commonest)]
    if 2 * shapes[commonest] > sum(count for _, count in rows):
        others = []
    return [size if all(shape[axis] == size for shape in others) else -1 for axis, size in enumerate(commonest)]
