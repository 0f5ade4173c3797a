"""What the pipelines' accounts say: each one's bottleneck, which are saturated, and what a fix would gain."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorhop_app.capacity.account import FULL, SEVERAL, Station, outlasts_execute
from tensorhop_app.capacity.bounds import WORTHWHILE, limits_of, sentence, unseen_queue, waits_of
from tensorhop_app.capacity.plan import rate_without
from tensorhop_app.rules.base import Detailed, Group
from tensorhop_app.rules.oversubscribed import ready_threads
from tensorhop_app.rules.queueing import Saturated
from tensorhop_app.structs import api
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.views.accounts import Accounts, Stretch
from tensorhop_app.views.window import Window

_WAITS = ("batch_delay", "scheduler_wait")


class Headroom(NamedTuple):
    rate: float | None = None  # while it had traffic
    in_flight: float | None = None
    bottleneck: api.Bottleneck | None = None
    text: str | None = None


def is_saturated(row: Headroom | api.SummaryRow) -> bool:
    return bool(row.bottleneck and (row.rate or 0) >= FULL * row.bottleneck.max_rate and (row.in_flight or 0) > SEVERAL)


def known_busy(window: Window, model: str, share: float) -> float | None:
    """Of a model that works on after `execute`, free instances do not show that it has room."""
    config = window.catalog.configs.get(model)
    latency, queue, busy = (window.spent(model, what).sum for what in ("latency", "queue", "busy"))
    return None if config and share < FULL and outlasts_execute(config, latency - queue, busy) else min(1.0, share)


class Crowded(NamedTuple):
    rule: str
    group: Group
    pipelines: list[str]
    waits_at: set[str]
    stretch: Stretch
    is_resolved: bool


def headroom_of(accounts: Accounts, pipeline: str) -> Headroom:
    if (stretch := accounts.latest(pipeline)) is None:
        return Headroom()
    account, servers = stretch.account, accounts.servers(pipeline)
    clients, limits = account.clients()[pipeline], limits_of(account, pipeline)
    found = Headroom(clients.rate * servers, round(clients.waiting * servers, 2))
    if limits is None:
        return found._replace(text=unseen_queue(account, pipeline))
    rate, model, limit, _ = limits.bottleneck
    bottleneck = api.Bottleneck(model, limit, rate * servers, limits.is_floor)
    return found._replace(bottleneck=bottleneck, text=sentence(account, pipeline, limits, servers))


def crowded(accounts: Accounts) -> list[Crowded]:
    """One for each bottleneck, told of the pipeline that has most requests among those that it holds up."""
    found: dict[tuple[str, str], Crowded] = {}
    each = (one for pipeline in accounts.pipelines for one in _of_pipeline(accounts, pipeline))
    for one in sorted(each, key=lambda one: (one.is_resolved, -one.stretch.until_s // 10, -one.stretch.requests)):
        first = found.setdefault((one.rule, one.group.model), one)
        if first is not one and first.is_resolved == one.is_resolved:
            first.pipelines.extend(one.pipelines)
    return list(found.values())


def _of_pipeline(accounts: Accounts, pipeline: str) -> Iterator[Crowded]:
    latest = stretch = accounts.latest(pipeline)
    if latest is not None and not waits_of(latest.account, pipeline):
        stretch = accounts.latest_crowded(pipeline)
    if latest is None or stretch is None:
        return
    account = stretch.account
    waits, limits = waits_of(account, pipeline), limits_of(account, pipeline)
    if not waits or limits is None:
        return
    # With fewer clients the queue is gone, but it would be back with as many as before.
    now, then = latest.account.clients()[pipeline], account.clients()[pipeline]
    allowed = limits_of(latest.account, pipeline)
    rises = [now.rate, allowed.bottleneck.rate if allowed and allowed.bottleneck.rate > 1.5 * then.rate else 0]
    has_risen = stretch is not latest and max(rises) >= WORTHWHILE * max(then.rate, limits.bottleneck.rate)
    lacks_instances = limits.bottleneck.limit == "instances"
    in_vain = _instances_in_vain(accounts, pipeline, limits.bottleneck.model, latest) if lacks_instances else None
    model = max(account.runs(pipeline), key=lambda model: ready_threads(account, model))
    rule, model = ("oversubscribed", model) if ready_threads(account, model) else ("queueing", limits.bottleneck.model)
    saturated = Saturated(
        account, pipeline, limits, accounts.servers(pipeline), accounts.resized(account, pipeline), in_vain
    )
    group = Group(model, None, None, Detailed((), saturated), stretch.requests)
    waited_ns = 1e9 * min(sum(waits.values()), then.latency)
    group.measures["cost_ns"].add(bucket_of(waited_ns), group.count, group.count * waited_ns)
    yield Crowded(rule, group, [pipeline], set(waits), stretch, has_risen and not in_vain)


def _instances_in_vain(
    accounts: Accounts, pipeline: str, model: str, latest: Stretch
) -> tuple[Station, Station] | None:
    now = latest.account.station(model)
    earlier = accounts.latest_with_fewer(pipeline, model, now.instances)
    if earlier is None or not now.gained_nothing_over(before := earlier.account.station(model)):
        return None
    return before, now


def serves_more_with_more_instances(accounts: Accounts, model: str) -> bool:
    for pipeline in accounts.pipelines:
        if (latest := accounts.latest(pipeline)) and model in latest.account.runs(pipeline):
            now = latest.account.station(model)
            earlier = accounts.latest_with_fewer(pipeline, model, now.instances)
            if earlier and (before := earlier.account.station(model)).busy >= FULL:
                return now.rate >= WORTHWHILE * before.rate
    return False


def predicted_rate(accounts: Accounts, finding: api.Finding) -> float | None:
    """Of the busiest pipeline that it is in, were its saving made."""
    if (
        not finding.saving_ns
        or finding.saving_is_upper_bound
        or finding.state != "active"
        or finding.cause == "frontend"
    ):
        return None
    stretches = [(stretch, name) for name in finding.pipelines if (stretch := accounts.latest(name))]
    if not stretches:
        return None
    stretch, pipeline = max(stretches, key=lambda one: one[0].requests)
    saving = finding.saving_ns / 1e9 * (finding.share or 1)
    rate = rate_without(stretch.account, pipeline, finding.model, saving, finding.rule not in _WAITS)
    return rate and rate * accounts.servers(pipeline)
