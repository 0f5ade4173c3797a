"""What `tensorhop report` gathers, and what its reporters read."""

from msgspec import Struct

from tensorhop_app.model import api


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
