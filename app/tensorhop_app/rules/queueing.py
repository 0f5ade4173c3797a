"""Every instance is always busy, or waiting on BLS, while requests queue."""

import math
from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import back_to_back, felt_ns, queue_ns
from tensorhop_app.structs.wire import Config

NEEDS_GPU = False
_MOST_INSTANCES = 32


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, waited_ns in back_to_back(trace):
        # A burst also runs back to back, and its requests hardly wait.
        if waited_ns is None or waited_ns >= felt_ns(trace):
            yield Occurrence(node, cost_ns=waited_ns, amount=node.calling_ns if node.span.calls else None)


def explain(group: Group, facts: Facts) -> Finding | None:
    waited_ns = queue_ns(group, facts) if group.is_usual(0.7, at_least=10) else None
    config, latency = facts.catalog.configs.get(group.model), facts.latency[group.model]
    if waited_ns is None or config is None or not latency.sum:
        return None
    running_ns = latency.sum / latency.count
    # One that came just as a batch began waits for most of it, however many instances there are.
    if config.dynamic_batching and waited_ns < running_ns and facts.single_share.get(group.model, 0) < 0.5:
        return None
    summary = f"Requests wait about {words.duration(waited_ns)} for {group.model}, "
    more = _more_instances(group.model, config, (waited_ns + running_ns) / running_ns)
    if 2 * (group.median("amount") or 0) > (latency.quantile(0.5) or 0):
        return Finding(
            "warning",
            summary + "which spends most of its time blocked on BLS calls.",
            f"{more}\nOr make the model decoupled as well as async: `async def execute` alone overlaps no requests.",
        )
    return Finding("warning", summary + "which is always busy.", f"{more}\n{_batching(config)}".strip())


def _more_instances(model: str, config: Config, load: float) -> str:
    """By Little's law, `load` times as many requests are there at once as are running."""
    if config.instances is None:
        return f"Give {model} {math.ceil(load)} times as many instances, in the instance_group of its config.pbtxt."
    wanted = max(config.instances + 1, round(config.instances * load))
    have = (
        f"{model} has {config.instances} instance{'s' * (config.instances > 1)}, and this load would keep {wanted} busy"
    )
    if wanted > max(_MOST_INSTANCES, 2 * config.instances):
        return f"{have}. That is more than one server is likely to run well: add servers, or make the model quicker."
    return (
        f"{have}. If the {'GPU' if config.kind == 'GPU' else 'machine'} has room for them, set this in "
        f"{model}/config.pbtxt:\n    instance_group [{{ count: {wanted} }}]"
    )


def _batching(config: Config) -> str:
    if config.sequence_batching:
        return ""
    if config.dynamic_batching:
        return f"Or raise max_batch_size from {config.max_batch_size}, if its batches are full."
    return (
        "Or turn on dynamic_batching." if config.max_batch_size else "Or batch it: max_batch_size and dynamic_batching."
    )
