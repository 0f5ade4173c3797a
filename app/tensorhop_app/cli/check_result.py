"""What `tensorhop check` found, as `--json` prints it."""

from msgspec import Struct, field

from tensorhop_app.structs import api


class Check(Struct):
    """One limit on one model."""

    model: str
    requests: api.Amount
    budget: str
    limit: float
    value: api.Amount | None
    state: str
    note: str | None = None
    unseen: list[str] = field(default_factory=list)  # the causes of the problems that touch it


class CheckResult(Struct):
    result: str
    checks: list[Check]
    without_traffic: list[str]
    with_traffic: list[str]
