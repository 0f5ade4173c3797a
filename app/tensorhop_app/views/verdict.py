"""The one sentence above the findings. It is green only if tensorhop looked, and all is well."""

from tensorhop_app.model import api, units
from tensorhop_app.rules import words
from tensorhop_app.totals import keys
from tensorhop_app.views.window import Window


def verdict_of(window: Window, findings: list[api.Finding], healthy: api.Healthy) -> api.Verdict:
    verdict = _verdict(window, findings, healthy)
    if window.lacks_findings:
        verdict.level = "info" if verdict.level in ("ok", "empty") else verdict.level
        verdict.text = f"Some findings had no room in the totals, and may be missing. {verdict.text}"
    return verdict


def _verdict(window: Window, findings: list[api.Finding], healthy: api.Healthy) -> api.Verdict:
    unseen = _unseen(window)
    resolved = {finding.rule for finding in findings if finding.state != "active"}
    findings = [finding for finding in findings if finding.state == "active"]
    problems = [finding for finding in findings if finding.severity != "info"]
    if problems:
        return api.Verdict(problems[0].severity, _start_with(problems), unseen)
    failed = {model: errors for model, (_, errors) in window.requests.items() if errors}
    failing = [finding for finding in findings if finding.rule == "failing_requests"]
    # Counts are exact, but a trace can be late or lost, and without the tap a refused request has none.
    if failed and not failing and "failing_requests" not in resolved:
        model = max(failed, key=lambda model: failed[model])
        requests = window.requests[model][0]
        text = f"{failed[model]:,.0f} of {requests:,.0f} requests to {model} failed; no trace shows why yet."
        return api.Verdict("warning", text, unseen)
    if not healthy.time and not findings:
        return api.Verdict("empty", f"{_silent(window)}{_nothing(window)}", unseen)
    time = "".join(f"; {units.percent(row.share)} of the models' time is in {row.model}" for row in healthy.time[:1])
    lead = "Some requests were cancelled, or failed and were handled. " if failing else ""
    silent = _silent(window)
    level = "info" if findings or silent else "ok"
    stopped = "host_round_trip" in resolved
    copies = "The host round trips that mattered have stopped" if stopped else _copies(window, findings, healthy)
    return api.Verdict(level, f"{silent}{lead}{copies}{time}.", unseen)


def _nothing(window: Window) -> str:
    if any(count for count, _ in window.requests.values()):
        return "Requests ran, but none has been recorded."
    if window.is_everything:
        return "No requests yet."
    return f"No requests{f' to version {window.version}' if window.version else ''} in this window."


def _start_with(problems: list[api.Finding]) -> str:
    worst = problems[0]
    lead = "1 problem, in" if len(problems) == 1 else f"{len(problems)} problems; start with"
    if worst.saving_ns:
        amount = f"{'up to' if worst.saving_is_upper_bound else 'about'} {words.duration(worst.saving_ns)}"
        return f"{lead} {worst.model}, where a fix saves {amount} a request."
    symptom = {
        "stuck_request": ", where a request is stuck",
        "regression": ", which has got worse",
        "failing_requests": ", where requests fail",
    }
    return f"{lead} {worst.model}{symptom.get(worst.rule, '')}."


def _copies(window: Window, findings: list[api.Finding], healthy: api.Healthy) -> str:
    possible = sum(finding.rule == "possible_round_trip" for finding in findings)
    if possible:
        return f"{possible} possible host round trip{'s' * (possible > 1)} could be neither shown nor ruled out"
    if any(window.totals.rows(keys.RoundTrips)):
        return "The only host round trips are small, or a library's own"
    if healthy.on_gpu:
        names = list(dict.fromkeys(row.tensor for row in healthy.on_gpu))
        return f"No host round trips: {', '.join(names[:3])}{' and more' if names[3:] else ''} stayed on the GPU"
    return "No host round trips" if any(window.totals.rows(keys.Copies)) else "No tensor was seen on a GPU"


def _silent(window: Window) -> str:
    """A server that is frozen or was killed says nothing, nor does a model that did not load."""
    if window.until_ns < window.now_ns:
        return ""
    since_ns = window.since_ns or 0
    taps = [(source.name, source.tap) for source in window.sources if source.tap and source.tap.heard_ns >= since_ns]
    names = [name for name, tap in taps if tap.state(window.now_ns) == "silent"]
    for source in window.sources:
        states = {state.state(window.now_ns) for state in source.processes.values()} - {"unloaded"}
        if source.tap is None and states == {"silent"} and source.last_ns >= since_ns:
            names.append(source.name)
    failed = sorted({model for source in window.sources if source.snapshot for model in source.snapshot.failed})
    silent = f"{_few(names)} stopped reporting without shutting down. " if names else ""
    return silent + (f"{_few(failed)} failed to load. " if failed else "")


def _unseen(window: Window) -> list[str]:
    unseen = []
    reporting = [source for source in window.sources if source.is_tapped is not None]
    untapped = [source.name for source in reporting if not source.is_tapped]
    if untapped:
        where = f" on {_few(untapped)}" if len(untapped) < len(reporting) else ""
        unseen.append(f"Without the tap{where}, stuck requests, refusals and other backends are not seen.")
    unprobed = {
        state.process.model
        for source in reporting
        for state in source.processes.values()
        if state.process.kind == "GPU" and state.process.probe.state == "off" and not state.unloaded
    }
    if unprobed:
        unseen.append(f"The probe is off in {_few(sorted(unprobed))}, so copies that the code makes are not seen.")
    dropped = sum(spans for _, spans, _ in window.totals.rows(keys.Dropped))
    if dropped:
        unseen.append(f"{dropped:,.0f} spans were dropped; the status page says why.")
    return unseen


def _few(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
