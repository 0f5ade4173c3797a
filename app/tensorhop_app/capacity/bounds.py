"""The rate that each of a pipeline's resources allows. The lowest is its bottleneck."""

from math import inf
from typing import Literal, NamedTuple

from tensorhop_app import units
from tensorhop_app.capacity.account import FULL, SEVERAL, Account

# Where cores or a GPU allow no more than this much above the instances, more instances are not what is lacking.
WORTHWHILE = 1.15
_LEAST_USE = 0.05  # Too little of what was measured would then be the requests' doing.
_OWN_DOING = 0.6  # of the cores. With less, it is other programs that make the server wait for one.
_FELT_SHARE, _FELT_S = 0.15, 0.001


class Bound(NamedTuple):
    rate: float
    model: str  # Of cores or a GPU, the one that takes most.
    limit: Literal["instances", "cpu", "gpu"]
    busy: float


class Limits(NamedTuple):
    bottleneck: Bound
    following: Bound | None
    is_floor: bool  # Batches that have not been seen may allow more, and so may cores on which threads only spin.


def bounds_of(account: Account, pipeline: str) -> list[Bound]:
    """The lowest first. What other pipelines use is taken to stay as it is."""
    rate, runs, found = account.clients()[pipeline].rate, account.runs(pipeline), []
    stations = {model: account.station(model) for model in runs}
    for model, own in stations.items():
        each = account.held_alone(model) * (own.in_full_batches or 1)
        if own.instances and each and runs[model]:
            others = max(0.0, own.rate - rate * runs[model])
            found.append(Bound((own.instances / each - others) / runs[model], model, "instances", own.busy))
    for limit, used, available in resources(account):
        costs = {model: runs[model] * getattr(own, limit) for model, own in stations.items()}
        others = max(0.0, used - rate * sum(costs.values()))
        # Where clients wait already, what spins between requests has not given way.
        if limit == "cpu" and not waits_of(account, pipeline):
            costs = {model: max(0.0, costs[model] - runs[model] * own.cpu_between) for model, own in stations.items()}
        if each := sum(cost * (stations[model].in_full_batches or 1) for model, cost in costs.items()):
            busy = min(1.0, used / available)
            found.append(Bound((available - others) / each, max(costs, key=costs.__getitem__), limit, busy))
    served = rate * (1 - max(own.turned_away for own in stations.values()))
    return sorted(bound._replace(rate=max(served, bound.rate)) for bound in found)


def resources(account: Account) -> list[tuple[Literal["cpu", "gpu"], float, float]]:
    """Each with how much of it is used, and how much there is."""
    if (machine := account.machine) is None:
        return []
    return [("cpu", machine.used, machine.available), *([("gpu", machine.gpu, 1.0)] if machine.gpu else [])]  # type: ignore[list-item]


def limits_of(account: Account, pipeline: str) -> Limits | None:
    bounds = bounds_of(account, pipeline)
    if not bounds or account.clients()[pipeline].rate < _LEAST_USE * bounds[0].rate:
        return None
    if bounds[0].busy < FULL and any(account.station(model).hides_its_limit for model in account.runs(pipeline)):
        return None
    lowest = _blamed(account, bounds)
    # A thread that waits for a GPU spins, so a full GPU can make the cores look full too.
    shared = sorted((one for one in bounds if one.limit != "instances"), key=lambda one: one.limit != "gpu")
    bottleneck = next((one for one in shared if one.rate < WORTHWHILE * bounds[0].rate), lowest)

    def is_another(bound: Bound) -> bool:
        if account.clients()[pipeline].rate < _LEAST_USE * bound.rate:
            return False
        if bound.limit != "instances":
            return bottleneck.limit == "instances"
        # Its time would shrink as soon as the cores had room, so today's says nothing of its limit then.
        if bottleneck.limit == "cpu" and (own := account.station(bound.model)).core_wait > _FELT_SHARE * own.work:
            return False
        return bottleneck.model not in account.runs(bound.model)

    own = account.station(bottleneck.model)
    spins = bottleneck.limit == "cpu" and account.machine is not None and own.cpu > own.held * account.machine.cores
    is_floor = (own.in_full_batches is None or spins) and not own.has_queue
    return Limits(bottleneck._replace(rate=bounds[0].rate), next(filter(is_another, bounds), None), is_floor)


