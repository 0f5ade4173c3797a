"""All that the core and handover.py share. What runs for each request is a field, since C reads those for free."""

from contextvars import ContextVar
from threading import Thread
from types import FrameType
from typing import Any, Callable, Iterator, Protocol

from tensorhop.recording.ownership import Ownership
from tensorhop.spans.span import Execution, OriginFields, Span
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
    def _answer_unsampled(
        self, span: Span, model: str, start_ns: int, shared: bool, is_async: bool, response: Any
    ) -> None: ...
    def _abandon(self, error: BaseException) -> None: ...
    def _report(self, error: BaseException) -> None: ...

class Core:
    # The request that is taking the shortcut, or None. Only a recorded one has a journal.
    request: Any
    journal: _Journal | None

    model: object
    attached: bool  # from the end of initialize until finalize, and not in a forked child
    usable: bool  # for a lone request
    decoupled: bool
    led_caller: str | None  # None unless the tap leads
    latest: Execution | None  # of those that have spans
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
    tensor_class: type
    sender_class: type | None
    coroutine_class: type
    array_class: type | None
    plain_types: tuple[type, ...]

    # The recorder's own, for requests that have spans.
    origin_class: type
    span_class: type
    execution_class: type
    ownership: Ownership
    tracking: bool
    open: dict[Span, int]
    recorded: set[Span]
    by_request: dict[int, Span]
    by_tensor: dict[Any, Span]
    by_thread: dict[Any, Span]
    by_sender: dict[Any, Span]
    threads: dict[int, Thread]
    read: ContextVar[tuple[Span, ...]]
    batch: ContextVar[tuple[Span, ...]]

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
    layout: Callable[[bytes], tuple[Any, ...]]
    missing_outputs: Callable[[Any, Any], list[str] | None]
    fingerprint: Callable[[int, int], int]
    watch_recorded: Callable[[], None] | None
    watch_unrecorded: Callable[[int], None] | None
    watch: Callable[[Execution], None] | None
    finish: Callable[[Span, str | None, int], None]
    await_execute: Callable[[Execution, Any], Any]
    end_in_full: Callable[[Execution | None, Any, BaseException | None], Any]

    handover: Handover
    bls: object  # handover.py's BlsHook

    def __init__(self, first_id: int, /) -> None: ...
    def as_method(self, kind: str, name: str, doc: str | None, plainly: _Function, in_full: _Function, /) -> _Function:
        """The hook of that kind, given what it wraps and the Python that takes over from it."""

    def describe_all(self, tensors: list[Any], incoming: bool, /) -> list[TensorFacts]: ...
    def enter(self, spans: list[Span], /) -> None:
        """As `Ownership.enter`. It reports its own faults, and so does `end`."""

    def end(self, execution: Execution, responses: Any, /) -> bool:
        """Ends an execution in which nothing is recorded or unusual. False leaves it to the recorder."""

    def take(self) -> tuple[Any, _Journal | None, str, int]:
        """Clears `request` and `journal`, in one step that no thread can come between.

        Returns what they were, the caller of a request that is not recorded, and when the request began.
        """
