"""Runs every rule over a trace, and adds what they note to the totals."""

from collections.abc import Hashable

from msgspec.structs import replace

from tensorhop_app.analysis.trace import Node, Trace
from tensorhop_app.rules import RULES, regression
from tensorhop_app.rules.base import Detailed
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.keys import OTHER, Occurrences
from tensorhop_app.totals.timeline import ByVersion

_QUOTING = {"failing_requests"}
_MAX_MODELS, _MAX_FAULTS, _MAX_DETAILS = 5000, 25, 4
_MEASURES = ("cost_ns", "saving_ns", "amount")
_OBSERVERS = {
    gpu: [
        (name, rule.observe) for name, rule in RULES.items() if (gpu or not rule.NEEDS_GPU) and rule is not regression
    ]
    for gpu in (False, True)
}


class Variants:
    """Keeps a rule whose variants quote the traffic, as errors do, from using up its model's share of the totals."""

    def __init__(self) -> None:
        self._details: dict[tuple[str, str], dict[Hashable, list[Detailed]]] = {}

    def admit(self, model: str, rule: str, line: str | None, variant: Detailed) -> Detailed | str:
        if len(self._details) >= _MAX_MODELS:
            self._details.clear()
        faults = self._details.setdefault((model, rule), {})
        if len(faults) >= _MAX_FAULTS and (line, variant.fault) not in faults:
            return OTHER
        known = faults.setdefault((line, variant.fault), [])
        if variant not in known and len(known) < _MAX_DETAILS:
            known.append(variant)
        return variant if variant in known else known[0]


def tally_occurrences(trace: Trace, versions: ByVersion, variants: Variants) -> list[Occurrences]:
    """Returns the groups that this trace is an example of."""
    found: dict[tuple[Node, Occurrences], list[int | None]] = {}
    for name, observe in _OBSERVERS[trace.gpu]:
        for node, tensor, line, variant, *measures in observe(trace):
            admitted = variants.admit(node.model, name, line, variant) if name in _QUOTING else variant  # type: ignore[arg-type]
            key = (node, Occurrences(node.model, name, tensor, line, admitted))
            earlier = found.get(key)
            if earlier is not None:
                measures = [None if a is None or b is None else a + b for a, b in zip(earlier, measures, strict=True)]
            found[key] = measures
    for (node, group), measures in found.items():
        sums = versions[node.version]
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
