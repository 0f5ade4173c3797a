"""The requests that are stuck now."""

from collections.abc import Iterator
from functools import cache

from tensorhop_app.rules import stuck_request
from tensorhop_app.rules.base import Group
from tensorhop_app.structs.tap import OpenRequest
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.views.window import Window


def stuck_groups(window: Window) -> Iterator[Group]:
    """A window that has ended cannot know what was open then."""
    if window.until_ns < window.now_ns:
        return iter(())
    sources = [source for source in window.sources if source.tap and source.tap.state(window.now_ns) == "on"]
    models = {request.model for source in sources if source.tap for request in source.tap.open}

    @cache
    def known(kind: type[keys.HistogramKey]) -> dict[str, Histogram]:
        # A short window may hold none of a slow model's requests.
        return window.ever(kind, models).histograms(kind)

    def longest_ns(request: OpenRequest) -> int:
        if request.state == "streaming":
            histogram = known(keys.LongestGap).get(request.model)
        else:
            histogram = known(keys.FirstResponse).get(request.model) or known(keys.ComputeTime).get(request.model)
        return (histogram.quantile(0.99) if histogram else None) or 0

    return stuck_request.groups_of([source.tap for source in sources if source.tap], longest_ns)
