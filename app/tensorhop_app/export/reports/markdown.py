"""The report as Markdown, for a pull request."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.export.reports import markup, step_table, wording
from tensorhop_app.structs import api
from tensorhop_app.structs.report import Report

_HEADINGS = ["Model", "Requests", "Errors", "p50", "p99", "First response, p99", "Round trips", "Host bytes"]


def render(report: Report) -> str:
    errors = [
        [group.model, units.count(group.kept), group.message.strip().partition("\n")[0]] for group in report.errors
    ]
    still_open = [[each.model, each.state, units.duration(each.age_ns)] for each in report.open_requests]
    idle = [markup.code(node.model) for node in report.graph.nodes if not node.requests]
    columns = None if report.summary.gpu_seen else _HEADINGS.index("Round trips")
    current = [finding for finding in report.findings if not wording.is_resolved(finding)]
    return markup.document(
        [
            "### tensorhop report",
            *(f"> **{problem.severity.capitalize()}:** {markup.prose(problem.text)}" for problem in report.problems),
            markup.prose(report.verdict.text),
            markup.table(_HEADINGS[:columns], (_row(row)[:columns] for row in report.summary.models)),
            *(
                f"{markup.code(row.model)}: {markup.prose(row.headroom)}"
                for row in report.summary.models
                if row.headroom
            ),
            markup.table(["Model that was called", "Requests kept", "Error"], errors),
            markup.table(["Still open in", "State", "For"], still_open),
            f"No requests for {', '.join(idle)}." if idle else "",
            *findings("Findings", wording.certain(current), with_fix=True),
            *questions(current),
            *findings("Resolved", list(filter(wording.is_resolved, report.findings)), with_fix=False),
            *map(_steps, report.pipelines),
            markup.prose(f"{wording.extent(report)} Read from `{report.input}` by tensorhop {report.version}."),
        ]
    )


def findings(title: str, found: list[api.Finding], with_fix: bool) -> Iterator[str]:
    if found:
        yield f"#### {title}"
    for finding in found:
        kind = markup.prose(f"{wording.grade(finding)} {finding.rule}")
        yield f"**{kind}** in {markup.code(finding.model)}: {markup.prose(wording.statement(finding))}"
        if with_fix and (details := wording.details(finding)):
            yield markup.block(details)


def questions(found: list[api.Finding]) -> Iterator[str]:
    return findings(wording.QUESTIONS, list(filter(wording.is_possible, found)), with_fix=True)


def _steps(pipeline: api.Pipeline) -> str:
    rows = [
        [name, "; ".join(takes), "; ".join(gives), ": ".join(time), errors]
        for name, takes, gives, time, errors in step_table.step_rows(pipeline)
    ]
    return (
        f"#### The steps of {markup.code(pipeline.model)}\n\n{markup.table(step_table.HEADINGS, rows)}" if rows else ""
    )


def _row(row: api.SummaryRow) -> list[str]:
    latency, first = row.latency_ns, row.first_response_ns
    return [
        row.model,
        units.count(row.requests),
        wording.errors(row),
        units.duration(latency.p50 if latency else None),
        units.duration(latency.p99 if latency else None),
        units.duration(first.p99) if first else "",
        units.number(row.round_trips),
        units.size(row.host_bytes),
    ]
