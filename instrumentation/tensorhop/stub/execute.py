"""The wrapper around a model's execute.

Every request passes here with cold caches, where each dozen bytecodes costs about a third of a microsecond. So the way
of one that is not recorded makes as few calls as it can.
"""

from __future__ import annotations

import functools
import sys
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
    this_frame, parameters = sys._getframe, recorder.pb_utils.parameters
    counts, untracked = recorder.counts, recorder.untracked

    @functools.wraps(original)
    def execute(model: Any, *args: Any, **kwargs: Any) -> Any:
        # Triton calls from C, with no frame above ours. A call of the model's own is part of that request.
        if model is not recorder.model or this_frame().f_back is not None:
            try:
                return original(model, *args, **kwargs)
            except BaseException:
                hide_our_frames()
                raise
        requests, tracked = args[0], None
        try:
            try:
                # The tap gives a context to all of a batch's requests, or to none.
                is_ignored = recorder.is_at_rest and KEY not in parameters(requests[0])
            except UnicodeDecodeError:
                is_ignored = False
            if is_ignored:
                counts.requests += len(requests)
                untracked.append((requests[:], time_ns(), UNNAMED))
            else:
                tracked = recorder.begin(requests)
        except Exception:
            faults.report()
        try:
            result = original(model, requests)
        except BaseException as error:
            _end(recorder, tracked, None, error)
            raise with_clean_traceback(error)  # noqa: B904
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
