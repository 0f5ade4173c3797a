"""The way through for a lone request that is not sampled: it is counted and checked, and nothing is built for it.

Under load that is nearly every request, and with caches cold each Python call costs microseconds. So the usual case
is spelled out flat here, and on anything else `wake` hands the request to the recorder as it stands.
"""

from __future__ import annotations

import threading
from time import time_ns
from typing import TYPE_CHECKING, Any

from tensorhop import faults
from tensorhop.spans import Call, Execution, Origin, Span

if TYPE_CHECKING:
    from tensorhop.hooks.native import Native
    from tensorhop.recorder import Recorder

_MAX_CALLERS = 256


class Shortcut:
    def __init__(self, recorder: Recorder, native: Native) -> None:
        self.request: Any = None  # the one that is taking the shortcut now
        self.start_ns = 0
        self.usable = not recorder.decoupled
        self._recorder = recorder
        self._native = native
        self._placements = recorder.placements
        # Without a GPU every tensor is on the CPU, and need not be asked.
        self._device = native.device if recorder.probe is not None else None
        self._callers: dict[str, str] = {}  # by the whole text of a request's parameters
        self._caller = ""
        self._run: Execution | None = None  # stands for all the requests since the last one that had a span
        self._woken: Execution | None = None
        self._waking = threading.Lock()

    def enter(self, requests: list[Any]) -> Execution | None:
        """None if the request has taken the shortcut."""
        recorder, now = self._recorder, time_ns()
        if len(requests) != 1 or not self.usable:
            return recorder.begin(requests, now)
        request = requests[0]
        try:
            parameters = self._native.parameters(request)
        except UnicodeDecodeError:
            parameters = ""  # Clients can send any bytes, and that is not a fault.
        caller = self._callers.get(parameters)
        if caller is None:
            origin = recorder.origin_of(request, parameters, now)
            if origin.weight is not None:
                return recorder.begin(requests, now, origin)
            caller = origin.caller
            if caller and len(self._callers) < _MAX_CALLERS and len(parameters) < 100:
                self._callers[parameters] = caller
        device = self._device
        placement = ("input", caller, *map(device, self._native.inputs(request))) if device else ("input", caller)
        if placement not in self._placements:
            return recorder.begin(requests, now, Origin(None, caller))
        if self._run is not recorder.latest or self._run is None:
            self._run = recorder.begin_unrecorded_run(now)
        recorder.requests += 1
        self.request, self.start_ns, self._caller, self._woken = request, now, caller, None
        return None

    def leave(self, responses: Any) -> Execution | None:
        """None if that was all; otherwise the recorder has to end the request."""
        lone = type(responses) is list and len(responses) == 1
        if (
            self.request is None
            or self._run is None
            or not (lone and self._is_usual("output", self._caller, responses[0]))
        ):
            return self.wake()
        with self._waking:
            self.request, self._run.end_ns = None, time_ns()
            return self._woken

    def exec(self, original: Any, request: Any, model: str) -> Any:
        """Makes a plain BLS call. Only once `takes_call` has agreed."""
        start_ns = time_ns()
        response = original(request)
        try:
            if not self._is_usual("call_output", model, response):
                span = self.span()
                if span is not None:
                    self._recorder.call_answered(Call("", model, span, start_ns), response)
        except Exception:
            faults.report()
        return response

    def takes_call(self, request: Any, model: str) -> bool:
        device = self._device
        placement = (
            ("call_input", model, *map(device, self._native.inputs(request))) if device else ("call_input", model)
        )
        return placement in self._placements

    def wake(self) -> Execution | None:
        """Gives the request a span after all. The model's threads may all ask for this at once."""
        with self._waking:
            if self.request is not None:
                try:
                    origin = Origin(None, self._caller)
                    self._woken = self._recorder.begin([self.request], self.start_ns, origin, counted=True)
                finally:
                    self.request = None
            return self._woken

    def span(self) -> Span | None:
        execution = self.wake()
        return execution.spans[0] if execution and execution.spans else None

    def _is_usual(self, role: str, peer: str, response: Any) -> bool:
        if type(response) is not self._native.response_class or response.has_error():
            return False
        device = self._device
        return ((role, peer, *map(device, response.output_tensors())) if device else (role, peer)) in self._placements
