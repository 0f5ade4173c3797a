"""The inputs of a request that are padded, and who padded them."""

from functools import partial
from itertools import takewhile
from operator import is_not
from typing import NamedTuple

from tensorhop_app.analysis.patterns import per_pattern
from tensorhop_app.analysis.trace import Trace, TraceNode


class Padded(NamedTuple):
    place: int  # of its node
    tensor: int
    padder: str | None  # None for the client


@per_pattern
def padded_inputs(trace: Trace) -> list[Padded]:
    """A step that was itself given padding only passes it on."""
    if not any(tensor.padded_by for node in trace.nodes for tensor in node.span.tensors):
        return []
    senders = {(hop.receiver, hop.received_index): hop.sender for hop in trace.hops}

    def padded(node: TraceNode) -> list[int]:
        return [n for n, tensor in enumerate(node.span.tensors) if tensor.padded_by and tensor.role == "input"]

    def padder(node: TraceNode, index: int) -> str | None:
        shape, sender = node.span.tensors[index].shape, senders.get((node, index), node.parent)
        for _ in trace.nodes:
            if sender is None:
                break
            # A caller that was given a tensor of this very shape by another callee did not choose the length.
            earlier = list(takewhile(partial(is_not, node.call), sender.span.calls))
            got = (one.call or 0 for one in sender.span.tensors if one.role == "call_output" and one.shape == shape)
            calls = [earlier[number] for number in got if number < len(earlier)]
            maker = next((other for other in trace.nodes if calls and other.call is calls[0]), sender)
            if not (given := padded(maker)):
                return None if maker is trace.nodes[0] and maker.config and maker.config.steps else maker.model
            node, sender = maker, senders.get((maker, given[0]), maker.parent)
        return None

    return [
        Padded(place, index, padder(node, index))
        for place, node in enumerate(trace.nodes)
        for index in (padded(node) if node.ran else ())
    ]
