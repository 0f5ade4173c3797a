"""Runs every rule over a trace, and adds what they note to the totals."""

from msgspec.structs import replace

from tensorhop_app.analysis.trace import Node, Trace
from tensorhop_app.rules import RULES
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.keys import Occurrences
from tensorhop_app.totals.timeline import Sums

_MEASURES = ("cost_ns", "saving_ns", "amount")
_OBSERVERS = {
    gpu: [(name, rule.observe) for name, rule in RULES.items() if gpu or not rule.NEEDS_GPU] for gpu in (False, True)
}


def tally_occurrences(trace: Trace, sums: Sums) -> list[Occurrences]:
    """Returns the groups that this trace is an example of."""
    found: dict[tuple[Node, Occurrences], list[int | None]] = {}
    for name, observe in _OBSERVERS[trace.gpu]:
        for node, tensor, line, variant, *measures in observe(trace):
            key = (node, Occurrences(node.model, name, tensor, line, variant))
            earlier = found.get(key)
            if earlier is not None:
                measures = [None if a is None or b is None else a + b for a, b in zip(earlier, measures, strict=True)]
            found[key] = measures
    for (_, group), measures in found.items():
        # A partial trace has no weight, but the fault that it shows did happen.
        cell = sums[group]
        cell.count += trace.weight
        cell.sum += 1
        weight = trace.weight or 1.0
        for measure, value in zip(_MEASURES, measures, strict=True):
            if value is not None:
                cell = sums[replace(group, measure=measure, bucket=bucket_of(value))]
                cell.count += weight
                cell.sum += weight * value
    return [group for _, group in found]
