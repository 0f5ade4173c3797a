"""Records the requests of the one model instance in this stub."""

from __future__ import annotations

import re
import threading
import weakref
from time import time_ns
from typing import Any, Callable

from tensorhop import context
from tensorhop.hooks.requests import track_ownership
from tensorhop.lines import Lines
from tensorhop.outbox import Outbox
from tensorhop.ownership import Ownership
from tensorhop.probe.local import LocalProbe
from tensorhop.registry import Registry, model_key
from tensorhop.sampling import Sampler
from tensorhop.shortcut import Shortcut
from tensorhop.spans import MAX_CALLS, MAX_NOTES, MAX_TENSORS, Call, Execution, Origin, Sighting, Span, new_id
from tensorhop.tensors import Describer
from tensorhop.wire import MAX_WEIGHT

_MAX_CALLEES = 1000
_MAX_PLACEMENTS = 4096
_FOLD_LOOKBACK = 16
_TRACEPARENT = re.compile(r"\b00-([0-9a-f]{32})-")


class Recorder:
    def __init__(
        self,
        model: str,
        config: dict[str, Any],
        native: Any,
        sampler: Sampler,
        registry: Registry,
        outbox: Outbox,
        lines: Lines,
        probe: LocalProbe | None,
        traced: bool,
    ) -> None:
        self.sampler = sampler
        self.registry = registry
        self.lines = lines
        self.probe = probe
        self.ownership = Ownership()
        self.decoupled: bool = config["decoupled"]
        self.caller_key = model_key(model)
        self.requests = self.errors = 0
        self.calls: dict[str, int] = {}
        self._native = native
        self._outbox = outbox
        self._describe = Describer(native.as_numpy, native.to_dlpack, addresses=probe is not None).describe
        self._output_names = {output["name"] for output in config["outputs"]}
        self.placements: set[tuple[Any, ...]] = set()
        self.latest: Execution | None = None
        self._counting = threading.Lock()
        self._traced = traced
        self.unrecorded_context = context.unrecorded(self.caller_key)
        self.shortcut = Shortcut(self, native)

    def origin_of(self, request: Any, parameters: str, now: int) -> Origin:
        """Takes the caller's trace and its decision, or else decides."""
        found = context.FIND(parameters)
        if found is not None:
            trace_id, call_id, weight, caller = found.groups()
            if not (trace_id and call_id):
                return Origin(None, caller)
            origin = Origin(min(float(weight), MAX_WEIGHT), caller)
            origin.trace_id, origin.call_id = trace_id, call_id
            return origin
        origin = Origin(None, "")
        match = _TRACEPARENT.search(self._native.trace_context(request) or "") if self._traced else None
        if match is not None:
            origin.otel_trace_id = match.group(1)
        origin.weight = self.sampler.weigh(now, origin.otel_trace_id or _text(self._native.request_id, request))
        origin.repeated_id = self.sampler.id_repeated
        return origin

    def begin(self, requests: list[Any], now: int, decided: Origin | None = None, counted: bool = False) -> Execution:
        if not counted:
            self.requests += len(requests)
        execution = self._next_execution(now, len(requests))
        ownership = self.ownership
        try:
            for index, request in enumerate(requests):
                origin = decided or self.origin_of(request, _text(self._native.parameters, request), now)
                span = Span(weakref.ref(request), execution, index, origin)
                execution.spans.append(span)
                ownership.opened(span, request)
                if origin.weight is not None:
                    self._record(span, origin.weight)
                elif self._is_new("input", origin.caller, self._native.inputs(request)):
                    self.keep(span)
            if not ownership.tracking and (len(requests) > 1 or self.decoupled):
                track_ownership(self._native, ownership)
            if ownership.tracking:
                ownership.enter(execution.spans)
        except Exception:
            self.discard(execution.spans)
            raise
        finally:
            if self.probe is not None:
                self.probe.watch(execution)
        return execution

    def begin_unrecorded_run(self, now: int) -> Execution:
        """One execution for any number of requests in a row, so that the probe knows their copies for what they are."""
        run = self._next_execution(now, 0)
        if self.probe is not None:
            run.spans.append(Span(lambda: None, run, 0, Origin(None, "")))
            self.probe.watch(run)
        return run

    def discard(self, spans: list[Span]) -> None:
        """Left open after a fault, these would be taken for the owners of later requests' work."""
        for span in spans:
            if self.ownership.closed(span):
                span.end_ns = span.start_ns
                self._outbox.drop("fault")

    def end(self, execution: Execution, responses: Any, error: str | None) -> None:
        now = time_ns()
        spans = execution.spans
        if error is None and responses is not None:
            error = self._refusal(responses, len(spans))
        for span in spans:
            response = responses[span.index] if error is None and responses is not None else None
            if response is not None:
                self.responded(span, response, now)
            if response is not None or error is not None or span.rescheduled or not self.decoupled:
                self.finish(span, error, now)
        execution.end_ns = now
        if self.probe is None:
            execution.spans = []  # Breaks the cycle, so that nothing waits for the garbage collector.

    def responded(self, span: Span, response: Any, now: int) -> None:
        span.responses += 1
        span.last_seen_ns = now
        if response.has_error():
            span.error = error_message(response)
        tensors = response.output_tensors()
        if span.weight is None and self._is_new("output", span.origin.caller, tensors):
            self.keep(span)
        if span.weight is None:
            return
        absent = self._output_names.difference([seen.name for seen in self.see(span, tensors, "output", now)])
        request = span.request() if absent else None
        if request is not None and not (self.decoupled or span.error or span.truncated):
            span.missing = sorted(absent & request.requested_output_names())

    def finish(self, span: Span, error: str | None, now: int) -> None:
        if not self.ownership.closed(span):
            return
        span.error = error or span.error
        if span.error is not None:
            with self._counting:
                self.errors += 1
            self.keep(span)
        span.end_ns = now
        if span.weight is not None:
            self._outbox.add(span)

    def finish_abandoned(self, closing: bool) -> None:
        """A decoupled model may drop a request's sender without ever sending the final flag."""
        for span in list(self.ownership.open):
            held = span.request() is not None or any(sender() is not None for sender in span.senders or ())
            if closing or (span.execution.end_ns and not held):
                self.finish(span, None, max(span.last_seen_ns, span.execution.end_ns) or time_ns())

    def keep(self, span: Span) -> None:
        """Records the rest of an unsampled request as a partial trace."""
        if span.weight is not None or span.passed_over:
            return
        if self.sampler.allow_partial(time_ns()):
            self._record(span, 0.0)
        else:
            span.passed_over = True
            self._outbox.drop("partial_limit")

    def count_call(self, model: str) -> None:
        with self._counting:
            if model not in self.calls and len(self.calls) >= _MAX_CALLEES:
                model = "other"
            self.calls[model] = self.calls.get(model, 0) + 1

    def call_started(self, span: Span, call: Call, inputs: list[Any]) -> None:
        if span.weight is None and self._is_new("call_input", call.model, inputs):
            self.keep(span)
        if span.weight is not None:
            self._record_call(span, call, inputs)

    def call_answered(self, call: Call, response: Any) -> None:
        call.end_ns = time_ns()
        span = call.span
        if span is None or span.end_ns:
            return
        tensors = response.output_tensors()
        if response.has_error():
            call.error = error_message(response)
        elif not tensors:
            return  # The flag that ends a stream.
        call.responses += 1
        if not call.recorded and (call.error or self._is_new("call_output", call.model, tensors)):
            self.keep(span)
            if span.weight is not None and not span.truncated:
                self._record_call(span, call, [])
        if call.recorded:
            self.see(span, tensors, "call_output", call.end_ns, call)

    def note(self, kind: str, tensor: Any, start_ns: int = 0, end_ns: int = 0) -> None:
        """Something that the model's code did with a tensor."""
        if self.shortcut.request is not None:
            if kind != "numpy_error":
                return
            self.shortcut.wake()
        span, _ = self.ownership.current((tensor,))
        if span is not None and kind == "numpy_error":
            self.keep(span)
        if span is None or span.weight is None or len(span.notes) >= MAX_NOTES:
            return
        seen = self._describe(tensor, "input", start_ns) if end_ns else None
        line = None if kind == "dlpack" else self.lines.current()
        span.notes.append((kind, tensor.name(), start_ns or time_ns(), end_ns, line, seen))

    def note_upload(self, size: int, start_ns: int, end_ns: int) -> None:
        """A helper's upload of an array, which has no name."""
        span, _ = self.ownership.current()
        if span is not None and span.weight is not None and len(span.notes) < MAX_NOTES:
            seen = Sighting("", "input", "", [], size, "cpu", start_ns)
            span.notes.append(("to_cupy", "", start_ns, end_ns, self.lines.current(), seen))

    def see(self, span: Span, tensors: list[Any], role: str, now: int, call: Call | None = None) -> list[Sighting]:
        sightings = []
        repeated = (call.responses if call else span.responses) > 1
        for tensor in tensors:
            seen = self._describe(tensor, role, now)
            seen.call = call
            if repeated and _fold(seen, span.tensors):
                continue
            if len(span.tensors) >= MAX_TENSORS:
                span.truncated = True
                break
            if self.probe is not None and seen.device == "cpu" and seen.address and not seen.outgoing:
                seen.fingerprint = self.probe.fingerprint(seen.address, seen.bytes)
            span.tensors.append(seen)
            sightings.append(seen)
        if span.weight != 1:
            self._is_new(role, call.model if call else span.origin.caller, tensors)
        return sightings

    def _next_execution(self, now: int, size: int) -> Execution:
        previous = self.latest
        self.latest = Execution(now, previous.end_ns if previous else 0, size)
        if previous is not None:
            previous.next_start_ns = now
            if previous.size == 0 and previous.spans:
                previous.spans[0].end_ns = now - 1
        return self.latest

    def _record(self, span: Span, weight: float) -> None:
        span.start_recording(weight)
        request = span.request()
        if request is not None:
            span.request_id = _text(self._native.request_id, request)
            self.see(span, self._native.inputs(request), "input", span.start_ns)

    def _record_call(self, span: Span, call: Call, inputs: list[Any]) -> None:
        if len(span.calls) >= MAX_CALLS:
            span.truncated = True
            self._outbox.drop("call_limit")
            return
        call.id, call.recorded = call.id or new_id(), True
        call.line = self.lines.current()
        span.calls.append(call)
        self.see(span, inputs, "call_input", call.start_ns, call)

    def _is_new(self, role: str, peer: str, tensors: list[Any]) -> bool:
        """Whether this placement has not been seen on this edge before."""
        placement = (role, peer, *map(self._native.device, tensors)) if self.probe else (role, peer)
        if placement in self.placements or len(self.placements) >= _MAX_PLACEMENTS:
            return False
        self.placements.add(placement)
        return True

    def _refusal(self, responses: Any, requests: int) -> str | None:
        """Triton fails the whole batch for these."""
        if self.decoupled:
            return "execute returned a value in a decoupled model."
        if not isinstance(responses, list) or len(responses) != requests:
            return "execute did not return a list of one response for each request."
        for response in responses:
            if response is not None and not isinstance(response, self._native.response_class):
                return f"execute returned a {type(response).__name__} in place of a response."
        return None


def error_message(response: Any) -> str:
    return _text(lambda error: error.message(), response.error()) or "An error without a message."


def _text(getter: Callable[[Any], str], holder: Any) -> str:
    try:
        return getter(holder)
    except UnicodeDecodeError:
        return ""  # Clients can send any bytes, and that is not a fault.


def _fold(seen: Sighting, earlier: list[Sighting]) -> bool:
    """Counts a stream's like tensors in one sighting. GPU tensors stay apart: each has copies of its own."""
    if seen.device != "cpu":
        return False
    key = (seen.name, seen.role, seen.call, seen.dtype, seen.shape, seen.bytes, seen.device)
    for other in earlier[-_FOLD_LOOKBACK:]:
        if key == (other.name, other.role, other.call, other.dtype, other.shape, other.bytes, other.device):
            other.count += 1
            return True
    return False
