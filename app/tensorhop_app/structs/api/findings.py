"""What is wrong, and what is going well."""

from msgspec import field

from tensorhop_app.structs.api.base import Amount, Answer, PathStep

SEVERITIES = ("critical", "warning", "info")


class Edit(Answer):
    """An exact change to a file."""

    file: str
    line: int | None
    before: str | None
    after: str


class Regression(Answer):
    """How a revision of a model is worse than the one before it."""

    measure: str
    before: float
    after: float
    version: str
    previous_version: str
    change: str
    sources: list[str]
    since: int
    spans_before: int
    spans_after: int


class Finding(Answer, kw_only=True):
    """The occurrences of one problem, with its fix."""

    id: str
    rule: str
    severity: str
    cause: str | None
    certainty: str | None = None
    model: str
    tensor: str | None
    line: str | None
    path: list[PathStep] = field(default_factory=list)
    summary: str
    count: Amount
    share: float | None
    cost_ns: int | None
    advice: str | None
    fix: str | None
    edits: list[Edit]
    saving_ns: int | None
    saving_is_upper_bound: bool = False
    saving_basis: str | None
    examples: list[str]
    state: str = "active"
    first_seen: int | None = None
    last_seen: int | None = None
    regression: Regression | None = None
    predicted_rate: float | None = None
    pipelines: list[str] = field(default_factory=list)


class Verdict(Answer):
    level: str
    text: str
    unseen: list[str] = field(default_factory=list)


class TensorOnGpu(Answer):
    """A tensor that always arrived on a GPU."""

    model: str
    tensor: str
    bytes: int


class OwnTime(Answer):
    """A model's mean time outside BLS calls. A batch's is shared among its requests."""

    model: str
    own_ns: int
    share: float


class Healthy(Answer):
    on_gpu: list[TensorOnGpu]
    time: list[OwnTime]


class Findings(Answer):
    sampled: bool
    verdict: Verdict
    findings: list[Finding]
    healthy: Healthy
    shed: dict[str, Amount] = field(default_factory=dict)
    next: str | None = None
