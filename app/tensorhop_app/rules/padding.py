"""A step computes on far more padding than even its longest row needs."""

from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.padding import padded_inputs
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.rules.base import Detailed, Facts, Finding, Group, Occurrence

_SPARE, _NOTICEABLE_NS, _SHARE_OF_REQUEST, _PARTS = 0.4, 1_000_000, 0.05, 10_000


def concerns(trace: Trace) -> bool:
    return bool(padded_inputs(trace))


def observe(trace: Trace) -> Iterator[Occurrence]:
    """`amount` is the share of padding, in `_PARTS`."""
    noted = set()
    for place, index, padder in padded_inputs(trace):
        node = trace.nodes[place]
        tensor, work_ns = node.span.tensors[index], node.work_ns or 0
        if place in noted or tensor.name == tensor.padded_by or tensor.spare < _SPARE:
            continue
        # Attention takes the square of the length, and no usual layer takes more.
        saving_ns = round(work_ns * (1 - (1 - tensor.spare) ** 2))
        waited_ns = sum(one.queue_ns for one in trace.nodes)
        if saving_ns >= max(_NOTICEABLE_NS, _SHARE_OF_REQUEST * (trace.end_ns - trace.start_ns - waited_ns)):
            noted.add(place)
            variant = Detailed((padder,), tensor.padded_by)
            yield Occurrence(node, tensor.name, None, variant, work_ns, saving_ns, round(tensor.padding * _PARTS))


def explain(group: Group, facts: Facts) -> Finding | None:
    (padder,), guide = group.variant
    if not group.is_usual(0.3, at_least=3):
        return None
    model, amounts, config = group.model, group.measures["amount"], facts.catalog.configs.get(group.model)
    share, who = units.percent(amounts.sum / amounts.count / _PARTS), padder or "the client"
    advice = (
        f"In {who}, pad only to the longest row of each request. With a Hugging Face tokenizer that is "
        '`padding="longest"` in place of `padding="max_length"`, or `enable_padding()` with no `length`.'
    )
    if config is not None and any(one.name == group.tensor and -1 not in one.dims for one in config.inputs):
        advice += (
            f"\n{model} declares a fixed length. Make that -1 in its config and in those that pass the tensor on, and "
            "export the model with that axis dynamic."
        )
    if config is not None and config.dynamic_batching:
        advice += f"\n{model} batches only requests of one shape, so round the length up to a multiple of 32."
    return Finding(
        "warning",
        f"{share} of the input {group.tensor} of {model} is padding, by {guide}. It is added by {who}, and {model} "
        f"takes {units.duration(group.median('cost_ns') or 0)} over it.",
        advice,
        saving_basis=f"At most this, if all the time of {model} grows with the square of the length.",
        saving_is_upper_bound=True,
    )
