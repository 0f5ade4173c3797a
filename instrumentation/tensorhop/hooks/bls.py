"""Hooks on outgoing requests: they record each BLS call and pass the trace context on."""

from __future__ import annotations

import weakref
from time import time_ns
from typing import TYPE_CHECKING, Any

from tensorhop import context, faults
from tensorhop.hooks.native import Native, patch
from tensorhop.spans import MAX_CALLS, Call, Span, new_id
from tensorhop.tracebacks import describe

if TYPE_CHECKING:
    from tensorhop.recorder import Recorder


class _Built(weakref.ref):  # type: ignore[type-arg]
    """How a BLS request was built, which Triton offers no way to ask. It lives as long as the request."""

    __slots__ = ("arguments", "call_id", "context", "key")
    arguments: dict[str, Any]
    call_id: str
    context: str | None
    key: int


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
            recorder, call, sent = self._native.recorder, None, request
            try:
                if recorder is not None:
                    call, sent = self._begin(recorder, request, is_async)
            except Exception:
                faults.report()
            if recorder is None or call is None:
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
        arguments = dict(kwargs, **dict(zip(self._native.argument_names, args)))
        if len(arguments) != len(args) + len(kwargs) or type(arguments.get("model_name")) is not str:
            return False
        built = _Built(request, self._forget)
        built.key, built.context, built.call_id = id(request), None, ""
        inputs = arguments.get("inputs")
        # Copied, as Triton copies them: the model may go on to change its own. The inputs are not ours to keep.
        built.arguments = {
            name: value.copy() if type(value) in (list, dict) else value
            for name, value in arguments.items()
            if name != "inputs"
        }
        self._built[built.key] = built
        recorder = self._native.recorder
        if recorder is None or type(inputs) not in (list, tuple):
            return False
        span, _ = recorder.ownership.current(inputs if recorder.ownership.tracking and _hashable(inputs) else ())
        call_id = new_id() if span is not None and span.weight is not None else ""
        value = self._context(recorder, built, span, call_id)
        if value is None:
            return False
        try:
            self._construct(request, **_with_context(arguments, value))
        except Exception:
            return False
        built.context, built.call_id = value, call_id
        return True

    def _forget(self, built: _Built) -> None:
        if self._built.get(built.key) is built:
            del self._built[built.key]

    def _context(self, recorder: Recorder, built: _Built, span: Span | None, call_id: str) -> str | None:
        arguments = built.arguments
        version, parameters = arguments.get("model_version", -1), arguments.get("parameters")
        if span is None or not self._native.takes_parameters or type(version) is not int:
            return None
        if parameters is not None and type(parameters) is not dict:
            return None
        if not recorder.registry.callee(arguments["model_name"], version).spans:
            return None
        if span.weight is None or len(span.calls) >= MAX_CALLS:
            return context.unrecorded(recorder.caller_key)
        return context.recorded(span.trace_id, call_id, span.weight, recorder.caller_key)

    def _begin(self, recorder: Recorder, request: Any, is_async: bool) -> tuple[Call | None, Any]:
        """Returns the call, and the request to send."""
        built = self._built.get(id(request))
        if built is None:
            return None, request
        arguments, inputs = built.arguments, self._native.inputs(request)
        recorder.count_call(arguments["model_name"])
        span, shared = recorder.ownership.current(inputs)
        call = None
        if span is not None:
            call = Call(built.call_id, arguments["model_name"], span, time_ns())
            call.shared, call.is_async = shared, is_async
            recorder.call_started(span, call, inputs)
            if call.recorded and not call.id:
                call.id = new_id()
            if "preferred_memory" in arguments:
                preference = self._preferences.get(arguments["preferred_memory"], (None, None))
                call.preferred_memory, call.preferred_line = preference
        built.call_id = ""
        value = self._context(recorder, built, span, call.id if call else "")
        if value != built.context:
            # A request's parameters are fixed. One built in initialize, or executed before, is sent as a twin.
            twin = {**arguments, "inputs": inputs, "flags": request.flags()}
            request = self._native.request_class.__new__(self._native.request_class)
            self._construct(request, **(twin if value is None else _with_context(twin, value)))
        if call is not None and call.recorded and value is not None:
            call.expected_spans, call.cached = recorder.registry.callee(call.model, arguments.get("model_version", -1))
        return call, request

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


def _with_context(arguments: dict[str, Any], value: str) -> dict[str, Any]:
    return {**arguments, "parameters": {**(arguments.get("parameters") or {}), context.KEY: value}}


def _hashable(inputs: Any) -> bool:
    """Bad inputs are Triton's to reject."""
    return all(type(tensor).__name__ == "Tensor" for tensor in inputs)
