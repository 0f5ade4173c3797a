"""A model gets batches, but serves their requests one at a time, so each waits for all."""

from collections import defaultdict
from collections.abc import Iterator

from tensorhop_app import units
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import felt_ns
from tensorhop_app.structs.wire import Call

_SERIOUS_NS = 10_000_000


def observe(trace: Trace) -> Iterator[Occurrence]:
    for node in trace.observed:
        span = node.span
        if span.batch_size == 1 or node.duration_ns < _SERIOUS_NS or span.error:
            continue
        repeated = _one_call_each(node)
        serial_ns = max(span.batch.serial_ns if span.batch else 0, _length(repeated))
        others_ns = serial_ns - serial_ns // span.batch_size
        if serial_ns < 0.6 * node.duration_ns or others_ns < max(_SERIOUS_NS, felt_ns(trace)):
            continue
        calling_ns = span.batch.calling_ns if span.batch else node.calling_ns
        if 2 * calling_ns < serial_ns:
            yield Occurrence(node, variant=(None,), cost_ns=others_ns, amount=span.batch_size)
        elif span.calls:
            call = max(repeated or span.calls, key=lambda call: _length([call]))
            yield Occurrence(node, None, call.line, (call.model,), others_ns, None, span.batch_size)


def _length(calls: list[Call]) -> int:
    return sum((call.end_ns or call.start_ns) - call.start_ns for call in calls)


def _one_call_each(node: TraceNode) -> list[Call]:
    """Calls that could not be tied to their requests: as many as the batch has, in turn, and none of them stacked."""
    span = node.span
    items = min((tensor.shape[0] for tensor in span.tensors if tensor.role == "input" and tensor.shape), default=1)
    stacked = {
        tensor.call
        for tensor in span.tensors
        if tensor.role == "call_input" and tensor.shape and tensor.shape[0] >= items + span.batch_size - 1
    }
    alike: dict[tuple[str, str | None], list[Call]] = defaultdict(list)
    for number, call in enumerate(span.calls):
        if call.shared and number not in stacked:
            alike[call.model, call.line].append(call)
    found = []
    for calls in alike.values():
        in_turn = _length(calls) <= max(call.end_ns or 0 for call in calls) - calls[0].start_ns
        found += calls if in_turn and len(calls) == span.batch_size else []
    return found


def explain(group: Group, facts: Facts) -> Finding | None:
    (callee,), model = group.variant, group.model
    size = group.median("amount") or 2
    # Calls that stand for a whole batch are seen in one of its requests alone.
    if not group.is_usual(0.5 / size, at_least=4):
        return None
    how = f", with a blocking call to {callee} for each{words.at(group.line)}" if callee else ""
    summary = (
        f"{model} gets batches of about {size} and serves them one request at a time{how}. Each request waits about "
        f"{units.duration(group.median('cost_ns') or 0)} for the others."
    )
    without = f"remove dynamic_batching from {model}/config.pbtxt and add instances, so that none waits for another."
    if callee is None:
        return Finding("warning", summary, f"Stack the inputs, run them once, and split the result. Or else {without}")
    config = facts.catalog.configs.get(callee)
    advice = f"Stack the batch's inputs, call {callee} once, and split its output."
    if config is not None and 0 < config.max_batch_size < size:
        advice += f" Raise max_batch_size in {callee}/config.pbtxt from {config.max_batch_size} to {size} or more."
    elif config is not None and not config.max_batch_size and any(t.dims[:1] != (-1,) for t in config.inputs):
        advice += f" For that, {callee} needs a max_batch_size."
    if config is not None and (config.dynamic_batching or (config.instances or 1) > 1):
        advice += " Or start every call with async_exec before awaiting any."
    return Finding("warning", summary, f"{advice} Or else {without}")
