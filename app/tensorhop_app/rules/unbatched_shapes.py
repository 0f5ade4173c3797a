"""Differing shapes keep a dynamic batcher from filling its batches."""

from collections import Counter
from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import back_to_back
from tensorhop_app.totals.keys import OTHER

# Other backends need a model that was built for it, or do not load.
_RAGGED = (
    " If its code takes each request's tensor by itself and can work on unequal shapes at once, `allow_ragged_batch: "
    "true` on that input does as well."
)


def concerns(trace: Trace) -> bool:
    return any(node.config and node.config.dynamic_batching for node in trace.nodes)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, waited_ns in back_to_back(trace):
        config = node.config
        if config and config.dynamic_batching and 2 * node.span.batch_size <= config.max_batch_size:
            yield Occurrence(node, cost_ns=waited_ns)


def explain(group: Group, facts: Facts) -> Finding | None:
    config = facts.catalog.configs.get(group.model)
    if config is None or not group.is_usual(0.3, at_least=10):
        return None
    # With equal shapes, none would wait for longer than the batch that is running.
    waited_ns, running = (
        facts.triton_queue_ns.get(group.model) or group.median("cost_ns") or 0,
        facts.latency[group.model],
    )
    if waited_ns <= 1.25 * running.sum / max(1, running.count):
        return None
    for declared in config.inputs:
        shapes: Counter[object] = Counter()
        for shape, count in facts.input_shapes.get(group.model, {}).get(declared.name, {}).items():
            shapes[shape if shape == OTHER else shape[1:]] += round(count)
        commonest = max((count for shape, count in shapes.items() if shape != OTHER), default=0)
        if not declared.ragged and commonest < 0.7 * shapes.total():
            many = f"{len(shapes)}{' or more' if OTHER in shapes else ''}"
            return Finding(
                "warning",
                f"{group.model} runs small batches while other requests wait: {declared.name} comes in {many} shapes, "
                "and Triton batches only equal ones.",
                f"Have what sends {declared.name} pad it to one size, or to a few." + _RAGGED * config.is_python,
            )
    return None
