"""Results for a pull request."""

from tensorhop_app.cli import results
from tensorhop_app.cli.check_result import CheckResult
from tensorhop_app.export.reports import markdown, markup
from tensorhop_app.structs import api


def print_check(result: CheckResult, findings: list[api.Finding]) -> None:
    parts = [
        f"### tensorhop check: {result.result.replace('_', ' ')}",
        markup.prose(results.check_verdict(result)),
        markup.table(results.CHECK_HEADINGS, results.check_rows(result)),
        *map(markup.prose, results.check_notes(result)),
        *markdown.findings("Findings", [finding for finding in findings if finding.severity != "info"], with_fix=True),
        *markdown.questions(findings),
    ]
    print(markup.document(parts))


def print_comparison(comparison: api.Comparison) -> None:
    parts = [
        f"### tensorhop compare: {comparison.verdict.level}",
        markup.prose(" ".join([comparison.verdict.text, *comparison.verdict.unseen])),
        markup.table(results.COMPARISON_HEADINGS, results.comparison_rows(comparison)),
        results.findings_tally(comparison),
    ]
    for outcome, findings in results.findings_by_outcome(comparison).items():
        parts += markdown.findings(outcome.capitalize(), findings, with_fix=outcome == "new")
    print(markup.document([*parts, *markdown.questions([*comparison.new, *comparison.remaining])]))
