"""A trace in the form in which it is written."""

import logging
import zlib
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from tensorhop_app.structs import api

_INT64_MAX = 2**63 - 1
# For each sort of a search: its column, and whether that falls.
ORDERS = {"newest": ("received_ns", True), "oldest": ("received_ns", False), "slowest": ("duration_ns", True)}

log = logging.getLogger(__name__)


class Searchable(NamedTuple):
    """The columns that searches filter on, in the tables' order."""

    received_ns: int
    source: str
    request_id: str
    duration_ns: int
    round_trip: bool
    error: bool


class Storable(NamedTuple):
    row: api.TraceRow
    models: dict[str, str]  # with their versions
    model_ns: dict[str, int]
    document: msgspec.Struct  # a store gives back its JSON, and does not look inside


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    pinned: bool
    spans: int
    models: dict[str, str]
    model_ns: dict[str, int]
    searchable: Searchable
    row: bytes
    packed: bytes  # the document
    failed_models: list[str]

    @classmethod
    def of(cls, trace: Storable, pinned: bool) -> "Entry | None":
        """Returns None if the trace cannot be encoded."""
        row = trace.row
        searchable = Searchable(
            received_ns=int64(row.received_ns),
            source=row.source,
            request_id=row.request_id,
            duration_ns=int64(row.duration_ns),
            round_trip=bool(row.round_trips),
            error=row.error is not None,
        )
        try:
            encoded, packed = msgspec.json.encode(row), zlib.compress(msgspec.json.encode(trace.document), 1)
        except (TypeError, ValueError, OverflowError):
            log.debug("A trace could not be encoded", exc_info=True)
            return None
        return cls(
            row.id, pinned, row.spans, trace.models, trace.model_ns, searchable, encoded, packed, row.failed_models
        )

    def searchable_for(self, model: str) -> Searchable:
        """A search for one model's errors also finds those that a caller handled."""
        return self.searchable._replace(error=True) if model in self.failed_models else self.searchable

    @property
    def size(self) -> int:
        return len(self.row) + len(self.packed)

    @property
    def document(self) -> bytes:
        return zlib.decompress(self.packed)


def int64(number: float) -> int:
    """The nearest number that a store can hold."""
    return int(max(-_INT64_MAX, min(number, _INT64_MAX)))
