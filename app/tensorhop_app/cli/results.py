"""What `check` and `compare` say, in cells and sentences that a terminal and Markdown share."""

from collections.abc import Callable
from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.cli.budget import LIMIT_BY_KEY
from tensorhop_app.cli.check_result import CheckResult
from tensorhop_app.export.reports import wording
from tensorhop_app.structs import api

CHECK_HEADINGS = ["Model", "Requests", "Measure", "Value", "Limit", "Result"]
COMPARISON_HEADINGS = ["Model", "Measure", "Before", "After", "Change", "Judged"]

_Show = Callable[[float | None], str]


class _Measure(NamedTuple):
    label: str
    pick: Callable[[api.SummaryRow], float | None]
    show: _Show
    change: str = ""  # its name in `Change.measure`


def _rank(kind: str, rank: str) -> Callable[[api.SummaryRow], float | None]:
    return lambda row: getattr(getattr(row, kind), rank, None)


_MEASURES = [
    _Measure("requests", lambda row: row.requests, units.count),
    _Measure("requests a second", lambda row: row.rate, units.number, "load"),
    _Measure("errors", wording.error_rate, units.percent, "errors"),
    _Measure("latency p50", _rank("latency_ns", "p50"), units.duration, "latency_p50"),
    _Measure("latency p95", _rank("latency_ns", "p95"), units.duration),
    _Measure("latency p99", _rank("latency_ns", "p99"), units.duration, "latency_p99"),
    _Measure("first response p50", _rank("first_response_ns", "p50"), units.duration, "first_response_p50"),
    _Measure("first response p99", _rank("first_response_ns", "p99"), units.duration, "first_response_p99"),
    _Measure("round trips a request", lambda row: row.round_trips, units.number),
    _Measure("host bytes a request", lambda row: row.host_bytes, units.size),
    _Measure("copy time a request", lambda row: row.copy_ns, units.duration),
]


def check_rows(result: CheckResult) -> list[list[str]]:
    rows = []
    for check in result.checks:
        limit = LIMIT_BY_KEY[check.budget]
        amounts = [limit.show(check.value), limit.show(check.limit)]
        rows.append([check.model, units.count(check.requests), limit.label, *amounts, check.state])
    return rows


def check_notes(result: CheckResult) -> list[str]:
    models: dict[str, dict[str, None]] = {}
    for check in result.checks:
        if check.note:
            models.setdefault(check.note, {})[check.model] = None
    return [f"Note on {', '.join(names)}: {note}" for note, names in models.items()]


def check_verdict(result: CheckResult) -> str:
    sentences = []
    checks = result.checks
    if broken := sum(check.state == "broken" for check in checks):
        sentences.append(f"Failed: {broken} of {len(checks)} limits broken.")
    if result.without_traffic:
        seen = ", ".join(result.with_traffic) or "none"
        sentences.append(f"No traffic for {', '.join(result.without_traffic)}; models that clients called: {seen}.")
    elif not checks:
        sentences.append("No traffic was seen, so nothing was checked.")
    if unverified := [check for check in checks if check.state == "unverified"]:
        why = "the notes above say" if all(check.note for check in unverified) else "`tensorhop doctor` says"
        sentences.append(
            f"Not verified: {len(unverified)} of {len(checks)} limits are on values not wholly seen; {why} why."
        )
    return " ".join(sentences) or f"Passed: {len(checks)} of {len(checks)} limits kept."


def comparison_rows(comparison: api.Comparison) -> list[list[str]]:
    rows = []
    for model in comparison.models:
        name, sides = model.model, (model.before, model.after)
        levels = {change.measure: change.level for change in model.changes}
        for label, pick, show, change in _MEASURES:
            values = [pick(side) if side else None for side in sides]
            if label.startswith(("first response", "requests a")) and values == [None, None]:
                continue
            shown = [show(value) if side else "no traffic" for side, value in zip(sides, values, strict=True)]
            difference = "" if label in ("requests", "errors") else _change(*values, show=show)
            rows.append([name, label, *shown, difference, levels.get(change, "")])
            name = ""
    return rows


def findings_by_outcome(comparison: api.Comparison) -> dict[str, list[api.Finding]]:
    """A possible round trip was never shown to be a fault, so it is neither fixed nor new."""
    outcomes = {"fixed": comparison.fixed, "new": comparison.new, "remaining": comparison.remaining}
    certain = {outcome: wording.certain(findings) for outcome, findings in outcomes.items()}
    untried = wording.certain(comparison.not_exercised)
    return certain | ({"not exercised": untried} if untried else {})


def findings_tally(comparison: api.Comparison) -> str:
    counts = (f"{len(findings)} {outcome}" for outcome, findings in findings_by_outcome(comparison).items())
    return f"Findings: {', '.join(counts)}."


def _change(before: float | None, after: float | None, *, show: _Show) -> str:
    if before is None or after is None:
        return ""
    if show(before) == show(after):
        return "none"
    sign, difference = "+" if after > before else "-", abs(after - before)
    share = f" ({sign}{units.percent(difference / before)})" if before else ""
    return f"{sign}{show(difference)}{share}"
