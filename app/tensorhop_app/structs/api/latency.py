"""How long a model's requests take, and what the slow ones spend their time on."""

from tensorhop_app.structs.api.base import Amount, Answer, Percentiles
from tensorhop_app.structs.api.trace import Spent


class Bucket(Answer):
    """The requests that took longer than `from_ns`, up to `to_ns`."""

    from_ns: int
    to_ns: int
    requests: Amount


class Band(Answer):
    """Requests of about one latency, and their mean critical path."""

    from_ns: int
    to_ns: int
    requests: Amount
    traced: Amount
    mean_ns: int
    breakdown: list[Spent]


class Rates(Answer):
    """Half, 95% and 99% of the streams were at least so quick."""

    p50: float
    p95: float
    p99: float


class Streams(Answer):
    first_response_ns: Percentiles | None
    gap_ns: Percentiles | None
    longest_gap_ns: Percentiles | None
    responses_per_s: Rates | None


class Latency(Answer):
    model: str
    sampled: bool
    includes_queue: bool
    requests: Amount
    latency_ns: Percentiles | None
    histogram: list[Bucket]
    typical: Band | None
    slow: Band | None
    summary: str
    streams: Streams | None
