"""Results for a terminal or a CI log."""

from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tensorhop_app.cli import results
from tensorhop_app.cli.check_result import CheckResult
from tensorhop_app.export.reports import literal, wording
from tensorhop_app.structs import api

_STYLES = {
    **dict.fromkeys(["passed", "better"], "green"),
    **dict.fromkeys(["broken", "worse"], "bold red"),
    **dict.fromkeys(["unverified", "no_traffic", "mixed", "unknown"], "yellow"),
}
_LOG_WIDTH = 200


def print_check(result: CheckResult, findings: list[api.Finding], file: TextIO | None = None) -> None:
    console = _console(file)
    _table(console, results.CHECK_HEADINGS, results.check_rows(result))
    _findings(console, "Findings", [finding for finding in findings if finding.severity != "info"], with_fix=True)
    _questions(console, findings)
    for note in results.check_notes(result):
        _say(console, note)
    _say(console, results.check_verdict(result), result.result)


def print_comparison(comparison: api.Comparison) -> None:
    console = _console(None)
    _table(console, results.COMPARISON_HEADINGS, results.comparison_rows(comparison))
    for outcome, findings in results.findings_by_outcome(comparison).items():
        _findings(console, outcome.capitalize(), findings, with_fix=outcome == "new")
    _questions(console, [*comparison.new, *comparison.remaining])
    _say(console, comparison.verdict.text, comparison.verdict.level)
    for sentence in comparison.verdict.unseen:
        _say(console, sentence)
    _say(console, results.findings_tally(comparison))


def _findings(console: Console, title: str, findings: list[api.Finding], with_fix: bool) -> None:
    if not findings:
        return
    _say(console, f"{title}:")
    for finding in findings:
        _say(console, f"  {wording.grade(finding)} {finding.rule} in {finding.model}: {wording.statement(finding)}")
        for line in wording.details(finding) if with_fix else ():
            _say(console, f"      {line}".rstrip())
    console.line()


def _questions(console: Console, findings: list[api.Finding]) -> None:
    _findings(console, wording.QUESTIONS, list(filter(wording.is_possible, findings)), with_fix=True)


def _say(console: Console, line: str, outcome: str = "") -> None:
    console.print(_text(line, outcome), soft_wrap=True)


def _text(line: str, outcome: str = "") -> Text:
    """As Text, so that brackets in a model's name are not read as markup."""
    return Text(literal.line(line), _STYLES.get(outcome, ""))


def _table(console: Console, headings: list[str], rows: list[list[str]]) -> None:
    """The last column holds an outcome."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for *cells, outcome in rows:
        table.add_row(*map(_text, cells), _text(outcome, outcome))
    if rows:
        console.print(table, "")


def _console(file: TextIO | None) -> Console:
    # In a notebook Rich would display the text in place of writing it.
    console = Console(file=file, highlight=False, force_jupyter=False, force_terminal=False if file else None)
    if not console.is_terminal:
        console.width = _LOG_WIDTH
    return console
