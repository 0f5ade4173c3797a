"""The rules' findings in a window, ranked, with a verdict and with what is going well."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from tensorhop_app.rules import RULES, edits, words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group
from tensorhop_app.rules.identity import identity
from tensorhop_app.totals.keys import OTHER, Key
from tensorhop_app.views.window import Json, Window, number

SEVERITIES = ("critical", "warning", "info")
_LISTED = 12


def findings_view(window: Window, examples: Callable[[Key], list[str]]) -> Json:
    findings = list_findings(window, examples)
    healthy = _healthy(window)
    return {
        "sampled": window.sampled,
        "verdict": _verdict(window, findings, healthy),
        "findings": findings,
        "healthy": healthy,
    }


def list_findings(window: Window, examples: Callable[[Key], list[str]]) -> list[Json]:
    facts = _facts(window)
    groups = _groups(window, facts)
    facts.faults.update(groups)
    findings = []
    alike: Counter[str] = Counter()
    for (model, rule, tensor, line, _), group in sorted(groups.items(), key=lambda item: _position(item[1])):
        finding = RULES[rule].explain(group, facts)
        if finding is not None:
            name = identity(rule, group, facts.catalog.code)
            alike[name] += 1
            key = hashlib.sha1(f"{name}{alike[name]}".encode(), usedforsecurity=False).hexdigest()[:12]
            found = examples(("finding", model, rule, tensor, line, group.variant))
            findings.append(_finding(key, rule, group, finding, found))
    rank = list(RULES).index
    return sorted(
        findings, key=lambda f: (SEVERITIES.index(f["severity"]), -(f["saving_ns"] or 0), rank(f["rule"]), f["id"])
    )


def _position(group: Group) -> list[tuple[int, str]]:
    """Findings that look alike are told apart by their order in the file."""
    fault = group.variant.fault if isinstance(group.variant, Detailed) else ()
    return [(len(line), line) for line in (group.line, *fault) if isinstance(line, str)]


def _groups(window: Window, facts: Facts) -> dict[Key, Group]:
    groups: dict[Key, Group] = {}
    commonest: dict[Key, float] = defaultdict(float)
    weighted: dict[Key, float] = defaultdict(float)
    for labels, count, total in window.totals.rows("finding"):
        model, _, tensor, line, variant, measure, bucket = labels
        if variant == OTHER:
            continue
        key = (*labels[:4], variant.fault if isinstance(variant, Detailed) else variant)
        group = groups.get(key)
        if group is None:
            group = groups[key] = Group(model, tensor, line, variant)
        if measure is not None:
            group.measures[measure].add(bucket, count, total)
            continue
        if max(count, total) > commonest[key]:
            group.variant, commonest[key] = variant, max(count, total)
        group.count += max(count, total)
        weighted[key] += count
        requests = facts.latency[model].count or window.requests.get(model, (0, None))[0]
        group.share = min(1.0, weighted[key] / requests) if weighted[key] and requests else None
    return groups


def _facts(window: Window) -> Facts:
    totals = window.totals
    latency = totals.histograms("latency")
    batching = {model for model, config in window.catalog.configs.items() if config.dynamic_batching}
    shapes: dict[str, dict[str, dict[Any, float]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(float)))
    for (model, role, name, _, shape, _), count, _ in totals.rows("tensor") if batching else ():
        if role == "input" and model in batching:
            shapes[model][name][shape] += count
    return Facts(
        window.catalog,
        latency,
        {model: total / count for (model,), count, total in totals.rows("triton_queue") if count},
        {m: count / latency[m].count for (m, size), count, _ in totals.rows("batch") if size == 1 and latency[m].count},
        shapes,
    )


def _finding(key: str, rule: str, group: Group, finding: Finding, examples: list[str]) -> Json:
    saving_ns = group.median("saving_ns") if finding.saving_basis else None
    return {
        "id": key,
        "rule": rule,
        "severity": finding.severity,
        "cause": finding.cause,
        "certainty": finding.certainty,
        "model": group.model,
        "tensor": group.tensor,
        "line": group.line,
        "path": [{"line": step.line, "code": step.code} for step in finding.path],
        "summary": finding.summary,
        "count": number(group.count),
        "share": group.share,
        "cost_ns": group.median("cost_ns"),
        "advice": finding.advice,
        "fix": finding.advice and "\n\n".join(filter(None, (finding.advice, edits.as_text(finding.edits)))),
        "edits": [edit._asdict() for edit in finding.edits],
        "saving_ns": saving_ns,
        "saving_is_upper_bound": finding.saving_is_upper_bound and saving_ns is not None,
        "saving_basis": finding.saving_basis if saving_ns is not None else None,
        "examples": examples,
    }


def _healthy(window: Window) -> Json:
    arrivals: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for (model, role, name, _, _, device), count, size in window.totals.rows("tensor"):
        if role in ("input", "call_output"):
            cell = arrivals[model, name]
            cell[0] += count
            cell[1] += size
            cell[2] += device == "cpu"
    downloaded = {(model, tensor) for (model, _, tensor, _, _), _, _ in window.totals.rows("trip")}
    on_gpu: list[Json] = [
        {"model": model, "tensor": name, "bytes": round(size / count)}
        for (model, name), (count, size, on_cpu) in arrivals.items()
        if count and not on_cpu and (model, name) not in downloaded
    ]
    own = [(model, count, total) for (model,), count, total in window.totals.rows("own") if count and total]
    whole = sum(total for _, _, total in own)
    return {
        "on_gpu": sorted(on_gpu, key=lambda row: (-row["bytes"], row["model"], row["tensor"]))[:_LISTED],
        "time": [
            {"model": model, "own_ns": round(total / count), "share": total / whole}
            for model, count, total in sorted(own, key=lambda row: -row[2])[:_LISTED]
        ],
    }


def _verdict(window: Window, findings: list[Json], healthy: Json) -> Json:
    problems = [finding for finding in findings if finding["severity"] != "info"]
    if problems:
        worst = problems[0]
        amount = f"{'up to' if worst['saving_is_upper_bound'] else 'about'} {words.duration(worst['saving_ns'] or 0)}"
        saving = f", where a fix saves {amount} a request" if worst["saving_ns"] else ""
        lead = "1 problem, in" if len(problems) == 1 else f"{len(problems)} problems; start with"
        return {"level": worst["severity"], "text": f"{lead} {worst['model']}{saving}."}
    if not healthy["time"] and not findings:
        served = any(count for count, _ in window.requests.values())
        return {"level": "empty", "text": "Requests ran, but none has been recorded." if served else "No requests yet."}
    possible = sum(finding["rule"] == "possible_round_trip" for finding in findings)
    if possible:
        copies = f"{possible} possible host round trip{'s' * (possible > 1)} could be neither shown nor ruled out"
    elif any(window.totals.rows("trip")):
        copies = "The only host round trips are small, or a library's own"
    elif healthy["on_gpu"]:
        names = list(dict.fromkeys(row["tensor"] for row in healthy["on_gpu"]))
        copies = f"No host round trips: {', '.join(names[:3])}{' and more' if names[3:] else ''} stayed on the GPU"
    else:
        copies = "No host round trips" if any(window.totals.rows("copy")) else "No tensor was seen on a GPU"
    time = "".join(f"; {row['share']:.0%} of the models' time is in {row['model']}" for row in healthy["time"][:1])
    return {"level": "info" if findings else "ok", "text": f"{copies}{time}."}
