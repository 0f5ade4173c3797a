"""The graph of models, with the tensors and round trips on each edge."""

from collections import defaultdict
from typing import NamedTuple

from tensorhop_app.analysis.trace import Edge
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Total
from tensorhop_app.views.ensemble_edges import Bounds, Feed, feeds_in
from tensorhop_app.views.saturation import known_busy
from tensorhop_app.views.window import Window, listed_shape, number


class _Placed(NamedTuple):
    """A tensor on an edge, in one placement."""

    direction: str
    name: str
    dtype: str
    from_device: str | None
    device: str | None


_Shapes = dict[keys.Shape, Total]  # tensors, and their bytes
_Tensors = dict[_Placed, _Shapes]
_Trips = list[tuple[keys.RoundTrips, float]]


def source_view(source: SourceRecord) -> api.Source:
    seen = source.first_ns // 10**9, source.last_ns // 10**9
    return api.Source(source.name, source.kind, source.gpu, source.recorded_at, *seen, source.gone)


def graph_view(window: Window) -> api.Graph:
    edges = _edges(window)
    models = {*window.requests, *(end for edge in edges for end in (edge.source, edge.target))}
    for source in window.sources if window.version is None else ():
        models.update(() if source.gone else source.present_models())
    return api.Graph(
        sources=[source_view(source) for source in window.sources],
        seconds=window.seconds,
        sampled=window.sampled,
        nodes=_nodes(window, sorted(models)),
        edges=edges,
        since=window.since_s,
        until=window.until_s,
    )


def _nodes(window: Window, models: list[str]) -> list[api.Node]:
    totals, catalog = window.totals, window.catalog
    trips, refused = totals.by_model(keys.RoundTrips), totals.by_model(keys.Refused)
    tapped = {*totals.by_model(keys.Served), *(model for source in window.sources for model in source.tapped_models())}
    batch_sizes, cancelled = window.batch_sizes(), totals.by_model(keys.Cancelled)
    seen: dict[str, set[str]] = defaultdict(set)
    for key, _, _ in totals.rows(keys.Tensors):
        seen[key.model].add(key.tensor)
    cpu, memory, batch_ns = totals.by_model(keys.ProcessCpu), totals.by_model(keys.ProcessMemory), _batch_ns(window)
    nodes = []
    for model in models:
        requests, errors = window.requests.get(model, (0, 0))
        config = catalog.configs.get(model)
        queue_ns = window.mean_queue_ns.get(model)
        is_model = config is not None and not config.steps
        loaded, busy, blocked = (window.spent(model, what).sum for what in ("loaded", "busy", "blocked"))
        nodes.append(
            api.Node(
                model=model,
                requests=number(requests),
                errors=None if errors is None else number(errors),
                rate=requests / window.seconds,
                instrumented=model in catalog.instrumented,
                backend=config.backend if config else None,
                device=config.kind.lower() if config and is_model and config.kind in ("CPU", "GPU") else None,
                latency_ns=window.latency[model].percentiles(),
                queue_ns=round(queue_ns) if queue_ns is not None and is_model else None,
                batch_sizes=batch_sizes.get(model, {}) if config is None or is_model else {},
                round_trips=number(trips[model].count),
                compute_ns=window.compute[model].percentiles(),
                first_response_ns=window.first_response[model].percentiles(),
                refused=number(refused[model].count) if model in tapped else None,
                cancelled=number(cancelled[model].count) if model in tapped or model in catalog.instrumented else None,
                busy=known_busy(window, model, busy / loaded) if loaded else None,
                blocked=min(1.0, min(busy, blocked) / loaded) if loaded else None,
                cpu_cores=cpu[model].sum / cpu[model].count if cpu[model].count else None,
                memory_bytes=round(memory[model].sum / memory[model].count) if memory[model].count else None,
                batch_ns=batch_ns.get(model, {}),
                witnesses=["tap"] * (model in tapped) + ["mixin"] * (model in catalog.instrumented),
                tensors=sorted(
                    {*seen[model], *(one.name for one in (config.inputs + config.outputs if config else ()))}
                ),
            )
        )
    return nodes


def _batch_ns(window: Window) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = defaultdict(dict)
    for key, executions, total_ns in window.totals.rows(keys.TritonBatches):
        if executions and total_ns:
            found[key.model][str(key.size)] = round(total_ns / executions)
    return found


