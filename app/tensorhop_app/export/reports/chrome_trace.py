"""Traces in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from tensorhop_app.structs import api


@dataclass(frozen=True)
class _Slice:
    track: str
    name: str
    category: str
    start_ns: int
    duration_ns: int | None
    details: api.Answer


def render(traces: list[api.Trace]) -> str:
    """Each request is a process, with tracks for each model's spans, BLS calls and copies, and for round trips."""
    requests = [(trace, list(_slices(trace))) for trace in sorted(traces, key=lambda trace: trace.start_ns)]
    # Microseconds since 1970 leave a double no room for nanoseconds, so times count from the first event.
    origin = min((piece.start_ns for _, slices in requests for piece in slices), default=0)
    events: list[dict[str, Any]] = []
    threads = len(requests)  # Perfetto wants thread ids to be unique across processes, and apart from their ids.
    for pid, (trace, slices) in enumerate(requests, start=1):
        events.append(_metadata("process_name", pid, pid, name=f"{trace.model} {trace.id}"))
        for track, lane in _lanes(slices):
            threads += 1
            events.append(_metadata("thread_name", pid, threads, name=track))
            events += (_event(piece, origin) | {"pid": pid, "tid": threads} for piece in lane)
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns", "otherData": {"origin_unix_ns": str(origin)}})


def _slices(trace: api.Trace) -> Iterator[_Slice]:
    for span in trace.spans:
        model = span.model
        yield _Slice(model, model, "span", span.start_ns, span.duration_ns, span)
        if span.queue_ns:
            yield _Slice(f"{model} queue", model, "queue", span.start_ns - span.queue_ns, span.queue_ns, span)
        for call in span.calls:
            yield _Slice(f"{model} calls", call.model, "call", call.start_ns, call.duration_ns, call)
        for copy in span.copies:
            name = f"{copy.direction} {copy.tensor or 'copy'} ({copy.evidence})"
            yield _Slice(f"{model} copies", name, "copy", copy.start_ns, copy.duration_ns, copy)
    for trip in trace.round_trips:
        name = f"{trip.cause} {trip.tensor or ''}".rstrip()
        yield _Slice("round trips", name, "round_trip", trip.start_ns, trip.end_ns - trip.start_ns, trip)


def _lanes(slices: list[_Slice]) -> Iterator[tuple[str, list[_Slice]]]:
    """The viewers drop a slice that partly overlaps another on its track, so concurrent ones get further lanes."""
    tracks: dict[str, list[list[_Slice]]] = {}
    for piece in sorted(slices, key=lambda piece: piece.start_ns):
        lanes = tracks.setdefault(piece.track, [])
        for lane in lanes:
            if lane[-1].start_ns + (lane[-1].duration_ns or 0) <= piece.start_ns:
                lane.append(piece)
                break
        else:
            lanes.append([piece])
    return ((track, lane) for track, lanes in tracks.items() for lane in lanes)


def _event(piece: _Slice, origin: int) -> dict[str, Any]:
    # An unknown duration is a mark in time, not a slice of length 0.
    timing = {"ph": "i", "s": "t"} if piece.duration_ns is None else {"ph": "X", "dur": piece.duration_ns / 1000}
    start = (piece.start_ns - origin) / 1000
    # A span's calls and copies are slices of their own.
    details = {
        key: value for key, value in msgspec.to_builtins(piece.details).items() if key not in ("calls", "copies")
    }
    return {"name": piece.name, "cat": piece.category, "ts": start, "args": details, **timing}


def _metadata(kind: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}}
