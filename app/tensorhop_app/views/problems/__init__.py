"""The one answer to what was not seen in a window. The verdict, gates, comparisons, pages and reports all read it."""

from tensorhop_app.structs import api
from tensorhop_app.structs.api.findings import SEVERITIES
from tensorhop_app.views.problems import callers, copies, losses, witnesses
from tensorhop_app.views.window import Window


def problems_in(window: Window, refusing_batches: bool = False) -> list[api.Problem]:
    """The gravest first."""
    found = [*witnesses.problems(window, refusing_batches), *losses.problems(window), *copies.problems(window)]
    found += callers.problems(window)
    return sorted(found, key=lambda problem: SEVERITIES.index(problem.severity))
