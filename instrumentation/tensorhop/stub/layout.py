"""Finds out where this interpreter keeps what the collector needs to read a stack, by looking for known values."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import threading
from types import CodeType
from typing import Any

from tensorhop.common.stack_layout import StackLayout
from tensorhop.probe.frames import checked_layout

_RARE_LINE = 0x5EED5


def stack_layout(repository: str, memory: int) -> StackLayout:
    """Call on the thread of execute, with /proc/self/mem open. Raises LookupError or ValueError in a strange Python."""

    def offset_of(value: int, form: str, address: int, size: int) -> int:
        found = [word for (word,) in struct.iter_unpack(form, os.pread(memory, size, address))]
        return found.index(value) * struct.calcsize(form)

    def in_code(value: int, form: str = "P") -> int:
        return offset_of(value, form, id(code), CodeType.__basicsize__)

    name = "co_qualname" if sys.version_info >= (3, 11) else "co_name"
    changes: dict[str, Any] = {name: "an unusual name", "co_firstlineno": _RARE_LINE}
    code = stack_layout.__code__.replace(**changes)
    line_table = getattr(code, "co_linetable" if sys.version_info >= (3, 10) else "co_lnotab")
    thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyGILState_GetThisThreadState", ctypes.pythonapi))()
    return StackLayout._make(
        (
            *(os.getpid(), repository, sys.version_info[1], thread, id(CodeType)),
            *checked_layout(),
            *(in_code(id(getattr(code, name))), in_code(id(line_table)), in_code(_RARE_LINE, "i")),
            offset_of(threading.get_ident(), "P", thread, 256),
            offset_of(threading.get_native_id(), "i", threading.get_ident(), 1024),
            *(sys.getsizeof(character.ljust(8)) - 9 for character in "a\xe9"),
        )
    )
