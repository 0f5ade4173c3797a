"""A finished span as JSON. docs/formats.md describes the fields; those at their default are left out."""

from __future__ import annotations

import functools
import json
from typing import Any, Callable

from tensorhop.recording.outbox import Item
from tensorhop.spans.intervals import without
from tensorhop.spans.lines import line_name
from tensorhop.spans.links import Links
from tensorhop.spans.span import Call, Execution, Span, is_reported
from tensorhop.triton.tensors import device_name
from tensorhop.wire import MAX_INTERVALS, MAX_NAME_LENGTH

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode
_ORIGIN_OPTIONS = ("otel_trace_id", "repeated_id")
_SPAN_OPTIONS = ("cancelled", "rescheduled", "truncated", "probed", "missing", "copies", "first_response_ns")
_CALL_OPTIONS = ("cached", "shared", "preferred_memory", "preferred_line")


def to_json(value: Any) -> bytes:
    return _to_bytes(_encode(value))


def _to_bytes(text: str) -> bytes:
    # File names and messages can hold lone surrogates, which are not JSON.
    return text.encode(errors="replace")


def _members(fields: dict[str, Any]) -> str:
    """To be added to an object that has members already."""
    return "," + _encode(fields)[1:-1] if fields else ""


def encode_span(span: Span, links: Links | None, mask: Callable[[Span, str], str]) -> Item:
    """This holds the GIL that the model needs, so what every span has is formatted directly, and text is cached."""
    execution, origin = span.execution, span.origin
    rest = {name: getattr(span, name) for name in _SPAN_OPTIONS if getattr(span, name)}
    rest.update([(name, getattr(origin, name)) for name in _ORIGIN_OPTIONS if getattr(origin, name)])
    lines = {copy["line"] for copy in span.copies if "line" in copy} if span.copies else set()
    if span.request_id:
        rest["request_id"] = span.request_id[:MAX_NAME_LENGTH]
    if span.error is not None:
        rest["error"] = mask(span, span.error)
    if span.error_line:
        rest["error_line"] = span.error_line
        lines.add(span.error_line)
    if execution.size > 1:
        rest["batch_size"], rest["batch_index"] = execution.size, span.index
    if execution.batch is not None:
        rest["batch"] = execution.batch.describe(span.index, span.end_ns)
    if span.copies:
        rest["released_ns"] = span.released_ns()
    if span.notes and (notes := _notes(span, links)):
        rest["notes"] = notes
        lines.update(note["line"] for note in notes if note["line"])
    calls = []
    for call in span.calls:
        calls.append(_call(call, execution, call.error and mask(span, call.error)))
        if call.error is not None and call.line:
            lines.add(call.line)
        if call.preferred_line:
            lines.add(call.preferred_line)
    call_id = f',"call_id":"{origin.call_id}"' if origin.call_id else ""
    text = (
        f'{{"id":"{span.id}","trace_id":"{span.trace_id}"{call_id},"weight":{span.weight},"start_ns":{span.start_ns},'
        f'"end_ns":{max(span.end_ns, span.start_ns)},"idle_since_ns":{execution.idle_since_ns},'
        f'"responses":{span.responses},"tensors":[{_tensors(span, links)}],"calls":[{",".join(calls)}]'
        f"{_members(rest)}}}"
    )
    return Item("spans", _to_bytes(text), lines, list(links.cited.values()) if links else ())


@functools.lru_cache(maxsize=1024)
def _tensor_head(name: str, role: str, dtype: str, shape: tuple[int, ...], size: int, device: str) -> str:
    known = None if dtype == "UNKNOWN" else size
    fields = {"name": name[:MAX_NAME_LENGTH], "role": role, "dtype": dtype, "shape": shape, "bytes": known}
    return _encode({**fields, "device": device})[:-1]


def _tensors(span: Span, links: Links | None) -> str:
    calls = {call: index for index, call in enumerate(span.calls)} if span.calls else {}
    by_dlpack = {note.tensor[0] for note in span.notes if note.kind.endswith("dlpack")} if span.notes else ()
    incoming: dict[tuple[int, int], int] = {}
    tensors = []
    for index, seen in enumerate(span.tensors):
        text = _tensor_head(seen.name, seen.role, seen.dtype, tuple(seen.shape), seen.bytes, seen.device)
        if seen.call is not None:
            text += f',"call":{calls[seen.call]}'
        if seen.count > 1:
            text += f',"count":{seen.count}'
        if seen.name in by_dlpack:
            text += ',"dlpack":true'
        if seen.address and not seen.outgoing:
            incoming[seen.address, seen.bytes] = index
        elif seen.address and (seen.address, seen.bytes) in incoming:
            text += f',"same_as":{incoming[seen.address, seen.bytes]}'
        if links and index in links.tensors:
            text += _members(links.tensors[index])
        tensors.append(f'{text},"at_ns":{seen.at_ns}}}')
    return ",".join(tensors)


@functools.lru_cache(maxsize=1024)
def _call_head(model: str, line: str | None) -> str:
    return _encode({"model": model[:MAX_NAME_LENGTH], "line": line})[:-1]


def _call(call: Call, execution: Execution, error: str | None) -> str:
    rest = {name: getattr(call, name) for name in _CALL_OPTIONS if getattr(call, name)}
    if error is not None:
        rest["error"] = error
    if call.end_ns and (call.waits is not None or (call.is_async and execution.busy)):
        first, *later = call.waits or [(call.start_ns, call.end_ns)]
        rest["waits"] = [*without(first, execution.busy if call.is_async else ()), *later][:MAX_INTERVALS]
    call.span = None  # Breaks the cycle, so that nothing waits for the garbage collector.
    return (
        f'{_call_head(call.model, call.line)},"id":"{call.id}","start_ns":{call.start_ns},'
        f'"end_ns":{call.end_ns or "null"},"responses":{call.responses},"expected_spans":{call.expected_spans}'
        f"{_members(rest)}}}"
    )


def _notes(span: Span, links: Links | None) -> list[dict[str, Any]]:
    notes = []
    for index, (kind, tensor, at_ns, end_ns, frames) in enumerate(filter(is_reported, span.notes)):
        name, _, _, size, place, _, _ = tensor
        line = line_name(*frames[0][:2]) if frames else None
        note: dict[str, Any] = {"kind": kind, "tensor": name[:MAX_NAME_LENGTH], "at_ns": at_ns, "line": line}
        if end_ns:
            note.update(end_ns=end_ns, bytes=size, device=device_name(place))
        notes.append({**note, **links.notes.get(index, {})} if links else note)
    return notes
