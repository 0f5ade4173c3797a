"""Hooks on outgoing requests: they record each BLS call and pass the trace context on."""

from __future__ import annotations

import json
import weakref
from time import time_ns
from typing import TYPE_CHECKING, Any

from tensorhop import context, faults
from tensorhop.hooks.native import Native, patch
from tensorhop.registry import UNKNOWN, Callee
from tensorhop.spans import Call, Span, new_id
from tensorhop.tracebacks import describe

if TYPE_CHECKING:
    from tensorhop.recorder import Recorder


class _Built(weakref.ref):  # type: ignore[type-arg]
    """How a BLS request was built, which Triton offers no way to ask. It lives as long as the request."""

    __slots__ = ("arguments", "call_id", "context", "key", "shortcut_ns")
    arguments: dict[str, Any]
    call_id: str
    context: str | None
    key: int
    shortcut_ns: int  # the start of the request that built it, if that was taking the shortcut


def install(native: Native) -> None:
    hooks = _Hooks(native)
    patch(native.request_class, "__init__", hooks.request_init)
    patch(native.request_class, "exec", lambda original: hooks.exec(original, is_async=False))
    patch(native.request_class, "async_exec", lambda original: hooks.exec(original, is_async=True))
    patch(getattr(native.module, "PreferredMemory", None), "__init__", hooks.preference_init)
    patch(getattr(native.module, "ResponseIterator", None), "__iter__", hooks.stream_iter)
    patch(getattr(native.module, "ResponseIterator", None), "__next__", hooks.stream_next)


