"""A trace in the form in which it is written."""

import zlib
from dataclasses import dataclass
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
        return cls(trace.id, pinned, len(trace.spans), models, searchable, row, packed, recording)

    @property
    def size(self) -> int:
        return len(self.row) + len(self.view) + len(self.recording)


def unpack_trace(packed: bytes) -> api.Trace:
    return msgspec.json.decode(zlib.decompress(packed), type=api.Trace)


def int64(number: float) -> int:
    """The nearest number that a store can hold."""
    return int(max(-_INT64_MAX, min(number, _INT64_MAX)))
