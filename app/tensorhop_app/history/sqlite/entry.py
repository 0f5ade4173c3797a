"""A trace in the form in which it is written."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

_INT64_MAX = 2**63 - 1
_ROW_KEYS = (
    "id",
    "source",
    "model",
    "request_id",
    "start_ns",
    "received_ns",
    "duration_ns",
    "error",
    "partial",
    "incomplete",
)


class Searchable(NamedTuple):
    """The columns that searches filter on, in the tables' order."""

    received_ns: int
    source: str | None
    request_id: str | None
    duration_ns: int | None
    round_trip: bool
    error: bool


@dataclass(frozen=True, slots=True)
class Entry:
    id: str
    pinned: bool
    spans: int
    models: frozenset[str]
    searchable: Searchable
    row: bytes
    view: bytes

    @classmethod
    def of(cls, view: dict[str, Any], pinned: bool) -> "Entry":
        row = {key: view[key] for key in _ROW_KEYS}
        row.update(spans=len(view["spans"]), round_trips=len(view["round_trips"]))
        duration_ns = view["duration_ns"]
        searchable = Searchable(
            received_ns=int64(view["received_ns"]),
            source=view["source"],
            request_id=view["request_id"],
            duration_ns=None if duration_ns is None else int64(duration_ns),
            round_trip=bool(view["round_trips"]),
            error=view["error"] not in (None, False),
        )
        models = frozenset(model for model in (view["model"], *view["models"]) if model is not None)
        packed = zlib.compress(msgspec.json.encode(view), 1)
        return cls(view["id"], pinned, row["spans"], models, searchable, msgspec.json.encode(row), packed)

    @property
    def size(self) -> int:
        return len(self.row) + len(self.view)


def unpack_view(packed: bytes) -> dict[str, Any]:
    return msgspec.json.decode(zlib.decompress(packed), type=dict[str, Any])


def int64(number: float) -> int:
    """The nearest number that SQLite can hold."""
    return int(max(-_INT64_MAX, min(number, _INT64_MAX)))
