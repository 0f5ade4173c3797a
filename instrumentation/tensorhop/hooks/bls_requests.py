"""The hook on building a BLS request. Its parameters are fixed from then on, so the trace context goes in here."""

from __future__ import annotations

import json
import weakref
from typing import Any, Callable, NamedTuple

from tensorhop import faults
from tensorhop.hooks.arguments import PlainTypes, model_name, overhear, plain
from tensorhop.hooks.patching import Hooked, patch
from tensorhop.overhead import charge, clock
from tensorhop.recording.recorder import Recorder
from tensorhop.spans import context
from tensorhop.spans.span import Preference, Span, new_id
from tensorhop.triton.registry import UNKNOWN, Callee

_FIRST_SWEEP_AT = 32
_PREFERENCE_ARGUMENTS = ["preferred_memory_type", "preferred_device_id"]
# The request itself can be asked for these.
_ASKABLE = ("inputs", "parameters", "requested_output_names", "flags")


class Construction(NamedTuple):
    """How a BLS request was built, which Triton offers no way to ask. shortcut/calls.c makes the same tuple."""

    request: Callable[[], Any]  # A later object can have the id of one that is gone, so compare this.
    arguments: dict[str, Any]  # plain values, less the inputs, which are not ours to keep, and the parameters
    context: str | None = None
    call_id: str = ""
    callee: Callee = UNKNOWN
    shortcut_ns: int = 0  # the start of the request that built it, if that was taking the shortcut


