"""Results for a terminal or a CI log."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensorhop.cli.terminal import printable
from tensorhop_app.cli.budget import LIMITS
from tensorhop_app.cli.reporters import units

_STYLES = {"passed": "green", "broken": "bold red", "unverified": "yellow", "no_traffic": "yellow"}
_LOG_WIDTH = 200


def print_check(result: dict[str, Any], findings: list[dict[str, Any]]) -> None:
    limits = {limit.key: limit for limit in LIMITS}
    rows = []
    for check in result["checks"]:
        limit = limits[check["budget"]]
        amounts = [limit.show(check["value"]), limit.show(check["limit"])]
        state = Text(check["state"], _STYLES[check["state"]])
        rows.append([check["model"], units.count(check["requests"]), limit.label, *amounts, state])
    _table(["Model", "Requests", "For each request", "Mean", "Limit", "Result"], rows)
    _findings("Findings", [finding for finding in findings if finding["severity"] != "info"], with_fix=True)
    _console().print(Text(printable(_check_verdict(result)), _STYLES[result["result"]]), soft_wrap=True)


def print_comparison(comparison: dict[str, Any]) -> None:
    rows = []
    for model in comparison["models"]:
        before, after = model["before"], model["after"]
        name = model["model"]
        for label, pick, show in _MEASURES:
            sides = [pick(side) if side else None for side in (before, after)]
            shown = [show(value) if side else "no traffic" for side, value in zip((before, after), sides, strict=True)]
            rows.append([name, label, *shown, "" if label == "requests" else _change(*sides, show=show)])
            name = ""
    _table(["Model", "Measure", "Before", "After", "Change"], rows)
    _findings("Fixed", comparison["fixed"], with_fix=False)
    _findings("New", comparison["new"], with_fix=True)
    _findings("Remaining", comparison["remaining"], with_fix=False)
    print("Findings: " + ", ".join(f"{len(comparison[kind])} {kind}" for kind in ("fixed", "new", "remaining")) + ".")


_Show = Callable[[float | None], str]
_MEASURES: list[tuple[str, Callable[[dict[str, Any]], float | None], _Show]] = [
    ("requests", lambda row: row["requests"], units.count),
    ("latency p50", lambda row: (row["latency_ns"] or {}).get("p50"), units.duration),
    ("latency p95", lambda row: (row["latency_ns"] or {}).get("p95"), units.duration),
    ("round trips a request", lambda row: row["round_trips"], units.count),
    ("host bytes a request", lambda row: row["host_bytes"], units.size),
    ("copy time a request", lambda row: row["copy_ns"], units.duration),
]


def _change(before: float | None, after: float | None, *, show: _Show) -> str:
    if before is None or after is None:
        return ""
    if show(before) == show(after):
        return "none"
    share = f" ({(after - before) / before:+.0%})" if before else ""
    return f"{'+' if after > before else '-'}{show(abs(after - before))}{share}"


def _check_verdict(result: dict[str, Any]) -> str:
    sentences = []
    checks = result["checks"]
    if broken := sum(check["state"] == "broken" for check in checks):
        sentences.append(f"Failed: {broken} of {len(checks)} limits broken.")
    if result["without_traffic"]:
        seen = ", ".join(result["with_traffic"]) or "none"
        sentences.append(f"No traffic for {', '.join(result['without_traffic'])}; models that clients called: {seen}.")
    elif not checks:
        sentences.append("No traffic was seen, so nothing was checked.")
    if unverified := sum(check["state"] == "unverified" for check in checks):
        sentences.append(
            f"Not verified: {unverified} of {len(checks)} limits are on values that were not measured; "
            "`tensorhop doctor` says why."
        )
    return " ".join(sentences) or f"Passed: {len(checks)} of {len(checks)} limits kept."


def _findings(title: str, findings: list[dict[str, Any]], with_fix: bool) -> None:
    if not findings:
        return
    print(f"{title}:")
    for finding in findings:
        print(printable(f"  {finding['severity']} {finding['rule']} in {finding['model']}: {finding['summary']}"))
        if with_fix and finding["fix"]:
            print(textwrap.indent(printable(finding["fix"]), " " * 6))
    print()


def _table(headings: list[str], rows: Iterable[list[Any]]) -> None:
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
