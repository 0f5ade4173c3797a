"""Results for a terminal or a CI log."""

import textwrap
from collections.abc import Callable, Iterable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensorhop.cli.public import printable
from tensorhop_app.cli.budget import LIMITS
from tensorhop_app.cli.check_result import CheckResult
from tensorhop_app.export.reports import wording
from tensorhop_app.model import api, units

_STYLES = {"passed": "green", "broken": "bold red", "unverified": "yellow", "no_traffic": "yellow"}
_LOG_WIDTH = 200


def print_check(result: CheckResult, findings: list[api.Finding]) -> None:
    limits = {limit.key: limit for limit in LIMITS}
    rows: list[list[str | Text]] = []
    for check in result.checks:
        limit = limits[check.budget]
        amounts = [limit.show(check.value), limit.show(check.limit)]
        state = Text(check.state, _STYLES[check.state])
        rows.append([check.model, units.count(check.requests), limit.label, *amounts, state])
    _table(["Model", "Requests", "For each request", "Mean", "Limit", "Result"], rows)
    _findings("Findings", [finding for finding in findings if finding.severity != "info"], with_fix=True)
    _questions(findings)
    _console().print(Text(printable(_check_verdict(result)), _STYLES[result.result]), soft_wrap=True)


def print_comparison(comparison: api.Comparison) -> None:
    rows: list[list[str | Text]] = []
    for model in comparison.models:
        before, after = model.before, model.after
        name = model.model
        for label, pick, show in _MEASURES:
            sides = [pick(side) if side else None for side in (before, after)]
            shown = [show(value) if side else "no traffic" for side, value in zip((before, after), sides, strict=True)]
            rows.append([name, label, *shown, "" if label == "requests" else _change(*sides, show=show)])
            name = ""
    _table(["Model", "Measure", "Before", "After", "Change"], rows)
    # A possible round trip was never shown to be a fault, so it is neither fixed nor new.
    kinds = {
        "fixed": wording.certain(comparison.fixed),
        "new": wording.certain(comparison.new),
        "remaining": wording.certain(comparison.remaining),
    }
    for kind, findings in kinds.items():
        _findings(kind.capitalize(), findings, with_fix=kind == "new")
    _questions([*comparison.new, *comparison.remaining])
    print("Findings: " + ", ".join(f"{len(findings)} {kind}" for kind, findings in kinds.items()) + ".")


_Show = Callable[[float | None], str]
_MEASURES: list[tuple[str, Callable[[api.SummaryRow], float | None], _Show]] = [
    ("requests", lambda row: row.requests, units.count),
    ("latency p50", lambda row: row.latency_ns.p50 if row.latency_ns else None, units.duration),
    ("latency p95", lambda row: row.latency_ns.p95 if row.latency_ns else None, units.duration),
    ("round trips a request", lambda row: row.round_trips, units.number),
    ("host bytes a request", lambda row: row.host_bytes, units.size),
    ("copy time a request", lambda row: row.copy_ns, units.duration),
]


def _change(before: float | None, after: float | None, *, show: _Show) -> str:
    if before is None or after is None:
        return ""
    if show(before) == show(after):
        return "none"
    sign, difference = "+" if after > before else "-", abs(after - before)
    share = f" ({sign}{units.percent(difference / before)})" if before else ""
    return f"{sign}{show(difference)}{share}"


def _check_verdict(result: CheckResult) -> str:
    sentences = []
    checks = result.checks
    if broken := sum(check.state == "broken" for check in checks):
        sentences.append(f"Failed: {broken} of {len(checks)} limits broken.")
    if result.without_traffic:
        seen = ", ".join(result.with_traffic) or "none"
        sentences.append(f"No traffic for {', '.join(result.without_traffic)}; models that clients called: {seen}.")
    elif not checks:
        sentences.append("No traffic was seen, so nothing was checked.")
    if unverified := sum(check.state == "unverified" for check in checks):
        sentences.append(
            f"Not verified: {unverified} of {len(checks)} limits are on values that were not measured; "
            "`tensorhop doctor` says why."
        )
    return " ".join(sentences) or f"Passed: {len(checks)} of {len(checks)} limits kept."


def _findings(title: str, findings: list[api.Finding], with_fix: bool) -> None:
    if not findings:
        return
    print(f"{title}:")
    for finding in findings:
        question = f"{wording.QUESTION} " if wording.is_possible(finding) else ""
        lead = f"{finding.severity} {finding.rule} in {finding.model}"
        print(printable(f"  {lead}: {question}{finding.summary}"))
        if with_fix and (details := "\n".join(_details(finding))):
            print(textwrap.indent(printable(details), " " * 6))
    print()


def _questions(findings: list[api.Finding]) -> None:
    _findings("Possible round trips, not counted", list(filter(wording.is_possible, findings)), with_fix=True)


def _details(finding: api.Finding) -> Iterator[str]:
    """The findings of an older service have no path and no certainty."""
    width = max((len(step.line) for step in finding.path), default=0)
    for step in finding.path:
        yield f"  {step.line:{width}}  {step.code or '(source not available)'}"
    if certainty := finding.certainty:
        yield f"{certainty.capitalize()}. {wording.CERTAINTIES.get(certainty, '')}"
    if finding.saving_ns:
        yield f"The fix saves {wording.saving(finding)} a request."
    if finding.fix:
        yield finding.fix


def _table(headings: list[str], rows: Iterable[list[str | Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        # As Text, so that brackets in a model's name are not read as markup.
        table.add_row(*(cell if isinstance(cell, Text) else Text(printable(cell)) for cell in row))
    if table.row_count:
        _console().print(table, "")


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console
