"""The keys from which a pipeline's picture is drawn."""

from typing import Annotated

from tensorhop_app.totals.keys.base import (
    OTHER,
    Line,
    Model,
    ModelKey,
    OptionalModel,
    OptionalTensorName,
    Path,
    Shape,
    TensorName,
)


class Outlines(ModelKey, frozen=True):
    """Counts the clients' requests that the keys of steps and wires stand for, and sums their nanoseconds."""


class Steps(ModelKey, frozen=True):
    """Counts those that had this step, and sums its runs. `part`, `before` and `path` are a `places.Place`."""

    part: Model
    before: OptionalModel
    column: int
    at_once: bool
    on_gpu: bool
    path: Path = ()


class StepTime(ModelKey, frozen=True):
    """Sums one model's nanoseconds on their critical paths, in one phase of one step."""

    part: Model
    phase: str = ""
    step: OptionalModel = None  # not `part` where a caller is charged for Triton's handling of its call
    before: OptionalModel = None
    path: Path = ()


class StepErrors(ModelKey, frozen=True):
    """Counts the errors that began in one step, and sums those that were recorded."""

    part: Model
    before: OptionalModel
    path: Path


class Wires(ModelKey, frozen=True):
    """Counts tensors that went from one step to another, and sums their bytes."""

    source: OptionalModel
    source_before: OptionalModel
    target: OptionalModel
    target_before: OptionalModel
    tensor: TensorName
    made_on: str
    carried_on: str
    taken_on: str
    round_trip: bool
    source_path: Path = ()
    target_path: Path = ()
    taken_as: OptionalTensorName = None
    certainty: str = "possible"
    dtype: Annotated[str | None, "text"] = None
    shape: Shape = OTHER
    taken_shape: Shape = OTHER  # if it was reshaped on the way


class WireCopies(Wires, frozen=True):
    """Counts those whose copies to or from the host were timed, and sums their nanoseconds."""


class StepTrips(ModelKey, frozen=True):
    """Counts round trips that return to a GPU at one step, and sums their bytes. `blamed` is where the fix lies."""

    part: Model
    before: OptionalModel
    inside: bool
    blamed: Model
    cause: str
    tensor: OptionalTensorName
    line: Line
    path: Path = ()
