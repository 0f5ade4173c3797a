"""A process, or a queue, holds more with every request. It is found in a server's health now, not in the totals."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Severity
from tensorhop_app.structs.wire import CitedLine
from tensorhop_app.witnesses.health import Growth

SERVER = "tritonserver"

_HOUR_S = 3600
_WEEK_S = 7 * 24 * _HOUR_S
_FORESIGHT = 10  # times as long as it has been growing
_SPANS_S = (("days", 48 * _HOUR_S, 24 * _HOUR_S), ("hours", 2 * _HOUR_S, _HOUR_S), ("minutes", 120, 60))


def groups_of(growths: Iterable[Growth], catalog: Catalog) -> Iterator[Group]:
    """Of one server: for each model and cause, what will hit its limit first."""
    alike: dict[tuple[str, str], list[Growth]] = defaultdict(list)
    for growth in growths:
        # Many clients that each wait for their answer make a long queue too, but one that cannot grow.
        if growth.requests or _streams_into(growth.model, catalog):
            alike[growth.model, growth.kind].append(growth)
    has_backlog = any(kind == "waiting" for _, kind in alike)
    found: dict[tuple[str, bool], list[Growth]] = {}
    for (model, kind), own in sorted(
        alike.items(), key=lambda item: (_is_kept_region(item[1]), -_seconds_left(item[1]))
    ):
        if model or not has_backlog:
            found[model, kind == "waiting"] = own
    for (model, is_queue), own in found.items():
        yield Group(model or SERVER, None, None, Detailed((is_queue,), tuple(own)), max(one.requests for one in own))


def _is_kept_region(growths: list[Growth]) -> bool:
    """Kept outputs fill both kinds of memory, and /dev/shm is the one that a container has little of."""
    return any(one.kept and one.kind == "shared" for one in growths)


def _streams_into(model: str, catalog: Catalog) -> str | None:
    """The decoupled step that comes before it in an ensemble."""
    for steps in catalog.ensembles.values():
        wanted = {name for step in steps if step.model == model for name in step.inputs.values()}
        for step in reversed(steps):
            if wanted.intersection(step.outputs.values()):
                wanted.update(step.inputs.values())
                if (config := catalog.configs.get(step.model)) and config.decoupled:
                    return step.model
    return None


def _seconds_left(growths: Iterable[Growth]) -> float:
    rates = [((one.to_bytes - one.from_bytes) / one.seconds, one.free_bytes) for one in growths if one.seconds > 0]
    rate, free = sum(rate for rate, _ in rates), rates[0][1] if rates else None
    return free / rate if rate > 0 and free is not None else float("inf")


def _time(seconds: float) -> str:
    unit, length = next(((unit, length) for unit, least, length in _SPANS_S if seconds >= least), ("seconds", 1))
    return f"{max(2, seconds / length):,.0f} {unit}"


def explain(group: Group, facts: Facts) -> Finding | None:
    growths: tuple[Growth, ...] = group.variant[1]
    first, model, left_s = growths[0], group.model, _seconds_left(growths)
    before, now = (sum(getattr(one, end) for one in growths) for end in ("from_bytes", "to_bytes"))
    grown = f"from {words.size(before)} to {words.size(now)} over {group.count:,.0f} requests"
    kept, cause = next(filter(None, (one.kept for one in growths)), None), "unknown"
    is_slowing = first.kind != "waiting" and all(one.is_slowing for one in growths)
    if first.kind == "waiting":
        producer, cause = _streams_into(model, facts.catalog), "backlog"
        summary = f"{first.queued:,} requests with about {words.size(now)} wait for {model}"
        summary += f", up {grown}" * bool(first.requests) + f". {producer or 'What sends them'} outruns it."
        advice = (
            f"Make {model} quicker, or have {producer} send less at a time. Triton does not hold a stream back."
            if producer
            else f"Make {model} quicker, or bound its queue with max_queue_size in its default_queue_policy."
        )
    else:
        summary = f"The {'shared memory' if first.kind == 'shared' else 'memory'} of {model} has grown {grown}"
        summary += f", or {words.size((now - before) / group.count)} each, and "
        summary += "is slowing, as a cache does when it fills." if is_slowing else "has not levelled off."
        advice = (
            f"Look for what {model} adds to on each request, such as a list, or a cache with no bound."
            if first.model
            else "It is in Triton or in a compiled backend. An arena that meets ever new shapes can do that, and so "
            "can glibc's allocator: try tcmalloc or jemalloc in LD_PRELOAD."
        )
    if kept is not None:
        cause = "kept_outputs"
        summary += f" Its code keeps the outputs of its call to {kept.call} at {kept.line}."
        advice = (
            "Let go of that call's response, tensors and arrays when the request ends, or bound what holds them. "
            "A tensor that is kept holds its place in /dev/shm."
        )
    if left_s < float("inf") and not is_slowing:
        summary += f" At this rate {'/dev/shm' if first.kind == 'shared' else 'the memory'} is full in {_time(left_s)}."
    # A cache that fills looks like a leak at first, so a limit further off counts only as the growth lasts.
    soon_s = min(_WEEK_S, max(_HOUR_S, _FORESIGHT * max(one.seconds for one in growths)))
    severity: Severity = "info"
    if cause == "backlog" or (left_s < soon_s and not is_slowing):
        severity = "critical" if left_s < _HOUR_S and cause != "unknown" else "warning"
    path = (CitedLine(kept.line, kept.code),) if kept else ()
    return Finding(severity, summary, advice, cause=cause, path=path, line=kept.line if kept else None)
