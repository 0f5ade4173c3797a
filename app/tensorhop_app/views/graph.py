"""The graph of models, with the tensors and round trips on each edge."""

from collections import defaultdict
from typing import Any

from tensorhop_app.analysis.trace import Edge
from tensorhop_app.totals.keys import OTHER
from tensorhop_app.views.window import Json, Window, number, source_view

# (direction, name, dtype, from device, device) -> shape -> [count, bytes]
_Tensors = dict[tuple[Any, ...], dict[Any, list[float]]]


def graph_view(window: Window) -> Json:
    edges = _edges(window)
    models = {*window.requests, *(edge[end] for edge in edges for end in ("source", "target"))}
    for source in window.sources:
        models.update(state.process.model for state in source.processes.values() if not state.unloaded)
        models.update(source.snapshot.models if source.snapshot else ())
    return {
        "sources": [source_view(source) for source in window.sources],
        "seconds": window.seconds,
        "sampled": window.sampled,
        "nodes": _nodes(window, sorted(models)),
        "edges": edges,
    }


def _nodes(window: Window, models: list[str]) -> list[Json]:
    totals, catalog = window.totals, window.catalog
    latency, queue, trips = totals.histograms("latency"), totals.by_model("triton_queue"), totals.by_model("trip")
    batch_sizes = window.batch_sizes()
    nodes = []
    for model in models:
        requests, errors = window.requests.get(model, (0, 0))
        config = catalog.configs.get(model)
        queued, queue_ns = queue[model]
        is_model = config is not None and not config.steps
        nodes.append(
            {
                "model": model,
                "requests": number(requests),
                "errors": None if errors is None else number(errors),
                "rate": requests / window.seconds,
                "instrumented": model in catalog.instrumented,
                "backend": config.backend if config else None,
                "device": config.kind.lower() if config and is_model and config.kind in ("CPU", "GPU") else None,
                "latency_ns": latency[model].percentiles(),
                "queue_ns": round(queue_ns / queued) if queued and is_model else None,
                "batch_sizes": batch_sizes.get(model, {}) if config is None or is_model else {},
                "round_trips": number(trips[model][0]),
            }
        )
    return nodes


def _edges(window: Window) -> list[Json]:
    totals = window.totals
    tensors: dict[Edge, _Tensors] = defaultdict(lambda: defaultdict(dict))
    for (source, target, ensemble, direction, name, dtype, shape, *devices), count, size in totals.rows("hop"):
        tensors[Edge(source, target, ensemble)][(direction, name, dtype, *devices)][shape] = [count, size]
    calls = {Edge(caller, callee): count for (caller, callee), count, _ in totals.rows("calls")}
    calls |= _ensemble_edges(window, tensors)
    trips: dict[tuple[str, str], list[tuple[str, str | None, float]]] = defaultdict(list)
    for (_, cause, tensor, source, target), count, _ in totals.rows("trip"):
        trips[source, target].append((cause, tensor, count))

    edges = []
    for edge in sorted(calls, key=lambda edge: (edge.source, edge.target, edge.ensemble or "")):
        # Two ensembles can join the same two steps; the round trips are shown on the one that had traffic.
        own_trips = trips.pop((edge.source, edge.target), []) if calls[edge] or edge in tensors else []
        causes: dict[str, float] = defaultdict(float)
        for cause, _, count in own_trips:
            causes[cause] += count
        requests = window.requests.get(edge.ensemble or edge.source, (0, None))[0]
        on_edge = tensors.get(edge, {})
        edges.append(
            {
                "source": edge.source,
                "target": edge.target,
                "kind": "bls" if edge.ensemble is None else "ensemble",
                "ensemble": edge.ensemble,
                "calls": number(calls[edge]),
                "rate": calls[edge] / window.seconds,
                "calls_per_request": number(calls[edge] / requests) if requests else None,
                "bytes": round(sum(size for shapes in on_edge.values() for _, size in shapes.values())),
                "round_trips": number(sum(causes.values())),
                "causes": {cause: number(count) for cause, count in causes.items()},
                "tensors": [_tensor(key, on_edge[key], own_trips) for key in sorted(on_edge, key=str)],
            }
        )
    return edges


def _ensemble_edges(window: Window, tensors: dict[Edge, _Tensors]) -> dict[Edge, float]:
    """From the configs. A tensor that no trace followed across its edge is given as the step last got it."""
    if not window.catalog.ensembles:
        return {}
    inputs: dict[tuple[str, str], list[tuple[str, Any, str, float, float]]] = defaultdict(list)
    for (model, role, name, dtype, shape, device), count, size in window.totals.rows("tensor"):
        if role == "input":
            inputs[model, name].append((dtype, shape, device, count, size))
    calls = {}
    for ensemble, steps in window.catalog.ensembles.items():
        requests = window.requests.get(ensemble, (0, None))[0]
        made_by = {name: step.model for step in steps for name in step.outputs.values()}
        for step in steps:
            config = window.catalog.configs.get(step.model)
            for own, name in step.inputs.items():
                edge = Edge(made_by.get(name, ensemble), step.model, ensemble)
                calls[edge] = requests
                if any(key[1] == own for key in tensors[edge]):
                    continue
                seen = inputs[step.model, own] if requests else []
                # The step may serve others too.
                share = min(1.0, requests / sum(row[3] for row in seen)) if seen else 0
                for dtype, shape, device, count, size in seen:
                    tensors[edge]["request", own, dtype, None, device][shape] = [count * share, size * share]
                for declared in config.inputs if config and not seen else ():
                    if declared.name == own:
                        tensors[edge]["request", own, declared.dtype, None, None][declared.dims] = [0, 0]
    return calls


def _tensor(key: tuple[Any, ...], shapes: dict[Any, list[float]], trips: list[tuple[str, str | None, float]]) -> Json:
    direction, name, dtype, from_device, device = key
    shape = max(shapes, key=lambda shape: (shape != OTHER, shapes[shape][0]))
    count, size = shapes[shape]
    seen = sum(count for count, _ in shapes.values())
    # A download on the edge shows as a change of side; one inside the target, as a tensor that arrived on the GPU.
    left_gpu = from_device not in ("cpu", None) and (device == "cpu" or direction == "request")
    matching = (
        count
        for cause, tensor, count in trips
        if tensor == name and (device == "cpu" or cause in ("model_code", "cpu_step"))
    )
    return {
        "name": name,
        "direction": direction,
        "dtype": dtype,
        "shape": None if shape == OTHER else list(shape),
        "bytes": round(size / count) if count and (size or (shape != OTHER and 0 in shape)) else None,
        "from_device": from_device,
        "device": device,
        "count": number(seen),
        "round_trips": number(min(seen, sum(matching))) if left_gpu else 0,
    }
