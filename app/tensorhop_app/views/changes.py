"""Loads, new versions and edits, from the servers' records of what they began to run."""

from collections.abc import Iterator, Sequence

from tensorhop_app.model import api
from tensorhop_app.model.loads import Load, what_changed
from tensorhop_app.views.window import Window

MAX_CHANGES = 500
# A rollout takes its time from one server to the next.
_ONE_CHANGE_S = 600
_ROLLOUT_S = 3600


def with_predecessors(loads: Sequence[Load]) -> Iterator[tuple[Load | None, Load]]:
    """Each after the load that it follows on its server. A new pod's follows the revision that is being rolled over."""
    on_server: dict[tuple[str, str], Load] = {}
    latest: dict[str, Load] = {}
    began: dict[tuple[str, str], tuple[int, Load | None]] = {}
    for load in sorted(loads, key=in_order):
        first_s, replaced = began.setdefault((load.model, load.revision), (load.at_s, latest.get(load.model)))
        own = on_server.get((load.source, load.model))
        yield own or (replaced if load.at_s - first_s < _ROLLOUT_S else None), load
        on_server[load.source, load.model] = latest[load.model] = load


def in_order(load: Load) -> tuple[int, int, str]:
    """Of versions that are loaded together, the lower is the earlier."""
    return load.at_s, len(load.version), load.version


def list_changes(window: Window, model: str | None) -> list[api.ModelChange]:
    """The oldest first."""
    since_s, until_s = window.between
    changes: list[api.ModelChange] = []
    alike: dict[tuple[str, str, str], tuple[int, api.ModelChange]] = {}
    for before, load in with_predecessors(window.history.loads(window.origin, [model] if model else None, until_s)):
        kind = what_changed(before, load)
        # A service that restarts sees again what has been running all along.
        known = kind == "seen" and before is not None and before.source == load.source
        if known or load.at_s < since_s or window.version not in (None, load.version):
            continue
        last_s, change = alike.get((load.model, load.revision, kind), (0, None))
        if change is None or load.at_s - last_s > _ONE_CHANGE_S or load.source in change.sources:
            previous = before.version if before and kind == "version" else None
            changes.append(change := api.ModelChange(load.at_s, kind, load.model, load.version, previous, []))
        change.sources.append(load.source)
        alike[load.model, load.revision, kind] = (load.at_s, change)
    return changes
