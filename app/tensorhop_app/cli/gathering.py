"""Reads from an input all that a report holds."""

import time
from collections.abc import Sequence

from tensorhop.common.wire import RELEASE
from tensorhop_app import units
from tensorhop_app.cli.inputs import Input
from tensorhop_app.structs import api
from tensorhop_app.structs.report import ErrorGroup, Report

_LISTED_TRACES = 1000
_MODELS_WITH_EXAMPLES = 20
_ERROR_GROUPS = 10


def gather(traffic: Input, missing: Sequence[api.Problem] = ()) -> Report:
    """`missing` is what the traffic is known to lack, beyond what it shows itself."""
    diagnosis, status, graph, until_s = traffic.findings(), traffic.status(), traffic.graph(), traffic.until_s()
    problems = [*missing, *status.problems]
    if missing and diagnosis.verdict.level == "ok":
        diagnosis.verdict.level = "info"
    errors, failed = _errors(traffic)
    return Report(
        input=traffic.name,
        written_at=units.moment(time.time()),
        version=RELEASE,
        sampled=diagnosis.sampled,
        verdict=diagnosis.verdict,
        findings=diagnosis.findings,
        healthy=diagnosis.healthy,
        caveats=[problem.text for problem in problems],
        summary=traffic.summary(),
        graph=graph,
        traces=_examples(traffic, diagnosis.findings, failed),
        since=units.moment(until_s - graph.seconds, "seconds"),
        until=units.moment(until_s, "seconds"),
        window_s=traffic.window_s,
        problems=problems,
        pipelines=traffic.pipelines().pipelines,
        errors=errors,
        open_requests=[request for tap in status.taps for request in tap.open],
    )


def fetch(traffic: Input, ids: list[str]) -> list[api.Trace]:
    return [trace for trace in map(traffic.trace, dict.fromkeys(ids)) if trace]


def _errors(traffic: Input) -> tuple[list[ErrorGroup], list[api.Trace]]:
    """The commonest messages, and a request with each."""
    alike: dict[tuple[str, str], list[api.TraceRow]] = {}
    for row in traffic.traces(_LISTED_TRACES, error=True):
        # Triton puts the request's id into its messages.
        message = (row.error or "").replace(f"[request id: {row.request_id or '<id_unknown>'}] ", "")
        alike.setdefault((row.model, message), []).append(row)
    commonest = sorted(alike.items(), key=lambda item: -len(item[1]))[:_ERROR_GROUPS]
    groups = [ErrorGroup(model, message, len(rows), rows[0].id) for (model, message), rows in commonest]
    return groups, fetch(traffic, [group.example for group in groups])


def _examples(traffic: Input, findings: list[api.Finding], failed: list[api.Trace]) -> list[api.Trace]:
    """One request for each finding and each error, then one of median duration for each model that has none yet."""
    examples = {}
    for finding in findings:
        if trace := next(filter(None, map(traffic.trace, finding.examples)), None):
            examples[trace.id] = trace
    examples |= {trace.id: trace for trace in failed}
    shown = {trace.model for trace in examples.values()}
    others: dict[str, list[str]] = {}
    for row in sorted(traffic.traces(_LISTED_TRACES), key=lambda row: row.duration_ns):
        if row.model not in shown and not row.partial:
            others.setdefault(row.model, []).append(row.id)
    typical = [ids[len(ids) // 2] for ids in others.values()]
    return [*examples.values(), *fetch(traffic, typical[:_MODELS_WITH_EXAMPLES])]