def _edges(window: Window) -> list[api.Edge]:
    totals = window.totals
    tensors: dict[Edge, _Tensors] = defaultdict(lambda: defaultdict(dict))
    feeds = feeds_in(window)
    declared, feeds_by_input = {feed.edge for feed in feeds}, {(feed.edge, feed.tensor) for feed in feeds}
    # A trace follows a tensor from step to step, under the outermost ensemble. The graph has an edge in each.
    nested: dict[tuple[str | None, str], tuple[str, str]] = {}
    for hop, count, size in totals.rows(keys.Hops):
        edge = Edge(hop.source, hop.target, hop.ensemble)
        if hop.ensemble is not None and edge not in declared:
            edge = _within(edge, hop.tensor, feeds, window)
            nested[hop.source, hop.target] = edge.source, edge.target
        placed = _Placed(hop.direction, hop.tensor, hop.dtype, hop.from_device, hop.device)
        tensors[edge][placed].setdefault(hop.shape, Total()).add(count, size)
        # On its way to a nested ensemble's step, it crossed the edge into that ensemble too.
        is_nested = edge.source == edge.ensemble != hop.ensemble
        if is_nested and (into := _way_into(edge, hop, window)) in feeds_by_input:
            placed = placed._replace(name=into[1])
            tensors[into[0]][placed].setdefault(hop.shape, Total()).add(count, size)
    calls = {Edge(*edge): Bounds(count, count) for edge, count in window.calls.items()}
    calls |= _ensemble_edges(window, feeds, tensors)
    trips: dict[tuple[str | None, str], _Trips] = defaultdict(list)
    for trip, count, _ in totals.rows(keys.RoundTrips):
        trips[nested.get((trip.source, trip.target), (trip.source, trip.target))].append((trip, count))

    edges = []
    for edge in sorted(calls, key=lambda edge: (edge.source, edge.target, edge.ensemble or "")):
        # Two ensembles can join the same two steps; the round trips are shown on the one that had traffic.
        own_trips = trips.pop((edge.source, edge.target), []) if calls[edge].most or edge in tensors else []
        causes: dict[str, float] = defaultdict(float)
        for trip, count in own_trips:
            causes[trip.cause] += count
        requests = window.requests.get(edge.ensemble or edge.source, (0, None))[0]
        on_edge, exact = tensors.get(edge, {}), calls[edge].exact
        edges.append(
            api.Edge(
                source=edge.source,
                target=edge.target,
                kind="bls" if edge.ensemble is None else "ensemble",
                ensemble=edge.ensemble,
                calls=None if exact is None else number(exact),
                rate=None if exact is None else exact / window.seconds,
                calls_per_request=number(exact / requests) if requests and exact is not None else None,
                bytes=round(sum(total.sum for shapes in on_edge.values() for total in shapes.values())),
                round_trips=number(sum(causes.values())),
                causes={cause: number(count) for cause, count in causes.items()},
                tensors=[_tensor(placed, on_edge[placed], own_trips) for placed in sorted(on_edge, key=str)],
            )
        )
    return edges


def _way_into(edge: Edge, hop: keys.Hops, window: Window) -> tuple[Edge, str]:
    """With the nested ensemble's own name for the tensor."""
    steps = window.catalog.configs[edge.source].steps
    name = next((step.inputs.get(hop.tensor, "") for step in steps if step.model == edge.target), "")
    return Edge(hop.source, edge.source, hop.ensemble), name


def _within(edge: Edge, tensor: str, feeds: list[Feed], window: Window) -> Edge:
    """The edge of a nested ensemble on which that tensor arrives."""
    inner = window.reached_from(edge.ensemble or "")
    found = [one.edge for one in feeds if (one.edge.target, one.tensor) == (edge.target, tensor)]
    return min((one for one in found if one.ensemble in inner), key=lambda one: one.source != edge.source, default=edge)


def _ensemble_edges(window: Window, feeds: list[Feed], tensors: dict[Edge, _Tensors]) -> dict[Edge, Bounds]:
    """A tensor that no trace followed across its edge is given as the step last got it."""
    inputs: dict[tuple[str, str], list[tuple[keys.Tensors, float, float]]] = defaultdict(list)
    for key, count, size in window.totals.rows(keys.Tensors) if feeds else ():
        if key.role == "input":
            inputs[key.model, key.tensor].append((key, count, size))
    by_tensor: dict[tuple[Edge, str], Bounds] = defaultdict(Bounds)
    for edge, own, runs in feeds:
        by_tensor[edge, own] = by_tensor[edge, own].plus(runs)
    calls: dict[Edge, Bounds] = {}
    for (edge, own), runs in by_tensor.items():
        calls[edge] = Bounds(*map(max, calls.get(edge, runs), runs))
        if any(placed.name == own for placed in tensors[edge]):
            continue
        config, seen = window.catalog.configs.get(edge.target), inputs[edge.target, own] if runs.most else []
        # The step may serve others too.
        share = min(1.0, runs.least / sum(count for _, count, _ in seen)) if seen else 0
        for key, count, size in seen:
            tensors[edge][_Placed("request", own, key.dtype, None, key.device)][key.shape] = Total(
                count * share, size * share
            )
        for declared in config.inputs if config and not seen else ():
            if declared.name == own:
                tensors[edge][_Placed("request", own, declared.dtype, None, None)][declared.dims] = Total()
    return calls


def _tensor(placed: _Placed, shapes: _Shapes, trips: _Trips) -> api.EdgeTensor:
    direction, name, dtype, from_device, device = placed
    shape = max(shapes, key=lambda shape: (shape != keys.OTHER, shapes[shape].count))
    count, size, dimensions = shapes[shape].count, shapes[shape].sum, listed_shape(shape)
    seen = sum(total.count for total in shapes.values())
    # A download on the edge shows as a change of side; one inside the target, as a tensor that arrived on the GPU.
    left_gpu = from_device not in ("cpu", None) and (device == "cpu" or direction == "request")
    matching = (
        count
        for trip, count in trips
        if trip.tensor == name and (device == "cpu" or trip.cause not in ("forced_cpu_input", "preferred_memory"))
    )
    return api.EdgeTensor(
        name=name,
        direction=direction,
        dtype=dtype,
        shape=dimensions,
        bytes=round(size / count) if count and (size or 0 in (dimensions or ())) else None,
        from_device=from_device,
        device=device,
        count=number(seen),
        round_trips=number(min(seen, sum(matching))) if left_gpu else 0,
    )
