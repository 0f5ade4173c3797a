"""A batcher holds requests back, with its instance free, for others that do not come."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import config_edits
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import felt_ns

_NOTICEABLE_NS, _SERIOUS_NS = 2_000_000, 10_000_000


def concerns(trace: Trace) -> bool:
    return any(node.served and node.config and node.config.queue_delay_us for node in trace.observed)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.observed:
        config = node.config
        if config is None or node.served is None or not config.queue_delay_us:
            continue
        # A busy machine is slow to wake the batcher, and that is not the delay's doing.
        wait_ns = min(node.held_ns, 1000 * config.queue_delay_us)
        # At best, the wait spares the model one run for each request that joins the batch.
        start_ns, end_ns = node.body
        if wait_ns >= max(_NOTICEABLE_NS, (node.span.batch_size - 1) * (end_ns - start_ns), felt_ns(trace)):
            variant = (config.queue_delay_us,)
            yield Occurrence(node, variant=variant, cost_ns=wait_ns, saving_ns=wait_ns, amount=node.span.batch_size)


def explain(group: Group, facts: Facts) -> Finding | None:
    if not group.is_usual(0.5, at_least=5):
        return None
    (delay_us,), model = group.variant, group.model
    wait_ns, size = group.median("cost_ns") or 0, group.median("amount") or 1
    company = "and then run alone" if size == 1 else f"for a batch of only {size}"
    running_ns = facts.latency[model].quantile(0.5) or 0
    return Finding(
        "warning" if wait_ns >= min(max(_SERIOUS_NS, running_ns), 5 * _SERIOUS_NS) else "info",
        f"{units.percent(group.share or 0)} of requests to {model} wait about {units.duration(wait_ns)} while an "
        f"instance is free, {company}: max_queue_delay_microseconds is {delay_us}.",
        f"Lower it in {model}/config.pbtxt. With no delay, Triton still batches the requests that arrive while the "
        "model is busy:\n    max_queue_delay_microseconds: 0",
        config_edits.setting(facts, model, "max_queue_delay_microseconds", 0),
        saving_basis="The time in the queue during which an instance was free.",
    )
