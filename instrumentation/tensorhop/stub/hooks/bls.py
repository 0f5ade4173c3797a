"""Hooks on making a BLS call, and on reading its responses."""

from __future__ import annotations

import functools
import weakref
from time import time_ns
from typing import Any

from tensorhop.common import faults
from tensorhop.stub import event_loop
from tensorhop.stub.hooks.arguments import model_name, suit_exec
from tensorhop.stub.hooks.bls_requests import BlsRequests, Construction
from tensorhop.stub.hooks.patching import Hooked, after, patch
from tensorhop.stub.overhead import charge, clock
from tensorhop.stub.patch import Hook
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.registry import UNKNOWN
from tensorhop.stub.tracebacks import describe
from tensorhop.stub.tracked import TrackedCall
from tensorhop.stub.transparent import hide_our_frames, transparent


class UnreadableCall(Exception):
    """Its request was not built through our hook, or Triton took an argument of a form that we don't know."""


def install(hooked: Hooked) -> None:
    pb_utils = hooked.pb_utils
    requests = BlsRequests(hooked)
    requests.install()
    hooked.forget_old_requests = requests.forget_the_dead
    hooks = _Hooks(hooked, requests)
    patch(pb_utils.request_class, "exec", functools.partial(hooks.exec, is_async=False))
    patch(pb_utils.request_class, "async_exec", functools.partial(hooks.exec, is_async=True))
    patch(getattr(pb_utils.module, "ResponseIterator", None), "__iter__", after(hooks.stream_iterated))
    patch(getattr(pb_utils.module, "ResponseIterator", None), "__next__", hooks.stream_next)


