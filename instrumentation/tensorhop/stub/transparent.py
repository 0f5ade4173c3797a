"""Keeps our frames out of the traceback of an error that passes through them on its way to the model's own code."""

from __future__ import annotations

import os
import sys
from types import FrameType, TracebackType
from typing import Any, Callable

_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep  # the whole package


def is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OUR_FOLDER)


def transparent(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except BaseException:
            hide_our_frames()
            raise

    return call


def hide_our_frames() -> None:
    """Call from an except clause, before a bare `raise`: any other would put the clause's frame back."""
    _, error, trace = sys.exc_info()
    theirs = []
    while trace is not None:
        if not is_ours(trace.tb_frame):
            theirs.append(trace)
        trace = trace.tb_next
    for outer in reversed(theirs):
        outer.tb_next, trace = trace, outer
    if error is not None:
        BaseException.with_traceback(error, trace)  # A subclass may refuse assignments, as a frozen dataclass does.
        if sys.version_info < (3, 11):
            _set_handled(error, trace)


def _set_handled(error: BaseException, trace: TracebackType | None) -> None:
    """Before Python 3.11, `raise` takes the traceback from the thread's state, and not from the error."""
    import ctypes

    hold = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))
    take_over = ctypes.PYFUNCTYPE(None, *[ctypes.py_object] * 3)(("PyErr_SetExcInfo", ctypes.pythonapi))
    # Wrapped here, since ctypes would ask a bare error for its `_as_parameter_`.
    parts = [ctypes.py_object(part) for part in (type(error), error, trace)]
    for part in parts:
        hold(part)
    take_over(*parts)
