"""Adds what was seen of tensors' values to the totals."""

from math import prod

from tensorhop_app.analysis.non_finite import FAULTY, fate, origins
from tensorhop_app.analysis.padding import padded_inputs
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import ByVersion, Sums


def tally_values(trace: Trace, weight: float, of_node: dict[TraceNode, Sums]) -> None:
    """This is alike for all traces of a pattern."""
    for node in trace.observed:
        for tensor in node.span.tensors:
            if tensor.values and tensor.call is None:
                key = keys.NonFinite(node.model, tensor.role, tensor.name, trace.model)
                of_node[node][key].add(weight, weight * (tensor.values in FAULTY))
    for (ensemble, index), (maker, made) in trace.makers.items():
        delivered, own = ensemble.span.tensors[index], maker.span.tensors[made]
        if delivered.values and not own.values and maker.reported:  # It reached the host only as its ensemble's.
            key = keys.NonFinite(maker.model, own.role, own.name, trace.model)
            of_node[maker][key].add(weight, weight * (delivered.values in FAULTY))
    if trace.observed and trace.nodes[0].span.call_id is None and trace.nodes[0].error is None:
        outcome = fate(trace)
        is_faulty = outcome == "answered" or (outcome != "removed" and bool(origins(trace)))
        values = "faulty" if is_faulty else "unseen" if outcome == "unseen" else "finite"
        of_node[trace.nodes[0]][keys.Answers(trace.model, values)].count += weight


def tally_padding(trace: Trace, versions: ByVersion) -> None:
    for place, index, _ in padded_inputs(trace) if trace.weight else ():
        node = trace.nodes[place]
        tensor = node.span.tensors[index]
        elements = trace.weight * prod(tensor.shape)
        versions[node.version][keys.Padding(node.model, tensor.name, trace.model)].add(
            elements, elements * tensor.padding
        )
