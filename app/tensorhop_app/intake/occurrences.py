"""Runs every rule over a trace, and adds what they note to the totals."""

from collections.abc import Callable, Hashable, Iterable
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import ABOUT_COPIES, PER_PATTERN, RULES
from tensorhop_app.rules.base import Detailed, Occurrence
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.keys import OTHER, Occurrences
from tensorhop_app.totals.sums import ByVersion

_QUOTING = {"failing_requests"}
_MAX_MODELS, _MAX_FAULTS, _MAX_DETAILS = 5000, 25, 4
_MEASURES = ("cost_ns", "saving_ns", "amount")
_Observe = Callable[[Trace], Iterable[Occurrence]]
# A variant is slow to hash and to compare. A key that is used again has its hash, and is known by its identity.
_group = lru_cache(1024)(Occurrences)
_OBSERVERS: list[tuple[str, bool, Callable[[Trace], bool] | None, _Observe]] = [
    (name, name in ABOUT_COPIES, getattr(rule, "concerns", None), rule.observe)
    for name, rule in RULES.items()
    if hasattr(rule, "observe")
]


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
    timed, untimed = _rules_for(trace)
    noted = [(name, Occurrence(trace.nodes[place], *rest)) for name, place, rest in untimed] if untimed else []
    for name, observe in timed:
        for occurrence in observe(trace):
            noted.append((name, occurrence))
    if not noted:
        return []
    found: dict[tuple[TraceNode, Occurrences], tuple[int | None, ...]] = {}
    for name, occurrence in noted:
        node, tensor, line, variant = occurrence[:4]
        admitted = variants.admit(node.model, name, line, variant) if name in _QUOTING else variant  # type: ignore[arg-type]
        key, measures = (node, _group(node.model, name, tensor, line, admitted)), occurrence[4:]
        earlier = found.get(key)
        found[key] = measures if earlier is None else tuple(map(_sum_if_known, earlier, measures))
    for (node, group), summed in found.items():
        sums = versions[node.version]
        # A partial trace has no weight, but the fault that it shows did happen.
        cell = sums[group]
        cell.count += trace.weight
        cell.sum += 1
        weight = trace.weight or 1.0
        for measure, value in zip(_MEASURES, summed, strict=True):
            if value is not None:
                cell = sums[_bucket_key(group, measure, bucket_of(value))]
                cell.count += weight
                cell.sum += weight * value
    return [group for _, group in found]


@per_pattern
def _rules_for(trace: Trace) -> tuple[list[tuple[str, _Observe]], list[tuple[str, int, tuple[Any, ...]]]]:
    """Those that must see each trace, and what the others note: with the place of the node instead of the node."""
    timed, untimed = [], []
    places = {node: place for place, node in enumerate(trace.nodes)}
    for name, needs_gpu, concerns, observe in _OBSERVERS:
        if (needs_gpu and not trace.gpu) or (concerns is not None and not concerns(trace)):
            continue
        if name in PER_PATTERN:
            for occurrence in observe(trace):
                untimed.append((name, places[occurrence.node], occurrence[1:]))
        else:
            timed.append((name, observe))
    return timed, untimed


@lru_cache(4096)
def _bucket_key(group: Occurrences, measure: str, bucket: int) -> Occurrences:
    return replace(group, measure=measure, bucket=bucket)


def _sum_if_known(one: int | None, other: int | None) -> int | None:
    return None if one is None or other is None else one + other
