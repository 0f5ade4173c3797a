"""The instances that a pipeline's clients would keep busy, as far as the machine can run them, and what they gain."""

from collections import defaultdict
from math import ceil
from typing import NamedTuple

from tensorhop_app.capacity.account import Account, Station
from tensorhop_app.capacity.bounds import WORTHWHILE, bounds_of, reachable_rate, resources, waits_of

_MOST_INSTANCES, _MOST_GPU_INSTANCES = 32, 4  # or twice as many as there are
_MARGIN = 1.25  # for requests that come unevenly
_OF_FREE_MEMORY = 0.5  # the most that one model's new instances may take
_KNEE = 6


class Plan(NamedTuple):
    counts: dict[str, int]  # as their configs would give them; empty if more instances would not help
    rate: float
    latency: float
    limit: str  # what holds the rate then: "clients", "cpu", "gpu" or "instances"


def plan_for(account: Account, pipeline: str) -> Plan:
    clients, waits = account.clients(), waits_of(account, pipeline)
    # Those that wait in the same queues speed up too, and need their part of the new instances.
    sharing = [name for name in clients if name == pipeline or waits.keys() & account.runs(name).keys()]
    stations = {model: account.station(model) for name in sharing for model in account.runs(name)}
    stations = {model: own for model, own in stations.items() if own.instances}
    most = {model: _most_instances(account, own) for model, own in stations.items()}
    ample = account.with_instances(most)
    rises = {name: _wanted_rate(ample, name) - clients[name].rate for name in sharing}
    added: dict[str, float] = defaultdict(float)
    for name, rise in rises.items():
        for model, runs in account.runs(name).items():
            added[model] += rise * runs
    held = {model: ample.held_alone(model) for model in stations}

    # For each resource, the share of those rises that it has room for.
    room: list[tuple[float, str]] = [(1.0, "clients")]
    for limit, used, available in resources(account):
        if needed := sum(added[model] * getattr(own, limit) for model, own in stations.items()):
            in_use = max(used, sum(own.rate * getattr(own, limit) for own in stations.values()))
            room.append(((available - in_use) / needed, limit))
    for model, own in stations.items():
        if each := held[model] * (own.in_full_batches or 1) * added[model]:
            room.append(((most[model] - own.rate * each / added[model]) / each, "instances"))
    share, limit_then = min(room)
    now, counts = clients[pipeline], {}
    for model, own in stations.items():
        busy = (own.rate + max(0.0, share) * added[model]) * held[model]
        if busy * (own.in_full_batches or 1) > own.instances * 1.02:
            callers = sum(clients[name].most * max(1, account.runs(name).get(model, 0)) for name in sharing)
            wanted = min(busy * _MARGIN, max(busy, round(callers))) if limit_then == "clients" else busy
            counts[model] = min(most[model], ceil(wanted - 0.1))
    counts = {model: count for model, count in counts.items() if count > stations[model].instances}
    planned = account.with_instances(counts)
    rate = min(now.rate + max(0.0, share) * rises[pipeline], _wanted_rate(planned, pipeline))
    # Near the limit of the cores or the GPU, requests begin to wait for each other there.
    ceilings = [now.rate + part * rises[pipeline] for part, limit in room if limit in ("cpu", "gpu") and part > share]
    rate = max(now.rate, sum(one**-_KNEE for one in (rate, *ceilings)) ** (-1 / _KNEE))
    latency = max(planned.alone(pipeline), now.most / rate - now.pause) + max(
        0.0, now.latency - account.station(pipeline).latency
    )
    if now.offered:
        latency = planned.alone(pipeline) if rate > WORTHWHILE * now.offered else now.latency * now.rate / rate
        rate = min(rate, now.offered)
    if not counts or (rate < WORTHWHILE * now.rate and latency * WORTHWHILE**2 > now.latency):
        return Plan({}, now.rate, now.latency, limit_then)
    return Plan(
        {model: _on_each_device(stations[model], count) for model, count in counts.items()}, rate, latency, limit_then
    )


def doubled(account: Account, own: Station) -> int:
    """Twice its count, as far as there is room."""
    return _on_each_device(own, min(2 * own.instances, _most_instances(account, own)))


def _wanted_rate(account: Account, pipeline: str) -> float:
    return reachable_rate(account, pipeline) * (_MARGIN if account.clients()[pipeline].offered else 1)


def _most_instances(account: Account, own: Station) -> float:
    machine = account.machine
    if own.hides_its_limit or own.config.instances is None:
        return own.instances
    more = [max((_MOST_GPU_INSTANCES if own.gpu else _MOST_INSTANCES) - own.instances, own.instances)]
    if machine and machine.free_bytes is not None and own.instance_bytes:
        more.append(_OF_FREE_MEMORY * machine.free_bytes / own.instance_bytes)
    if machine and own.gpu and machine.gpu_memory:
        # Each is taken to need as much of the GPU's memory as the mean of those that there are.
        more.append(_OF_FREE_MEMORY * (1 - machine.gpu_memory) / machine.gpu_memory * machine.gpu_instances)
    return own.instances + int(min(more))


def _on_each_device(own: Station, instances: float) -> int:
    return ceil(instances * (own.config.instances or 1) / own.instances - 0.01)


def rate_without(account: Account, pipeline: str, model: str, saving: float, is_work: bool) -> float | None:
    """None where the rate is not the server's doing, or where the account does not explain today's."""
    from_bounds = [_held_rate(one, pipeline) for one in (account, account.without(model, saving, is_work))]
    now = account.clients()[pipeline]
    return from_bounds[1] if now.pause < now.latency and from_bounds[0] < WORTHWHILE * now.rate else None


def _held_rate(account: Account, pipeline: str) -> float:
    return min([reachable_rate(account, pipeline), *(bound.rate for bound in bounds_of(account, pipeline))])
