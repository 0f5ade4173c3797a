"""What the witnesses saw of one client's request. It is the same with the tap and without, in memory and in a store."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from tensorhop_app.structs.tap import ServedRequest
from tensorhop_app.structs.wire import Config, MeasuredCopy, Process, Step, WireSpan

# A copy by tritonserver, with the index of its tensor. Without an index, it was made inside an assumed request.
ServerCopy = tuple[int | None, MeasuredCopy]


class Ahead(NamedTuple):
    """A batch that held the instance while a request waited for it."""

    trace_id: str
    request_id: str
    batch_size: int
    waited_ns: int


class Branch(Struct, omit_defaults=True, gc=False):
    """One request in one model. A span without a process was assumed, from its neighbours and its model's config."""

    model: str
    served: ServedRequest | None = None  # what the tap saw
    span: WireSpan | None = None  # what the mixin saw
    process_id: str | None = None
    parent: int | None = None  # its index among the branches, where the tap saw which it is
    call_id: str | None = None  # of the BLS call that led to it
    ensemble: str | None = None  # the outermost one that it is a step of
    join: str | None = None  # the evidence that it belongs to this tree
    counted: bool = True  # False for an assumed request that another tree accounts for
    server_copies: tuple[ServerCopy, ...] = ()  # without the tap, which lists them in `served`
    ahead: tuple[Ahead, ...] = ()


class Tree(Struct, omit_defaults=True, gc=False):
    id: str  # empty for a placeholder, which is made from Triton's statistics and has nothing to show
    model: str
    weight: float
    start_ns: int
    end_ns: int
    branches: list[Branch]  # the assumed ones come last
    incomplete: bool = False
    fragment: bool = False  # some steps of its ensemble request are in other trees
    # The steps of each ensemble that has no branch of its own, as is the case without the tap.
    unseen_ensembles: dict[str, list[Step]] = {}
    processes: dict[str, Process] = {}  # by id
    configs: dict[str, Config] = {}  # at least of the models whose branches have no process


def place_steps(steps: Sequence[Step], models: list[str]) -> list[int | None]:
    """For each step, the index of the first of `models` that fits it and that no earlier step took."""
    places: list[int | None] = []
    for step in steps:
        places.append(next((n for n, model in enumerate(models) if model == step.model and n not in places), None))
    return places
