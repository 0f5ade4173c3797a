"""What a read can ask for."""

from dataclasses import dataclass


class NotFound(LookupError):
    """There is no such source or trace. The text is one sentence for the user."""


@dataclass(frozen=True)
class Scope:
    """One source or all, over the `window` seconds that ended `ago` seconds ago. No window means everything."""

    source: str | None = None
    window: float | None = None
    ago: float = 0.0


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