class _Hooks:
    def __init__(self, native: Native) -> None:
        self._native = native
        self._construct = native.request_class.__init__
        self._built: dict[int, _Built] = {}
        self._preferences: weakref.WeakKeyDictionary[Any, tuple[str, str | None]] = weakref.WeakKeyDictionary()
        self._streams: weakref.WeakKeyDictionary[Any, Call] = weakref.WeakKeyDictionary()

    def request_init(self, original: Any) -> Any:
        def hook(request: Any, *args: Any, **kwargs: Any) -> None:
            try:
                if self._construct_with_context(request, args, kwargs):
                    return
            except Exception:
                faults.report()
            original(request, *args, **kwargs)

        return hook

    def exec(self, original: Any, is_async: bool) -> Any:
        def hook(request: Any, *args: Any, **kwargs: Any) -> Any:
            recorder, built = self._native.recorder, self._built.get(id(request))
            if recorder is None or built is None:
                return original(request, *args, **kwargs)
            shortcut, model = recorder.shortcut, built.arguments["model_name"]
            call, sent, quick = None, request, False
            try:
                recorder.count_call(model)
                if shortcut.request is not None:
                    plain = built.shortcut_ns == shortcut.start_ns and not (is_async or args or kwargs)
                    quick = plain and shortcut.takes_call(request, model)
                    if not quick:
                        shortcut.wake()
                if not quick:
                    call, sent = self._begin(recorder, built, request, is_async)
            except Exception:
                faults.report()
            if quick:
                return shortcut.exec(original, request, model)
            if call is None:
                return original(sent, *args, **kwargs)
            try:
                result = original(sent, *args, **kwargs)
            except BaseException as error:
                call.end_ns, call.error = time_ns(), describe(error)
                raise
            try:
                if is_async:
                    # Added before the model can await the future, so it runs before the model resumes.
                    result.add_done_callback(lambda future: self._future_done(recorder, call, future))
                else:
                    self._answered(recorder, call, result)
            except Exception:
                faults.report()
            return result

        return hook

    def preference_init(self, original: Any) -> Any:
        def hook(preference: Any, *args: Any, **kwargs: Any) -> None:
            original(preference, *args, **kwargs)
            try:
                kind = args[0] if args else next(value for name, value in kwargs.items() if "type" in name)
                device = args[1] if len(args) > 1 else kwargs.get("preferred_device_id", 0)
                on_cpu = kind == self._native.module.TRITONSERVER_MEMORY_CPU
                recorder = self._native.recorder
                line = recorder.lines.current() if recorder else None
                self._preferences[preference] = ("cpu" if on_cpu else f"gpu:{int(device)}", line)
            except Exception:
                faults.report()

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
            try:
                response = original(stream)
            except StopIteration:
                # A finished stream can be iterated again, from Triton's buffer.
                call = self._streams.pop(stream, None)
                if call is not None:
                    call.end_ns, call.span = time_ns(), None
                raise
            try:
                call, recorder = self._streams.get(stream), self._native.recorder
                if call is not None and recorder is not None:
                    recorder.call_answered(call, response)
            except Exception:
                faults.report()
            return response

        return hook

    def _construct_with_context(self, request: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """False leaves it to the model's own arguments, so that bad ones raise what they would without us."""
        arguments = dict(kwargs, **dict(zip(self._native.argument_names, args))) if args else kwargs.copy()
        if len(arguments) != len(args) + len(kwargs) or type(arguments.get("model_name")) is not str:
            return False
        # The inputs are not ours to keep, and the model may go on to change its parameters.
        inputs, own = arguments.pop("inputs", None), arguments.pop("parameters", None)
        built = _Built(request, self._forget)
        built.key, built.arguments = id(request), arguments
        built.context, built.call_id, built.shortcut_ns = None, "", 0
        self._built[built.key] = built
        recorder = self._native.recorder
        if recorder is None or type(inputs) not in (list, tuple) or not (own is None or type(own) is dict):
            return False
        call_id, value = "", None
        if recorder.shortcut.request is not None:
            built.shortcut_ns = recorder.shortcut.start_ns
            value = recorder.unrecorded_context
        else:
            span, _ = recorder.ownership.current(inputs if recorder.ownership.tracking and _are_tensors(inputs) else ())
            call_id = new_id() if span is not None and span.weight is not None else ""
            value = _context(recorder, span, call_id)
        if value is None or not self._callee(recorder, arguments).spans:
            return False
        try:
            parameters = {**own, context.KEY: value} if own else {context.KEY: value}
            self._construct(request, inputs=inputs, parameters=parameters, **arguments)
        except Exception:
            return False
        built.context, built.call_id = value, call_id
        return True

    def _forget(self, built: _Built) -> None:
        if self._built.get(built.key) is built:
            del self._built[built.key]

    def _callee(self, recorder: Recorder, arguments: dict[str, Any]) -> Callee:
        version = arguments.get("model_version", -1)
        usable = self._native.takes_parameters and type(version) is int
        return recorder.registry.callee(arguments["model_name"], version) if usable else UNKNOWN

    def _begin(self, recorder: Recorder, built: _Built, request: Any, is_async: bool) -> tuple[Call | None, Any]:
        """Returns the call, and the request to send."""
        arguments, inputs = built.arguments, self._native.inputs(request)
        span, shared = recorder.ownership.current(inputs)
        callee, call, value = self._callee(recorder, arguments), None, None
        if span is not None:
            call = Call(built.call_id, arguments["model_name"], span, time_ns())
            if shared or is_async:
                call.shared, call.is_async = shared, is_async
            recorder.call_started(span, call, inputs)
            if "preferred_memory" in arguments:
                preference = self._preferences.get(arguments["preferred_memory"], (None, None))
                call.preferred_memory, call.preferred_line = preference
            if call.recorded:
                call.expected_spans, call.cached = callee
            if callee.spans:
                value = _context(recorder, span, call.id) if call.recorded else recorder.unrecorded_context
        built.call_id = ""
        return call, request if value == built.context else self._twin(request, arguments, inputs, value)

    def _twin(self, request: Any, arguments: dict[str, Any], inputs: list[Any], value: str | None) -> Any:
        """A request's parameters are fixed. One built in initialize, or executed before, is sent as a copy."""
        parameters = json.loads(context.hide(self._native.parameters(request)))
        if value is not None:
            parameters[context.KEY] = value
        twin = self._native.request_class.__new__(self._native.request_class)
        current = {"flags": request.flags(), "requested_output_names": list(request.requested_output_names())}
        self._construct(twin, inputs=inputs, parameters=parameters, **{**arguments, **current})
        return twin

    def _answered(self, recorder: Recorder, call: Call, result: Any) -> None:
        if isinstance(result, self._native.response_class):
            recorder.call_answered(call, result)
        else:
            self._streams[result] = call

    def _future_done(self, recorder: Recorder, call: Call, future: Any) -> None:
        try:
            if future.cancelled():
                call.end_ns, call.error = time_ns(), "The caller cancelled it."
            elif future.exception() is not None:
                call.end_ns, call.error = time_ns(), describe(future.exception())
            else:
                self._answered(recorder, call, future.result())
        except Exception:
            faults.report()


def _context(recorder: Recorder, span: Span | None, call_id: str) -> str | None:
    if span is None:
        return None
    if span.weight is None:
        return recorder.unrecorded_context
    return context.recorded(span.trace_id, call_id, span.weight, recorder.caller_key)


def _are_tensors(inputs: Any) -> bool:
    """Bad inputs are Triton's to reject."""
    return all(type(tensor).__name__ == "Tensor" for tensor in inputs)
