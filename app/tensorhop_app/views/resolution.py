"""Whether a finding has stopped although the traffic in which it occurred has gone on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tensorhop_app.totals import keys
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.tiers import LENGTHS_S, ceil_to
from tensorhop_app.totals.totals import joined
from tensorhop_app.views.window import Window

# Longer than a trace waits for its copies.
QUIET_S = 10
# At its old rate it would have been recorded so many more times. By chance, it is missed once in 20,000.
EXPECTED = 10
ENOUGH_REQUESTS = 20


class Seen(NamedTuple):
    model: str
    last_s: int
    traces: float  # that show it, in the window
    pipelines: Mapping[str, float] = {}  # those traces, by the model that their client called


def resolved(window: Window, findings: Sequence[Seen]) -> list[bool]:
    starts_s = [quiet_from(window, seen.last_s) for seen in findings]
    cuts_s = sorted({start_s for start_s in starts_s if start_s is not None})
    if not cuts_s:
        return [False] * len(findings)
    quiet = [seen for seen, start_s in zip(findings, starts_s, strict=True) if start_s is not None]
    models = frozenset(model for seen in quiet for model in (seen.model, *seen.pipelines))
    kinds = (keys.OwnTime, keys.Unrecorded, keys.Served, keys.Requests, keys.Outlines)
    choice = Choice(kinds, models, window.version)
    part = joined(window.history.series(window.origin, [*cuts_s, window.between.until_s], choice))
    from_each_cut = defaultdict(lambda: np.zeros(len(cuts_s)))  # type: ignore[var-annotated]
    failed = defaultdict(lambda: np.zeros(len(cuts_s)))  # type: ignore[var-annotated]
    for into, values in (from_each_cut, part.counts), (failed, part.sums):
        for key, since_cut in zip(part.keys, values[::-1].cumsum(axis=0)[::-1].T, strict=True):
            into[key] += since_cut
    requests, unrecorded = window.totals.by_model(keys.OwnTime), window.totals.by_model(keys.Unrecorded)
    outlined = window.totals.by_model(keys.Outlines)

    def was_tried_again(seen: Seen, cut: int) -> bool:
        """A shared model's fault may lie in what one pipeline sends it, so that other pipelines say nothing of it."""
        expected = 0.0
        for pipeline, traces in seen.pipelines.items():
            after = float(from_each_cut[keys.Outlines(pipeline)][cut])
            expected += traces * after / max(1.0, outlined[pipeline].count - after)
        return expected >= EXPECTED / 2 or not any(outlined[pipeline].count for pipeline in seen.pipelines)

    def has_stopped(seen: Seen, start_s: int) -> bool:
        model, cut = seen.model, cuts_s.index(start_s)
        after = float(from_each_cut[keys.OwnTime(model)][cut])
        recorded_after = after - float(from_each_cut[keys.Unrecorded(model)][cut])
        # A request that fails may stop short of the fault.
        counted = (keys.Served(model), keys.Requests(model))
        went_well = 1 - max(float(failed[key][cut] / max(1, from_each_cut[key][cut])) for key in counted)
        recorded = requests[model].count - unrecorded[model].count
        # Some faults show in every request and others only in those recorded, and the sample rate may have changed.
        chances = (after, requests[model].count), (recorded_after, recorded)
        is_tried = went_well * recorded_after >= ENOUGH_REQUESTS and was_tried_again(seen, cut)
        return is_tried and all(
            seen.traces * went_well * since >= EXPECTED * (whole - since) for since, whole in chances
        )

    return [at_s is not None and has_stopped(seen, at_s) for seen, at_s in zip(findings, starts_s, strict=True)]


def quiet_from(window: Window, last_s: int) -> int | None:
    """A round time soon after it, which many findings share."""
    quiet_s = window.until_s - 1 - last_s
    if quiet_s < QUIET_S or last_s < window.between.since_s:
        return None
    length_s = max(length_s for length_s in LENGTHS_S if length_s <= quiet_s / 4)
    start_s = ceil_to(last_s + 1, max(length_s, window.horizons.resolution_at(last_s)))
    return start_s if start_s < window.until_s else None
