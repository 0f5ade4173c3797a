"""One node, edge or tensor of the graph."""

from tensorhop_app.structs.api.base import Amount, Answer, Percentiles
from tensorhop_app.structs.api.findings import Finding


class Placement(Answer):
    """Tensors seen on each side, in the intervals that start at the Unix seconds `t`."""

    t: list[int]
    cpu: list[Amount]
    gpu: list[Amount]


class ShapeCount(Answer):
    shape: list[int] | None
    count: Amount


class TensorTotals(Answer):
    name: str
    role: str
    dtype: str
    cpu: Amount
    gpu: Amount
    shapes: list[ShapeCount]


class CopyTotals(Answer):
    direction: str
    count: Amount
    bytes: int
    measured: Amount
    duration_ns: Percentiles | None


class Detail(Answer):
    sampled: bool
    placement: Placement
    tensors: list[TensorTotals]
    batch_sizes: dict[str, Amount]
    copies: list[CopyTotals]
    findings: list[Finding]
