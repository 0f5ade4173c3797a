"""Compares each revision that has run in a window with the one before it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import NamedTuple

from tensorhop_app.history.protocol import Origin
from tensorhop_app.rules.regression import ENOUGH_SPANS, Profile, Worse, worse
from tensorhop_app.structs import api
from tensorhop_app.structs.loads import Load, what_changed
from tensorhop_app.totals import keys
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.tiers import DAY_S, floor_to
from tensorhop_app.totals.totals import joined
from tensorhop_app.views.changes import in_order
from tensorhop_app.views.resolution import quiet_from
from tensorhop_app.views.window import Window

# After that, a revision is the new normal.
NEW_FOR_S = 7 * DAY_S
_TOGETHER_S = 60
_DRAINING_S = 30
# Each is one more read of the store.
_MAX_SERVER_SETS, _MAX_SERVERS_READ = 4, 8
_KINDS = (keys.Work, keys.HostBytes, keys.Failures)

_Profiles = dict[tuple[str, str], Profile]  # by model and revision


class Regressed(NamedTuple):
    model: str
    regression: api.Regression
    last_s: int
    resolved: bool
    revision: str


class _Pair(NamedTuple):
    before: Load
    after: Load
    began: Load  # the first since `before`, if this one has only kept that one's fault


def list_regressions(window: Window) -> list[Regressed]:
    since_s, until_s = window.between
    firsts = defaultdict(list)
    for load in sorted(window.history.first_loads(window.origin, until_s), key=in_order):
        firsts[load.model].append(load)
    changed = [model for model, own in firsts.items() if len(own) > 1 and own[-1].at_s >= since_s - NEW_FOR_S]
    if not changed:
        return []
    ran = {(key.model, key.revision) for key, _, _ in window.totals.rows(keys.Failures)}
    cuts_s = (max(0, floor_to(since_s - 2 * NEW_FOR_S, DAY_S)), until_s)
    profiles = _profiles(window, window.origin, cuts_s, changed)
    pairs = [
        pair
        for model in changed
        for pair in _pairs(firsts[model], profiles)
        if (model, pair.after.revision) in ran and pair.began.at_s >= since_s - NEW_FOR_S
    ]
    # Those that look worse on all servers together come first, and then the latest.
    pairs.sort(key=lambda pair: (not _worse(pair, profiles), -pair.after.at_s))
    suspects = [pair for n, pair in enumerate(pairs) if n < _MAX_SERVER_SETS or _worse(pair, profiles)]
    loads = defaultdict(list)
    for load in window.history.loads(window.origin, {pair.after.model for pair in suspects}, until_s) if pairs else ():
        loads[load.model].append(load)
    by_servers = defaultdict(list)
    for pair in suspects:
        by_servers[_ran_both(pair, loads[pair.after.model])].append(pair)
    found: dict[tuple[str, str, int], Regressed] = {}
    for number, (servers, own) in enumerate(by_servers.items()):
        apart = 0 < len(servers) < len(window.sources) and number < _MAX_SERVER_SETS
        origin, models = Origin(servers[:_MAX_SERVERS_READ]), {pair.after.model for pair in own}
        same_servers = _profiles(window, origin, cuts_s, models) if apart else profiles
        for pair in own:
            for one in _judged(window, pair, loads[pair.after.model], bool(servers), same_servers, profiles):
                # Of revisions that carry one fault, the latest says whether it is still there.
                key = (one.model, one.regression.measure, one.regression.since)
                found[key] = max(one, found.get(key, one), key=lambda some: (not some.resolved, some.last_s))
    return _reopened(window, list(found.values()))


def _reopened(window: Window, found: list[Regressed]) -> list[Regressed]:
    """A later load need not have replaced a version, so what still has requests is not resolved."""

    @cache
    def run_since(since_s: int | None) -> set[tuple[str, str]]:
        cuts_s, choice = (since_s or 0, window.between.until_s), Choice((keys.Failures,))
        parts = window.history.series(window.origin, cuts_s, choice) if since_s else []
        return {(key.model, key.revision) for part in parts for key in part.keys if isinstance(key, keys.Failures)}

    def still_runs(one: Regressed) -> bool:
        return (one.model, one.revision) in run_since(quiet_from(window, one.last_s + _DRAINING_S))

    now_s = window.until_s - 1
    return [one._replace(resolved=False, last_s=now_s) if one.resolved and still_runs(one) else one for one in found]


def _profiles(window: Window, origin: Origin, cuts_s: tuple[int, int], models: Collection[str]) -> _Profiles:
    profiles: _Profiles = defaultdict(Profile)
    if origin == window.origin and window.is_everything:
        rows = [row for kind in _KINDS for row in window.totals.rows(kind)]
    else:
        part = joined(window.history.series(origin, cuts_s, Choice(_KINDS, frozenset(models))))
        rows = list(zip(part.keys, part.counts[0].tolist(), part.sums[0].tolist(), strict=True))  # type: ignore[arg-type]
    for key, count, total in rows:
        if isinstance(key, keys.Failures):
            profile = profiles[key.model, key.revision]
            profile.spans, profile.failures = profile.spans + count, profile.failures + total
        elif isinstance(key, keys.Work):
            profiles[key.model, key.revision].time_ns.add(key.bucket, count, total)
        elif isinstance(key, keys.HostBytes):
            profiles[key.model, key.revision].host_bytes.add(key.bucket, count, total)
    return profiles


def _worse(pair: _Pair, profiles: _Profiles) -> list[Worse]:
    return worse(profiles[pair.before.model, pair.before.revision], profiles[pair.after.model, pair.after.revision])


def _has_enough(load: Load, profiles: _Profiles) -> bool:
    return profiles[load.model, load.revision].spans >= ENOUGH_SPANS


def _pairs(firsts: list[Load], profiles: _Profiles) -> Iterator[_Pair]:
    """A revision that is as bad as a regression before it is held against the same good one."""
    usable = [load for load in firsts if _has_enough(load, profiles)]
    last: _Pair | None = None
    for load in usable:
        if load.shift_s:
            unshifted = load._replace(shift_s=0).revision
            yield from (_Pair(other, load, load) for other in usable if other.revision == unshifted)
        elif last is None:
            last = _Pair(load, load, load)
        else:
            kept = _Pair(last.before, load, last.began)
            inherits = _worse(last, profiles) and _worse(kept, profiles)
            fresh = _Pair(last.after, load, load)
            last = kept if inherits and not _worse(fresh, profiles) else fresh
            yield last


def _ran_both(pair: _Pair, loads: list[Load]) -> tuple[str, ...]:
    old, new = ({load.source for load in loads if load.revision == one.revision} for one in pair[:2])
    return tuple(sorted(old & new))


def _judged(
    window: Window, pair: _Pair, loads: list[Load], succeeded: bool, same_servers: _Profiles, everywhere: _Profiles
) -> Iterator[Regressed]:
    """Servers differ, so the same ones are compared where they have had enough requests."""
    before, after, began = pair
    # Replicas that began together with different configs have not changed.
    if not succeeded and before.version == after.version and after.at_s - before.at_s < _TOGETHER_S:
        return
    profiles = same_servers if _has_enough(before, same_servers) and _has_enough(after, same_servers) else everywhere
    servers = sorted({load.source for load in loads if load.revision == after.revision} or {after.source})
    ends_s = [_end_on(window, server, after, loads) for server in servers]
    spans = [round(profiles[load.model, load.revision].spans) for load in (before, after)]
    for measure, old, new in _worse(pair, profiles):
        change = what_changed(before, began._replace(event="shift" if began.shift_s else "load"))
        regression = api.Regression(
            measure, old, new, after.version, before.version, change, servers, began.at_s, spans[0], spans[1]
        )
        last_s = max(window.until_s - 1 if end_s is None else end_s for end_s in ends_s)
        is_over = None not in ends_s and _goes_on(window, after, loads, last_s)
        yield Regressed(after.model, regression, last_s, is_over, after.revision)


def _end_on(window: Window, server: str, revision: Load, loads: list[Load]) -> int | None:
    """When that server stopped running it, if it has."""
    own = [load for load in loads if load.source == server]
    latest_s = max((load.at_s for load in own if load.revision == revision.revision), default=revision.at_s)
    record = next((source for source in window.sources if source.name == server), None)
    # A service that restarts sees again whatever is still loaded, in any order.
    known = {revision.revision, *(load.revision for load in own if load.at_s <= latest_s)}
    later = (load for load in own if load.at_s > latest_s and load.revision != revision.revision)
    later_s = [load.at_s for load in later if load.event != "seen" or load.revision not in known]
    if record is None or (record.gone and not record.awaited):
        return min(later_s, default=record.last_ns // 10**9 if record else latest_s)
    # Triton can serve several versions at once.
    replaced = any(load.at_s > latest_s and load.version == revision.version for load in own)
    still_loaded = not replaced and any(
        (state.process.model, state.process.version, state.state(window.now_ns))
        == (revision.model, revision.version, "reporting")
        for state in record.processes.values()
    )
    return None if still_loaded else min(later_s, default=None)


def _goes_on(window: Window, revision: Load, loads: list[Load], last_s: int) -> bool:
    """Whether another revision is served somewhere. A fleet that was shut down has fixed nothing."""
    there = {source.name for source in window.sources if not source.gone or source.last_ns // 10**9 > last_s}
    return any(load.source in there and load.revision != revision.revision for load in loads)
