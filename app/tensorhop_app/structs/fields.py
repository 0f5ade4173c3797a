"""What the records of every batch are made of, with the limits that a batch is checked against."""

from typing import TYPE_CHECKING, Annotated, Literal, get_args

import msgspec
from msgspec import Meta

from tensorhop.common.wire import MAX_GPUS, MAX_INTERVALS

MAX_COUNT = 2**62
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Id = Annotated[str, Meta(min_length=1, max_length=64)]
Name = Annotated[str, Meta(max_length=1024)]
Text = Annotated[str, Meta(max_length=4096)]
GpuNumber = Annotated[int, Meta(ge=0, lt=MAX_GPUS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Direction = Literal["h2d", "d2h", "d2d", "p2p"]
Certainty = Literal["observed", "traced", "possible"]
CERTAINTIES = get_args(Certainty)  # the surest first
Counts = Annotated[dict[Name, Count], Meta(max_length=2000)]
Intervals = Annotated[tuple[tuple[Count, Count], ...], Meta(max_length=MAX_INTERVALS)]
if TYPE_CHECKING:
    Device = str
else:
    Device = Literal[("cpu", *(f"gpu:{number}" for number in range(MAX_GPUS)))]


class Wire(msgspec.Struct, omit_defaults=True, gc=False):
    pass


class HeldAt(Wire):
    """The line at which a stub stands."""

    line: Text
    code: Text
    call: Name | None = None
    running: bool = False
