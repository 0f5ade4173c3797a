"""Who reports, who doesn't, and what has been lost."""

from msgspec import field

from tensorhop_app.structs.api.base import Amount, Answer
from tensorhop_app.structs.api.problems import Problem


class Probe(Answer):
    """Whether copies are measured in a process."""

    state: str
    reason: str | None
    remedy: str | None


class Overhead(Answer):
    """What tensorhop has cost a process since it started, by its own clocks."""

    request_ns: int | None
    share: float | None
    background_cores: float | None


class Instance(Answer):
    """A model instance that has reported."""

    source: str
    model: str
    version: str
    instance: str
    kind: str
    pid: int
    state: str
    last_seen_s: float
    probe: Probe
    sample: str
    sample_rate: float
    dropped: dict[str, int]
    faults: int
    lost_copies: int
    overhead: Overhead | None = None


class Unattributed(Answer):
    """Measured copies that were tied to no recorded request."""

    copies: int
    bytes: int


class Server(Answer):
    """The tritonserver process of a source."""

    source: str
    probe: Probe
    unattributed: Unattributed
    lost_copies: int


class OpenRequest(Answer):
    """A request that has been in Triton for more than a second."""

    id: str
    parent_id: str | None
    model: str
    state: str
    age_ns: int
    quiet_ns: int
    responses: int


class Tap(Answer):
    """The tap in the tritonserver of a source."""

    source: str
    state: str
    reason: str | None
    remedy: str | None
    pid: int
    last_seen_s: float
    sample: str
    faults: int
    open_count: int
    open: list[OpenRequest]
    overhead: Overhead | None = None


class UnreportedModel(Answer):
    source: str
    model: str
    cause: str = "unknown"
    reason: str = "It never reported."
    remedy: str = "Add the mixin, or start the server with `tensorhop run`."


class FailedModel(Answer):
    """A model that Triton could not load."""

    source: str
    model: str
    reason: str


class TritonState(Answer):
    """A Triton whose HTTP API is polled."""

    url: str
    state: str
    error: str | None


class StoreState(Answer):
    state: str
    message: str | None
    kind: str = "sqlite"


class Status(Answer):
    instances: list[Instance]
    servers: list[Server]
    unreported: list[UnreportedModel]
    dropped: dict[str, Amount]
    tritons: list[TritonState]
    store: StoreState
    version: str
    taps: list[Tap] = field(default_factory=list)
    shed: dict[str, Amount] = field(default_factory=dict)
    resumed_at: int | None = None
    failed: list[FailedModel] = field(default_factory=list)
    refusing_batches: bool = False
    history_since: int | None = None
    problems: list[Problem] = field(default_factory=list)


class Liveness(Answer):
    status: str
