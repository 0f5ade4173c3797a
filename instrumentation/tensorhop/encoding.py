"""A finished span as JSON. docs/formats.md describes the fields; those at their default are left out."""

from __future__ import annotations

import json
from typing import Any

from tensorhop.outbox import Item
from tensorhop.spans import Call, Span
from tensorhop.wire import MAX_ERROR_LENGTH, MAX_NAME_LENGTH

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode
_SPAN_OPTIONS = (
    "call_id",
    "otel_trace_id",
    "repeated_id",
    "cancelled",
    "rescheduled",
    "truncated",
    "probed",
    "missing",
    "copies",
)
_CALL_OPTIONS = ("end_ns", "expected_spans", "cached", "shared", "line", "preferred_memory", "preferred_line")


def to_json(value: Any) -> bytes:
    # File names and messages can hold lone surrogates, which are not JSON.
    return _encode(value).encode(errors="replace")


def encode_span(span: Span) -> Item:
    execution = span.execution
    fields: dict[str, Any] = {
        "id": span.id,
        "trace_id": span.trace_id,
        "weight": span.weight,
        "start_ns": span.start_ns,
        "end_ns": max(span.end_ns, span.start_ns),
        "idle_since_ns": execution.idle_since_ns,
        "responses": span.responses,
        "tensors": _tensors(span),
    }
    present = vars(span)
    fields.update([(name, present[name]) for name in _SPAN_OPTIONS if present.get(name)])
    lines = {copy["line"] for copy in span.copies or () if "line" in copy}
    if span.request_id:
        fields["request_id"] = span.request_id[:MAX_NAME_LENGTH]
    if span.error is not None:
        fields["error"] = span.error[:MAX_ERROR_LENGTH]
    if span.first_response_ns:
        fields["first_response_ns"] = span.first_response_ns
    if execution.size > 1:
        fields["batch_size"], fields["batch_index"] = execution.size, span.index
    released_ns = span.released_ns()
    if released_ns > span.end_ns:
        fields["released_ns"] = released_ns
    if span.calls:
        fields["calls"] = [_call(call) for call in span.calls]
        lines.update(call.preferred_line for call in span.calls if call.preferred_line)
    if span.notes:
        fields["notes"] = _notes(span)
        lines.update(note["line"] for note in fields["notes"] if note["line"])
    return Item("spans", to_json(fields), lines)


def _tensors(span: Span) -> list[dict[str, Any]]:
    calls = {call: index for index, call in enumerate(span.calls)}
    by_dlpack = {note[1] for note in span.notes if note[0] == "dlpack"}
    incoming: dict[tuple[int, int], int] = {}
    tensors = []
    for index, seen in enumerate(span.tensors):
        tensor: dict[str, Any] = {
            "name": seen.name[:MAX_NAME_LENGTH],
            "role": seen.role,
            "dtype": seen.dtype,
            "shape": seen.shape,
            "bytes": None if seen.dtype == "UNKNOWN" else seen.bytes,
            "device": seen.device,
            "at_ns": seen.at_ns,
        }
        if seen.call is not None:
            tensor["call"] = calls[seen.call]
        if seen.count > 1:
            tensor["count"] = seen.count
        if seen.unsent:
            tensor["unsent"] = True
        if seen.name in by_dlpack:
            tensor["dlpack"] = True
        if seen.address and not seen.outgoing:
            incoming[seen.address, seen.bytes] = index
        elif seen.address and (seen.address, seen.bytes) in incoming:
            tensor["same_as"] = incoming[seen.address, seen.bytes]
        tensors.append(tensor)
    return tensors


def _call(call: Call) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "id": call.id or f"{id(call):016x}",
        "model": call.model[:MAX_NAME_LENGTH],
        "start_ns": call.start_ns,
        "responses": call.responses,
    }
    present = vars(call)
    fields.update([(name, present[name]) for name in _CALL_OPTIONS if present.get(name)])
    if call.error is not None:
        fields["error"] = call.error[:MAX_ERROR_LENGTH]
    call.span = None  # Breaks the cycle, so that nothing waits for the garbage collector.
    return fields


def _notes(span: Span) -> list[dict[str, Any]]:
    notes = []
    for kind, name, start_ns, end_ns, line, seen in span.notes:
        if kind == "dlpack":
            continue
        note: dict[str, Any] = {"kind": kind, "tensor": name[:MAX_NAME_LENGTH], "at_ns": start_ns, "line": line}
        if seen is not None:
            note.update(end_ns=end_ns, bytes=seen.bytes, device=seen.device)
        notes.append(note)
    return notes
