"""What a request costs, and how that changed."""

from tensorhop_app.model.api.base import Amount, Answer, Percentiles
from tensorhop_app.model.api.findings import Finding


class SummaryRow(Answer):
    """A model that clients call. Round trips, host bytes and copy time are means for a request."""

    model: str
    requests: Amount
    latency_ns: Percentiles | None
    round_trips: Amount | None
    host_bytes: Amount | None
    copy_ns: Amount | None
    errors: Amount | None = None
    compute_ns: Percentiles | None = None
    first_response_ns: Percentiles | None = None


class Summary(Answer):
    sampled: bool
    requests: Amount
    models: list[SummaryRow]


class ComparedModel(Answer):
    model: str
    before: SummaryRow | None
    after: SummaryRow | None


class Comparison(Answer):
    before: Summary
    after: Summary
    fixed: list[Finding]
    new: list[Finding]
    remaining: list[Finding]
    models: list[ComparedModel]
