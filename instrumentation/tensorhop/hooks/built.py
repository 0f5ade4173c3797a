"""The hook on building a BLS request. Its parameters are fixed from then on, so the trace context goes in here."""

from __future__ import annotations

import json
import weakref
from typing import TYPE_CHECKING, Any, Callable, NamedTuple, Optional, Tuple

from tensorhop import context, faults
from tensorhop.hooks.native import Native, patch
from tensorhop.registry import UNKNOWN, Callee
from tensorhop.shortcut.loading import hook_of
from tensorhop.spans import Span, new_id

if TYPE_CHECKING:
    from tensorhop.recorder import Recorder

Preference = Tuple[str, Optional[str]]  # the device asked for, and the line that asked
_FIRST_SWEEP_AT = 32


class Built(NamedTuple):
    """How a BLS request was built, which Triton offers no way to ask. shortcut/calls.c makes the same tuple."""

    request: Callable[[], Any]  # A later object can have the id of one that is gone, so compare this.
    arguments: dict[str, Any]  # less the inputs, which are not ours to keep, and the parameters
    context: str | None = None
    call_id: str = ""
    callee: Callee = UNKNOWN
    shortcut_ns: int = 0  # the start of the request that built it, if that was taking the shortcut


class BuiltRequests:
    def __init__(self, native: Native) -> None:
        self.preferences: weakref.WeakKeyDictionary[Any, Preference] = weakref.WeakKeyDictionary()
        self._native = native
        self._construct = native.request_class.__init__
        self._by_id: dict[int, Built] = {}

    def install(self) -> None:
        native, core = self._native, self._native.core
        patch(native.request_class, "__init__", self._request_init)
        patch(getattr(native.module, "PreferredMemory", None), "__init__", self._preference_init)
        core.built, core.max_built, core.sweep = self._by_id, _FIRST_SWEEP_AT, self._sweep
        core.callee_of, core.preference_of = self.callee, self.preferences.get
        core.construct_plainly, core.construct_in_full = self._construct, native.request_class.__init__
        native.request_class.__init__ = hook_of(core, "__init__", core.construct_in_full)

    def use(self, request: Any) -> Built | None:
        """Executing the request again is another call, so its call id is given out only once."""
        found = self._by_id.get(id(request))
        if found is None or found[0]() is not request:
            return None
        self._by_id[id(request)] = Built(*found[:3])
        return Built(*found)

    def callee(self, arguments: dict[str, Any]) -> Callee:
        recorder, version = self._native.recorder, arguments.get("model_version", -1)
        if recorder is None or not self._native.takes_parameters or type(version) is not int:
            return UNKNOWN
        return recorder.registry.callee(arguments["model_name"], version)

    def twin(self, request: Any, arguments: dict[str, Any], inputs: list[Any], value: str | None) -> Any:
        """A request that was built in initialize, or executed before, is sent as a copy with the right context."""
        parameters = json.loads(context.hide(self._native.parameters(request)))
        if value is not None:
            parameters[context.KEY] = value
        twin = self._native.request_class.__new__(self._native.request_class)
        current = {"flags": request.flags(), "requested_output_names": list(request.requested_output_names())}
        self._construct(twin, inputs=inputs, parameters=parameters, **{**arguments, **current})
        return twin

    def _request_init(self, original: Any) -> Any:
        def hook(request: Any, *args: Any, **kwargs: Any) -> None:
            try:
                if self._construct_with_context(request, args, kwargs):
                    return
            except Exception:
                faults.report()
            original(request, *args, **kwargs)

        return hook

    def _preference_init(self, original: Any) -> Any:
        def hook(preference: Any, *args: Any, **kwargs: Any) -> None:
            original(preference, *args, **kwargs)
            try:
                kind = args[0] if args else next(value for name, value in kwargs.items() if "type" in name)
                device = args[1] if len(args) > 1 else kwargs.get("preferred_device_id", 0)
                on_cpu = kind == self._native.module.TRITONSERVER_MEMORY_CPU
                recorder = self._native.recorder
                line = recorder.lines.current() if recorder else None
                self.preferences[preference] = ("cpu" if on_cpu else f"gpu:{int(device)}", line)
            except Exception:
                faults.report()

        return hook

    def _construct_with_context(self, request: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """False leaves it to the model's own arguments, so that bad ones raise what they would without us."""
        arguments = dict(kwargs, **dict(zip(self._native.argument_names, args))) if args else kwargs.copy()
        if len(arguments) != len(args) + len(kwargs) or type(arguments.get("model_name")) is not str:
            return False
        inputs, own = arguments.pop("inputs", None), arguments.pop("parameters", None)
        if len(self._by_id) > self._native.core.max_built:
            self._sweep()
        weak = weakref.ref(request)
        self._by_id[id(request)] = Built(weak, arguments)
        recorder = self._native.recorder
        if recorder is None or type(inputs) not in (list, tuple) or not (own is None or type(own) is dict):
            return False
        recorder.shortcut.wake()
        span, _ = recorder.ownership.current(inputs if recorder.ownership.tracking and _are_tensors(inputs) else ())
        if span is None or not self.callee(arguments).spans:
            return False
        call_id = "" if span.weight is None else new_id()
        value = context_for(recorder, span, call_id)
        try:
            self._construct(request, inputs=inputs, parameters={**(own or {}), context.KEY: value}, **arguments)
        except Exception:
            return False
        self._by_id[id(request)] = Built(weak, arguments, value, call_id)
        return True

    def _sweep(self) -> None:
        """Forgets requests that are gone, which is cheaper than a callback on the death of each."""
        for key, built in self._by_id.copy().items():
            if built[0]() is None:
                taken = self._by_id.pop(key, built)
                if taken is not built:  # Another thread has just built a request at that address.
                    self._by_id.setdefault(key, taken)
        self._native.core.max_built = _FIRST_SWEEP_AT + 2 * len(self._by_id)


def context_for(recorder: Recorder, span: Span, call_id: str) -> str:
    if span.weight is None:
        return recorder.unrecorded_context
    return context.recorded(span.trace_id, call_id, span.weight, recorder.caller_key)


def _are_tensors(inputs: Any) -> bool:
    """Bad inputs are Triton's to reject."""
    return all(type(tensor).__name__ == "Tensor" for tensor in inputs)
