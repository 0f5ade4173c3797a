"""The one sentence above the findings. It is green only if tensorhop looked, and all is well."""

from tensorhop_app import units
from tensorhop_app.rules import words
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ROUND_TRIPS
from tensorhop_app.totals import keys
from tensorhop_app.views.accounts import accounts_of
from tensorhop_app.views.problems import problems_in
from tensorhop_app.views.saturation import headroom_of, is_saturated
from tensorhop_app.views.window import Window, lacks_findings

_LEADING = ("silent_server", "failed_load")
_NO_PROBLEM = "No problem was found"


def verdict_of(window: Window, findings: list[api.Finding], healthy: api.Healthy) -> api.Verdict:
    problems = problems_in(window)
    verdict = _verdict(window, findings, healthy, problems)
    # Without a GPU there are no copies to miss.
    unseen = (problem for problem in problems if problem.hides and problem.cause != "no_gpu")
    verdict.unseen = [f"{problem.title}." for problem in unseen if problem.title not in verdict.text]
    if verdict.level == "ok" and any(problem.severity != "info" for problem in problems):
        verdict.level = "info"
    if lacks_findings(window.shed):
        verdict.level = "info" if verdict.level in ("ok", "empty") else verdict.level
        verdict.text = f"Some findings had no room in the totals, and may be missing. {verdict.text}"
    return verdict


def _verdict(
    window: Window, findings: list[api.Finding], healthy: api.Healthy, problems: list[api.Problem]
) -> api.Verdict:
    resolved = {finding.rule for finding in findings if finding.state != "active"}
    blames_a_step = any(finding.rule == "non_finite" for finding in findings)
    findings = [finding for finding in findings if finding.state == "active"]
    if grave := [finding for finding in findings if finding.severity != "info"]:
        return api.Verdict(
            grave[0].severity, _start_with([findings[0], *(one for one in grave if one is not findings[0])])
        )
    failed = {model: errors for model, (_, errors) in window.requests.items() if errors}
    failing = [finding for finding in findings if finding.rule == "failing_requests"]
    # Counts are exact, but a trace can be late or lost, and without the tap a refused request has none.
    if failed and not failing and not resolved & {"failing_requests", "crashed"}:
        model = max(failed, key=lambda model: failed[model])
        requests = window.requests[model][0]
        text = f"{failed[model]:,.0f} of {requests:,.0f} requests to {model} failed; no trace shows why yet."
        return api.Verdict("warning", text)
    silent = "".join(f"{problem.title}. " for problem in problems if problem.cause in _LEADING)
    if not healthy.time and not findings:
        return api.Verdict("empty", f"{silent}{_nothing(window)}")
    time = "".join(f"; {units.percent(row.share)} of the models' time is in {row.model}" for row in healthy.time[:1])
    lead = "Some requests were cancelled, or failed and were handled. " if failing else ""
    blind = window.gpu_seen and any(ROUND_TRIPS in problem.hides for problem in problems)
    accounts = accounts_of(window)
    headrooms = (headroom_of(accounts, name) for name in accounts.pipelines)
    full = [one.text for one in headrooms if is_saturated(one) or (one.text and not one.bottleneck)]
    lead += f"{full[0]} " if full else ""
    growing = [finding.model for finding in findings if finding.rule == "memory_growth"]
    lead += f"The memory of {words.few(growing)} is still growing. " if growing else ""
    doubts = _doubts_about_answers(window, findings, blames_a_step)
    lead += doubts
    level = "info" if findings or blind or full or doubts else "ok"
    stopped = "host_round_trip" in resolved
    copies = "The host round trips that mattered have stopped" if stopped else _copies(window, findings, healthy, blind)
    if lead and copies == _NO_PROBLEM:
        copies = "Nothing else was found"
    return api.Verdict(level, f"{silent}{lead}{copies}{time}.")


def _doubts_about_answers(window: Window, findings: list[api.Finding], blames_a_step: bool) -> str:
    """These may be meant, so they are no warning. But they are not health either."""
    doubts = [one.summary for one in findings if (one.rule, one.cause) == ("output_mismatch", "rows")][:1]
    faulty = {key.model for key, count, _ in window.totals.rows(keys.Answers) if count and key.values == "faulty"}
    if faulty and not blames_a_step:
        doubts.append(
            f"Answers of {words.few(sorted(faulty))} have NaN or infinity that no step was seen to cause, so look at "
            "what the clients send."
        )
    return "".join(f"{doubt} " for doubt in doubts)


def _nothing(window: Window) -> str:
    if window.has_requests:
        return "Requests ran, but none has been recorded."
    if window.is_everything:
        return "No requests yet."
    return f"No requests{f' to version {window.version}' if window.version else ''} in this window."


def _start_with(problems: list[api.Finding]) -> str:
    worst = problems[0]
    lead = "1 problem, in" if len(problems) == 1 else f"{len(problems)} problems; start with"
    if worst.rule in ("queueing", "oversubscribed"):
        gain = (
            f": a fix gives about {words.rate(worst.predicted_rate)} requests a second" if worst.predicted_rate else ""
        )
        return f"{lead} {worst.model}, which is the bottleneck{gain}."
    if worst.saving_ns:
        amount = f"{'up to' if worst.saving_is_upper_bound else 'about'} {units.duration(worst.saving_ns)}"
        return f"{lead} {worst.model}, where a fix saves {amount} a request."
    symptom = {
        "crashed": ", whose process has died",
        "non_finite": ", which gives NaN or infinity",
        "memory_growth": ", whose memory grows",
        "stuck_request": ", where a request is stuck",
        "failed_load": ", which failed to load",
        "slow_python": ", whose own code is slow",
        "regression": ", which has got worse",
        "failing_requests": ", where requests fail",
    }
    return f"{lead} {worst.model}{symptom.get(worst.rule, '')}."


def _copies(window: Window, findings: list[api.Finding], healthy: api.Healthy, blind: bool) -> str:
    possible = sum(finding.rule == "possible_round_trip" for finding in findings)
    if possible:
        return f"{possible} possible host round trip{'s' * (possible > 1)} could be neither shown nor ruled out"
    if blind:
        return "Host round trips cannot be ruled out"
    if any(window.totals.rows(keys.RoundTrips)):
        return "The only host round trips are small, or a library's own"
    if healthy.on_gpu:
        names = list(dict.fromkeys(row.tensor for row in healthy.on_gpu))
        return f"No host round trips: {', '.join(names[:3])}{' and more' if names[3:] else ''} stayed on the GPU"
    if any(window.totals.rows(keys.Copies)):
        return "No host round trips"
    return "No tensor was seen on a GPU" if window.gpu_seen else _NO_PROBLEM
