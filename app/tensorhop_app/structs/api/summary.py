"""What a request costs, and how that changed."""

from msgspec import field

from tensorhop_app.structs.api.base import Amount, Answer, Percentiles
from tensorhop_app.structs.api.findings import Finding, Verdict
from tensorhop_app.structs.api.problems import Problem

# In rising order, the mean nanoseconds of a bucket and the requests in it that were really timed.
Buckets = list[tuple[int, Amount]]


class Bottleneck(Answer):
    """What allows a pipeline the lowest rate. With `is_floor`, it allows at least `max_rate`, and perhaps far more."""

    model: str
    limit: str
    max_rate: float
    is_floor: bool = False


class Extent(Answer):
    """Whose traffic a summary is of, and from when."""

    servers: list[str]
    version: str | None
    since: int
    until: int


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
    includes_queue: bool = False
    latency_buckets: Buckets = field(default_factory=list)
    first_response_buckets: Buckets = field(default_factory=list)
    open_ns: list[int] = field(default_factory=list)
    unanswered_ns: list[int] = field(default_factory=list)
    rate: float | None = None
    in_flight: float | None = None
    bottleneck: Bottleneck | None = None
    headroom: str | None = None
    non_finite: float | None = None
    unchecked: float = 1.0


class ModelWork(Answer):
    """Any model that was asked for, by a client or by another model. Times and calls are means for a request."""

    model: str
    requests: Amount
    errors: Amount | None
    queue_ns: int | None
    compute_ns: int | None
    own_ns: int | None
    calls: dict[str, Amount]
    sample_rate: float | None = None


class Summary(Answer):
    sampled: bool
    requests: Amount | None
    models: list[SummaryRow]
    all_models: list[ModelWork] = field(default_factory=list)
    gpu_seen: bool | None = None
    unseen: list[Problem] = field(default_factory=list)
    extent: Extent | None = None

    @property
    def most_requests(self) -> Amount:
        """The same as `requests`, unless some of them may be other models' and not clients'."""
        return sum(row.requests for row in self.models) if self.requests is None else self.requests


class Change(Answer):
    """What became of one measure of a model that clients call."""

    measure: str
    level: str
    text: str


class ComparedModel(Answer):
    model: str
    before: SummaryRow | None
    after: SummaryRow | None
    changes: list[Change] = field(default_factory=list)
    changed_in: str | None = None


class Comparison(Answer):
    before: Summary
    after: Summary
    fixed: list[Finding]
    new: list[Finding]
    remaining: list[Finding]
    models: list[ComparedModel]
    verdict: Verdict = field(default_factory=lambda: Verdict("unknown", "This service gives no verdict."))
    not_exercised: list[Finding] = field(default_factory=list)
