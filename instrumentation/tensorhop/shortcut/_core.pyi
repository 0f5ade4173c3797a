"""All that the core and handover.py share. What runs for each request is a field, since C reads those for free."""

from types import FrameType
from typing import Any, Callable, Iterator, Protocol

from tensorhop.spans.span import OriginFields
from tensorhop.triton.registry import Callee
from tensorhop.triton.tensors import TensorFacts

_Function = Callable[..., Any]
_Journal = list[Any]

class Handover(Protocol):
    """Where the core turns with anything unusual."""

    def _wake_on_entry(self) -> None: ...
    def _catch_up(self, entries: _Journal) -> None: ...
    def _answer_in_full(
        self, entries: _Journal | None, call_id: str, model: str, start_ns: int, outcome: Any
    ) -> None: ...
    def _abandon(self, error: BaseException) -> None: ...
    def _report(self, error: BaseException) -> None: ...

class Core:
    # The request that is taking the shortcut, or None. Only a recorded one has a journal.
    request: Any
    journal: _Journal | None

    model: object
    usable: bool
    requests: int
    calls_under_way: int
    idle_since_ns: int  # 0 while the last execute is still running
    finished: list[_Journal]
    backlog: int  # entries in finished journals that have not been read
    max_entries: int
    hooks_ns: int
    busy_ns: int  # of the requests that ended here

    # Triton's own, unpatched. There is a `device` only where there is a GPU.
    parameters: _Function
    request_id: _Function
    inputs: _Function
    output_tensors: _Function
    has_error: _Function
    name: _Function
    to_dlpack: _Function
    as_numpy: _Function
    device: _Function | None
    response_class: type
    array_class: type | None
    plain_types: tuple[type, ...]

    # What Python has worked out before, and need not be asked again.
    unsampled_callers: dict[str, str]
    sampled_callers: dict[str, tuple[float, str]]
    placements: tuple[set[object], ...]  # for each of the recorder's ROLES
    constructions: dict[int, Any]
    callees: dict[tuple[str, int], tuple[float, Callee]]
    call_counters: dict[str, Iterator[int]]
    user_files: dict[str, str]
    without_dlpack: set[str]
    unrecorded_context: str | None
    sole_output: str | None

    # Python that some models need for every request.
    origin_of: Callable[[Any, str, str, int], OriginFields]
    tail_of: Callable[[float], str]
    line_of: Callable[[FrameType | None], tuple[str, int]]
    describe_in_full: Callable[[Any, bool], TensorFacts]
    missing_outputs: Callable[[Any, Any], list[str] | None]
    fingerprint: Callable[[int, int], int]
    watch_unrecorded: Callable[[int], None] | None
    end_in_full: Callable[[Any, BaseException | None], Any]

    handover: Handover
    bls: object  # handover.py's BlsHook

    def __init__(self, first_id: int, /) -> None: ...
    def as_method(self, name: str, doc: str | None, plainly: _Function, in_full: _Function, /) -> _Function:
        """The hook on "execute", "exec" or "__init__", given what it wraps and the Python that takes over from it."""

    def take(self) -> tuple[Any, _Journal | None, str, int]:
        """Clears `request` and `journal`, in one step that no thread can come between.

        Returns what they were, the caller of a request that is not recorded, and when the request began.
        """
