"""Differing shapes keep a dynamic batcher at a batch size of one."""

from collections import Counter
from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import back_to_back, queue_ns
from tensorhop_app.totals.keys import OTHER

NEEDS_GPU = False


def concerns(trace: Trace) -> bool:
    return any(node.config and node.config.dynamic_batching for node in trace.nodes)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, waited_ns in back_to_back(trace):
        config = node.config
        if config and config.dynamic_batching and config.max_batch_size > 1 and node.span.batch_size == 1:
            yield Occurrence(node, cost_ns=waited_ns)


def explain(group: Group, facts: Facts) -> Finding | None:
    config = facts.catalog.configs.get(group.model)
    alone = facts.single_share.get(group.model, 0) >= 0.7
    if config is None or not alone or not group.is_usual(0.5, at_least=10) or queue_ns(group, facts) is None:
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
                f"{group.model} runs requests one at a time while others wait: {declared.name} comes in {many} "
                "shapes, and Triton batches only equal ones.",
                f"Add `allow_ragged_batch: true` to input {declared.name} in {group.model}/config.pbtxt; a Python "
                "model gets each request's tensor apart anyway. Or pad the input to a few fixed sizes.",
            )
    return None
