"""A revision of a model is slower, copies more or fails more than the one before it.

It compares totals, so it has nothing to note in a single trace. Only what a model does itself is compared: time in its
BLS calls, and failures that began in one, are its callees'.
"""

from dataclasses import dataclass, field
from math import sqrt
from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group
from tensorhop_app.structs import api
from tensorhop_app.totals.histogram import Histogram

ENOUGH_SPANS = 30
_FACTOR = 1.5
_NOTICEABLE = {"time_ns": 500_000, "host_bytes": 64 * 2**10}
_FAILURES, _FAILURE_RISE, _DEVIATIONS = 5, 0.01, 3.5
_AFTER = {
    "version": "since version {version} was loaded",
    "source": "since its source was edited",
    "config": "since its config was edited",
    "shift": "with no load or edit to explain it",
}


@dataclass
class Profile:
    """What one revision did in its recorded spans."""

    spans: float = 0.0
    failures: float = 0.0
    time_ns: Histogram = field(default_factory=Histogram)
    host_bytes: Histogram = field(default_factory=Histogram)


class Worse(NamedTuple):
    measure: str
    before: float
    after: float


def worse(before: Profile, after: Profile) -> list[Worse]:
    found = [_risen(measure, getattr(before, measure), getattr(after, measure)) for measure in _NOTICEABLE]
    return [one for one in (*found, _fails_more(before, after)) if one]


def _risen(measure: str, before: Histogram, after: Histogram) -> Worse | None:
    """The middle halves of the two must not overlap, or requests of mixed sizes would do it by chance."""
    if min(before.count, after.count) < ENOUGH_SPANS:
        return None
    old, new = before.quantile(0.5) or 0, after.quantile(0.5) or 0
    apart = (after.quantile(0.25) or 0) > (before.quantile(0.75) or 0)
    return Worse(measure, old, new) if apart and new >= max(_FACTOR * old, old + _NOTICEABLE[measure]) else None


def _fails_more(before: Profile, after: Profile) -> Worse | None:
    if min(before.spans, after.spans) < ENOUGH_SPANS or after.failures < _FAILURES:
        return None
    # It may have failed as often before, for the errors of its calls. Only spans that went well have a time.
    if before.time_ns.count / before.spans <= after.time_ns.count / after.spans + _FAILURE_RISE / 2:
        return None
    old, new = before.failures / before.spans, after.failures / after.spans
    both = (before.failures + after.failures) / (before.spans + after.spans)
    deviation = sqrt(both * (1 - both) * (1 / before.spans + 1 / after.spans))
    return (
        Worse("error_share", old, new)
        if new >= max(2 * old, old + _FAILURE_RISE, old + _DEVIATIONS * deviation)
        else None
    )


def explain(group: Group, facts: Facts) -> Finding | None:
    found: api.Regression = group.variant[1]
    before, after = found.before, found.after
    what = {
        "time_ns": f"takes {units.duration(after)} a request in its own work, up from {units.duration(before)}",
        "host_bytes": f"copies {units.size(after)} a request to and from the host, up from {units.size(before)}",
        "error_share": f"fails {units.percent(after)} of its requests, up from {units.percent(before)}",
    }[found.measure]
    if found.previous_version != found.version:
        what += f" in version {found.previous_version}"
    servers = words.few(found.sources)
    when = units.moment(found.since)
    cause = _AFTER.get(found.change, "since it was loaded").format(version=found.version)
    summary = (
        f"{group.model}{f' version {found.version}' * bool(found.version)} {what}, on {servers}, {cause} ({when})."
    )
    if found.change == "shift":
        advice = "Look for what else changed then: its inputs, its batch sizes, or other work on that machine."
        return Finding("info", summary, advice)
    return Finding("warning", summary, "Compare requests from before and after the change, or roll it back.")
