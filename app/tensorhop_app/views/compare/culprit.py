"""The model, among those that a request passes, in which its errors or its time changed."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.structs.api.summary import ModelWork
from tensorhop_app.views.compare.measures import Evidence, failing_more
from tensorhop_app.views.compare.side import Side

_LEAST_FACTOR = 1.25
_LEAST_SHARE = 0.25


def culprit(entry: str, evidence: list[Evidence], old: Side, new: Side) -> tuple[str | None, str]:
    """The model, and a sentence about it. There is none unless something changed and one model stands out."""
    changes = [item.change for item in evidence if item.change.level in ("better", "worse")]
    if not changes or not (old.models and new.models):
        return None, ""
    change = min(changes, key=lambda change: change.level != "worse")
    worse = change.level == "worse"
    if change.measure.endswith("errors"):
        failing_side = new if worse else old
        failing = failing_more(entry, old, new) if worse else failing_more(entry, new, old)
        origins = [model for model in failing if not (failing_side.models[model].calls.keys() - {model}) & {*failing}]
        if not origins:
            return None, ""
        told = change.measure == "inner_errors" or len(failing_side.reached(entry)) == 1
        return origins[0], "" if told else f"The errors {'begin' if worse else 'began'} in {origins[0]}."

    sign = 1 if worse else -1
    shifts = sorted(((sign * ns, model, text) for ns, model, text in _shifts(entry, sign, old, new)), reverse=True)
    whole_ns = sign * (_ns(new.models.get(entry), "compute_ns") - _ns(old.models.get(entry), "compute_ns"))
    if not shifts or shifts[0][0] <= max(0, _LEAST_SHARE * whole_ns):
        return None, ""
    _, model, text = shifts[0]
    return model, f"The change is in {model}: {text}."


def _shifts(entry: str, sign: int, old: Side, new: Side) -> Iterator[tuple[float, str, str]]:
    """Each with the nanoseconds that it adds to a client's request."""
    for model in old.reached(entry).keys() | new.reached(entry).keys():
        before, after = old.models.get(model), new.models.get(model)
        ran, runs = old.reached(entry).get(model, 0), new.reached(entry).get(model, 0)
        own = _ns(before, "own_ns"), _ns(after, "own_ns")
        queue = _ns(before, "queue_ns"), _ns(after, "queue_ns")
        if _differ(ran, runs):
            text = f"it ran {units.number(ran)} times for a request, and now runs {units.number(runs)} times"
            yield runs * (own[1] + queue[1]) - ran * (own[0] + queue[0]), model, text
            continue
        if all(own) and _differ(*own):
            yield runs * own[1] - ran * own[0], model, f"its own time went {_from_to(*own)}"
        compute = _ns(before, "compute_ns"), _ns(after, "compute_ns")
        if _differ(*queue) and not _queue_follows(queue, compute, sign):
            yield runs * queue[1] - ran * queue[0], model, f"the wait in its queue went {_from_to(*queue)}"


def _queue_follows(queue: tuple[int, int], compute: tuple[int, int], sign: int) -> bool:
    """Under load a slower model, or a slower callee, has a longer queue, which is the larger figure but no cause."""
    if not all(compute):
        return False
    slowdown, in_all = compute[1] / compute[0], (compute[1] + queue[1]) / (compute[0] + queue[0])
    return (slowdown**2) ** sign >= in_all**sign


def _ns(work: ModelWork | None, part: str) -> int:
    return getattr(work, part, None) or 0


def _differ(one: float, other: float) -> bool:
    return max(one, other) > _LEAST_FACTOR * min(one, other)


def _from_to(before_ns: int, after_ns: int) -> str:
    return f"from {units.duration(before_ns)} to {units.duration(after_ns)}"
