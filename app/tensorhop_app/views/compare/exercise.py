"""Whether a finding that is gone had the chance to show again."""

from tensorhop_app.rules import ABOUT_COPIES
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ERRORS, ROUND_TRIPS
from tensorhop_app.views.compare.load import other_load
from tensorhop_app.views.compare.side import Side

# A copy shows in a single request, while other rules wait for a pattern.
_ENOUGH_COPIES, _ENOUGH_OTHERS = 3, 10
_AS_MUCH_TRAFFIC = 0.8
_ABOUT_ERRORS = ("failing_requests", "stuck_request")
_ABOUT_LOAD, _AS_SLOW = ("queueing", "oversubscribed", "serial_batch", "unbatched_shapes"), 0.87
_SEEN_UNSAMPLED = (*_ABOUT_ERRORS, "slow_tail")


def was_exercised(finding: api.Finding, old: Side, new: Side) -> bool:
    of_copies = is_about_copies(finding)
    if of_copies and old.summary.gpu_seen and new.summary.gpu_seen is False:
        return False
    if is_newly_hidden(finding, new, old):
        return False
    if finding.rule == "stuck_request":
        return new.succeeded(finding.model) > 0
    if finding.rule == "failed_load":
        return True
    if finding.rule == "cold_start" or (
        finding.rule in _ABOUT_LOAD and any(other_load(entry, old, new) for entry in _entries(finding, old))
    ):
        return False
    before = old.models.get(finding.model)
    share = finding.share or min(1.0, finding.count / before.requests if before and finding.count else 1.0)
    seen, expected = finding.count, share * new.succeeded(finding.model)
    if finding.rule not in _SEEN_UNSAMPLED:
        seen, expected = seen * old.sample_rate(finding.model), expected * new.sample_rate(finding.model)
    enough = min(_ENOUGH_COPIES if of_copies else _ENOUGH_OTHERS, _AS_MUCH_TRAFFIC * seen)
    return expected > 0 and expected >= enough


def has_moved(finding: api.Finding, old: Side, new: Side) -> bool:
    """A wait that shows no more, although its clients wait as long and get no more, has only gone elsewhere."""

    def is_no_better(before: api.SummaryRow, after: api.SummaryRow | None) -> bool:
        if not (after and before.latency_ns and after.latency_ns and before.includes_queue and after.includes_queue):
            return False
        is_as_slow = (after.latency_ns.p50 or 0) > _AS_SLOW * (before.latency_ns.p50 or 0)
        return is_as_slow and _AS_SLOW * (after.rate or 0) <= (before.rate or 0)

    entries = _entries(finding, old) if finding.rule in _ABOUT_LOAD else []
    return bool(entries) and all(is_no_better(old.entries[entry], new.entries.get(entry)) for entry in entries)


def _entries(finding: api.Finding, side: Side) -> list[str]:
    return [entry for entry in side.entries if finding.model in side.reached(entry)]


def is_newly_hidden(finding: api.Finding, side: Side, seen_on: Side) -> bool:
    """Whether `side` was blind to it in a way that the side which showed it was not."""
    figure = ROUND_TRIPS if is_about_copies(finding) else ERRORS if finding.rule in _ABOUT_ERRORS else ""
    here, there = (
        {problem.cause for problem in one.summary.unseen if problem.touches(figure, [finding.model])}
        for one in (side, seen_on)
    )
    return bool(here - there - {"no_gpu"})


def is_about_copies(finding: api.Finding) -> bool:
    return finding.rule in ABOUT_COPIES