class BlsRequests:
    def __init__(self, hooked: Hooked) -> None:
        self._hooked = hooked
        self._pb_utils = pb_utils = hooked.pb_utils
        # By id, since a subclass can have a hash and an equality of its own.
        self._preferences: dict[int, Preference] = {}
        self._plain = PlainTypes(pb_utils.module)
        self._construct = pb_utils.request_class.__init__
        self._by_id: dict[int, Construction] = {}
        self._sweep_at = _FIRST_SWEEP_AT

    def install(self) -> None:
        self._hooked.shortcut.share_constructions(self, self._by_id, self._plain.types)
        self._hooked.patch(self._pb_utils.request_class, "__init__", "construct", self._request_init)
        patch(getattr(self._pb_utils.module, "PreferredMemory", None), "__init__", self._preference_init)

    def use(self, request: Any) -> Construction | None:
        """Executing the request again is another call, so its call id is given out only once."""
        found = self._by_id.get(id(request))
        if found is None or found[0]() is not request:
            return None
        self._by_id[id(request)] = Construction(*found[:3])
        return Construction(*found)

    def callee(self, arguments: dict[str, Any]) -> Callee:
        recorder, version = self._hooked.recorder, arguments.get("model_version", -1)
        if recorder is None or not self._pb_utils.takes_parameters or type(version) not in (int, bool):
            return UNKNOWN
        return recorder.registry.callee(arguments["model_name"], version)

    def preference(self, memory: Any) -> Preference | None:
        return self._preferences.get(id(memory))

    def twin(self, request: Any, arguments: dict[str, Any], inputs: list[Any], value: str | None) -> Any:
        """A copy with the right context, for a request that was built without it or has been executed before."""
        parameters = json.loads(context.hide(self._pb_utils.parameters(request)))
        if value is not None:
            parameters[context.KEY] = value
        base = self._pb_utils.request_class  # A subclass may override any method.
        twin = base.__new__(base)
        current = {"flags": base.flags(request), "requested_output_names": list(base.requested_output_names(request))}
        self._construct(twin, inputs=inputs, parameters=parameters, **{**arguments, **current})
        return twin

    def _request_init(self, original: Any) -> Any:
        def hook(request: Any, /, *args: Any, **kwargs: Any) -> None:
            is_new, since = False, clock()
            try:
                known = self._by_id.get(id(request))
                is_new = known is None or known[0]() is not request  # pybind11 ignores a second __init__.
                if is_new and self._construct_with_context(request, args, kwargs):
                    return
                args, kwargs = overhear(args, kwargs, self._pb_utils.argument_names, ("model_version", "timeout"))
            except Exception:
                faults.report()
            finally:
                charge(since)
            original(request, *args, **kwargs)
            since = clock()
            try:
                if is_new:
                    self._read(request, self._by_name(args, kwargs))
            except Exception:
                faults.report()
            charge(since)

        return hook

    def _preference_init(self, original: Any) -> Any:
        def hook(preference: Any, /, *args: Any, **kwargs: Any) -> None:
            try:
                args, kwargs = overhear(args, kwargs, _PREFERENCE_ARGUMENTS, ("preferred_device_id",))
            except Exception:
                faults.report()
            original(preference, *args, **kwargs)
            try:
                kind = args[0] if args else next(value for name, value in kwargs.items() if "type" in name)
                device = plain(args[1] if len(args) > 1 else kwargs.get("preferred_device_id", 0))
                on_cpu = self._pb_utils.module.TRITONSERVER_MEMORY_CPU.__eq__(kind)
                recorder = self._hooked.recorder
                line = recorder.lines.current() if recorder else None
                weakref.finalize(preference, self._preferences.pop, id(preference), None)
                self._preferences.setdefault(id(preference), ("cpu" if on_cpu else f"gpu:{device}", line))
            except Exception:
                faults.report()

        return hook

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Empty if an argument is given twice, or has no name."""
        arguments = dict(kwargs, **dict(zip(self._pb_utils.argument_names, args))) if args else kwargs.copy()
        return arguments if len(arguments) == len(args) + len(kwargs) else {}

    def _construct_with_context(self, request: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Saves making a twin. False leaves it to the model's own arguments, so bad ones raise what they always do."""
        recorder, arguments = self._hooked.recorder, self._by_name(args, kwargs)
        name = model_name(arguments.pop("model_name", None))
        if recorder is None or name is None or not self._plain.cover(arguments.values()):
            return False
        arguments["model_name"] = name
        inputs, own = arguments.pop("inputs", None), arguments.pop("parameters", None)
        if type(inputs) not in (list, tuple) or not (own is None or type(own) is dict):
            return False
        self._hooked.shortcut.wake()
        span, _ = recorder.ownership.current(inputs if recorder.ownership.tracking and _are_tensors(inputs) else ())
        if span is None or not self.callee(arguments).spans:
            return False
        call_id = "" if span.weight is None else new_id()
        value = context_for(recorder, span, call_id)
        if value is None:
            return False
        try:
            self._construct(request, inputs=inputs, parameters={**(own or {}), context.KEY: value}, **arguments)
        except Exception:
            return False
        self._remember(request, Construction(weakref.ref(request), arguments, value, call_id))
        return True

    def _read(self, request: Any, given: dict[str, Any]) -> None:
        """Triton has taken these. A request that is not remembered counts as a fault each time it is executed."""
        name = model_name(given.get("model_name"))
        if name is not None:
            arguments = {key: plain(value) for key, value in given.items() if key not in _ASKABLE}
            self._remember(request, Construction(weakref.ref(request), {**arguments, "model_name": name}))

    def _remember(self, request: Any, construction: Construction) -> None:
        if len(self._by_id) > self._sweep_at:
            self.sweep()
        self._by_id[id(request)] = construction

    def sweep(self) -> int:
        """Forgets requests that are gone, which is cheaper than a callback on the death of each.

        Returns how many may pile up before the next sweep.
        """
        for key, known in self._by_id.copy().items():
            if known[0]() is None:
                taken = self._by_id.pop(key, known)
                if taken is not known:  # Another thread has just built a request at that address.
                    self._by_id.setdefault(key, taken)
        self._sweep_at = _FIRST_SWEEP_AT + 2 * len(self._by_id)
        return self._sweep_at


def context_for(recorder: Recorder, span: Span, call_id: str) -> str | None:
    if span.weight is None or not call_id:
        led_request = span.origin.call_id if recorder.caller_key == context.LED else ""
        return context.unrecorded(context.LED, led_request) if led_request else recorder.unrecorded_context
    return context.recorded(span.trace_id, call_id, span.weight, recorder.caller_key)


def _are_tensors(inputs: Any) -> bool:
    """Bad inputs are Triton's to reject."""
    return all(type(tensor).__name__ == "Tensor" for tensor in inputs)
