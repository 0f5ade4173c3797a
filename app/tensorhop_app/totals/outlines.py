"""Adds the steps and tensors of clients' requests to the totals."""

from collections import Counter
from functools import lru_cache

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.failures import failed_models
from tensorhop_app.analysis.outline import Wire, errors_in, outline_of
from tensorhop_app.analysis.places import Places
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.structs.wire import Tensor
from tensorhop_app.totals import keys
from tensorhop_app.totals.allowance import Allowance
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.sheet import Sheet
from tensorhop_app.totals.sums import Sums
from tensorhop_app.totals.timeline import Timeline

# An outline costs twice the rest of a request's analysis. A pipeline's requests get their own while they are few.
_AT_ONCE, _THEN_EVERY_NS = 48, 4_000_000_000
# Of the others, of one kind in one period, the first does, then one in a few, and in a flood ever so few.
_FEW, _MANY, _FLOOD, _PERIOD_NS = 8, 32, 256, 60_000_000_000
_MAX_KINDS = 2000
_NOWHERE = (None, None, ())


class OutlineTally:
    """Counts every recorded request. One of a common kind may be counted with the outline of a recent one.

    Requests are of one kind if they ran the same models from the same lines, took as long, and all failed or none did.
    """

    def __init__(self, catalog: Catalog, timeline: Timeline) -> None:
        self._catalog, self._timeline = catalog, timeline
        self._allowance = Allowance(_AT_ONCE, _THEN_EVERY_NS)
        self._period = 0
        self._sheets: dict[tuple[object, ...], Sheet] = {}
        self._uses: Counter[tuple[object, ...]] = Counter()

    def add(self, trace: Trace, findings: list[keys.Occurrences], now_ns: int) -> None:
        """This may flush the timeline."""
        first = trace.nodes[0]
        if first.span.call_id or first.span.rescheduled:
            return
        sums = self._timeline.at(now_ns)[first.version]
        for group in findings:
            sums[_found_in(group, trace.model)].count += 1
        if failed_models(trace):
            for (part, before, path), errors in errors_in(Places(trace)).items():
                sums[keys.StepErrors(trace.model, part, before, path)].add(trace.weight * errors, errors)
        if not trace.weight or _lacks_a_span(trace):
            return
        if self._allowance.take(trace.model, now_ns):
            return _add(trace, trace.weight, self._catalog, sums)
        duration, sites = bucket_of(trace.end_ns - trace.start_ns), [call.site for call in first.span.calls]
        way = hash((*sites, *[node.model for node in trace.nodes]))
        kind = (trace.model, first.version, duration, trace.error is None, len(trace.round_trips), way)
        if now_ns // _PERIOD_NS > self._period or len(self._uses) > _MAX_KINDS:
            self._period = now_ns // _PERIOD_NS
            self._sheets.clear()
            self._uses.clear()
        uses = self._uses[kind]
        self._uses[kind] += 1
        if uses % (_FEW if uses < _MANY else _FLOOD) == 0:
            self._sheets[kind] = Sheet()
            _add(trace, 1.0, self._catalog, self._sheets[kind].alike[first.version])
        self._timeline.add_row(now_ns, self._sheets[kind], [], trace.weight)


def _lacks_a_span(trace: Trace) -> bool:
    """A call whose callee cannot be joined always lacks one, and its time still belongs to the request."""
    if trace.incomplete:
        return not any(node.is_unjoined for node in trace.nodes)
    # The service waits only briefly for the span of a failed caller, without which its steps would be others.
    callers = (node for node in trace.nodes if node.process is None and node.span.calls) if failed_models(trace) else ()
    return any(node.served and node.served.execution and node.served.execution.mixin_spans for node in callers)


@lru_cache(1024)
def _found_in(group: keys.Occurrences, pipeline: str) -> keys.FoundIn:
    return keys.FoundIn(group.model, group.rule, group.tensor, group.line, group.variant, pipeline)


def _add(trace: Trace, weight: float, catalog: Catalog, sums: Sums) -> None:
    model, outline = trace.model, outline_of(trace, Places(trace), catalog)
    sums[keys.Outlines(model)].add(weight * outline.is_request, weight * (trace.end_ns - trace.start_ns))
    for (part, before, path), runs in outline.steps.items():
        sums[keys.Steps(model, part, before, runs.column, runs.at_once, runs.on_gpu, path)].add(
            weight, weight * runs.times
        )
    for ((step, before, path), charged, phase), spent_ns in outline.spent.items():
        sums[keys.StepTime(model, charged, phase, step, before, path)].add(0, weight * spent_ns)
    for wire in outline.wires:
        made, taken = wire.tensors_on_way[0], wire.tensors_on_way[-1]
        source, target, count = wire.source or _NOWHERE, wire.target or _NOWHERE, weight * taken.count
        labels = (model, source[0], source[1], target[0], target[1], made.name, *_sides(wire), wire.round_trip)
        more = (source[2], target[2], taken.name, wire.certainty, made.dtype or None)
        is_reshaped = made.dtype and taken.dtype and taken.shape != made.shape and -1 not in (*made.shape, *taken.shape)
        shapes = (made.shape if made.dtype else keys.OTHER, taken.shape if is_reshaped else keys.OTHER)
        sums[keys.Wires(*labels, *more, *shapes)].add(count, count * (made.bytes or 0))
        if wire.copy_ns is not None:
            sums[keys.WireCopies(*labels, *more)].add(count, weight * wire.copy_ns)
    for (part, before, path), trip in outline.trips:
        inside = trip.download.hop is None and trip.download.node is trip.uploader
        variables = (catalog.ways[way].variable for way in trip.ways if way in catalog.ways)
        name = trip.download.tensor or next(variables, None)
        returned = keys.StepTrips(model, part, before, inside, trip.model, trip.cause, name, trip.line, path)
        sums[returned].add(weight, weight * (trip.bytes or 0))


def _side(tensor: Tensor) -> str:
    return "cpu" if tensor.device == "cpu" else "gpu"


def _sides(wire: Wire) -> tuple[str, str, str]:
    made, *between, taken = wire.tensors_on_way * 2 if len(wire.tensors_on_way) == 1 else wire.tensors_on_way
    # An ensemble's pool can hold on the host what both of its steps have on a GPU.
    on_host = any(tensor.device == "cpu" for tensor in between) or (_side(taken) == "gpu" and taken.held_on == "cpu")
    return _side(made), "cpu" if on_host else _side(made), _side(taken)
