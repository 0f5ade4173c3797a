"""The hook on building a BLS request. Its parameters are fixed from then on, so the trace context goes in here."""

from __future__ import annotations

import json
import weakref
from typing import Any, Callable, Dict, Optional, Tuple
from weakref import ref

from tensorhop.common import faults
from tensorhop.common.facts import Preference
from tensorhop.common.ids import new_id
from tensorhop.stub import context
from tensorhop.stub.hooks.arguments import PlainTypes, model_name, overhear, plain
from tensorhop.stub.hooks.patching import Hooked, patch
from tensorhop.stub.overhead import charge, clock
from tensorhop.stub.patch import Hook
from tensorhop.stub.registry import UNKNOWN, Callee
from tensorhop.stub.transparent import hide_our_frames, transparent

_PREFERENCE_ARGUMENTS = ["preferred_memory_type", "preferred_device_id"]
# The request itself can be asked for these.
_ASKABLE = ("inputs", "parameters", "requested_output_names", "flags")
_MAX_NAMES = 4096  # They are never forgotten, but few addresses are used again and again.

# How a BLS request was built, which Triton offers no way to ask:
# - the request, since a later object can have the id of one that is gone;
# - the model's name;
# - its other arguments as plain values, less the inputs, which are not ours to keep, and the parameters. None if it
#   was built at rest;
# - the context that it holds, and the call id in that.
Construction = Tuple[Callable[[], Any], str, Optional[Dict[str, Any]], Optional[str], str]