def _blamed(account: Account, bounds: list[Bound]) -> Bound:
    """A caller that is blocked passes the blame on to a callee that has no room either."""
    near = [one for one in bounds if one.limit == "instances" and FULL * one.rate <= bounds[0].rate]
    blamed = (near or bounds)[0]
    for _ in near:
        own, below = account.station(blamed.model), account.runs(blamed.model).keys() - {blamed.model}
        blamed = next((one for one in near if one.model in below and own.blocked > own.work), blamed)
    return blamed


def waits_of(account: Account, pipeline: str) -> dict[str, float]:
    """By model, what a client's request waits for an instance or a core. Empty unless its clients feel that."""
    runs, latency, machine = account.runs(pipeline), account.clients()[pipeline].latency, account.machine
    lacks_cores = machine is not None and machine.used >= max(FULL * machine.available, _OWN_DOING * machine.cores)
    waits = {}
    for model in runs:
        own = account.station(model)
        wait = own.queue * own.has_queue + min(own.core_wait, own.work) * lacks_cores
        if wait >= _FELT_S and runs[model] * wait >= _FELT_SHARE * latency:
            waits[model] = runs[model] * wait
    return waits


def reachable_rate(account: Account, pipeline: str) -> float:
    """For clients that each send their next request once they have an answer, and have paused as they do now."""
    clients = account.clients()[pipeline]
    if clients.offered:
        return clients.offered
    cycle = account.alone(pipeline) + clients.pause
    return max(clients.rate, clients.most / cycle) if cycle else inf


def name_of(bound: Bound) -> str:
    return {"instances": f"`{bound.model}`", "cpu": "the CPU", "gpu": "the GPU"}[bound.limit]


def unseen_queue(account: Account, pipeline: str) -> str | None:
    model = max(account.runs(pipeline), key=account.open_in_engine)
    if (at_once := account.open_in_engine(model)) <= SEVERAL:
        return None
    return (
        f"`{model}` holds about {units.number(round(at_once, 1))} requests at once after `execute` has returned. "
        "A queue inside it cannot be seen, so it may be at its limit: see whether its first response comes later "
        "with more clients."
    )


def sentence(account: Account, pipeline: str, limits: Limits, servers: int) -> str:
    (rate, model, limit, busy), following, machine = limits.bottleneck, limits.following, account.machine
    allowed = f"{'at least ' * limits.is_floor}{units.number(float(f'{rate * servers:.3g}'))} requests a second"
    own = account.station(model)
    if limit == "instances":
        how = ", mostly blocked on calls," * (own.blocked > own.work)
        text = f"`{model}` is {units.percent(round(busy, 2))} busy{how} and allows {allowed}"
    elif limit == "gpu":
        text = f"The GPU is {units.percent(round(busy, 2))} busy, most of all for `{model}`, and allows {allowed}"
    else:
        assert machine is not None
        cores = f"{units.number(round(machine.used, 1))} of {units.number(machine.cores)} cores"
        others = ", and other programs take the rest" * (machine.available < FULL * machine.cores)
        text = f"The server uses {cores}, most of all for `{model}`{others}. That allows {allowed}"
    if following is not None:
        text += f"; {name_of(following)} is next, at {units.number(float(f'{following.rate * servers:.2g}'))}"
    on_gpu = any(account.station(name).gpu > 0 for name in account.runs(pipeline))
    if machine and machine.gpu is not None and on_gpu and limit != "gpu" and busy >= FULL and not own.gpu:
        text += f". The GPU is idle for {units.percent(round(1 - machine.gpu, 2))} of the time, behind this CPU step"
    return f"{text}."
