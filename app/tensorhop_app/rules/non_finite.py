"""A step gives NaN or infinity, and was given none."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.non_finite import fate, origins
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence, Severity

_FATES = {
    "answered": "The client gets them, with no error.",
    "removed": "The client's answer is finite, so a later step may be dealing with them.",
    "hidden": "The client's answer has no floats, so it cannot show that it was computed from them.",
    "unseen": "The client's answer was not looked at.",
}


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node, tensor, values, unseen in origins(trace):
        yield Occurrence(node, tensor.name, variant=Detailed(unseen, (values, tensor.dtype, fate(trace))))


def _narrows(exact: Group, vague: Group) -> bool:
    """Whether a request of which more was read has shown where in the other's stretch it begins."""
    return {exact.model, *exact.variant[0]} < {vague.model, *vague.variant[0]}


def explain(group: Group, facts: Facts) -> Finding | None:
    unseen, (values, dtype, outcome) = group.variant
    others = [other for key, other in facts.faults.items() if key[1] == "non_finite"]
    if any(_narrows(other, group) for other in others):
        return None
    alike = [group, *(other for other in others if _narrows(group, other))]
    share = min(1.0, sum(one.share or 0 for one in alike))
    model, what = group.model, "NaN" if values == "nan" else "infinities"
    summary = f"{model} gives {what} in {group.tensor} on {units.percent(share)} of its requests"
    if unseen:
        before = words.few([name or "the client" for name in unseen])
        summary += f". They arise there or in {before}, whose tensors were on a GPU or not read in full."
    else:
        summary += ", although its inputs have none."
    advice = (
        "Open an example for its request id and its inputs' shapes. Look for an input that is not scaled as the model "
        "was trained, for a division by a sum that can be 0, as when pooling over an empty text, and for log or sqrt "
        "of a negative number."
    )
    if dtype == "FP16":
        advice += " FP16 overflows above 65,504, which BF16 and FP32 do not."
    severity: Severity = "info" if outcome == "removed" else "warning"
    return Finding(
        "critical" if outcome == "answered" and share >= 0.2 else severity,
        f"{summary} {_FATES[outcome]}",
        advice,
        cause=values,
        counted=(sum(one.count for one in alike), share),
    )
