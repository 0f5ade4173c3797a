"""Hooks on making a BLS call, and on reading its responses."""

from __future__ import annotations

import weakref
from time import time_ns
from typing import Any

from tensorhop import faults
from tensorhop.hooks.arguments import suit_exec
from tensorhop.hooks.bls_requests import BlsRequests, Construction, context_for
from tensorhop.hooks.patching import Hooked, patch
from tensorhop.overhead import charge, clock
from tensorhop.recording.recorder import Recorder
from tensorhop.spans.intervals import BRIEF_NS
from tensorhop.spans.span import Call, Execution
from tensorhop.spans.tracebacks import describe
from tensorhop.wire import MAX_INTERVALS

# Through `gather` or `wait`, a result takes up to this many rounds of the event loop to reach the code that awaits it.
_ROUNDS = 3


class UnreadableCall(Exception):
    """Its request was not built through our hook, or Triton took an argument of a form that we don't know."""


def install(hooked: Hooked) -> None:
    pb_utils = hooked.pb_utils
    requests = BlsRequests(hooked)
    requests.install()
    hooks = _Hooks(hooked, requests)
    hooked.patch(pb_utils.request_class, "exec", "exec", lambda original: hooks.exec(original, is_async=False))
    hooked.patch(
        pb_utils.request_class, "async_exec", "async_exec", lambda original: hooks.exec(original, is_async=True)
    )
    patch(getattr(pb_utils.module, "ResponseIterator", None), "__iter__", hooks.stream_iter)
    patch(getattr(pb_utils.module, "ResponseIterator", None), "__next__", hooks.stream_next)


class _Hooks:
    def __init__(self, hooked: Hooked, requests: BlsRequests) -> None:
        self._hooked = hooked
        self._pb_utils = hooked.pb_utils
        self._requests = requests
        self._streams: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()

    def exec(self, original: Any, is_async: bool) -> Any:
        def hook(request: Any, /, *args: Any, **kwargs: Any) -> Any:
            recorder = self._hooked.recorder
            if recorder is None:
                return original(request, *args, **kwargs)
            since = clock()
            construction = self._requests.use(request) if not (args or kwargs) or suit_exec(args, kwargs) else None
            if construction is None:
                result = original(request, *args, **kwargs)  # What Triton refuses is no call, and no loss.
                faults.report_caught(UnreadableCall("A BLS call is missing from the graph and from its trace."))
                return result
            call, sent = None, request
            try:
                recorder.count_call(construction.arguments["model_name"])
                self._hooked.shortcut.wake()
                call, sent = self._begin(recorder, construction, request, is_async)
            except Exception:
                faults.report()
            charge(since)
            if call is None:
                return original(sent, *args, **kwargs)
            try:
                result = original(sent, *args, **kwargs)
            except BaseException as error:
                call.end_ns, call.error = time_ns(), describe(error)
                raise
            since = clock()
            try:
                if is_async:
                    # Added before the model can await the future, so it runs before the model resumes.
                    result.add_done_callback(lambda future: self._future_done(recorder, call, future))
                    _time_the_loop(result, call)
                else:
                    self._answered(recorder, call, result)
            except Exception:
                faults.report()
            charge(since)
            return result

        return hook

    def stream_iter(self, original: Any) -> Any:
        def hook(stream: Any) -> Any:
            iterator = original(stream)
            if stream in self._streams:
                self._streams[iterator] = self._streams[stream]
            return iterator

        return hook

    def stream_next(self, original: Any) -> Any:
        def hook(stream: Any) -> Any:
            asked_ns = time_ns()
            try:
                response = original(stream)
            except StopIteration:
                # A finished stream can be iterated again, from Triton's buffer.
                call = self._streams.pop(stream, None)
                if call is not None:
                    call.end_ns, call.span = time_ns(), None
                    call.waited(asked_ns, call.end_ns)
                raise
            since = clock()
            try:
                call, recorder = self._streams.get(stream), self._hooked.recorder
                if call is not None and recorder is not None:
                    call.waited(asked_ns, time_ns())
                    recorder.call_answered(call, response)
            except Exception:
                faults.report()
            charge(since)
            return response

        return hook

    def _begin(
        self, recorder: Recorder, construction: Construction, request: Any, is_async: bool
    ) -> tuple[Call | None, Any]:
        """Returns the call, and the request to send."""
        arguments, inputs = construction.arguments, self._pb_utils.inputs(request)
        span, shared = recorder.ownership.current(inputs)
        callee, call, value = self._requests.callee(arguments), None, None
        if span is not None:
            call = Call(construction.call_id, arguments["model_name"], span, time_ns())
            if shared or is_async:
                call.shared, call.is_async = shared, is_async
            recorder.call_started(span, call, inputs)
            if "preferred_memory" in arguments:
                preference = self._requests.preference(arguments["preferred_memory"]) or (None, None)
                call.preferred_memory, call.preferred_line = preference
            if call.recorded:
                call.expected_spans, call.cached = callee
            if callee.spans:
                value = context_for(recorder, span, call.id if call.recorded else "")
        if value == construction.context:
            return call, request
        return call, self._requests.twin(request, arguments, inputs, value)

    def _answered(self, recorder: Recorder, call: Call, result: Any) -> None:
        if isinstance(result, self._pb_utils.response_class):
            recorder.call_answered(call, result)
        else:
            self._streams[result] = call
            call.waited(call.start_ns, time_ns())

    def _future_done(self, recorder: Recorder, call: Call, future: Any) -> None:
        since = clock()
        try:
            _time_the_loop(future, call)
            if future.cancelled():
                call.end_ns, call.error = time_ns(), "The caller cancelled it."
            elif future.exception() is not None:
                call.end_ns, call.error = time_ns(), describe(future.exception())
            else:
                self._answered(recorder, call, future.result())
        except Exception:
            faults.report()
        charge(since)


def _time_the_loop(future: Any, call: Call) -> None:
    """The model's code is running, or is about to. A callback behind it tells when it has gone back to waiting."""
    if call.recorded and call.span is not None:
        loop = future.get_loop()
        loop.call_soon(_after_round, loop, call.span.execution, time_ns(), _ROUNDS)


def _after_round(loop: Any, execution: Execution, start_ns: int, rounds: int) -> None:
    now = time_ns()
    if rounds > 1:
        loop.call_soon(_after_round, loop, execution, start_ns, rounds - 1)
    # The loop may stop before the next round, so each notes what is known by then.
    if now - start_ns >= BRIEF_NS:
        earlier = execution.busy
        if earlier and earlier[-1][1] >= start_ns:
            execution.busy = (*earlier[:-1], (min(start_ns, earlier[-1][0]), now))
        elif len(earlier) < MAX_INTERVALS:
            execution.busy = (*earlier, (start_ns, now))
