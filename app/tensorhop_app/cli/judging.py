"""Holds traffic against a budget. It passes only on traffic that it has seen and could judge."""

from collections.abc import Sequence

from tensorhop_app.cli.budget import LIMITS, Budget, Limit
from tensorhop_app.cli.check_result import Check, CheckResult
from tensorhop_app.cli.inputs import Input
from tensorhop_app.cli.readings import Observed
from tensorhop_app.export.reports import wording
from tensorhop_app.structs import api
from tensorhop_app.structs.api.summary import ModelWork
from tensorhop_app.views.compare.side import Side

# Means of weighted totals carry rounding errors, and a budget that is met exactly must pass.
_ROUNDING = 1e-9


def judge_input(
    budget: Budget, traffic: Input, only: list[str], missing: Sequence[api.Problem] = ()
) -> tuple[CheckResult, list[api.Finding]]:
    """With the findings to show: a failure's fixes, and the round trips that a limit on them could not count.

    `missing` is what the traffic is known to lack, beyond what it shows itself.
    """
    summary, findings = traffic.summary(), traffic.findings().findings
    result = judge(budget, summary.models, only, summary.all_models, findings, [*missing, *summary.unseen])
    limited = {check.model for check in result.checks if check.budget == "max_round_trips"}
    questions = list(filter(wording.is_possible, findings))
    reached = _with_callees(limited, traffic.graph().edges) if questions and limited else set()
    explained = result.result == "broken" or any(check.note and check.state != "passed" for check in result.checks)
    shown = wording.certain(findings) if explained else []
    if only and shown:
        judged = _with_callees(set(only), traffic.graph().edges)
        shown = [one for one in shown if judged & set(one.pipelines or [one.model])]
    return result, shown + [finding for finding in questions if finding.model in reached]


def judge(
    budget: Budget,
    rows: list[api.SummaryRow],
    only: list[str],
    all_models: Sequence[ModelWork] = (),
    findings: Sequence[api.Finding] = (),
    unseen: Sequence[api.Problem] = (),
) -> CheckResult:
    """Every model in `only`, or else every one in the budget, needs traffic."""
    side = Side(api.Summary(False, 0, rows, list(all_models), unseen=list(unseen)))
    busy = {model: _observed(row, side, findings) for model, row in side.entries.items()}
    checks = [
        _measure(seen, limit, budget.of(model)[limit.key], side.unseen(limit.figure, model))
        for model, seen in busy.items()
        if not only or model in only
        for limit in LIMITS
        if limit.key in budget.of(model)
    ]
    idle = [model for model in only or budget.models if model not in busy]
    states = {check.state for check in checks} | ({"no_traffic"} if idle or not checks else set())
    result = next((state for state in ("broken", "no_traffic", "unverified") if state in states), "passed")
    return CheckResult(result=result, checks=checks, without_traffic=idle, with_traffic=list(busy))


def _observed(row: api.SummaryRow, side: Side, findings: Sequence[api.Finding]) -> Observed:
    work = side.models.get(row.model)
    # An ensemble has no time of its own, and its requests wait in its steps' queues.
    queued = work and work.own_ns is not None and work.queue_ns is not None
    return Observed(
        row,
        any_stuck=any(finding.rule == "stuck_request" for finding in findings),
        total_queue_ns=(work.queue_ns or 0) * work.requests if work and queued else None,
    )


def _with_callees(models: set[str], edges: list[api.Edge]) -> set[str]:
    reached = set(models)
    while more := {edge.target for edge in edges if edge.source in reached} - reached:
        reached |= more
    return reached


def _measure(seen: Observed, limit: Limit, allowed: float, problems: list[api.Problem]) -> Check:
    value, note, slack, allows_for = limit.read(seen)
    problems = [problem for problem in problems if problem.cause != allows_for]
    most = allowed * (1 + _ROUNDING)
    if value is not None and value > most:
        state = "broken"
    elif value is None or value + slack > most or problems:
        state = "unverified"
        # A reading that lacks the tap says so in words of its own.
        told = [problem.text for problem in problems if not (problem.cause == "no_tap" and note and slack)]
        note = " ".join(filter(None, [note, *told])) or None
    else:
        state = "passed"
    causes = [problem.cause for problem in problems]
    return Check(seen.row.model, seen.row.requests, limit.key, allowed, value, state, note, causes)
