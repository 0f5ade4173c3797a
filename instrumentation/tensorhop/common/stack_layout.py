"""What a stub hands to the collector, so that the collector can read the stub's Python stacks from outside."""

from __future__ import annotations

from typing import NamedTuple

# In the server's folder. A stub sends its StackLayout there, with two open files: its memory and its timer.
SAMPLER_SOCKET = "sampler.socket"


class StackLayout(NamedTuple):
    pid: int
    repository: str  # spelled as in the model's frames
    python_minor: int
    # Addresses
    main_thread: int  # its PyThreadState
    code_type: int
    # Offsets, as probe/frames.py finds them
    thread_frame: int
    cframe_frame: int
    back: int
    code: int
    instruction: int
    bytecode: int
    instruction_size: int
    filename: int
    # More offsets: in a code object, a PyThreadState, a pthread, and two kinds of string
    function: int
    line_table: int
    first_line: int
    thread_id: int
    native_id: int
    ascii_text: int
    other_text: int
