"""Adds the steps and tensors of clients' requests to the totals."""

from collections import defaultdict

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.critical_path import Paths
from tensorhop_app.analysis.outline import Wire, outline_of
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.structs.wire import Tensor
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Sums

# An outline is costly, and one request's is much like the next one's.
_IN_FULL, _PERIOD_NS = 4, 5_000_000_000
_MAX_KINDS = 10_000
_NOWHERE = (None, None)


class OutlineTally:
    """Outlines the first few similar requests of each period, and then ever fewer.

    Each outline also stands for the requests that were skipped before it.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._period = 0
        self._seen: dict[tuple[object, ...], int] = defaultdict(int)
        self._passed_over: dict[tuple[object, ...], float] = defaultdict(float)

    def add(self, trace: Trace, sums: Sums, now_ns: int) -> None:
        if not trace.weight or trace.nodes[0].span.call_id or trace.nodes[0].span.rescheduled:
            return
        # A call whose callee cannot be joined is always so, and its time still belongs to the request.
        if trace.incomplete and not any(node.is_unjoined for node in trace.nodes):
            return
        if now_ns // _PERIOD_NS > self._period or len(self._seen) > _MAX_KINDS:
            self._period = now_ns // _PERIOD_NS
            self._seen.clear()
            if len(self._passed_over) > _MAX_KINDS:
                self._passed_over.clear()
        kind = (trace.model, len(trace.nodes).bit_length(), trace.nodes[-1].model, bool(trace.round_trips))
        seen = self._seen[kind] = self._seen[kind] + 1
        self._passed_over[kind] += trace.weight
        if seen <= _IN_FULL or seen.bit_count() == 1:
            _add(trace, self._passed_over.pop(kind), self._catalog, sums)


def _add(trace: Trace, weight: float, catalog: Catalog, sums: Sums) -> None:
    model, outline = trace.model, outline_of(trace)
    sums[keys.Outlines(model)].add(weight, weight * (trace.end_ns - trace.start_ns))
    for place, step in outline.steps.items():
        sums[keys.Steps(model, *place, step.column, step.at_once, step.on_gpu)].add(weight, weight * step.runs)
    spent: dict[str, int] = defaultdict(int)
    for stretch in Paths(trace).of_trace():
        spent[stretch.model] += stretch.end_ns - stretch.start_ns
    for part, spent_ns in spent.items():
        sums[keys.StepTime(model, part)].add(0, weight * spent_ns)
    for wire in outline.wires:
        made = wire.tensors_on_way[0]
        source: tuple[str | None, str | None] = wire.source or _NOWHERE
        target: tuple[str | None, str | None] = wire.target or _NOWHERE
        key = keys.Wires(model, *source, *target, made.name, *_sides(wire), round_trip=wire.round_trip)
        sums[key].add(weight * made.count, weight * made.count * (made.bytes or 0))
    for place, trip in outline.trips:
        inside = trip.download.hop is None and trip.download.node is trip.uploader
        variables = (catalog.ways[way].variable for way in trip.ways if way in catalog.ways)
        name = trip.download.tensor or next(variables, None)
        returned = keys.StepTrips(model, *place, inside, trip.model, trip.cause, name, trip.line)
        sums[returned].add(weight, weight * (trip.bytes or 0))


def _side(tensor: Tensor) -> str:
    return "cpu" if tensor.device == "cpu" else "gpu"


def _sides(wire: Wire) -> tuple[str, str, str]:
    made, *between, taken = wire.tensors_on_way * 2 if len(wire.tensors_on_way) == 1 else wire.tensors_on_way
    # An ensemble's pool can hold on the host what both of its steps have on a GPU.
    on_host = any(tensor.device == "cpu" for tensor in between) or (_side(taken) == "gpu" and taken.held_on == "cpu")
    return _side(made), "cpu" if on_host else _side(made), _side(taken)
