"""An instance is always busy, or waiting on BLS, while requests queue."""

from collections.abc import Iterator

from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import back_to_back, queue_ns

NEEDS_GPU = False


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, waited_ns in back_to_back(trace):
        yield Occurrence(node, cost_ns=waited_ns, amount=node.calling_ns if node.span.calls else None)


def explain(group: Group, facts: Facts) -> Finding | None:
    waited_ns = queue_ns(group, facts) if group.is_usual(0.7, at_least=10) else None
    if waited_ns is None:
        return None
    summary = f"Requests wait about {words.duration(waited_ns)} for {group.model}, "
    more = f"Raise the count in the instance_group of {group.model}/config.pbtxt:\n    instance_group [{{ count: 4 }}]"
    running_ns = facts.latency[group.model].quantile(0.5) or 0
    if 2 * (group.median("amount") or 0) > running_ns:
        return Finding(
            "warning",
            summary + "which spends most of its time blocked on BLS calls.",
            f"{more}\nOr make the model decoupled as well as async: `async def execute` alone overlaps no requests.",
        )
    return Finding("warning", summary + "which is always busy.", f"{more}\nOr turn on dynamic_batching.")
