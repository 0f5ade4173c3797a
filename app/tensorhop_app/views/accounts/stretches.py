"""Which steps of a window make one steady stretch of a pipeline's traffic."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tensorhop_app.capacity.account import FULL
from tensorhop_app.views.accounts.ledger import Ledger

FEWEST_REQUESTS = 10
_ENOUGH_S, _ENOUGH_REQUESTS, _EDGE_STEPS = 10, 50, 2
_STEADY, _SWING, _CHANGED = 0.15, 0.2, 1.5


class Steps(NamedTuple):
    begun: int  # Clients that start together show their number at the edge, which `first` leaves out.
    first: int
    last: int
    seconds: float  # with traffic; rounded, so that pipelines that are busy together can share an account

    @property
    def taken(self) -> slice:
        return slice(self.first, self.last + 1)


def steps_with_traffic(ledger: Ledger, pipeline: str) -> list[int]:
    found: list[int] = np.flatnonzero(
        ledger.column(pipeline, "from_clients")[0] * ledger.column(pipeline, "clients")[0]
    ).tolist()
    return found


def crowded_steps(ledger: Ledger, pipeline: str, models: Iterable[str]) -> list[int]:
    """Those in which one of the models had no room, and a queue."""
    crowded = np.zeros(len(ledger.cuts_s) - 1, bool)
    for model in models:
        busy, room, queue = (ledger.column(model, what)[1] for what in ("busy", "instances", "queue"))
        crowded |= (busy > FULL * room) & (queue > busy / 5)
    return [step for step in steps_with_traffic(ledger, pipeline) if crowded[step]]


def steps_with_fewer_instances(ledger: Ledger, pipeline: str, model: str, instances: float) -> list[int]:
    seconds, loaded = ledger.column(model, "instances")
    return [step for step in steps_with_traffic(ledger, pipeline) if loaded[step] < (instances - 0.5) * seconds[step]]


def offered_rate(ledger: Ledger, pipeline: str, steps: Steps) -> float | None:
    """Of clients that do not wait for answers. At a full server, their open requests grow, or swing widely."""
    requests, (seconds, summed) = ledger.column(pipeline, "from_clients")[0], ledger.column(pipeline, "clients")
    pauses = np.flatnonzero(seconds[: steps.last + 1] == 0)
    run = slice(pauses[-1] + 1 if len(pauses) else 0, steps.last + 1)
    waiting = summed[run] / seconds[run]
    if len(waiting) < 2 * _EDGE_STEPS + 2:
        return None
    peak = int(waiting.argmax())
    grows = (
        peak >= 3 and 0.3 < waiting[peak // 2] / waiting[peak] < 0.7 and np.mean(waiting > 0.9 * waiting[peak]) < 0.3
    )
    if grows and all(np.diff(waiting[: peak + 1]) > -0.1 * waiting[peak]):
        return float((requests[run][: peak + 1].sum() + waiting[peak]) / seconds[run][: peak + 1].sum())
    within = waiting[max(0, steps.first - run.start) :]
    swings = len(within) > 2 * _EDGE_STEPS and np.median(abs(within - np.median(within))) > _SWING * np.median(within)
    return float(requests[steps.taken].sum() / seconds[steps.taken].sum()) if swings else None


def stretch_to(ledger: Ledger, pipeline: str, last: int) -> Steps:
    """Back from that step until there is enough, or until a pause or another load."""
    requests, (seconds, summed) = ledger.column(pipeline, "from_clients")[0], ledger.column(pipeline, "clients")
    waiting = np.divide(summed, seconds, out=np.zeros_like(summed), where=seconds > 0)

    def is_an_edge(step: int, inwards: int, rest: slice) -> bool:
        """Traffic begins and ends within a step, and its queues then fill and drain."""
        inner, is_short = waiting[rest][::inwards][:3], ledger.cuts_s[step + 1] - ledger.cuts_s[step] == 1
        can_spare = is_short and len(inner) == 3 and inner.all() and requests[rest].sum() >= FEWEST_REQUESTS
        return bool(can_spare and waiting[step] < 0.95 * np.median(inner))

    for _ in range(_EDGE_STEPS):
        last -= is_an_edge(last, -1, slice(0, last))
    first, has_changed = last, False
    while first > 0:
        taken = slice(first, last + 1)
        if requests[taken].sum() >= _ENOUGH_REQUESTS and seconds[taken].sum() >= _ENOUGH_S:
            break
        if requests[taken].sum() >= 2 * FEWEST_REQUESTS:
            usual, earlier = np.median(waiting[taken]), waiting[max(0, first - 3) : first]
            is_steady = last - first >= 2 and np.mean(abs(waiting[taken] - usual) <= _STEADY * usual) >= 0.7
            has_changed = bool(is_steady and all((earlier > _CHANGED * usual) | (earlier * _CHANGED < usual)))
            has_changed &= bool(earlier.all())
            if has_changed or not earlier[-2:].any():
                break
        first -= 1
    first += int(np.argmax(seconds[first:] > 0))
    begun = first = first + (has_changed and last - first >= 3)
    for _ in range(_EDGE_STEPS):
        first += is_an_edge(first, 1, slice(first + 1, last + 1))
    return Steps(begun, first, last, float(f"{seconds[first : last + 1].sum():.3g}"))
