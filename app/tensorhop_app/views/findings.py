"""The rules' findings in a window, ranked, with a verdict and with what is going well."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable

from tensorhop_app.model import api
from tensorhop_app.rules import EXPLAINED_BY, RULES, edits
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group
from tensorhop_app.rules.identity import identity
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Total
from tensorhop_app.views.stuck import stuck_groups
from tensorhop_app.views.verdict import verdict_of
from tensorhop_app.views.window import Window, number

SEVERITIES = ("critical", "warning", "info")
_LISTED = 12

# The model, rule, tensor, line and fault: what makes occurrences one finding.
_Fault = tuple[str, str, str | None, str | None, Hashable]


def findings_view(window: Window) -> api.Findings:
    findings = list_findings(window)
    healthy = _healthy(window)
    return api.Findings(
        sampled=window.sampled,
        verdict=verdict_of(window, findings, healthy),
        findings=findings,
        healthy=healthy,
    )


def list_findings(window: Window) -> list[api.Finding]:
    facts = _facts(window)
    groups = _groups(window, facts)
    groups.update({(one.model, "stuck_request", None, None, one.variant[0]): one for one in stuck_groups(window)})
    facts.faults.update(groups)
    findings = []
    alike: Counter[str] = Counter()
    for (model, rule, tensor, line, _), group in sorted(groups.items(), key=lambda item: _position(item[1])):
        finding = RULES[rule].explain(group, facts)
        if finding is not None:
            name = identity(rule, group, facts.catalog.code)
            alike[name] += 1
            key = hashlib.sha1(f"{name}{alike[name]}".encode(), usedforsecurity=False).hexdigest()[:12]
            found = window.history.examples(window.sources, keys.Occurrences(model, rule, tensor, line, group.variant))
            findings.append(_finding(key, rule, group, finding, found))
    found_in = {(finding.model, finding.rule) for finding in findings}
    findings = [f for f in findings if not any((f.model, cause) in found_in for cause in EXPLAINED_BY.get(f.rule, ()))]
    rank = list(RULES).index
    return sorted(findings, key=lambda f: (SEVERITIES.index(f.severity), -(f.saving_ns or 0), rank(f.rule), f.id))


def _position(group: Group) -> list[tuple[int, str]]:
    """Findings that look alike are told apart by their order in the file."""
    fault = group.variant.fault if isinstance(group.variant, Detailed) else ()
    return [(len(line), line) for line in (group.line, *fault) if isinstance(line, str)]


def _groups(window: Window, facts: Facts) -> dict[_Fault, Group]:
    groups: dict[_Fault, Group] = {}
    commonest: dict[_Fault, float] = defaultdict(float)
    weighted: dict[_Fault, float] = defaultdict(float)
    for noted, count, total in window.totals.rows(keys.Occurrences):
        model, variant = noted.model, noted.variant
        if isinstance(variant, str):  # past the model's limit on variants, so it cannot be explained
            continue
        key = (model, noted.rule, noted.tensor, noted.line, variant.fault if isinstance(variant, Detailed) else variant)
        group = groups.get(key)
        if group is None:
            group = groups[key] = Group(model, noted.tensor, noted.line, variant)
        if noted.measure is not None:
            group.measures[noted.measure].add(noted.bucket, count, total)
            continue
        if max(count, total) > commonest[key]:
            group.variant, commonest[key] = variant, max(count, total)
        group.count += max(count, total)
        group.seen += total
        weighted[key] += count
        requests = facts.latency[model].count or window.requests.get(model, (0, None))[0]
        group.share = min(1.0, weighted[key] / requests) if weighted[key] and requests else None
    return groups


def _facts(window: Window) -> Facts:
    totals = window.totals
    latency = totals.histograms(keys.Latency)
    batching = {model for model, config in window.catalog.configs.items() if config.dynamic_batching}
    shapes: dict[str, dict[str, dict[keys.Shape, float]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(float)))
    for key, count, _ in totals.rows(keys.Tensors) if batching else ():
        if key.role == "input" and key.model in batching:
            shapes[key.model][key.tensor][key.shape] += count
    return Facts(
        window.catalog,
        latency,
        window.mean_queue_ns,
        {
            key.model: count / latency[key.model].count
            for key, count, _ in totals.rows(keys.Batches)
            if key.size == 1 and latency[key.model].count
        },
        shapes,
        window.requests,
        totals.histograms(keys.QueueTime),
    )


def _finding(key: str, rule: str, group: Group, finding: Finding, examples: list[str]) -> api.Finding:
    saving_ns = group.median("saving_ns") if finding.saving_basis else None
    count, share = finding.counted or (group.count, group.share)
    return api.Finding(
        id=key,
        rule=rule,
        severity=finding.severity,
        cause=finding.cause,
        certainty=finding.certainty,
        model=group.model,
        tensor=group.tensor,
        line=group.line,
        path=[api.PathStep(step.line, step.code) for step in finding.path],
        summary=finding.summary,
        count=number(count),
        share=share,
        cost_ns=group.median("cost_ns"),
        advice=finding.advice,
        fix=finding.advice and "\n\n".join(filter(None, (finding.advice, edits.as_text(finding.edits)))),
        edits=[api.Edit(edit.file, edit.line, edit.before, edit.after) for edit in finding.edits],
        saving_ns=saving_ns,
        saving_is_upper_bound=finding.saving_is_upper_bound and saving_ns is not None,
        saving_basis=finding.saving_basis if saving_ns is not None else None,
        examples=examples,
    )


def _healthy(window: Window) -> api.Healthy:
    arrivals: dict[tuple[str, str], Total] = defaultdict(Total)
    on_host = {(trip.model, trip.tensor) for trip, _, _ in window.totals.rows(keys.RoundTrips)}
    for key, count, size in window.totals.rows(keys.Tensors):
        if key.role in ("input", "call_output"):
            arrivals[key.model, key.tensor].add(count, size)
            if key.device == "cpu":
                on_host.add((key.model, key.tensor))
    on_gpu = [
        api.TensorOnGpu(model, name, round(arrived.sum / arrived.count))
        for (model, name), arrived in arrivals.items()
        if arrived.count and (model, name) not in on_host
    ]
    own = [(key.model, count, total) for key, count, total in window.totals.rows(keys.OwnTime) if count and total > 0]
    whole = sum(total for _, _, total in own)
    return api.Healthy(
        on_gpu=sorted(on_gpu, key=lambda row: (-row.bytes, row.model, row.tensor))[:_LISTED],
        time=[
            api.OwnTime(model=model, own_ns=round(total / count), share=total / whole)
            for model, count, total in sorted(own, key=lambda row: -row[2])[:_LISTED]
        ],
    )
