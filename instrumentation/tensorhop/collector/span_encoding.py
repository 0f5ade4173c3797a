"""A finished span as JSON. docs/formats.md describes the format; those at their default are left out."""

from __future__ import annotations

from typing import Any

from tensorhop.collector.drafts import DraftCall, DraftExecute, DraftSpan, device_name
from tensorhop.collector.intervals import without
from tensorhop.collector.links import Fields, Links
from tensorhop.collector.outbox import Item
from tensorhop.collector.sender import to_json
from tensorhop.common.model_files import line_name
from tensorhop.common.wire import MAX_INTERVALS, MAX_NAME_LENGTH
from tensorhop.tap.looks import Looked, add_non_finite, add_padding


def encode_span(span: DraftSpan, links: Links | None) -> Item:
    execute = span.execute
    notes = _notes(span, links) if span.uses else []
    calls = [_call(call, execute) for call in span.calls.values()]
    optional = {
        **span.fields,
        "error": span.error,
        "truncated": span.truncated,
        "probed": span.probed,
        "idle_since_ns": execute.idle_since_ns,
        "batch_index": span.index,
        "batch": execute.batch and execute.batch.describe(span.index, span.end_ns, execute.trace_ids),
        "released_ns": span.copies and span.released_ns(),
        "tensors": _tensors(span, links),
        "calls": calls,
        "copies": span.copies,
        "notes": notes,
    }
    fields = _given(optional)
    fields.update(weight=span.weight, start_ns=span.start_ns, end_ns=span.end_ns, responses=span.responses)
    if execute.size > 1:
        fields["batch_size"] = execute.size
    lines = {part.get("line") for part in (*notes, *(span.copies or ()), *(call for call in calls if "error" in call))}
    lines.update((fields.get("error_line"), *(call.get("preferred_line") for call in calls)))
    return Item("spans", to_json(fields), 1, list(filter(None, lines)), list(links.cited.values()) if links else ())


def _given(fields: Fields) -> Fields:
    return {name: value for name, value in fields.items() if value}


def _tensors(span: DraftSpan, links: Links | None) -> list[Fields]:
    by_dlpack = {use.tensor[0] for use in span.uses if use.kind.endswith("dlpack")} if span.uses else ()
    tensors = []
    for index, seen in enumerate(span.tensors):
        fields: Fields = {
            "name": seen.name[:MAX_NAME_LENGTH],
            "role": seen.role,
            "dtype": seen.dtype,
            "shape": seen.shape,
            "bytes": None if seen.dtype == "UNKNOWN" else seen.bytes,
            "device": seen.device,
            "at_ns": seen.at_ns,
        }
        if seen.call is not None:
            fields["call"] = seen.call.number
        if seen.count > 1:
            fields["count"] = seen.count
        if seen.name in by_dlpack:
            fields["dlpack"] = True
        if seen.verdict.same_as is not None:
            fields["same_as"] = seen.verdict.same_as
        if seen.verdict.by_samples and span.calls:
            fields["by_samples"] = True
        if seen.verdict.is_new and span.calls:
            fields["is_new"] = True
        if seen.unchanged:
            fields["unchanged"] = True
        if links and index in links.tensors:
            fields.update(links.tensors[index])
        for look in (*seen.looks, None)[: seen.count] if seen.looks else ():
            add_non_finite(fields, look)
        tensors.append(fields)
    add_padding(
        [Looked(own, seen.looks[0]) for own, seen in zip(tensors, span.tensors) if seen.looks and not seen.outgoing]
    )
    return tensors


def _call(call: DraftCall, execute: DraftExecute) -> Fields:
    fields = _given({**call.fields, "end_ns": call.end_ns, "responses": call.responses, "error": call.error})
    fields["model"] = call.fields["model"][:MAX_NAME_LENGTH]
    if call.end_ns and (call.waits is not None or (call.is_async and execute.loop_ran)):
        first, *later = call.waits or [(fields["start_ns"], call.end_ns)]
        fields["waits"] = [*without(first, execute.loop_ran if call.is_async else ()), *later][:MAX_INTERVALS]
    return fields


def _notes(span: DraftSpan, links: Links | None) -> list[Fields]:
    notes = []
    for index, (kind, tensor, at_ns, end_ns, frames) in enumerate(use for use in span.uses if use.is_reported):
        name, _, _, size, place, *_ = tensor
        line = line_name(*frames[0][:2]) if frames else None
        note: dict[str, Any] = {"kind": kind, "tensor": name[:MAX_NAME_LENGTH], "at_ns": at_ns, "line": line}
        if end_ns:
            note.update(end_ns=end_ns, bytes=size, device=device_name(place))
        notes.append({**note, **links.notes.get(index, {})} if links else note)
    return notes
