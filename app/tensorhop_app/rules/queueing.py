"""A pipeline's requests wait, since its bottleneck has no room. The finding lies with that, wherever they wait.

Traces only give it examples. All else comes from the pipeline's account.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.capacity.account import Account, Station
from tensorhop_app.capacity.bounds import WORTHWHILE, Limits, bounds_of, sentence, waits_of
from tensorhop_app.capacity.plan import doubled, plan_for
from tensorhop_app.rules import config_edits, words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence
from tensorhop_app.rules.slow_line import with_way_to_cheapen
from tensorhop_app.rules.waiting import back_to_back, felt_ns

_THEN = {"cpu": "The cores are then full.", "gpu": "The GPU is then full.", "instances": "Past that, add servers."}
_FELT_REFUSALS = 0.05


class Saturated(NamedTuple):
    account: Account
    pipeline: str
    limits: Limits
    servers: int
    resized: list[str]  # the models whose number of instances has changed since
    in_vain: tuple[Station, Station] | None  # the bottleneck before and after it got instances that did not help


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, waited_ns in back_to_back(trace):
        # A burst also runs back to back, and its requests hardly wait.
        if waited_ns is None or waited_ns >= felt_ns(trace):
            yield Occurrence(node, cost_ns=waited_ns)


def explain(group: Group, facts: Facts) -> Finding | None:
    if not isinstance(group.variant, Detailed):
        return None
    return with_way_to_cheapen(_by_config(group, group.variant.detail, facts), group.model, facts)


def _by_config(group: Group, saturated: Saturated, facts: Facts) -> Finding:
    account, pipeline, limits, servers, resized, in_vain = saturated
    now, plan = account.clients()[pipeline], plan_for(account, pipeline)
    finding = Finding("warning", describe(saturated), None, cause=limits.bottleneck.limit)
    if in_vain:
        return finding._replace(advice=_after_instances_in_vain(group.model, *in_vain))
    if resized:
        return finding._replace(
            advice=f"The number of instances of {words.joined(resized)} has changed since these figures, so no "
            "further edit follows from them. Judge by as much traffic on the new number."
        )
    if limits.bottleneck.limit == "instances" and account.station(group.model).turned_away >= _FELT_REFUSALS:
        return _with_unknown_demand(finding, saturated, facts)
    if not plan.counts:
        return finding._replace(advice=_without_instances(saturated, plan.limit))
    counts = sorted(plan.counts.items(), key=lambda item: (item[0] != group.model, item[0]))
    listed = words.joined([f"`count: {count}` for {model}" for model, count in counts])
    advice = f"In the instance_group of {'each' if counts[1:] else 'its'} config.pbtxt, set {listed}."
    if any(account.station(model).blocked > account.station(model).work for model in plan.counts):
        advice += " A caller holds its instance during a call, even under `async def execute`, unless it is decoupled."
    if account.machine is None:
        return finding._replace(
            advice=f"{advice} That helps only if the machine has room for them, which was not seen."
        )
    changes = [config_edits.instances(facts, model, count) for model, count in counts]
    gain = (
        f"The same clients then get about {words.rate(plan.rate * servers)} requests a second from {pipeline}, in "
        f"{units.duration(plan.latency * 1e9)} each. {_THEN.get(plan.limit, '')}"
    )
    return finding._replace(
        advice=f"{advice} {gain}".rstrip(),
        edits=sum(changes, ()) if all(changes) else (),
        saving_ns=round((now.latency - plan.latency) * 1e9),
        saving_basis="Each model's time for a request, with as many requests under way at once as there are now.",
        predicted_rate=plan.rate * servers,
    )


def describe(saturated: Saturated) -> str:
    account, pipeline, limits, servers, *_ = saturated
    waits, latency = waits_of(account, pipeline), account.clients()[pipeline].latency
    longest = max(waits, key=waits.__getitem__)
    where = f", most of it at {longest}" * (longest != limits.bottleneck.model)
    waited = f"{units.duration(min(sum(waits.values()), latency) * 1e9)} of its {units.duration(latency * 1e9)}"
    if sum(waits.values()) > latency:  # in calls that are made at once
        waited = f"much of its {units.duration(latency * 1e9)}"
    return f"{sentence(account, pipeline, limits, servers)} A request to {pipeline} waits for {waited}{where}."


def _with_unknown_demand(finding: Finding, saturated: Saturated, facts: Facts) -> Finding:
    """Clients that are refused may try again at once, so their rate is not what they would send if they were served."""
    account, pipeline, limits, servers, *_ = saturated
    model = limits.bottleneck.model
    own = account.station(model)
    count = doubled(account, own)
    more = account.with_instances({model: count * own.instances / (own.config.instances or 1)})
    if (allowed := bounds_of(more, pipeline)[0].rate) < WORTHWHILE * limits.bottleneck.rate:
        return finding._replace(advice=_without_instances(saturated, "instances"))
    return finding._replace(
        advice=f"In the instance_group of its config.pbtxt, set `count: {count}` for {model}. That allows about "
        f"{words.rate(allowed * servers)} requests a second. Its queue refuses {units.percent(own.turned_away)} of "
        "them now, so it is not known how many the clients need.",
        edits=config_edits.instances(facts, model, count),
    )


def _after_instances_in_vain(model: str, before: Station, after: Station) -> str:
    return (
        f"More instances have not helped: a request takes {units.duration(after.work * 1e9)} in {model} with "
        f"{units.count(after.instances)} of them, and took {units.duration(before.work * 1e9)} with "
        f"{units.count(before.instances)}. They wait for something that they share, such as a lock, a database or the "
        "cores. Give that more room, or use it less."
    )


def _without_instances(saturated: Saturated, limit_then: str) -> str:
    account, limits = saturated.account, saturated.limits
    _, model, limit, _ = limits.bottleneck
    own, limit = account.station(model), limit_then if limit == "instances" else limit  # type: ignore[assignment]
    config = own.config
    lack = {"cpu": "the cores are full", "gpu": "the GPU is full"}.get(limit)
    cost = {"cpu": f"{units.duration(own.cpu * 1e9)} of CPU", "gpu": f"{units.duration(own.gpu * 1e9)} of the GPU"}
    more = {"cpu": "give the server more cores", "gpu": "add a GPU"}.get(limit, "add servers")
    cheaper = f"Make {model} cheaper than its {cost.get(limit, units.duration(own.work * 1e9))} a request, or {more}."
    if limit == "gpu" and config.max_batch_size > 1 and not (config.dynamic_batching or config.sequence_batching):
        return (
            f"More instances will not help, since {lack}. {cheaper} `dynamic_batching {{}}` does the first, if a batch "
            "takes little longer than one request."
        )
    reason = lack or f"instances beyond its {units.count(own.instances)} would gain little, or find no memory"
    return f"No change of config will help, since {reason}. {cheaper}"
