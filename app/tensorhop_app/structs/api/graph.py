"""The sources, and the graph of their models."""

from msgspec import field

from tensorhop_app.structs.api.base import Amount, Answer, Percentiles


class Source(Answer):
    """A live server or a recording."""

    name: str
    kind: str
    gpu: str | None
    recorded_at: str | None
    first_seen: int | None = None
    last_seen: int | None = None
    gone: bool = False


class SourceList(Answer):
    sources: list[Source]
    next: str | None = None


class Node(Answer):
    """A model."""

    model: str
    requests: Amount
    errors: Amount | None
    rate: float
    instrumented: bool
    backend: str | None
    device: str | None
    latency_ns: Percentiles | None
    queue_ns: int | None
    batch_sizes: dict[str, Amount]
    round_trips: Amount
    compute_ns: Percentiles | None
    first_response_ns: Percentiles | None
    refused: Amount | None
    witnesses: list[str]
    tensors: list[str] = field(default_factory=list)
    cancelled: Amount | None = None
    busy: float | None = None
    blocked: float | None = None
    cpu_cores: float | None = None
    memory_bytes: int | None = None
    batch_ns: dict[str, int] = field(default_factory=dict)


class EdgeTensor(Answer):
    """One placement of a tensor on an edge, with its commonest shape."""

    name: str
    direction: str
    dtype: str
    shape: list[int] | None
    bytes: int | None
    from_device: str | None
    device: str | None
    count: Amount
    round_trips: Amount


class Edge(Answer):
    """The calls from one model to another, or the data that flows into a step of an ensemble."""

    source: str
    target: str
    kind: str
    ensemble: str | None
    calls: Amount | None
    rate: float | None
    calls_per_request: Amount | None
    bytes: int
    round_trips: Amount
    causes: dict[str, Amount]
    tensors: list[EdgeTensor]


class Graph(Answer):
    sources: list[Source]
    seconds: float
    sampled: bool
    nodes: list[Node]
    edges: list[Edge]
    since: int | None = None
    until: int | None = None