class _Hooks:
    def __init__(self, hooked: Hooked, requests: BlsRequests) -> None:
        self._hooked = hooked
        self._pb_utils = hooked.pb_utils
        self._requests = requests
        self._streams: weakref.WeakKeyDictionary[Any, TrackedCall] = weakref.WeakKeyDictionary()

    def exec(self, original: Any, is_async: bool) -> Hook:
        hooked, rest, constructions = self._hooked, self._hooked.rest, self._requests.by_id

        def hook(*args: Any, **kwargs: Any) -> Any:
            try:
                is_plain, placements = len(args) == 1 and not kwargs, None
                model = rest.names.get(id(args[0])) if rest.holds and is_plain else None
                if model is None:
                    recorder = hooked.recorder
                    if recorder is None or not args:
                        return original(*args, **kwargs)
                    built = constructions.get(id(args[0]))
                    if built is None or built[0]() is not args[0]:
                        built = self._requests.built_at_rest(args[0])
                        if built is None:
                            return self._unreadable(original, args, kwargs)
                    is_usual = is_plain and not (recorder.recorded or built[4])
                    if not (is_usual and self._needs_no_tracking(recorder, built, args[0])):
                        return self._tracked(original, recorder, built, is_async, args, kwargs)
                    model, placements = built[1], recorder.placements
                # Nobody records this call, so all that is left to do is to count it, and to see that it went well.
                rest.called.append(model)
                start_ns = time_ns()
                result = original(args[0])
            except BaseException:
                hide_our_frames()
                raise
            if is_async:
                self._watch(result, args[0], model, start_ns)
            elif result.has_error() or placements:
                self._answered_untracked(args[0], model, start_ns, result, False)
            return result

        return hook

    def stream_iterated(self, iterator: Any, stream: Any) -> None:
        if stream in self._streams:
            self._streams[iterator] = self._streams[stream]

    def stream_next(self, original: Any) -> Hook:
        def hook(*args: Any, **kwargs: Any) -> Any:
            asked_ns = time_ns()
            try:
                response = original(*args, **kwargs)
            except StopIteration:
                # A finished stream can be iterated again, from Triton's buffer.
                self._streamed(self._streams.pop(args[0], None), asked_ns, None)
                raise
            self._streamed(self._streams.get(args[0]), asked_ns, response)
            return response

        return transparent(hook)

    def _needs_no_tracking(self, recorder: Recorder, built: Construction, request: Any) -> bool:
        """The tap must be able to tell whose call it is. Without it, its context must suit its callee."""
        _, model, arguments, held_context, _ = built
        if recorder.led:
            return bool(recorder.untracked) or held_context is not None or recorder.is_executing_alone()
        if not recorder.untracked or arguments is None:
            return False
        try:
            calls = self._hooked.calls
            is_taken = (held_context and calls.registry.never_changes) or self._requests.callee(model, arguments).spans
            return held_context == (calls.unrecorded_context if is_taken else None) and not (
                recorder.placements and recorder.placements.is_new("call_input", model, self._pb_utils.inputs(request))
            )
        except Exception:
            faults.report()
            return False

    def _unreadable(self, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = original(*args, **kwargs)  # What Triton refuses is no call, and no loss.
        try:
            raise UnreadableCall("A BLS call is missing from the graph and from its trace.")
        except UnreadableCall:
            faults.report()
        return result

    def _tracked(
        self,
        original: Any,
        recorder: Recorder,
        built: Construction,
        is_async: bool,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        options = args[1:]
        if (options or kwargs) and not suit_exec(options, kwargs):
            return self._unreadable(original, args, kwargs)
        call, sent, since = None, args[0], clock()
        try:
            recorder.rest.called.append(built[1])
            call, sent = self._begin(recorder, built, sent, is_async)
        except Exception:
            faults.report()
        charge(since)
        if call is None:
            return original(sent, *options, **kwargs)
        try:
            result = original(sent, *options, **kwargs)
        except BaseException as error:
            self._hooked.calls.ended(call, describe(error))
            raise
        since = clock()
        try:
            if is_async:
                # Added before the model can await the future, so it runs before the model resumes.
                result.add_done_callback(functools.partial(self._future_done, call))
                if call.recorded:
                    event_loop.call_began(recorder, call, result.get_loop())
            else:
                self._answered(call, result)
        except Exception:
            faults.report()
        charge(since)
        return result

    def _begin(
        self, recorder: Recorder, built: Construction, request: Any, is_async: bool
    ) -> tuple[TrackedCall | None, Any]:
        """Returns the call, and the request to send."""
        reference, model, arguments, held_context, call_id = built
        if call_id:  # Executing the request again is another call, so its id is given out only once.
            self._requests.by_id[id(request)] = (reference, model, arguments, held_context, "")
        if recorder.untracked:
            recorder.track_late()
        inputs, calls = self._pb_utils.inputs(request), self._hooked.calls
        owner, shared = recorder.ownership.current(inputs)
        call = value = None
        if owner is not None:
            call = TrackedCall(call_id, model, owner, time_ns(), shared, is_async)
            callee = UNKNOWN if arguments is None else self._requests.callee(model, arguments)
            call.expected_spans, call.cached = callee
            if arguments is not None and "preferred_memory" in arguments:
                call.preference = self._requests.preference(arguments)
            calls.started(call, inputs)
            if callee.spans:
                value = calls.context_for(owner, shared, call.id if call.recorded else "")
        if value == held_context or arguments is None:
            return call, request
        return call, self._requests.twin(request, model, arguments, inputs, value)

    def _answered(self, call: TrackedCall, result: Any) -> None:
        if isinstance(result, self._pb_utils.response_class):
            self._hooked.calls.answered(call, result)
        else:
            self._streams[result] = call
            self._hooked.calls.waited(call, call.start_ns)

    def _streamed(self, call: TrackedCall | None, asked_ns: int, response: Any) -> None:
        if call is None:
            return
        since, calls = clock(), self._hooked.calls
        try:
            calls.waited(call, asked_ns)
            if response is None:
                calls.ended(call)
            else:
                calls.answered(call, response)
        except Exception:
            faults.report()
        charge(since)

    def _future_done(self, call: TrackedCall, future: Any) -> None:
        since, calls = clock(), self._hooked.calls
        try:
            event_loop.call_ended(call, future.get_loop())
            if future.cancelled():
                calls.ended(call, "The caller cancelled it.")
            elif future.exception() is not None:
                calls.ended(call, describe(future.exception()))
            else:
                self._answered(call, future.result())
        except Exception:
            faults.report()
        charge(since)

    def _watch(self, future: Any, request: Any, model: str, start_ns: int) -> None:
        """The line is read now, since no frame of the model's is left when the future is done."""
        recorder, line = self._hooked.recorder, None
        try:
            line = recorder.lines.current() if recorder else None
        except Exception:
            faults.report()

        def check(done: Any) -> None:
            if not done.cancelled() and done.exception() is None:
                self._answered_untracked(request, model, start_ns, done.result(), True, line)

        future.add_done_callback(check)

    def _answered_untracked(
        self, request: Any, model: str, start_ns: int, response: Any, is_async: bool, line: str | None = None
    ) -> None:
        recorder = self._hooked.recorder
        try:
            if recorder is not None and (
                response.has_error()
                or (recorder.placements and recorder.placements.is_new("call_output", model, response.output_tensors()))
            ):
                recorder.track_late()
                owner, shared = recorder.ownership.current(self._pb_utils.inputs(request))
                # A call can outlast the request that made it.
                if owner is not None and owner.weight in (None, 0) and owner.execute.start_ns <= start_ns:
                    call = TrackedCall("", model_name(model) or "", owner, start_ns, shared, is_async)
                    call.line = line
                    self._hooked.calls.answered(call, response)
        except Exception:
            faults.report()
