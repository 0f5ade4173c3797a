"""The kinds of key, and their labels."""

from collections.abc import Hashable
from typing import Annotated

from msgspec import Struct

# Stands for every value of a label that came after its limit was reached.
OTHER = "other"

# Labels that traffic can give any number of values. Each names its limit in `key_table.LIMITS`.
Model = Annotated[str, "model"]
OptionalModel = Annotated[str | None, "model"]
TensorName = Annotated[str, "tensor"]
OptionalTensorName = Annotated[str | None, "tensor"]
Text = Annotated[str, "text"]
Shape = Annotated[tuple[int, ...] | str, "shape"]
Size = Annotated[int | str, "size"]
Line = Annotated[str | None, "line"]
Variant = Annotated[tuple[Hashable, ...] | str, "variant"]
Revision = Annotated[str, "revision"]
Path = Annotated[tuple[tuple[str, str, str], ...] | str, "path"]
SampledLine = Annotated[tuple[str, str, str | None] | str, "sampled_line"]  # its name, its code and the call under it


class Key(Struct, frozen=True, gc=False):
    """A Struct, because dozens are made for each request, and a NamedTuple takes several times as long to make."""


class ModelKey(Key, frozen=True):
    model: Model


class HistogramKey(ModelKey, frozen=True):
    """Counts the durations that fall in one bucket, and sums their nanoseconds."""

    bucket: int


class Shed(Key, frozen=True):
    """Counts what was added under OTHER, for want of room."""

    what: str
