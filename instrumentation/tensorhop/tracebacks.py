"""Keeps our frames out of a model's errors.

Triton sends the client the frame that raised and every frame above it, our wrappers among them. A frame's parent
cannot be changed, so the error gets stand-in frames that have the same files, names and lines as the model's own.
"""

from __future__ import annotations

import os
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

_OUR_FOLDER = os.path.dirname(os.path.abspath(__file__)) + os.sep
_MAX_FRAMES = 200


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


def without_our_frames(error: BaseException) -> TracebackType | None:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    frame = trace.tb_frame if trace else None
    theirs: list[FrameType] = []
    while frame is not None:
        if not frame.f_code.co_filename.startswith(_OUR_FOLDER):
            theirs.append(frame)
        frame = frame.f_back
    if not 0 < len(theirs) <= _MAX_FRAMES:
        return error.__traceback__

    # The outermost is a generator, because a finished generator's frame has no parent.
    call: Any = None
    for frame in theirs[:-1]:
        call = FunctionType(_disguised(_CALL, frame), {}, argdefs=(call,))
    try:
        next(FunctionType(_disguised(_YIELD, theirs[-1]), {})(call))
    except TypeError as stand_in:  # from the innermost, which calls None
        return stand_in.__traceback__ and stand_in.__traceback__.tb_next
    return error.__traceback__


def _template(source: str) -> CodeType:
    return next(item for item in compile(source, "", "exec").co_consts if isinstance(item, CodeType))


def _disguised(template: CodeType, frame: FrameType) -> CodeType:
    code = frame.f_code
    return template.replace(co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=frame.f_lineno or 1)


_CALL = _template("def stand_in(inner): inner()")
_YIELD = _template("def stand_in(inner): yield inner()")
