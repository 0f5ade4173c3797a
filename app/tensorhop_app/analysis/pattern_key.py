"""What two traces must have in common to be of one pattern: the same data took the same way, in the same order.

The key holds every field of the structs below, except times, ids and those that are named here. So a new field is in
it unless somebody leaves it out. Neither `flows.py` nor a `per_pattern` function may read a field that is left out,
which tests/unit/test_patterns.py checks by changing each field.
"""

from collections.abc import Callable
from operator import attrgetter

from msgspec import Struct

from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.structs.compact import compact
from tensorhop_app.structs.tap import Execution, ServedRequest
from tensorhop_app.structs.wire import Call, MeasuredCopy, Note, Process, Tensor, WireSpan

Part = MeasuredCopy | Note | Tensor


def _fields_of(kind: type[Struct], *left_out: str) -> Callable[[object], object]:
    names = (name for name in kind.__struct_fields__ if name not in left_out)
    return attrgetter(*(name for name in names if not name.endswith("_ns") and name != "id"))


_PARTS = ("tensors", "calls", "copies", "notes")
_OF_THE_BATCH = ("batch", "batch_size", "batch_index")
_IDS = ("trace_id", "call_id", "parent_id", "request_id", "otel_trace_id")
_node = _fields_of(TraceNode, "span", "process", "config", "served", "parent", "call", "ahead")
_span = _fields_of(
    WireSpan, *_PARTS, *_OF_THE_BATCH, *_IDS, "weight", "responses", "repeated_id", "lines", "lines_weight"
)
_process = _fields_of(Process, "server", "instance", "pid", "sample_rate", "probe", "config", "overhead")
_served = _fields_of(ServedRequest, *_PARTS, *_IDS, "responses", "execution")
_execution = _fields_of(Execution, *_OF_THE_BATCH, "instance", "times", "mixin_spans")
_call = _fields_of(Call, "responses", "waits")
_copy = _fields_of(MeasuredCopy, "thread")
_note, _tensor = _fields_of(Note), _fields_of(Tensor, "non_finite", "padding", "spare")


def key_of(trace: Trace) -> bytes:
    """A config counts by its identity, so whoever keeps the key must keep the trace."""
    tree = trace.tree
    key: list[object] = [trace.model, not trace.id, trace.gpu, tree.fragment, tree.unseen_ensembles]
    places: dict[TraceNode | None, int | None] = {None: None}
    call_places: dict[int, int] = {}
    for place, node in enumerate(trace.nodes):
        places[node] = place
        span, process, served = node.span, node.process, node.served
        key += _node(node), id(node.config), _span(span), span.call_id is None, process and _process(process)
        if served is not None:
            key += _served(served), served.execution and _execution(served.execution)
        key += map(_tensor, span.tensors)
        for number, call in enumerate(span.calls):
            call_places[id(call)] = number
            key.append(_call(call))
        for copy in span.copies:
            key += _copy(copy), copy.duration_ns is None, copy.returned_ns is None
        for note in span.notes:
            key += _note(note), not note.end_ns
    for node in trace.nodes:
        key += places[node.parent], call_places.get(id(node.call))
    for hop in trace.hops:
        key.append((places[hop.sender], hop.sent_index, places[hop.receiver], hop.received_index, hop.edge))
    for (node, index), (maker, made) in trace.makers.items():
        key.append(((places[node], index), (places[maker], made)))
    if trace.gpu:
        times = _event_times(trace)
        key.append(sorted(range(len(times)), key=times.__getitem__))
    return compact(key)


def parts_of(trace: Trace) -> list[Part]:
    """In traces with the same key, those in the same place differ only in their times."""
    parts: list[Part] = []
    for node in trace.nodes:
        parts += node.span.copies
        parts += node.span.notes
        parts += node.span.tensors
    return parts


def _event_times(trace: Trace) -> list[int]:
    """The times by which `flows.py` sorts, as it lists them, so that a tie falls the same way."""
    times = []
    for node in trace.nodes:
        span = node.span
        for copy in span.copies:
            if copy.by == "model":
                times.append(copy.asked_ns)
        # Notes are listed on both sides of the tensors, so that the order also shows a note and a tensor that tie.
        parts: tuple[Note | Tensor, ...] = (*span.notes, *span.tensors, *span.notes)
        for part in parts:
            times.append(part.at_ns)
    return times
