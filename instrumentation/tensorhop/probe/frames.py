"""Tells the probe how this interpreter lays out its frames, once that has been checked."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
import types

# Offsets, on 64-bit CPython: thread state to frame (or to cframe), cframe to frame or -1, and in a frame the
# previous frame, the code and the current instruction.
_OFFSETS = {
    (3, 8): (24, -1, 24, 32, 104),
    (3, 9): (24, -1, 24, 32, 104),
    (3, 10): (24, -1, 24, 32, 96),
    (3, 11): (56, 8, 48, 32, 56),
    (3, 12): (56, 0, 8, 0, 56),
    (3, 13): (72, -1, 8, 0, 56),
}


def enable_lines(library: ctypes.CDLL) -> bool:
    """Copies get source lines only if this returns true. An unknown interpreter just goes without."""
    try:
        layout = checked_layout()
    except (OSError, OverflowError, ValueError, KeyError, struct.error):
        return False
    packed = (ctypes.c_int64 * len(layout))(*layout)
    if not library.tensorhop_probe_set_frames(packed):
        return False
    found, expected = library.tensorhop_probe_line(), sys._getframe().f_lineno
    return bool(library.tensorhop_probe_set_frames(packed if found == expected else None))


def checked_layout() -> tuple[int, ...]:
    """Follows the offsets through /proc, where a wrong one is an error and not a crash."""
    version = sys.version_info[:2]
    thread_frame, cframe_frame, back, code, instruction = _OFFSETS[version]
    this_code = sys._getframe().f_code
    thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyGILState_GetThisThreadState", ctypes.pythonapi))()
    bytecode = types.CodeType.__basicsize__ if version >= (3, 11) else 0
    memory = os.open("/proc/self/mem", os.O_RDONLY)
    try:
        # No helper function for these reads: it would be the current frame while it ran.
        (frame,) = struct.unpack("P", os.pread(memory, 8, thread + thread_frame))
        if cframe_frame >= 0:
            (frame,) = struct.unpack("P", os.pread(memory, 8, frame + cframe_frame))
        words = struct.unpack("14P", os.pread(memory, 112, frame))
        (caller_code,) = struct.unpack("P", os.pread(memory, 8, words[back // 8] + code))
        filename = 8 * struct.unpack("20P", os.pread(memory, 160, id(this_code))).index(id(this_code.co_filename))
    finally:
        os.close(memory)
    position = words[instruction // 8] - id(this_code) - bytecode if bytecode else words[instruction // 8] & 0xFFFFFFFF
    codes = (words[code // 8], caller_code)
    if codes != (id(this_code), id(sys._getframe(1).f_code)) or not 0 <= position < len(this_code.co_code):
        raise ValueError("frames are laid out differently")
    return thread_frame, cframe_frame, back, code, instruction, bytecode, 2 if version == (3, 10) else 1, filename
