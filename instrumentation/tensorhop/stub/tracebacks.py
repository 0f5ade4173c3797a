"""Keeps our frames out of a model's errors.

Triton sends the client the frame that raised and every frame above it, our wrappers among them. A frame's parent
cannot be changed, so the error gets stand-in frames that have the same files, names and lines as the model's own.
"""

from __future__ import annotations

import functools
from collections import deque
from types import CodeType, FrameType, FunctionType, TracebackType
from typing import Any

from tensorhop.common import faults
from tensorhop.common.facts import MAX_TEXT
from tensorhop.stub.transparent import is_ours

_MAX_FRAMES = 200
_CALL = "def stand_in(inner): inner()"
# The outermost is a generator, since a frame has no parent only while it is suspended.
_CATCH = """
def stand_in(inner, expected):
    try:
        inner()
    except expected as error:
        trace = error.__traceback__
    yield trace
"""
_suspended: deque[Any] = deque(maxlen=16)


def describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"[:MAX_TEXT]
    except Exception:
        return type(error).__name__


def with_clean_traceback(error: BaseException) -> BaseException:
    try:
        BaseException.with_traceback(error, without_our_frames(error))
    except Exception:
        faults.report()
    return error


def without_our_frames(error: BaseException) -> TracebackType | None:
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    frame = trace.tb_frame if trace else None
    theirs: list[FrameType] = []
    while frame is not None:
        if not is_ours(frame):
            theirs.append(frame)
        frame = frame.f_back
    if not 0 < len(theirs) <= _MAX_FRAMES:
        return error.__traceback__

    call: Any = None  # The innermost calls this, and so raises.
    for frame in theirs[:-1]:
        call = FunctionType(_disguised(_template(_CALL), frame), {}, argdefs=(call,))
    outermost = FunctionType(_disguised(_template(_CATCH), theirs[-1]), {})(call, TypeError)
    _suspended.append(outermost)
    stand_in: TracebackType | None = next(outermost)
    return stand_in


@functools.lru_cache(maxsize=None)
def _template(source: str) -> CodeType:
    """The function's code, all on its first line."""
    import ast

    tree = ast.parse(source)
    for node in ast.walk(tree):
        vars(node).update(lineno=1, end_lineno=1, col_offset=0, end_col_offset=0)
    return next(item for item in compile(tree, "", "exec").co_consts if isinstance(item, CodeType))


def _disguised(template: CodeType, frame: FrameType) -> CodeType:
    code = frame.f_code
    return template.replace(co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=frame.f_lineno or 1)
