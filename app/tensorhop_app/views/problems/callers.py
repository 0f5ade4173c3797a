"""Without the tap, where it is not known who sent a request."""

from collections.abc import Iterator

from tensorhop_app.rules.words import few
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import problem
from tensorhop_app.totals import keys
from tensorhop_app.views.clients import UntappedClients
from tensorhop_app.views.window import Window

_TAP_SEES = "`tensorhop run` loads the tap, which sees every request's caller"


def problems(window: Window) -> Iterator[api.Problem]:
    if not window.counts.untapped_requests:
        return
    clients = UntappedClients(window)
    for source in window.sources:
        if (snapshot := source.snapshot) and snapshot.server and snapshot.state == "up" and snapshot.error:
            title = (
                f"Triton's statistics at {source.name} are not read, so ensembles and other backends are not counted"
            )
            steps = sorted(clients.possible_steps & source.catalog.instrumented)
            doubt = f"Requests to {few(steps)} may be an ensemble's, and not clients'" if steps else None
            yield problem("no_statistics", "info", title, snapshot.error, doubt, _TAP_SEES, models=steps)
    if callees := sorted(clients.possible_callees):
        title = f"BLS calls by {few(sorted(clients.unseen_callers))} are not seen"
        detail = (
            f"Requests to {few(callees)} may be such calls, and not clients'. Add the mixin, or use `tensorhop run`"
        )
        yield problem("unseen_caller", "info", title, detail, models=callees)
    if unjoined := sorted({key.model for key, _, _ in window.totals.rows(keys.Unmeasured) if key.cause == "unjoined"}):
        title = f"BLS calls to {few(unjoined)} are timed only as a whole"
        detail = "Their spans are in traces of their own, since a model among them might not take the trace's context"
        yield problem("unjoined", "info", title, detail, _TAP_SEES, models=unjoined)