class BlsRequests:
    def __init__(self, hooked: Hooked) -> None:
        self._hooked = hooked
        self._pb_utils = pb_utils = hooked.pb_utils
        # By id, since a subclass can have a hash and an equality of its own.
        self.by_id: dict[int, Construction] = {}
        self._preferences: dict[int, Preference] = {}
        self._plain = PlainTypes(pb_utils.module)
        self._construct = pb_utils.request_class.__init__

    def install(self) -> None:
        patch(self._pb_utils.request_class, "__init__", self._request_init)
        patch(getattr(self._pb_utils.module, "PreferredMemory", None), "__init__", self._preference_init)

    def callee(self, name: str, arguments: dict[str, Any]) -> Callee:
        version = arguments.get("model_version", -1)
        if not self._pb_utils.takes_parameters or type(version) not in (int, bool):
            return UNKNOWN
        return self._hooked.calls.registry.callee(name, version)

    def preference(self, arguments: dict[str, Any]) -> Preference | None:
        return self._preferences.get(id(arguments.get("preferred_memory")))

    def twin(self, request: Any, name: str, arguments: dict[str, Any], inputs: list[Any], value: str | None) -> Any:
        """A copy with the right context, for a request that was built without it or has been executed before."""
        parameters = json.loads(context.hide(self._pb_utils.parameters(request)))
        if value is not None:
            parameters[context.KEY] = value
        base = self._pb_utils.request_class  # A subclass may override any method.
        twin = base.__new__(base)
        current = {"flags": base.flags(request), "requested_output_names": list(base.requested_output_names(request))}
        self._construct(twin, inputs=inputs, parameters=parameters, **{"model_name": name, **arguments, **current})
        return twin

    def built_at_rest(self, request: Any) -> Construction | None:
        name = model_name(self._hooked.rest.names.get(id(request)))
        return None if name is None else (ref(request), name, None, None, "")

    def forget_the_dead(self) -> None:
        """Now and then, which is cheaper than a callback on the death of each request."""
        for key, known in self.by_id.copy().items():
            if known[0]() is None:
                taken = self.by_id.pop(key, known)
                if taken is not known:  # Another thread has just built a request at that address.
                    self.by_id.setdefault(key, taken)

    def _request_init(self, original: Any) -> Hook:
        rest = self._hooked.rest

        def hook(*args: Any, **kwargs: Any) -> None:
            try:
                name, names = kwargs.get("model_name"), rest.names
                if not (rest.holds and type(name) is str and len(args) == 1 and len(names) < _MAX_NAMES):
                    return self._construct_and_read(args, kwargs)
                original(*args, **kwargs)
            except BaseException:
                hide_our_frames()
                raise
            names[id(args[0])] = name

        return hook

    def _construct_and_read(self, given: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not given:
            return self._construct(**kwargs)  # type: ignore[no-any-return]
        request, args = given[0], given[1:]
        is_new, since = False, clock()
        try:
            self._hooked.rest.names.pop(id(request), None)
            known = self.by_id.get(id(request))
            is_new = known is None or known[0]() is not request  # pybind11 ignores a second __init__.
            if is_new and self._construct_with_context(request, args, kwargs):
                return
            args, kwargs = overhear(args, kwargs, self._pb_utils.argument_names, ("model_version", "timeout"))
        except Exception:
            faults.report()
        finally:
            charge(since)
        self._construct(request, *args, **kwargs)
        since = clock()
        try:
            if is_new:
                self._read(request, self._by_name(args, kwargs))
        except Exception:
            faults.report()
        charge(since)

    def _preference_init(self, original: Any) -> Hook:
        def hook(*given: Any, **kwargs: Any) -> None:
            args = given[1:]
            try:
                args, kwargs = overhear(args, kwargs, _PREFERENCE_ARGUMENTS, ("preferred_device_id",))
            except Exception:
                faults.report()
            original(*given[:1], *args, **kwargs)
            try:
                kind = args[0] if args else next(value for name, value in kwargs.items() if "type" in name)
                device = plain(args[1] if len(args) > 1 else kwargs.get("preferred_device_id", 0))
                on_cpu = self._pb_utils.module.TRITONSERVER_MEMORY_CPU.__eq__(kind)
                recorder = self._hooked.recorder
                line = recorder.lines.current() if recorder else None
                weakref.finalize(given[0], self._preferences.pop, id(given[0]), None)
                self._preferences.setdefault(id(given[0]), ("cpu" if on_cpu else f"gpu:{device}", line))
            except Exception:
                faults.report()

        return transparent(hook)

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Empty if an argument is given twice, or has no name."""
        arguments = dict(kwargs, **dict(zip(self._pb_utils.argument_names, args)))
        return arguments if len(arguments) == len(args) + len(kwargs) else {}

    def _construct_with_context(self, request: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Saves making a twin. False leaves it to the model's own arguments, so bad ones raise what they always do."""
        recorder, arguments = self._hooked.recorder, self._by_name(args, kwargs) if args else kwargs.copy()
        name = model_name(arguments.pop("model_name", None))
        if recorder is None or name is None or not self._plain.cover(arguments.values()):
            return False
        inputs, own = arguments.pop("inputs", None), arguments.pop("parameters", None)
        if type(inputs) not in (list, tuple) or not (own is None or type(own) is dict):
            return False
        ownership, calls, call_id = recorder.ownership, self._hooked.calls, ""
        if recorder.untracked:
            value = calls.unrecorded_context
        else:
            owner, shared = ownership.current(inputs if len(ownership.open) > 1 and self._are_tensors(inputs) else ())
            if owner is None:
                return False
            call_id = "" if owner.weight is None else new_id()
            value = calls.context_for(owner, shared, call_id)
        if value is None or not self.callee(name, arguments).spans:
            return False
        parameters = {**own, context.KEY: value} if own else {context.KEY: value}
        try:
            self._construct(request, model_name=name, inputs=inputs, parameters=parameters, **arguments)
        except Exception:
            return False
        self.by_id[id(request)] = (ref(request), name, arguments, value, call_id)
        return True

    def _read(self, request: Any, given: dict[str, Any]) -> None:
        """Triton has taken these. A request that is not remembered counts as a fault each time it is executed."""
        name = model_name(given.pop("model_name", None))
        if name is not None:
            arguments = {key: plain(value) for key, value in given.items() if key not in _ASKABLE}
            self.by_id[id(request)] = (ref(request), name, arguments, None, "")

    def _are_tensors(self, inputs: Any) -> bool:
        """Bad inputs are Triton's to reject."""
        return {*map(id, map(type, inputs))} == {id(self._pb_utils.tensor_class)}
