"""Reads where each thread of a stub stands in the user's code, from the stub's memory and without stopping it.

That needs no GIL, so it also sees into a native call that keeps it. A stack can change while it is read. What is
followed then is an address in another process, so the worst that can come of it is a sample that is lost.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import struct
import time
from typing import Dict, NamedTuple

from tensorhop.collector.line_tables import line_at
from tensorhop.common.model_files import name_within
from tensorhop.common.stack_layout import StackLayout

_MAX_THREADS, _MAX_DEPTH, _MAX_BYTES, _TRIES = 512, 256, 2**18, 3
_FRAME_BYTES, _THREAD_BYTES, _CODE_BYTES = 112, 256, 208
_MAX_STATUS_FILES = 8
_TRUST_CODE_S = 30.0  # After a code object is freed, another can get its address.
_OURS = re.compile(r"/tensorhop/(stub/|mixin\.py|helpers\.py)")
_BLS_HOOK = "/tensorhop/stub/hooks/bls.py"
_WAITS_FOR_A_THREAD = re.compile(r"/lib/python[\d.]+/(threading|queue|selectors|concurrent/futures/\w+)\.py$")
_BEFORE_MODULE = re.compile(r".*(-packages|/lib/python[\d.]+)/|.*/")
_WORD, _INT = struct.Struct("P").unpack_from, struct.Struct("i").unpack_from

# os.pread would give up the collector's GIL at each of a sample's reads, and wait for it while the stack moves on.
_pread = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, ctypes.c_int, ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int64)(
    ("pread", ctypes.PyDLL(None))
)


class Place(NamedTuple):
    line: str  # the innermost of the user's
    call: str | None  # the library's function that it is in, if that is written in Python
    is_running: bool
    is_parked: bool  # It waits for another thread, or for an event loop.
    is_calling: bool  # It is in a BLS call.


Stacks = Dict[int, Place]  # by `threading.get_ident()`, of the threads that are in the user's code


class _Code:
    def __init__(self, path: str, function: str, repository: str) -> None:
        self.file = name_within(repository, path)
        module = _BEFORE_MODULE.sub("", path, 1)[: -len(".py")].replace("/__init__", "").replace("/", ".")
        is_library = path.endswith(".py") and not _OURS.search(path)
        self.call = f"{module}.{function}" if is_library else None
        self.is_bls_hook = path.endswith(_BLS_HOOK)
        self.waits_for_a_thread = bool(_WAITS_FOR_A_THREAD.search(path))
        self.line_table, self.first_line = b"", 0
        self.lines: dict[int, str] = {}  # by offset


class StackReader:
    def __init__(self, layout: StackLayout, memory: int) -> None:
        self.layout = layout
        self.main_thread = 0
        self._memory = memory
        self._buffer = ctypes.create_string_buffer(_THREAD_BYTES)
        self._codes: dict[int, _Code | None] = {}
        self._forget_codes_at = 0.0
        self._status_files: dict[int, int] = {}  # by the kernel's number for a thread

    def read(self) -> Stacks:
        """Raises OSError once the stub has ended."""
        if time.monotonic() >= self._forget_codes_at:
            self._codes, self._forget_codes_at = {}, time.monotonic() + _TRUST_CODE_S
            self._close_status_files()
        stacks: Stacks = {}
        state = self._bytes(self.layout.main_thread, _THREAD_BYTES)
        address, self.main_thread = self.layout.main_thread, _WORD(state, self.layout.thread_id)[0]
        with contextlib.suppress(OSError):  # A thread that ends takes the way to the next with it.
            for _ in range(_MAX_THREADS):
                thread = _WORD(state, self.layout.thread_id)[0]
                place = self._place_of(thread, address, state)
                if place is not None:
                    stacks[thread] = place
                (address,) = _WORD(state)  # `prev`, which leads to the next younger thread
                if not address:
                    break
                state = self._bytes(address, _THREAD_BYTES)
        return stacks

    def close(self) -> None:
        self._close_status_files()
        os.close(self._memory)

    def _place_of(self, thread: int, address: int, state: bytes) -> Place | None:
        for _ in range(_TRIES):
            with contextlib.suppress(OSError, ValueError):
                return self._walk(thread, state)
            state = self._bytes(address, _THREAD_BYTES)
        return None

    def _walk(self, thread: int, state: bytes) -> Place | None:
        layout = self.layout
        (address,) = _WORD(state, layout.thread_frame)
        if address and layout.cframe_frame >= 0:
            (address,) = _WORD(self._bytes(address + layout.cframe_frame, 8))
        top: _Code | None = None
        called: _Code | None = None
        for _ in range(_MAX_DEPTH):
            if not address:
                break
            frame = self._bytes(address, _FRAME_BYTES)
            (code_address,), (address,) = _WORD(frame, layout.code), _WORD(frame, layout.back)
            code = self._codes[code_address] if code_address in self._codes else self._learn(code_address)
            if code is not None and code.file:
                line, is_running = self._line(code, code_address, frame), self._is_running(thread)
                is_parked = not is_running and top is not None and top.waits_for_a_thread
                call, is_calling = (called.call, called.is_bls_hook) if called else (None, False)
                return Place(line, call, is_running, is_parked, is_calling)
            top, called = top or code, code or called
        # Before Python 3.11 a frame that returns forgets its caller, which looks like the end of the stack.
        if called is not None and layout.python_minor < 11 and self._is_running(thread):
            raise ValueError
        return None

    def _line(self, code: _Code, code_address: int, frame: bytes) -> str:
        layout = self.layout
        if layout.bytecode:
            offset = _WORD(frame, layout.instruction)[0] - code_address - layout.bytecode
        else:
            offset = _INT(frame, layout.instruction)[0] * layout.instruction_size
        if not -2 <= offset < _MAX_BYTES:
            raise ValueError
        if offset not in code.lines:
            code.lines[offset] = f"{code.file}:{line_at(offset, code.line_table, code.first_line, layout.python_minor)}"
        return code.lines[offset]

    def _learn(self, address: int) -> _Code | None:
        """None for what the interpreter puts between frames."""
        layout, code = self.layout, None
        if _WORD(self._bytes(address, 16), 8)[0] == layout.code_type:
            fields = self._bytes(address, _CODE_BYTES)
            path, function = (self._text(_WORD(fields, at)[0]) for at in (layout.filename, layout.function))
            code = _Code(path, function, layout.repository)
            if code.file:
                (table,), (code.first_line,) = _WORD(fields, layout.line_table), _INT(fields, layout.first_line)
                code.line_table = self._long_bytes(table + 32, _WORD(self._bytes(table, 24), 16)[0])
        self._codes[address] = code
        return code

    def _text(self, address: int) -> str:
        head = self._bytes(address, 40)
        length, width, is_ascii = _WORD(head, 16)[0], head[32] >> 2 & 7, head[32] & 64
        data = self._long_bytes(
            address + (self.layout.ascii_text if is_ascii else self.layout.other_text), length * width
        )
        return data.decode({2: "utf-16-le", 4: "utf-32-le"}.get(width, "latin-1"), "surrogatepass")

    def _is_running(self, thread: int) -> bool:
        """Or ready to run. A thread that waits for the GIL is not."""
        (number,) = _INT(self._bytes(thread + self.layout.native_id, 4))
        if number not in self._status_files:
            if len(self._status_files) >= _MAX_STATUS_FILES:
                self._close_status_files()
            self._status_files[number] = os.open(f"/proc/{self.layout.pid}/task/{number}/stat", os.O_RDONLY)
        _pread(self._status_files[number], self._buffer, 64, 0)
        return self._buffer.raw[:64].rpartition(b") ")[2][:1] == b"R"

    def _close_status_files(self) -> None:
        while self._status_files:
            os.close(self._status_files.popitem()[1])

    def _bytes(self, address: int, size: int) -> bytes:
        if _pread(self._memory, self._buffer, size, address) <= 0:
            raise OSError
        return self._buffer.raw

    def _long_bytes(self, address: int, size: int) -> bytes:
        if size > _MAX_BYTES or address >= 2**63:
            raise ValueError
        return os.pread(self._memory, size, address)
