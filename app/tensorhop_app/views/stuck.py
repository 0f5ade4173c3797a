"""The requests that are stuck, or that were in a window that has ended."""

from collections.abc import Iterator
from functools import cache

from tensorhop_app.rules import stuck_request
from tensorhop_app.rules.base import Detailed, Group
from tensorhop_app.structs.tap import OpenRequest
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.views.window import Window

_STREAMS_FOR_A_PACE = 20


def stuck_groups(window: Window) -> Iterator[Group]:
    """Those that are stuck now, and were already at the window's end; and those that were stuck during it."""
    ago_ns = max(0, window.now_ns - window.until_ns)
    models = {request.model for tap in window.taps_on for request in tap.open}
    quiet = list(window.totals.rows(keys.Quiet)) if ago_ns else []
    models |= {key.model for key, _, _ in quiet}

    @cache
    def known(kind: type[keys.HistogramKey]) -> dict[str, Histogram]:
        # A short window may hold none of a slow model's requests.
        return window.ever(kind, models).histograms(kind)

    def longest_ns(request: OpenRequest) -> int:
        if request.state == "streaming":
            histogram = known(keys.LongestGap).get(request.model)
            histogram = histogram if histogram and histogram.count >= _STREAMS_FOR_A_PACE else None
        else:
            histogram = known(keys.FirstResponse).get(request.model) or known(keys.ComputeTime).get(request.model)
        return (histogram.quantile(0.99) if histogram else None) or 0

    found = set()
    for group in stuck_request.groups_of(window.taps_on, longest_ns):
        if (group.median("cost_ns") or 0) > ago_ns:
            found.add((group.model, group.variant[0][0]))
            yield group
    for key, count, total_ns in sorted(quiet, key=lambda row: -row[0].bucket):
        request = OpenRequest("", key.model, "streaming" if key.state in ("streaming", "idle") else "running", 0, 0)
        kind = "streaming" if key.state == "idle" and longest_ns(request) else key.state
        if (key.model, kind) not in found and total_ns / count >= stuck_request.FACTOR * longest_ns(request):
            found.add((key.model, kind))
            group = Group(key.model, None, None, Detailed((kind,), (None, (), 0, None, False)), 1)
            group.measures["cost_ns"].add(key.bucket, 1, total_ns / count)
            yield group
