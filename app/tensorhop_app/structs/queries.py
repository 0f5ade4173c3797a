"""What a read can ask for."""

from dataclasses import dataclass
from typing import Literal


class NotFound(LookupError):
    """There is no such source or trace. The text is one sentence for the user."""


class Unavailable(Exception):
    """The store cannot be read just now. The text is one sentence for the user."""


class BadQuery(ValueError):
    """The text is one sentence for the user."""


@dataclass(frozen=True)
class Scope:
    """One source or all, over the `window` seconds that ended `ago` seconds ago. No window means everything.

    `since` and `until`, in Unix seconds, give the start and the end instead.
    """

    source: str | None = None
    window: float | None = None
    ago: float = 0.0
    since: float | None = None
    until: float | None = None
    version: str | None = None


@dataclass(frozen=True)
class Page:
    """`cursor` is the `next` of the page before. Without a `sort`, a list is in its usual order."""

    sort: str | None = None
    cursor: str | None = None
    limit: int | None = None


TraceSort = Literal["newest", "oldest", "slowest"]


@dataclass(frozen=True)
class TraceFilter:
    """None matches everything. Bounds are inclusive; `since_ns` and `until_ns` are on `received_ns`."""

    model: str | None = None
    request_id: str | None = None
    round_trip: bool | None = None
    error: bool | None = None
    min_duration_ns: int | None = None
    max_duration_ns: int | None = None
    sources: tuple[str, ...] | None = None
    since_ns: int | None = None
    until_ns: int | None = None
    limit: int = 100
    version: str | None = None  # of `model`, or else of any in the trace
    sort: TraceSort = "newest"
    after: tuple[int, str] | None = None  # a `place` in that order
    request_id_prefix: str | None = None
    times_model: bool = False  # the bounds on duration are on the longest time that `model` took

    def place(self, received_ns: int, duration_ns: int, trace_id: str) -> tuple[int, str]:
        """A key that sorts rows into the order of the list."""
        return {"newest": -received_ns, "oldest": received_ns, "slowest": -duration_ns}[self.sort], trace_id
