"""Triton takes longer to hand a model its tensors, or to take them back, than the model takes to work on them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.rules import words
from tensorhop_app.rules.base import Facts, Finding, Group, Occurrence
from tensorhop_app.rules.waiting import felt_ns
from tensorhop_app.structs.wire import Call, Tensor

_SERIOUS_NS = 10_000_000
_LARGE_BYTES = 2**20
# What a string costs depends on Triton's release, so strings are blamed only for time that bytes cannot explain.
_MANY_STRINGS, _MOST_NS_FOR_A_BYTE = 10_000, 2
# A number takes longer than this to read or write as text, and far less as bytes.
_TEXT_NS, _MANY_VALUES = 20, 10_000
_VERBS = {
    "input": "hand {model} its input {tensor}",
    "output": "take the output {tensor} from {model}",
    "call_input": "carry {tensor} from {model} to {callee}",
    "call_output": "carry {tensor} from {callee} back to {model}",
}


class _Handover(NamedTuple):
    node: TraceNode
    call: Call | None
    spent_ns: int
    work_ns: int


def concerns(trace: Trace) -> bool:
    return trace.nodes[0].served is not None


def observe(trace: Trace) -> Iterator[Occurrence]:
    yield from _in_frontend(trace)
    # A round trip is the reason for its own hand-overs.
    if trace.end_ns - trace.start_ns < _SERIOUS_NS or trace.round_trips:
        return
    least_ns = max(_SERIOUS_NS, felt_ns(trace))
    # A request's like hand-overs are judged together, since many that are each short add up.
    alike: dict[tuple[str, str, str | None, str | None], list[_Handover]] = defaultdict(list)
    for node in trace.observed:
        served = node.served
        if served is None or served.error is not None:
            continue
        start_ns, end_ns = node.body
        if served.execution is not None:
            # Storing a response in the cache is no hand-over, and can't be told from one.
            out_ns = 0 if node.config and node.config.cached else served.end_ns - end_ns
            for role, spent_ns in ("input", start_ns - served.start_ns), ("output", out_ns):
                alike[node.model, role, None, None].append(_Handover(node, None, spent_ns, end_ns - start_ns))
        call, caller = node.call, node.parent
        if call is not None and caller is not None and call.end_ns and call.waits is None:
            for role, spent_ns in (
                ("call_input", served.arrived_ns - call.start_ns),
                ("call_output", call.end_ns - served.end_ns),
            ):
                alike[caller.model, role, call.model, call.line].append(
                    _Handover(caller, call, spent_ns, end_ns - start_ns)
                )
    for (_, role, _, _), found in alike.items():
        if sum(one.spent_ns for one in found) >= max(least_ns, sum(one.work_ns for one in found)):
            for node, call, spent_ns, _ in found:
                yield from _heaviest(
                    node, role, None if call is None else node.span.calls.index(call), spent_ns, len(found)
                )


def _in_frontend(trace: Trace) -> Iterator[Occurrence]:
    node = trace.nodes[0]
    if (served := node.served) is None or served.parse_ns + served.encode_ns < _SERIOUS_NS:
        return
    for role, spent_ns in ("input", served.parse_ns), ("output", served.encode_ns):
        tensors = (one for one in served.tensors if one.role == role)
        tensor = max(tensors, key=lambda one: math.prod(one.shape), default=None)
        if tensor is not None and spent_ns >= max(_SERIOUS_NS, felt_ns(trace)):
            values = math.prod(tensor.shape)
            if values >= _MANY_VALUES and spent_ns >= _TEXT_NS * values:
                yield Occurrence(node, tensor.name, None, (role, None, "json"), spent_ns, spent_ns, values)


def _strings_in(tensor: Tensor) -> int:
    return math.prod(tensor.shape) if tensor.dtype == "BYTES" else 0


def _heaviest(node: TraceNode, role: str, call: int | None, spent_ns: int, times: int) -> Iterator[Occurrence]:
    """With nothing heavy, the time went to something else, such as a busy machine."""
    tensors = [one for one in node.span.tensors if one.role == role and one.call == call and one.device == "cpu"]
    together = node.span.batch_size if call is None else 1
    size, count = (
        together * sum(amounts) for amounts in ((one.bytes or 0 for one in tensors), map(_strings_in, tensors))
    )
    strings = times * count >= _MANY_STRINGS and spent_ns > _MOST_NS_FOR_A_BYTE * size
    if not strings and times * size < _LARGE_BYTES:
        return
    tensor = max(tensors, key=_strings_in if strings else lambda one: one.bytes or 0)
    line, callee = (None, None) if call is None else (node.span.calls[call].line, node.span.calls[call].model)
    amount = math.prod(tensor.shape) if strings else tensor.bytes
    yield Occurrence(node, tensor.name, line, (role, callee, strings), spent_ns, None, amount)


def explain(group: Group, facts: Facts) -> Finding | None:
    if not group.is_usual(0.5, at_least=5):
        return None
    (role, callee, strings), amount = group.variant, group.median("amount")
    if strings == "json":
        return _of_json(group, role, amount or 0)
    what = _VERBS[role].format(model=group.model, tensor=group.tensor, callee=callee)
    summary = (
        f"Triton takes about {units.duration(group.median('cost_ns') or 0)} to {what} "
        f"({f'{amount or 0:,} strings' if strings else words.size(amount)}){words.at(group.line)}, which is longer "
        f"than {callee or group.model} works on it."
    )
    config = facts.catalog.configs.get(group.model)
    if strings:
        advice = (
            f"The Python backend converts each string by itself. Send {group.tensor} as numbers, such as ids or one "
            "UINT8 array with offsets, or as one joined string."
        )
    elif config is not None and config.is_python:
        advice = (
            "A tensor on the CPU is copied at each boundary of a Python model. Send less of it, in a narrower type or "
            "cropped; or join this step with its neighbour, so that the tensor stays in one process."
        )
    else:
        advice = f"Send less, in a narrower type or cropped, or keep {group.tensor} on the GPU between the steps."
    return Finding("warning", summary, advice, cause="strings" if strings else "bytes")


def _of_json(group: Group, role: str, values: int) -> Finding:
    verb, call = (
        ("parse", "InferInput(...).set_data_from_numpy(array, binary_data=True)")
        if role == "input"
        else ("encode", f'InferRequestedOutput("{group.tensor}", binary_data=True)')
    )
    return Finding(
        "warning",
        f"Triton's frontend takes about {units.duration(group.median('cost_ns') or 0)} to {verb} the {role} "
        f"{group.tensor} of {group.model} ({values:,} values), as it does for JSON text or a compressed body.",
        f"Have the client use gRPC, or uncompressed binary tensors. With tritonclient.http:\n    {call}",
        saving_basis="The frontend's time. The client spends more on the same text.",
        cause="frontend",
    )
