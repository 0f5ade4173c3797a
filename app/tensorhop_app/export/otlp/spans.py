"""A trace of the HTTP API as OpenTelemetry spans: tensors are attributes, copies and round trips are events."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from tensorhop_app.structs import api

_Attributes = dict[str, AttributeValue]
# Ours for a span: (span id,), a BLS call: (span id, call id), or () for the ensemble that a client called.
Key = tuple[object, ...]

_SCOPE = InstrumentationScope("tensorhop")
_INT64_MAX = 2**63 - 1
_TRACE_KEYS = ("source", "request_id", "weight", "partial", "incomplete")
_SPAN_KEYS = (
    *("model", "version", "instance", "ensemble", "batch_size", "responses", "join", "cancelled", "probed"),
    *("backend", "queue_ns"),
)
_CALL_KEYS = ("model", "line", "preferred_memory", "responses", "shared")
_COPY_KEYS = (
    *("direction", "bytes", "from_device", "to_device", "tensor", "evidence"),
    *("duration_ns", "estimated", "pinned", "by", "line", "round_trip"),
)
_ROUND_TRIP_KEYS = ("cause", "certainty", "tensor", "bytes", "model", "evidence", "line", "saving_ns")


def otel_spans(trace: api.Trace, resource: Resource) -> list[ReadableSpan]:
    given = trace.otel_trace_id or ""
    trace_id = (int(given, 16) if re.fullmatch("[0-9a-fA-F]{32}", given) else 0) or _digest(16, trace.id)
    shared: _Attributes = {"tensorhop.trace_id": trace.id, **_attributes(trace, _TRACE_KEYS)}
    converted = []

    def context(key: Key) -> SpanContext:
        return SpanContext(trace_id, _digest(8, trace.id, *key), False, TraceFlags(TraceFlags.SAMPLED))

    def add(
        key: Key,
        parent: Key | None,
        name: str,
        timed: api.Trace | api.Span | api.Call,
        attributes: _Attributes,
        events: Sequence[Event],
    ) -> None:
        error, start_ns = timed.error, max(timed.start_ns, 0)
        converted.append(
            ReadableSpan(
                name,
                context(key),
                None if parent is None else context(parent),
                resource,
                shared | attributes,
                events,
                kind=SpanKind.CLIENT if len(key) == 2 else SpanKind.SERVER,
                status=Status(StatusCode.UNSET) if error is None else Status(StatusCode.ERROR, error),
                start_time=start_ns,
                end_time=start_ns + max(timed.duration_ns or 0, 0),
                instrumentation_scope=_SCOPE,
            )
        )

    spans = trace.spans
    known: set[Key] = {(span.id,) for span in spans}
    known.update((span.id, call.id) for span in spans for call in span.calls)
    parents = [_parent(span, known) for span in spans]
    # Viewers want one root, and without the tap an ensemble has no span of its own.
    root: Key | None = None
    if parents.count(None) > 1:
        root = ()
        add(root, None, trace.model, trace, {"tensorhop.model": trace.model}, ())

    round_trips = _round_trips_by_span(trace)
    for span, parent in zip(spans, parents, strict=True):
        tensors = _tensors_by_call(span.tensors)
        events = [_event("copy", copy, _COPY_KEYS, span) for copy in span.copies]
        events += [_event("round_trip", trip, _ROUND_TRIP_KEYS, span) for trip in round_trips[span.id]]
        attributes = _attributes(span, _SPAN_KEYS) | tensors[None]
        attributes["tensorhop.round_trips"] = len(round_trips[span.id])
        add((span.id,), parent or root, span.model, span, attributes, events)
        for call in span.calls:
            attributes = _attributes(call, _CALL_KEYS) | tensors[call.id]
            add((span.id, call.id), (span.id,), f"call {call.model}", call, attributes, ())
    return converted


def _parent(span: api.Span, known: set[Key]) -> Key | None:
    candidates = ((span.parent_id, span.call_id), (span.parent_id,))
    return next((key for key in candidates if key in known), None)


def _round_trips_by_span(trace: api.Trace) -> defaultdict[str, list[api.RoundTrip]]:
    """Each goes to the span in which the data left the GPU, or else to the one in which it returned."""
    owners: dict[str | None, str] = {copy.id: span.id for span in trace.spans for copy in span.copies}
    by_span = defaultdict(list)
    for trip in trace.round_trips:
        by_span[owners.get(trip.download_id, owners.get(trip.upload_id, trace.spans[0].id))].append(trip)
    return by_span


def _tensors_by_call(tensors: Iterable[api.Tensor]) -> defaultdict[str | None, dict[str, list[str]]]:
    by_call: defaultdict[str | None, dict[str, list[str]]] = defaultdict(dict)
    for tensor in tensors:
        call_id = tensor.call_id if tensor.role.startswith("call_") else None
        size = "" if tensor.bytes is None else f" {tensor.bytes} B"
        text = f"{tensor.name} {tensor.dtype or '?'}{list(tensor.shape)}{size} on {tensor.device}"
        by_call[call_id].setdefault(f"tensorhop.{tensor.role.removeprefix('call_')}s", []).append(text)
    return by_call


def _event(name: str, item: api.Copy | api.RoundTrip, keys: Sequence[str], span: api.Span) -> Event:
    return Event(name, _attributes(item, keys), max(item.start_ns or span.start_ns, 0))


def _attributes(item: api.Answer, keys: Sequence[str]) -> _Attributes:
    present = {f"tensorhop.{key}": value for key in keys if (value := getattr(item, key)) is not None}
    return {key: float(v) if isinstance(v, int) and abs(v) > _INT64_MAX else v for key, v in present.items()}


def _digest(size: int, *parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=size).digest(), "big")
