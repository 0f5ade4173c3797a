"""What is wrong with the servers' processes now."""

from collections.abc import Iterator

from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.rules import memory_growth
from tensorhop_app.rules.base import Group
from tensorhop_app.structs.machine import Death
from tensorhop_app.views.window import Window
from tensorhop_app.witnesses.health import FirstFailure


def _current(window: Window) -> list[SourceRecord]:
    return [source for source in window.sources if window.is_present and (window.recording or not source.has_ended)]


def deaths_by_model(window: Window) -> dict[str, list[tuple[str, Death, FirstFailure | None]]]:
    found: dict[str, list[tuple[str, Death, FirstFailure | None]]] = {}
    for source in _current(window):
        for death, first in source.health.deaths:
            found.setdefault(death.model, []).append((source.name, death, first))
    return found


def growth_groups(window: Window) -> Iterator[Group]:
    for source in _current(window):
        if source.health.growths and not source.gone:
            present = {"", *source.present_models()}
            growths = (one for one in source.health.growths if window.recording or one.model in present)
            yield from memory_growth.groups_of(growths, source.catalog)
