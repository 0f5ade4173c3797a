"""What two traces must have in common to be of one pattern: the same data took the same way, in the same order.

A field that `flows.py` or a `per_pattern` function reads must be in the key, or in a span's form.
tests/unit/test_patterns.py changes each field of a batch to check that.
"""

from tensorhop_app.analysis.forms import Part, events_of, form_of
from tensorhop_app.analysis.trace import Node, ServerCopiesByNode, Trace
from tensorhop_app.model.compact import compact


def key_of(trace: Trace, server_copies: ServerCopiesByNode) -> bytes:
    """A config or a template counts by its identity, so whoever keeps the key must keep the trace."""
    key: list[object] = _joins(trace) if trace.template is None else [id(trace.template)]
    for place, node in enumerate(trace.nodes):
        for index, copy in server_copies.get(node, ()):
            key.append((
                place, index, copy.direction, copy.bytes, copy.from_device, copy.to_device, copy.target,
                copy.line, copy.repeat, copy.library, copy.links, copy.rewrites, copy.phase, copy.duration_ns is None,
            ))  # fmt: skip
    if trace.gpu:
        events = _events(trace, server_copies) if trace.template is None else trace.events
        key.append(sorted(range(len(events)), key=events.__getitem__))
    return compact(key)


def parts_of(trace: Trace, server_copies: ServerCopiesByNode) -> list[Part]:
    """In traces with the same key, those in the same place differ only in their times."""
    parts: list[Part] = []
    for node in trace.nodes:
        parts += node.span.copies
        parts += node.span.notes
        parts += node.span.tensors
        for _, copy in server_copies.get(node, ()):
            parts.append(copy)
    return parts


def _joins(trace: Trace) -> list[object]:
    key: list[object] = [trace.model, not trace.id, trace.gpu, trace.fragment, trace.from_client]
    places: dict[Node | None, int | None] = {None: None}
    call_places: dict[int, int] = {}
    for place, node in enumerate(trace.nodes):
        places[node] = place
        form, served = node.form or compact(form_of(node.span, node.process)), node.served
        key.append((form, node.model, id(node.config), node.witnesses, node.ensemble, node.join, node.counted))
        if served is not None:
            kind = served.execution and served.execution.kind
            key.append((served.version, served.has_steps, kind, served.error, served.probed))
        for number, call in enumerate(node.span.calls):
            call_places[id(call)] = number
    for node in trace.nodes:
        key += places[node.parent], call_places.get(id(node.call))
    for hop in trace.hops:
        key.append((places[hop.sender], hop.sent_index, places[hop.receiver], hop.received_index, hop.edge))
    for (node, index), (maker, made) in trace.makers.items():
        key.append(((places[node], index), (places[maker], made)))
    return key


def _events(trace: Trace, server_copies: ServerCopiesByNode) -> list[int]:
    events = []
    for node in trace.nodes:
        # Only a node that has no copies of its own gets any without a tensor.
        for index, copy in server_copies.get(node, ()):
            if index is None:
                events.append(copy.asked_ns)
        events += events_of(node.span)
    return events
