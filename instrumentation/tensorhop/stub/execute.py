"""The wrapper around a model's execute. The way of a request at rest makes no call that it can spare; see rest.py."""

from __future__ import annotations

import functools
import sys
from threading import get_ident
from time import time_ns
from types import CoroutineType
from typing import Any, Callable

from tensorhop.common import faults
from tensorhop.stub.context import KEY
from tensorhop.stub.origins import UNNAMED
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.tracebacks import with_clean_traceback
from tensorhop.stub.tracked import TrackedExecute
from tensorhop.stub.transparent import hide_our_frames


def wrap_execute(recorder: Recorder, original: Callable[..., Any]) -> Callable[..., Any]:
    """Call on the thread of execute."""
    rest, parameters, response_class = recorder.rest, recorder.pb_utils.parameters, recorder.pb_utils.response_class
    # While no execute is open, only Triton calls on this thread. But a stream can end before its execute does.
    thread, answers_in = (0, None) if recorder.decoupled else (get_ident(), list)

    @functools.wraps(original)
    def execute(model: Any, *args: Any, **kwargs: Any) -> Any:
        untracked, tracked, ignored = rest.untracked, None, 0
        try:
            if rest.holds and not (untracked or kwargs) and (get_ident() == thread or sys._getframe().f_back is None):
                (requests,) = args
                # The tap gives a context to all of a batch's requests, or to none.
                if KEY not in parameters(requests[0]):
                    ignored = len(requests)
        except Exception:
            pass  # The model has called with something else, or a client has sent bytes that are no text.
        # Triton calls from C, with no frame above ours. A call of the model's own is part of that request.
        if model is not rest.model or not (ignored or sys._getframe().f_back is None):
            try:
                return original(model, *args, **kwargs)
            except BaseException:
                hide_our_frames()
                raise
        requests = args[0]
        try:
            if ignored:
                rest.requests += ignored
                untracked.append(([*requests], time_ns(), UNNAMED))
            else:
                tracked = recorder.begin(requests)
        except Exception:
            faults.report()
        try:
            result = original(model, requests)
        except BaseException as error:
            _end(recorder, tracked, None, error)
            raise with_clean_traceback(error)  # noqa: B904
        if ignored and type(result) is answers_in and len(result) == ignored:
            for response in result:
                if type(response) is not response_class or response.has_error():
                    break
            else:
                try:
                    del untracked[0]
                    return result
                except IndexError:
                    pass  # It has been tracked meanwhile.
        if type(result) is CoroutineType:
            if recorder.decoupled:
                with faults.contained():
                    tracked = recorder.let_overlap(tracked)
            return _await_execute(recorder, tracked, result)
        try:
            recorder.end(tracked, result, None)
        except Exception:
            faults.report()
        return result

    return execute


async def _await_execute(recorder: Recorder, tracked: TrackedExecute | None, coroutine: Any) -> Any:
    profiling = recorder.profiling
    if profiling is not None:
        profiling.coroutine = coroutine
    if tracked is not None:
        tracked.is_async = True
        if profiling is not None and recorder.recorded:
            profiling.follow_awaits(tracked, recorder.write)
        if recorder.ownership.tracking:
            recorder.ownership.enter(tracked.requests)
    try:
        result = await coroutine
    except BaseException as error:
        _end(recorder, tracked, None, error)
        raise with_clean_traceback(error)  # noqa: B904
    _end(recorder, tracked, result, None)
    return result


def _end(recorder: Recorder, tracked: TrackedExecute | None, result: Any, error: BaseException | None) -> None:
    try:
        recorder.end(tracked, result, error)
    except Exception:
        faults.report()
