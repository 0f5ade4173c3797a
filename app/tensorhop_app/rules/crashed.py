"""A stub has died. Triton goes on giving it clients' requests, and fails each after a second."""

import os
import signal
from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.failures import dead_instance, failures_in
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import failing_requests
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.structs.wire import CitedLine

concerns = failing_requests.concerns

_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


def observe(trace: Trace) -> Iterator[Occurrence]:
    for failure in failures_in(trace):
        if dead_instance(failure.message):
            callees = (node for node in trace.nodes if node.model == failure.failed)
            yield Occurrence(failure.node if failure.node.model == failure.failed else next(callees, failure.node))


def _how(status: int | None) -> str:
    if status is None:
        return "ended"
    if not os.WIFSIGNALED(status):
        return f"exited with status {os.WEXITSTATUS(status)}"
    number = os.WTERMSIG(status)
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    return f"died of {name}" + ", as when memory runs out," * (number == signal.SIGKILL)


def explain(group: Group, facts: Facts) -> Finding | None:
    model, deaths = group.model, facts.deaths.get(group.model)
    seen = group.seen + sum(refused.seen for refused in failing_requests.refused_for_a_death(facts, model))
    failed = f" {seen:,.0f} request{'s have' if seen != 1 else ' has'} failed for that." * bool(seen)
    advice = (
        "Triton does not start a stub again. Restart tritonserver, or with --model-control-mode=explicit unload "
        f"{model} and load it again. Before Triton 26.04, /v2/health/ready stays at 200, so have your probe send a "
        "request."
    )
    if not deaths:
        return Finding("critical", f"A stub of {model} was dead or did not answer.{failed}", advice)
    source, death, first = min(deaths, key=lambda one: one[1].at_ns)
    when = units.moment(death.at_ns // 10**9, "seconds")
    at = f" at {death.line.line}" if death.line else ""
    summary = (
        f"The process of {death.instance} on {source} (pid {death.pid}) is dead: it {_how(death.status)}{at} by {when}."
    )
    if first is not None:
        request = f"request {first.request_id}" if first.request_id else f"the request with the trace {first.trace_id}"
        is_own = death.line is not None or (death.status is not None and os.WTERMSIG(death.status) not in _FROM_OUTSIDE)
        summary += f" It was serving {request}." if is_own else f" The first to fail was {request}."
    if len(deaths) > 1:
        summary += f" {len(deaths)} instances are dead."
    path = (CitedLine(death.line.line, death.line.code),) if death.line else ()
    return Finding("critical", summary + failed, advice, path=path, line=death.line.line if death.line else None)
