"""A trace in the form in which it is written."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import msgspec

from tensorhop_app.model import api

_INT64_MAX = 2**63 - 1
# For each sort of a search: its column, and whether that falls.
ORDERS = {"newest": ("received_ns", True), "oldest": ("received_ns", False), "slowest": ("duration_ns", True)}


class Searchable(NamedTuple):
    """The columns that searches filter on, in the tables' order."""

    received_ns: int
    source: str
    request_id: str
    duration_ns: int
    round_trip: bool
    error: bool


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    pinned: bool
    spans: int
    models: dict[str, str]  # with their versions
    searchable: Searchable
    row: bytes
    view: bytes
    recording: bytes
    model_ns: dict[str, int]

    @classmethod
    def of(cls, trace: api.Trace, pinned: bool, recording: bytes = b"") -> "Entry":
        searchable = Searchable(
            received_ns=int64(trace.received_ns),
            source=trace.source,
            request_id=trace.request_id,
            duration_ns=int64(trace.duration_ns),
            round_trip=bool(trace.round_trips),
            error=trace.error is not None,
        )
        models = dict.fromkeys((trace.model, *trace.models), "") | {span.model: span.version for span in trace.spans}
        packed = zlib.compress(msgspec.json.encode(trace), 1)
        row, recording = msgspec.json.encode(trace.row()), recording and zlib.compress(recording, 1)
        return cls(trace.id, pinned, len(trace.spans), models, searchable, row, packed, recording, model_times(trace))

    @property
    def size(self) -> int:
        return len(self.row) + len(self.view) + len(self.recording)


def model_times(trace: api.Trace) -> dict[str, int]:
    spans = [(span.model, (span.queue_ns or 0) + span.duration_ns) for span in trace.spans]
    calls = [(call.model, call.duration_ns or 0) for span in trace.spans for call in span.calls]
    return longest_times(spans, [*calls, (trace.model, trace.duration_ns)])


def longest_times(spans: Iterable[tuple[str, int]], stand_ins: Iterable[tuple[str, int]]) -> dict[str, int]:
    """By model. One that has no span is timed by the calls to it, or as the client's whole request."""
    by_length = itemgetter(1)
    return {model: int64(ns) for model, ns in (*sorted(stand_ins, key=by_length), *sorted(spans, key=by_length))}


def unpack_trace(packed: bytes) -> api.Trace:
    return msgspec.json.decode(zlib.decompress(packed), type=api.Trace)


def int64(number: float) -> int:
    """The nearest number that a store can hold."""
    return int(max(-_INT64_MAX, min(number, _INT64_MAX)))
