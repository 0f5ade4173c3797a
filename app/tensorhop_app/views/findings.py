"""The rules' findings in a window, ranked, with a verdict and with what is going well."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from tensorhop_app.history.sightings import EXAMPLES, combined
from tensorhop_app.rules import EXPLAINED_BY, RULES, edits, failing_requests
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group
from tensorhop_app.rules.identity import identity
from tensorhop_app.rules.ranking import place_of
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import Page, TraceFilter
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Total
from tensorhop_app.views.accounts import accounts_of
from tensorhop_app.views.clients import UntappedClients
from tensorhop_app.views.health import deaths_by_model, growth_groups
from tensorhop_app.views.paging import Place, paged
from tensorhop_app.views.profile import Profiles
from tensorhop_app.views.regressions import list_regressions
from tensorhop_app.views.resolution import Seen, resolved
from tensorhop_app.views.saturation import crowded, predicted_rate, serves_more_with_more_instances
from tensorhop_app.views.stuck import stuck_groups
from tensorhop_app.views.verdict import verdict_of
from tensorhop_app.views.window import Window, number

_LISTED = 12
_WHOLE = Page()
_unexplained: set[str] = set()

# The model, rule, tensor, line and fault: what makes occurrences one finding.
_Fault = tuple[str, str, str | None, str | None, Hashable]
# The keys under which they are counted, each with the traces that showed it.
_Members = dict[keys.Occurrences, float]


_ORDERS: dict[str, Callable[[api.Finding], Place]] = {
    "rank": lambda f: ((f.state != "active", *place_of(f)), f.id),
    "last_seen": lambda f: ((-(f.last_seen or 0),), f.id),
    "first_seen": lambda f: ((-(f.first_seen or 0),), f.id),
    "count": lambda f: ((-f.count,), f.id),
}


def findings_view(window: Window, page: Page = _WHOLE) -> api.Findings:
    findings = list_findings(window)
    healthy = _healthy(window)
    shown, following = paged(findings, page, _ORDERS)
    return api.Findings(
        sampled=window.sampled,
        verdict=verdict_of(window, findings, healthy),
        findings=shown,
        healthy=healthy,
        shed=window.shed,
        next=following,
    )


def list_findings(window: Window) -> list[api.Finding]:
    """By rank, with those that are resolved last."""
    facts = _facts(window)
    groups, members = _groups(window, facts)
    groups.update({(one.model, "stuck_request", None, None, one.variant[0]): one for one in stuck_groups(window)})
    groups.update({(one.model, "memory_growth", None, None, one.variant[0]): one for one in growth_groups(window)})
    for model in facts.deaths:
        groups.setdefault((model, "crashed", None, None, ()), Group(model, None, None, ()))
    groups.update({(one.model, "failed_load", None, None, ()): one for one in _failed_loads(window)})
    accounts = accounts_of(window)
    saturated = {(one.rule, one.group.model): one for one in crowded(accounts)}
    for (rule, model), one in saturated.items():
        # Its examples are the requests that waited, wherever that was.
        queued = [members.get((other, "queueing", None, None, ()), {}) for other in one.waits_at]
        fault = (model, rule, None, None, "saturated")
        groups[fault], members[fault] = one.group, {key: seen for some in queued for key, seen in some.items()}
    facts.faults.update(groups)
    states: dict[str, bool] = {}  # whether each is resolved, where its rule knows better than its sightings
    alike: Counter[str] = Counter()

    def explained(rule: str, group: Group) -> api.Finding | None:
        finding = _explain(rule, group, facts)
        if finding is None:
            return None
        name = identity(rule, group, facts.catalog.code)
        alike[name] += 1
        key = hashlib.sha1(f"{name}{alike[name]}".encode(), usedforsecurity=False).hexdigest()[:12]
        if (rule, group.model) in saturated:
            finding = finding._replace(is_resolved=saturated[rule, group.model].is_resolved)
        if finding.is_resolved is not None:
            states[key] = finding.is_resolved
        return _finding(key, rule, group, finding)

    in_order = sorted(groups.items(), key=lambda item: _position(item[1]))
    noted = [(found, members.get(fault, {})) for fault, group in in_order if (found := explained(fault[1], group))]
    _date(window, noted, _place(window, noted))
    for crash in (finding for finding, _ in noted if finding.rule == "crashed" and finding.model in facts.deaths):
        firsts = [first.trace_id for _, _, first in facts.deaths[crash.model] if first]
        crash.state, crash.examples = "active", firsts[:EXAMPLES] or crash.examples
    for dated, _ in noted:
        dated.state = {True: "resolved", False: "active", None: dated.state}[states.get(dated.id)]
        if held_up := saturated.get((dated.rule, dated.model)):
            dated.pipelines = sorted(held_up.pipelines)
        else:
            dated.predicted_rate = predicted_rate(accounts, dated)
    found_in = {(finding.model, finding.rule) for finding, _ in noted if finding.state == "active"}
    findings = [f for f, _ in noted if not any((f.model, cause) in found_in for cause in EXPLAINED_BY.get(f.rule, ()))]
    regressions = sorted(list_regressions(window), key=lambda one: one.regression.since)
    for later, (model, regression, last_s, is_resolved, _) in enumerate(regressions, -len(regressions)):
        # Instances that share the cores each take longer, and rolling them back would slow the clients.
        is_slower_by_config = (regression.measure, regression.change) == ("time_ns", "config")
        if is_slower_by_config and serves_more_with_more_instances(accounts, model):
            continue
        variant = Detailed((regression.measure, regression.version), regression)
        if finding := explained("regression", Group(model, None, None, variant, regression.spans_after)):
            finding.regression, finding.first_seen, finding.last_seen = regression, regression.since, last_s
            finding.state = "resolved" if is_resolved else "active"
            if regression.measure == "time_ns":
                finding.cost_ns = round(regression.after - regression.before)
            # Each takes a search, so only the latest have any.
            finding.examples = _examples_of(window, model, regression) if later >= -_LISTED else []
            findings.append(finding)
    dead = {model for model, rule in found_in if rule == "crashed"}
    return sorted((one for one in findings if not _follows_from_a_crash(one, dead, window)), key=_ORDERS["rank"])


def _follows_from_a_crash(finding: api.Finding, dead: set[str], window: Window) -> bool:
    """Triton takes a second to fail each request to a dead stub, which looks like a lack of instances."""
    if finding.regression is not None:
        return finding.model in dead and finding.regression.measure == "error_share"
    return bool(dead) and finding.rule == "queueing" and not dead.isdisjoint(window.reached_from(finding.model))


def _failed_loads(window: Window) -> Iterator[Group]:
    for source in window.sources if window.is_present else ():
        for model, reason in source.failed_loads().items() if not source.gone else ():
            yield Group(model, None, None, Detailed((), (reason, model in source.served_models())), 1)


def _explain(rule: str, group: Group, facts: Facts) -> Finding | None:
    """Stored totals can hold what another release noted, under a rule or in a form that this one lacks."""
    try:
        return RULES[rule].explain(group, facts) if rule in RULES else None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError):
        if rule not in _unexplained:
            _unexplained.add(rule)
            logging.getLogger(__name__).exception("What was noted for the rule %s cannot be explained.", rule)
        return None


def _date(window: Window, noted: list[tuple[api.Finding, _Members]], found_in: list[Counter[str]]) -> None:
    """Gives each its first and last sighting, its examples and its state."""
    groups = [key for _, members in noted for key in members]
    sightings = window.history.sightings(window.origin, groups, window.now_ns // 10**9)
    dated = []
    for (finding, members), pipelines in zip(noted, found_in, strict=True):
        if found := [sightings[key] for key in sorted(members, key=lambda key: -members[key]) if key in sightings]:
            finding.first_seen, finding.last_seen, _ = combined(found)
            finding.examples = [trace_id for _, trace_id in found[0].examples]
            dated.append((finding, Seen(finding.model, finding.last_seen, sum(members.values()), pipelines)))
    for (finding, _), has_stopped in zip(dated, resolved(window, [seen for _, seen in dated]), strict=True):
        finding.state = "resolved" if has_stopped else "active"


def _place(window: Window, noted: list[tuple[api.Finding, _Members]]) -> list[Counter[str]]:
    """Gives each the pipelines in whose requests it was noted, and returns how often it was in each."""
    pipelines: dict[keys.Occurrences, Counter[str]] = defaultdict(Counter)
    for key, count, _ in window.totals.rows(keys.FoundIn):
        pipelines[keys.Occurrences(key.model, key.rule, key.tensor, key.line, key.variant)][key.pipeline] += round(
            count
        )
    found_in = [sum((pipelines[key] for key in members), Counter[str]()) for _, members in noted]
    clients = UntappedClients(window)
    for (finding, _), entries in zip(noted, found_in, strict=True):
        is_failure = finding.rule == "failing_requests"
        finding.pipelines = sorted({name for entry in entries for name in clients.pipelines_of(entry, is_failure)})
    return found_in


def _examples_of(window: Window, model: str, regression: api.Regression) -> list[str]:
    wanted = TraceFilter(
        model=model,
        version=regression.version,
        error=regression.measure == "error_share",
        sources=None if window.recording else tuple(regression.sources[:100]),
        since_ns=(regression.since + 1) * 10**9,
        until_ns=window.until_s * 10**9,
        sort="oldest",
        limit=EXAMPLES,
    )
    return window.history.cite(wanted, window.origin.recording)


def _position(group: Group) -> list[tuple[int, str]]:
    """Findings that look alike are told apart by their order in the file."""
    fault = group.variant.fault if isinstance(group.variant, Detailed) else ()
    return [(len(line), line) for line in (group.line, *fault) if isinstance(line, str)]


def _groups(window: Window, facts: Facts) -> tuple[dict[_Fault, Group], dict[_Fault, _Members]]:
    members: dict[_Fault, _Members] = defaultdict(dict)
    groups: dict[_Fault, Group] = {}
    commonest: dict[_Fault, float] = defaultdict(float)
    weighted: dict[_Fault, float] = defaultdict(float)
    rows = list(window.totals.rows(keys.Occurrences))
    merged = failing_requests.same_causes(noted for noted, _, _ in rows)
    for noted, count, total in rows:
        model, variant = noted.model, noted.variant
        if isinstance(variant, str):  # past the model's limit on variants, so it cannot be explained
            continue
        line, fault = merged.get(noted) or (noted.line, variant.fault if isinstance(variant, Detailed) else variant)
        variant = Detailed(fault, variant.detail) if isinstance(variant, Detailed) else variant
        key = (model, noted.rule, noted.tensor, line, fault)
        group = groups.get(key)
        if group is None:
            group = groups[key] = Group(model, noted.tensor, line, variant)
        if noted.measure is not None:
            group.measures[noted.measure].add(noted.bucket, count, total)
            continue
        members[key][noted] = total
        if max(count, total) > commonest[key]:
            group.variant, commonest[key] = variant, max(count, total)
        group.count += max(count, total)
        group.seen += total
        weighted[key] += count
        requests = facts.latency[model].count or window.requests.get(model, (0, None))[0]
        group.share = min(1.0, weighted[key] / requests) if weighted[key] and requests else None
    return groups, members


def _facts(window: Window) -> Facts:
    totals = window.totals
    latency = totals.histograms(keys.Latency)
    shapes: dict[str, dict[str, dict[keys.Shape, float]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(float)))
    for key, count, _ in totals.rows(keys.Tensors):
        if key.role == "input":
            shapes[key.model][key.tensor][key.shape] += count
    callees: dict[str, set[str]] = defaultdict(set)
    for call, _, _ in totals.rows(keys.Calls):
        callees[call.caller].add(call.callee)
    for served, _, _ in totals.rows(keys.ServedCalls):
        callees[served.caller].add(served.callee)
    most_clients: dict[str, int] = {}
    for crowd, _, _ in totals.rows(keys.MostClients):
        if isinstance(crowd.most, int):
            most_clients[crowd.model] = max(crowd.most, most_clients.get(crowd.model, 0))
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
        callees,
        window.errors_not_kept,
        compute=window.compute,
        config_lines={
            model: lines
            for source in window.sources
            for model, lines in (source.tap.config_lines.items() if source.tap else ())
            if lines is not None
        },
        most_clients=most_clients,
        has_served=lambda model: any(count for _, count, _ in window.ever(keys.Served, [model]).rows(keys.Served)),
        spent=window.spent,
        deaths=deaths_by_model(window),
        leading_line=Profiles(window).leading_line,
    )


def _finding(key: str, rule: str, group: Group, finding: Finding) -> api.Finding:
    saving_ns = (finding.saving_ns or group.median("saving_ns")) if finding.saving_basis else None
    count, share = finding.counted or (group.count, group.share)
    return api.Finding(
        id=key,
        rule=rule,
        severity=finding.severity,
        cause=finding.cause,
        certainty=finding.certainty,
        model=group.model,
        tensor=group.tensor,
        line=group.line or finding.line,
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
        examples=[],
        predicted_rate=finding.predicted_rate,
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
