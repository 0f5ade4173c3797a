"""Each model that clients call, as steps and the tensors between them."""

from msgspec import field

from tensorhop_app.structs.api.base import Amount, Answer, Percentiles
from tensorhop_app.structs.api.summary import Bottleneck


class PipelineStep(Answer):
    id: str
    model: str
    is_caller: bool
    column: int
    device: str
    share_of_requests: float
    runs: Amount
    at_once: bool
    kind: str = "model"
    group: str | None = None
    share: float | None = None
    phases: dict[str, int] = field(default_factory=dict)
    errors: Amount | None = None


class PipelineWire(Answer):
    source: str | None
    target: str | None
    tensor: str
    bytes: int | None
    per_request: Amount
    made_on: str
    carried_on: str
    taken_on: str
    round_trip: bool
    taken_as: str | None = None
    dtype: str | None = None
    shape: list[int] | None = None
    taken_shape: list[int] | None = None
    certainty: str = "possible"
    copy_ns: int | None = None
    non_finite: float | None = None
    padding: float | None = None


class PipelineTrip(Answer):
    step: str
    inside: bool
    model: str
    cause: str
    tensor: str | None
    line: str | None
    bytes: int | None
    per_request: Amount


class TimeShare(Answer):
    model: str
    share: float


class Pipeline(Answer):
    model: str
    requests: Amount
    errors: Amount | None
    rate: float
    latency_ns: Percentiles | None
    models: list[str]
    steps: list[PipelineStep]
    wires: list[PipelineWire]
    round_trips: list[PipelineTrip]
    time: list[TimeShare]
    groups: list[PipelineStep] = field(default_factory=list)
    bottleneck: Bottleneck | None = None
    headroom: str | None = None
    saturated: bool = False


class Pipelines(Answer):
    pipelines: list[Pipeline]
