"""What the terminal, Markdown and the HTML report say in the same words."""

from collections.abc import Iterable

from tensorhop_app import units
from tensorhop_app.export.reports import literal
from tensorhop_app.structs import api
from tensorhop_app.structs.report import Report

# web/static/js/views/wording.js has the same sentences.
CERTAINTIES = {
    "observed": "The same data was seen to leave the GPU and return, or the step in between used no GPU.",
    "traced": "The model's source carries the downloaded value to the upload.",
    "possible": "A download came before an upload, and nothing shows or excludes a link. It is not counted.",
}
QUESTION = "Does this data come back to the GPU?"
QUESTIONS = "Possible round trips, not counted"
RESOLVED = "The model has gone on serving without it."


def is_resolved(finding: api.Finding) -> bool:
    return finding.state == "resolved"


def grade(finding: api.Finding) -> str:
    return "resolved" if is_resolved(finding) else finding.severity


def is_possible(finding: api.Finding) -> bool:
    return finding.rule == "possible_round_trip"


def certain(findings: Iterable[api.Finding]) -> list[api.Finding]:
    return [finding for finding in findings if not is_possible(finding)]


def saving(subject: api.Finding | api.RoundTrip) -> str:
    return f"{'up to' if subject.saving_is_upper_bound else 'about'} {units.duration(subject.saving_ns)}"


def statement(finding: api.Finding) -> str:
    if is_resolved(finding):
        return f"{RESOLVED} {finding.summary}"
    return f"{QUESTION} {finding.summary}" if is_possible(finding) else finding.summary


def details(finding: api.Finding) -> list[str]:
    """In lines. The findings of an older service have no path and no certainty."""
    if is_resolved(finding):
        return []
    width = max((len(step.line) for step in finding.path), default=0)
    lines = [f"  {step.line:{width}}  {step.code or '(source not available)'}" for step in finding.path]
    if certainty := finding.certainty:
        lines.append(f"{certainty.capitalize()}. {CERTAINTIES.get(certainty, '')}")
    if finding.saving_ns:
        lines.append(f"The fix saves {saving(finding)} a request.")
    return lines + (literal.lines(finding.fix, finding.model, finding.tensor) if finding.fix else [])


def error_rate(row: api.SummaryRow | api.Node) -> float | None:
    return min(1.0, row.errors / row.requests) if row.errors is not None and row.requests else None


def errors(row: api.SummaryRow | api.Node) -> str:
    return f"{units.count(row.errors)} ({units.percent(error_rate(row))})" if row.errors else units.count(row.errors)


def extent(report: Report) -> str:
    """How much traffic a report covers, and when."""
    asked = "the whole input" if report.window_s is None else f"a window of the last {units.period(report.window_s)}"
    when = f", from {report.since} to {report.until}" if report.since else ""
    count = "At most " * (report.summary.requests is None) + units.count(report.summary.most_requests)
    text = f"{count} requests in {units.period(report.graph.seconds)}{when}: {asked}."
    if report.summary.sampled:
        text += " Only some requests were traced, so figures other than counts of requests and calls are estimates."
    return text
