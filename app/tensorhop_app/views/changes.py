"""Loads, new versions and edits, from the servers' records of what they began to run."""

from collections.abc import Collection, Iterator, Sequence

from tensorhop_app.history.protocol import MAX_LOADS_READ
from tensorhop_app.structs import api
from tensorhop_app.structs.loads import Load, what_changed
from tensorhop_app.views.window import Window

MAX_CHANGES = 500
# A rollout takes its time from one server to the next.
_ONE_CHANGE_S = 600
_ROLLOUT_S = 3600
_FOUND_TOGETHER_S = 60


def with_predecessors(loads: Sequence[Load]) -> Iterator[tuple[Load | None, Load]]:
    """Each after the load that it follows on its server. A new pod's follows the revision that is being rolled over."""
    on_server: dict[tuple[str, str], Load] = {}
    latest: dict[str, Load] = {}
    began: dict[tuple[object, ...], tuple[int, Load | None]] = {}
    for load in _without_repeats(loads):
        at_s, source, model, version, config, code, _, shift_s = load
        first_s, replaced = began.setdefault((model, version, config, code, shift_s), (at_s, latest.get(model)))
        before = on_server.get((source, model)) or (replaced if at_s - first_s < _ROLLOUT_S else None)
        yield None if before is not None and _were_found_together(before, load) else before, load
        on_server[source, model] = latest[model] = load


def _without_repeats(loads: Sequence[Load]) -> Iterator[Load]:
    """A service that restarts sees again each version that has been running all along, in any order."""
    last: dict[tuple[str, str, str], Load] = {}
    for load in sorted(loads, key=in_order):
        key = (load.source, load.model, load.version)
        if key not in last or what_changed(last[key], load) != "seen":
            last[key] = load
            yield load


def _were_found_together(before: Load, load: Load) -> bool:
    """Nobody knows which of the two versions was loaded first."""
    both_seen = before.event == load.event == "seen"
    return both_seen and before.version != load.version and load.at_s - before.at_s < _FOUND_TOGETHER_S


def in_order(load: Load) -> tuple[int, int, str]:
    """Of versions that are loaded together, the lower is the earlier."""
    return load.at_s, len(load.version), load.version


def list_changes(window: Window, of_models: Collection[str] | None) -> tuple[list[api.ModelChange], int | None]:
    """The oldest first; and if the window has more loads than are read, the time from which the list is whole."""
    since_s, until_s = window.between
    loads = window.history.loads(window.origin, None if of_models is None else sorted(of_models), until_s)
    models = {load.model for load in loads if load.at_s >= since_s}
    changes: list[api.ModelChange] = []
    latest: dict[tuple[object, ...], tuple[int, api.ModelChange]] = {}
    for before, load in with_predecessors([load for load in loads if load.model in models]):
        at_s, source, name, version, config, code, _, shift_s = load
        if at_s < since_s or window.version not in (None, version):
            continue
        kind = what_changed(before, load)
        alike = (name, version, config, code, shift_s, kind)
        last_s, change = latest.get(alike, (0, None))
        if change is None or at_s - last_s > _ONE_CHANGE_S or (before is not None and source in change.sources):
            previous = before.version if before and kind == "version" else None
            changes.append(change := api.ModelChange(at_s, kind, name, version, previous, []))
        change.sources.append(source)
        latest[alike] = (at_s, change)
    return changes, loads[0].at_s + 1 if len(loads) >= MAX_LOADS_READ and loads[0].at_s >= since_s else None
