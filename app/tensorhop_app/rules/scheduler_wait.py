"""A request waits while an instance is free: for a sequence's slot, the response cache or the rate limiter."""

from collections.abc import Iterator
from math import ceil

from tensorhop_app import units
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.capacity.account import FULL
from tensorhop_app.rules import config_edits
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import felt_ns
from tensorhop_app.structs.wire import Config

# A busy machine is slow to wake a scheduler too.
_LEAST_NS = {"response_cache": 2_000_000, "rate_limiter": 5_000_000, "sequence_slot": 50_000_000}
_BASIS = "The time before a free instance began."


def concerns(trace: Trace) -> bool:
    return any(node.served and node.config and node.config.holder for node in trace.observed)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.observed:
        if node.served and node.config and (holder := node.config.holder):
            wait_ns = _wait_ns(node, trace) - 1000 * node.config.queue_delay_us
            # The cache also stores each response, in the time that Triton takes over the outputs.
            storing_ns = node.served.end_ns - node.body[1] if holder == "response_cache" and node.ran else 0
            if wait_ns >= _LEAST_NS[holder] and wait_ns + storing_ns >= felt_ns(trace):
                yield Occurrence(
                    node, variant=Detailed((holder,), _slots(node.config)), cost_ns=wait_ns, saving_ns=wait_ns
                )


def _slots(config: Config) -> int:
    return (config.slots or max(1, config.max_batch_size)) * (config.instances or 1)


def _wait_ns(node: TraceNode, trace: Trace) -> int:
    assert node.served is not None and node.config is not None
    if node.served.has_steps:
        steps = (step.served.arrived_ns for step in trace.observed if step.parent is node and step.served)
        return min(steps, default=0) - node.served.arrived_ns
    # The sequences that hold the slots keep an instance from being idle for long at a time.
    whole_ns = node.queue_ns
    return whole_ns if node.config.sequence_batching and node.ran and whole_ns > 5 * node.duration_ns else node.held_ns


def explain(group: Group, facts: Facts) -> Finding | None:
    ((holder,), _), config = group.variant, facts.catalog.configs.get(group.model)
    if config is None:
        return None
    if holder == "sequence_slot":
        has_room = facts.spent(group.model, "busy").sum < FULL / 2 * facts.spent(group.model, "instances").sum
        # While one model waits for the rate limiter, it holds all others back too.
        is_limited = any(other.rate_limited for other in facts.catalog.configs.values())
        finding = _of_sequences(group, facts, config) if has_room and group.is_usual(0.01, at_least=2) else None
        return None if finding and is_limited and finding.cause == "sequence_slot" else finding
    if not group.is_usual(0.5 if holder == "response_cache" else 0.25, at_least=5):
        return None
    if holder == "response_cache":
        return _of_cache(group, facts)
    return Finding(
        "warning",
        f"{_waits(group)} for the rate limiter, which lacks the resources that its instance_group asks for.",
        "If the machine can run more at once, raise that resource with --rate-limit-resource=NAME:COUNT. More "
        "instances will not help.",
        saving_basis=_BASIS,
        saving_is_upper_bound=True,
        cause=holder,
    )


def _waits(group: Group) -> str:
    wait = units.duration(group.median("cost_ns") or 0)
    return (
        f"While an instance is free, {units.percent(group.share or 0)} of requests to {group.model} wait about {wait}"
    )


def _of_cache(group: Group, facts: Facts) -> Finding | None:
    model, (requests, errors) = group.model, facts.requests.get(group.model, (0, 0))
    ran = facts.compute[model]
    hits = max(0.0, requests - (errors or 0) - ran.count)
    # Every request pays for the look-up, and a hit is spared the model.
    saving_ns = (group.median("cost_ns") or 0) - hits / max(1, requests) * (ran.quantile(0.5) or 0)
    if 2 * saving_ns < (group.median("cost_ns") or 0):
        return None
    return Finding(
        "warning",
        f"{_waits(group)} for the response cache to hash their inputs. It has answered {hits:,.0f} of {requests:,.0f}.",
        f"Turn the response_cache off in {model}/config.pbtxt.",
        config_edits.setting(facts, model, "enable", "false"),
        saving_basis="The time of the look-up, less what the hits spare the model. Storing a response takes more.",
        cause="response_cache",
        saving_ns=round(saving_ns),
    )


def _of_sequences(group: Group, facts: Facts, config: Config) -> Finding:
    model, sequences = group.model, facts.spent(group.model, "sequences")
    slots, had = _slots(config), group.variant[1]
    each = slots // (config.instances or 1)
    summary = f"{_waits(group)} for a sequence slot, of which it {'has' if had == slots else 'had'} {had}."
    if 2 * sequences.sum < sequences.count:
        idle = units.duration(1000 * config.sequence_idle_us or 10**9)
        return Finding(
            "warning",
            f"{summary} Clients began {sequences.count:,.0f} sequences and sent the END flag for "
            f"{sequences.sum:,.0f}, so the others each keep their slot for {idle} after their last request.",
            "Have the client end each sequence with its last request:\n    client.infer(..., sequence_end=True)",
            saving_basis=_BASIS,
            cause="sequence_end",
        )
    if had != slots:
        advice = f"It now has {slots}. Judge by as much traffic on those."
        return Finding("warning", summary, advice, cause="sequence_slot")
    if config.slots:
        change, edits = (
            "max_candidate_sequences",
            config_edits.setting(facts, model, "max_candidate_sequences", 4 * each),
        )
    else:
        # One client can have many requests of a sequence open, so their number is trusted only so far.
        now, needed = config.instances or 1, ceil(facts.most_clients.get(model, 0) / each)
        count = min(max(needed, 2 * now), 4 * now)
        change, edits = "the count of instances", config_edits.instances(facts, model, count)
    advice = f"More sequences are open at once than that. Raise {change} in {model}/config.pbtxt until each has a slot."
    return Finding("warning", summary, advice, edits, _BASIS, "sequence_slot", saving_is_upper_bound=True)
