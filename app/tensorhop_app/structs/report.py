"""What `tensorhop report` gathers, and what its reporters read."""

from msgspec import Struct, field

from tensorhop_app.structs import api


class ErrorGroup(Struct):
    """The kept requests to one model that failed with one message."""

    model: str
    message: str
    kept: int
    example: str


class Report(Struct):
    input: str
    written_at: str
    version: str
    sampled: bool
    verdict: api.Verdict
    findings: list[api.Finding]
    healthy: api.Healthy
    caveats: list[str]
    summary: api.Summary
    graph: api.Graph
    traces: list[api.Trace]
    since: str | None = None
    until: str | None = None
    window_s: float | None = None
    problems: list[api.Problem] = field(default_factory=list)
    pipelines: list[api.Pipeline] = field(default_factory=list)
    errors: list[ErrorGroup] = field(default_factory=list)
    open_requests: list[api.OpenRequest] = field(default_factory=list)
