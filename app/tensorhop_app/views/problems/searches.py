"""Why a search for requests may miss one that ran."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.rules.words import few
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ALL_FIGURES, problem
from tensorhop_app.structs.queries import Scope
from tensorhop_app.totals import keys
from tensorhop_app.views.problems import problems_in
from tensorhop_app.views.window import Window

# Besides those that leave requests out of every figure.
_LOSING_TRACES = ("dropped", "not_stored", "store_failed", "token")
# A request is counted as it begins, and its trace is dated by its end.
_COUNTED_EARLIER_S = 60


def search_problems(window: Window) -> Iterator[api.Problem]:
    for found in problems_in(window):
        if found.cause in _LOSING_TRACES or (found.cause != "shed" and len(found.hides) == len(ALL_FIGURES)):
            yield found
    since_s = 0 if window.recording else window.history.traces_since_ns() // 10**9
    if since_s and _has_requests_before(window, since_s - _COUNTED_EARLIER_S):
        when = units.moment(since_s)
        title = f"Of the requests before {when}, only some errors, slow ones and examples are still kept"
        yield problem("expired", "info", title, "--retention-hours and --max-store-mb set how many are")
    if refused := sorted({key.model for key, count, _ in window.totals.rows(keys.Refused) if count}):
        title = f"Triton refused requests to {few(refused)}, and may not have read their ids"
        detail = "It reads none for an unknown model or a body that it cannot parse"
        yield problem("unread_id", "info", title, detail, "Search by the model's name", models=refused)
    if window.sampled or (window.has_requests and not any(window.totals.rows(keys.OwnTime))):
        title = "Only a sample of this window's requests was recorded, so one may have run and not been kept"
        yield problem("sampled", "info", title, "TENSORHOP_SAMPLE=1 records all")


def _has_requests_before(window: Window, until_s: int) -> bool:
    if until_s <= window.since_s:
        return False
    scope = Scope(since=window.since_s, until=min(until_s, window.until_s), version=window.version)
    earlier = Window(window.history, window.sources, scope, window.now_ns, window.origin)
    # A window that holds no whole period grows.
    return earlier.until_s <= until_s and earlier.has_requests
