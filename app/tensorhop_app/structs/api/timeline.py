"""Traffic over time, and what changed on the servers meanwhile."""

from tensorhop_app.structs.api.base import Amount, Answer, Percentiles


class Series(Answer):
    """Each list has one value for each step."""

    source: str | None
    version: str | None
    requests: list[Amount]
    rate: list[float]
    errors: list[Amount]
    latency_ns: list[Percentiles | None]
    host_bytes: list[int]
    round_trips: list[Amount]
    model: str | None = None


class ModelChange(Answer):
    """The same load on several servers at about the same time is one change."""

    at: int
    kind: str
    model: str
    version: str
    previous_version: str | None
    sources: list[str]


class Timeline(Answer):
    since: int
    until: int
    step: int
    sampled: bool
    t: list[int]
    series: list[Series]
    series_left_out: int
    changes: list[ModelChange]
    changes_left_out: int
    changes_since: int | None = None
