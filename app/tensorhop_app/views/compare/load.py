"""Whether the two sides had the same load, and were different traffic at all."""

from tensorhop_app import units
from tensorhop_app.structs import api
from tensorhop_app.views.compare.side import Side

_MORE_CLIENTS, _MORE_RATE, _MORE_ROOM, _LEAST_USE, _LEAST_OVERLAP = 1.3, 1.15, 1.25, 0.5, 0.1


def other_load(entry: str, old: Side, new: Side) -> str | None:
    """Says so where one side's requests only waited less, since fewer came to a server that can do no more."""
    before, after = old.entries.get(entry), new.entries.get(entry)
    if not (before and after and before.rate and after.rate and before.in_flight and after.in_flight):
        return None
    light, heavy = sorted((before, after), key=lambda row: row.in_flight or 0)
    if (heavy.in_flight or 0) < _MORE_CLIENTS * (light.in_flight or 0) or heavy.bottleneck is None:
        return None
    light_rate, heavy_rate, allowed = light.rate or 0, heavy.rate or 0, heavy.bottleneck.max_rate
    has_more_room = light_rate * _MORE_RATE > heavy_rate
    if (limit := light.bottleneck) is not None:
        is_another = (limit.model, limit.limit) != (heavy.bottleneck.model, heavy.bottleneck.limit)
        has_more_room = limit.max_rate > _MORE_ROOM * allowed or (is_another and has_more_room)
    if has_more_room or heavy_rate < _LEAST_USE * allowed or light_rate >= _MORE_RATE * allowed:
        return None
    return (
        f"the load differs: {units.number(before.in_flight)} requests were under way at {units.number(before.rate)} a "
        f"second, and then {units.number(after.in_flight)} at {units.number(after.rate)}"
    )


def overlap(before: api.Summary, after: api.Summary) -> str | None:
    one, other = before.extent, after.extent
    if one is None or other is None or set(one.servers).isdisjoint(other.servers):
        return None
    if one.version and other.version and one.version != other.version:
        return None
    shared_s = min(one.until, other.until) - max(one.since, other.since)
    if shared_s > 0 and (before.models, one.servers) == (after.models, other.servers):
        return "Both sides are the same traffic."
    shorter_s = min(side.until - side.since for side in (one, other))
    # A window is made of whole seconds, so two that follow each other can have one in common.
    if shared_s > max(1, _LEAST_OVERLAP * shorter_s):
        return f"The two sides overlap for {units.period(shared_s)}, and share the requests of that time."
    return None
