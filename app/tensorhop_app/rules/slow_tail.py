"""A model that is usually quick is now and then very slow, or its stream stalls."""

from collections.abc import Iterator
from statistics import median_low

from tensorhop_app import units
from tensorhop_app.analysis.critical_path import extent
from tensorhop_app.analysis.streams import pace_of
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import config_edits
from tensorhop_app.rules.base import Edit, Facts, Finding, Group, Occurrence
from tensorhop_app.rules.slow_line import citing, where
from tensorhop_app.rules.waiting import felt_ns
from tensorhop_app.witnesses.outliers import tensor_bytes

_STALL_NS, _STALL_FACTOR, _STALL_RESPONSES = 200_000_000, 10, 8
_EPISODES, _SHARE = 3, 0.01


def observe(trace: Trace) -> Iterator[Occurrence]:
    """`amount` is the usual time. Only the first of several slow requests in a row has it."""
    for node, usual in trace.outliers.items():
        work_ns = node.work_ns or 0
        fuller_batch = work_ns * usual.batch_size < 3 * usual.work_ns * node.span.batch_size
        if not fuller_batch and work_ns - usual.work_ns >= 2 * felt_ns(trace):
            cause = "larger" if tensor_bytes(node) > 3 * usual.bytes else "work"
            amount = None if usual.follows_a_slow_one else usual.work_ns
            yield Occurrence(node, variant=(cause,), cost_ns=work_ns, amount=amount)
    for node in trace.observed:
        if node.span.responses >= _STALL_RESPONSES and node.ran and (pace := pace_of(node)):
            usual_ns = median_low(pace.gaps_ns)
            # A stream that comes in bursts has many long gaps.
            others_ns = sorted(pace.gaps_ns)[-1 - max(2, len(pace.gaps_ns) // 20)]
            stalled = pace.longest_ns >= max(_STALL_NS, _STALL_FACTOR * others_ns)
            if stalled and not _is_inherited(node, pace.longest, trace):
                yield Occurrence(node, variant=("stall",), cost_ns=pace.longest_ns, amount=usual_ns)


def _is_inherited(node: TraceNode, gap: tuple[int, int], trace: Trace) -> bool:
    for child in trace.observed:
        if child.parent is node:
            pace = pace_of(child)
            start_ns, end_ns = pace.longest if pace else extent(child)
            if 2 * (min(end_ns, gap[1]) - max(start_ns, gap[0])) > gap[1] - gap[0]:
                return True
    return False


def explain(group: Group, facts: Facts) -> Finding | None:
    finding, line = _explain(group, facts), facts.leading_line(group.model, True)
    if finding is None or line is None:
        return finding
    doing = "computing" if line.on_cpu >= 0.5 else "waiting"
    return citing(finding, line, f"The extra time is spent {doing} at {where(line)}.", finding.advice)


def _explain(group: Group, facts: Facts) -> Finding | None:
    (cause,), model = group.variant, group.model
    requests = facts.requests.get(model, (0, None))[0]
    # The tap keeps every slow request, but a stall need not make a long stream slow.
    count = group.seen if cause != "stall" and facts.queue.get(model) else group.count
    usual = group.measures["amount"]
    if not requests or min(usual.count, group.seen) < _EPISODES or count < _SHARE * requests:
        return None
    share = min(1.0, count / requests)
    slow_ns, counted = group.measures["cost_ns"].quantile(0.5) or 0, (count, share)
    slow, quick, often = units.duration(slow_ns), units.duration(usual.quantile(0.5) or 0), units.percent(share)
    if cause == "stall":
        return Finding(
            "warning",
            f"{often} of the streams of {model} stall for about {slow}, where responses usually come {quick} apart.",
            f"Open an example to see after which response it stalls. Look for work that {model} does between responses "
            "now and then, such as admitting a new request, or a lock that it shares.",
            cause=cause,
            counted=counted,
        )
    summary = f"{model} takes about {slow} on {often} of its requests, and {quick} on the others."
    queue, config = facts.queue.get(model), facts.catalog.configs.get(model)
    waited_ns = (queue.quantile(0.99) if queue else None) or 0
    holds_others_up = 4 * waited_ns >= slow_ns
    advice = (
        "Those have larger tensors. Limit or split them, or send them to a copy of the model."
        if cause == "larger"
        else f"The time is in {model} itself, not in a queue or a call. Open the examples to see what they share, and "
        "cache that path or give it a time limit."
    )
    edits: tuple[Edit, ...] = ()
    if holds_others_up:
        summary += f" Others queue behind them: 1% wait {units.duration(waited_ns)} or more."
        idle = facts.spent("", "idle")
        if config is not None and config.instances and config.kind == "CPU" and idle.sum >= idle.count / 2 > 0:
            advice += "\nUntil then, one more instance lets the others pass."
            edits = config_edits.instances(facts, model, config.instances + 1)
    expected = cause == "larger" or share > 0.25
    return Finding("info" if expected else "warning", summary, advice, edits, cause=cause, counted=counted)
