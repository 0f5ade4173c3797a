from types import FrameType
from typing import Any, Callable, Iterator

from tensorhop.hooks.bls_requests import Built, Preference
from tensorhop.shortcut.journal import Journal
from tensorhop.spans.span import OriginFields
from tensorhop.triton.registry import Callee
from tensorhop.triton.tensors import Glance

_Function = Callable[..., Any]

class Core:
    # The request that is taking the shortcut, or None. Only a recorded one has a journal; only the others a caller.
    request: Any
    journal: Journal | None
    caller: str
    start_ns: int

    usable: bool
    requests: int
    calls_under_way: int
    idle_since_ns: int  # 0 while the last execute is still running
    in_unrecorded_run: bool
    finished: list[Journal]
    backlog: int  # entries in finished journals that have not been read
    next_id: int
    max_backlog: int
    max_entries: int
    max_built: int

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

    # What each hook wraps, and the Python that takes over from it.
    model: object
    execute_plainly: _Function
    execute_in_full: _Function
    end_in_full: Callable[[Any, BaseException | None], Any]
    construct_plainly: _Function
    construct_in_full: _Function
    exec_plainly: _Function
    exec_in_full: _Function
    answer_in_full: Callable[[Journal | None, str, str, int, Any], None]
    glance_in_full: Callable[[Any, bool], Glance]

    # Shared with the Python that fills them.
    unsampled_callers: dict[str, str]
    sampled_callers: dict[str, tuple[float, str]]
    input_placements: set[object]
    output_placements: set[object]
    call_input_placements: set[object]
    call_output_placements: set[object]
    built: dict[int, Built]
    callees: dict[tuple[str, int], tuple[float, Callee]]
    call_counters: dict[str, Iterator[int]]
    user_files: dict[str, str]
    without_dlpack: set[str]

    context_key: str
    context_head: bytes
    unrecorded_context: str
    sole_output: str | None
    began: _Function
    called: _Function
    answered: _Function
    ended: _Function

    origin_of: Callable[[Any, str, str, int], OriginFields]
    tail_of: Callable[[float], str]
    callee_of: Callable[[dict[str, Any]], Callee]
    line_of: Callable[[FrameType | None], tuple[str, int]]
    preference_of: Callable[[Any], Preference | None]
    plain_types: tuple[type, ...]
    missing_outputs: Callable[[Any, Any], list[str] | None]
    fingerprint: Callable[[int, int], int]
    watch_unrecorded: Callable[[int], None] | None
    sweep: Callable[[], None]
    wake: Callable[[], object]
    catch_up: Callable[[Journal], None]
    abandon: Callable[[BaseException], None]
    report: Callable[[BaseException], None]

    def as_method(self, name: str, doc: str | None, /) -> _Function:
        """The hook on "execute", "exec" or "__init__"."""

    def take(self) -> tuple[Any, Journal | None]:
        """Clears `request` and `journal`, and returns what they were, in one step that no thread can come between."""
