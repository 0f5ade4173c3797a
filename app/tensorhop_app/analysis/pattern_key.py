"""What two traces must have in common to be of one pattern: the same data took the same way, in the same order.

Left out is what differs between any two requests: times, ids, weights, batches, and the number of responses. A field
that `flows.py` or a `per_pattern` function reads must be in the key. tests/unit/test_patterns.py changes each field of
a batch to check that.
"""

from tensorhop_app.analysis.trace import Node, ServerCopiesByNode, Trace
from tensorhop_app.model.compact import compact
from tensorhop_app.model.wire import MeasuredCopy, Note, Tensor

Timed = MeasuredCopy | Note | Tensor


def key_of(trace: Trace, server_copies: ServerCopiesByNode) -> tuple[bytes, list[Timed]]:
    """With the trace's parts. In traces with the same key, those in the same place differ only in their times.

    A config counts by its identity, so whoever keeps the key must keep the trace's configs alive.

    Spelling the fields out takes half the time of any way to name them in a list. The tuples of different kinds of
    part differ in length or in types, so that none can be taken for another.
    """
    key: list[object] = [trace.model, not trace.id, trace.gpu, trace.fragment, trace.from_client]
    parts: list[Timed] = []
    times: list[int] = []  # in the order in which `flows.py` lists them, so that a tie falls the same way
    places: dict[Node | None, int | None] = {None: None}
    call_places: dict[int, int] = {}
    for place, node in enumerate(trace.nodes):
        places[node] = place
        span, process, served = node.span, node.process, node.served
        key.append((
            node.model, id(node.config), node.witnesses, node.ensemble, node.join, node.counted,
            span.call_id is None, span.error, span.truncated, span.missing,
        ))  # fmt: skip
        if process is not None:
            key.append((
                process.version, process.kind, process.device_id, process.gpu, process.has_children, process.gpu_numbers
            ))  # fmt: skip
        if served is not None:
            key.append((served.version, served.has_steps, served.execution and served.execution.kind, served.error))
        for number, call in enumerate(span.calls):
            call_places[id(call)] = number
            key.append((call.model, call.line, call.preferred_memory, call.preferred_line, call.error))
        for copy in span.copies:
            key.append((
                copy.direction, copy.bytes, copy.from_device, copy.to_device, copy.by, copy.source, copy.target,
                copy.line, copy.repeat, copy.library, copy.links, copy.rewrites, copy.phase,
            ))  # fmt: skip
            if copy.by == "model":
                times.append(copy.asked_ns)
        parts += span.copies
        for index, copy in server_copies.get(node, ()):
            key.append((
                index, copy.direction, copy.bytes, copy.from_device, copy.to_device, copy.target,
                copy.line, copy.repeat, copy.library, copy.links, copy.rewrites, copy.phase,
            ))  # fmt: skip
            parts.append(copy)
            if index is None:
                times.append(copy.asked_ns)
        for note in span.notes:
            key.append((
                note.kind, note.tensor, note.line, not note.end_ns, note.bytes, note.device, note.links, note.rewrites
            ))  # fmt: skip
            parts.append(note)
            times.append(note.at_ns)
        for tensor in span.tensors:
            key.append((
                tensor.name, tensor.role, tensor.dtype, tensor.shape, tensor.bytes, tensor.device, tensor.call,
                tensor.same_as, tensor.count, tensor.dlpack, tensor.links, tensor.rewrites, tensor.memory,
                tensor.held_on,
            ))  # fmt: skip
            times.append(tensor.at_ns)
        parts += span.tensors
        # A note is also of a tensor that came at the very same time, which its place before the tensors hides.
        for note in span.notes:
            times.append(note.at_ns)
    for node in trace.nodes:
        key += places[node.parent], call_places.get(id(node.call))
    for hop in trace.hops:
        key.append((places[hop.sender], hop.sent_index, places[hop.receiver], hop.received_index, hop.edge))
    for (node, index), (maker, made) in trace.makers.items():
        key.append(((places[node], index), (places[maker], made)))
    if trace.gpu:
        key.append(sorted(range(len(times)), key=times.__getitem__))
    return compact(key), parts
