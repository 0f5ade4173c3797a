"""Records the requests of the one model instance in this stub."""

from __future__ import annotations

import itertools
import threading
import weakref
from time import time_ns
from typing import Any, Callable, Iterable, Iterator

from tensorhop.probe.local import LocalProbe
from tensorhop.recording.error_lines import ErrorLines
from tensorhop.recording.origins import Origins
from tensorhop.recording.outbox import Outbox
from tensorhop.recording.ownership import Ownership
from tensorhop.spans import context
from tensorhop.spans.batch import BatchCall, BatchLog
from tensorhop.spans.lines import Lines
from tensorhop.spans.sampling import Sampler
from tensorhop.spans.span import (
    BUILDS,
    MAX_CALLS,
    MAX_NOTES,
    MAX_TENSORS,
    Call,
    Execution,
    Note,
    Origin,
    Sighting,
    Span,
    new_id,
)
from tensorhop.spans.tracebacks import error_message, text_of
from tensorhop.triton.pb_utils import ON_CPU, PbUtils
from tensorhop.triton.registry import Registry, model_key
from tensorhop.triton.tensors import Describer, TensorFacts, device_name
from tensorhop.wire import GAVE_UP

_MAX_CALLEES = 1000
_MAX_PLACEMENTS = 1024
ROLES = ("input", "output", "call_input", "call_output")
_FOLD_LOOKBACK = 16


class Recorder:
    def __init__(
        self,
        model: str,
        config: dict[str, Any],
        pb_utils: PbUtils,
        sampler: Sampler,
        ownership: Ownership,
        registry: Registry,
        outbox: Outbox,
        lines: Lines,
        probe: LocalProbe | None,
        traced: bool,
        led: bool = False,
    ) -> None:
        self.sampler = sampler
        self.registry = registry
        self.lines = lines
        self.probe = probe
        self.ownership = ownership
        self.led = led
        self.origins = Origins(pb_utils, sampler, traced, led)
        self.decoupled: bool = config["decoupled"]
        self.caller_key = context.LED if led else model_key(model)
        self.requests = self.errors = self.cancellations = 0
        self.error_lines = ErrorLines(lines)
        # Iterators, since advancing one needs no lock.
        self.call_counters: dict[str, Iterator[int]] = {}
        self._pb_utils = pb_utils
        self._outbox = outbox
        self.drop = outbox.drop
        self.describe_tensor = Describer(pb_utils, probe.fingerprint if probe else None).describe
        self.describe_all: Callable[[list[Any], bool], list[TensorFacts]] = self._describe_all  # or a quicker one
        self._output_names = {output["name"] for output in config["outputs"]}
        self.sole_output = min(self._output_names) if len(self._output_names) == 1 else None
        self.placements: dict[str, set[object]] = {role: set() for role in ROLES}
        self._counting = threading.Lock()
        self.unrecorded_context = None if led else context.unrecorded(self.caller_key)

    def begin(self, requests: list[Any], now: int, idle_since_ns: int, decided: Origin | None = None) -> Execution:
        """`decided` is for a request that has been counted already, and is not to be recorded."""
        if decided is None:
            self.requests += len(requests)
        execution = Execution(now, idle_since_ns, len(requests))
        pb_utils, ownership = self._pb_utils, self.ownership
        try:
            for index, request in enumerate(requests):
                origin = decided or Origin(
                    *self.origins.origin_of(
                        request, text_of(pb_utils.parameters, request), text_of(pb_utils.request_id, request), now
                    )
                )
                span = Span(weakref.ref(request), execution, index, origin)
                execution.spans.append(span)
                ownership.opened(span, request)
                if origin.weight is not None:
                    self._record(span, origin.weight)
                    if execution.batch is None and len(requests) > 1:
                        execution.batch, execution.batch_calls = BatchLog(), []
                elif self._is_new("input", origin.caller, map(pb_utils.device, pb_utils.inputs(request))):
                    self.keep(span)
            if not ownership.tracking and (len(requests) > 1 or self.decoupled):
                ownership.start_tracking()
            if ownership.tracking:
                ownership.enter(execution.spans)
        except Exception:
            self._discard(execution.spans)
            raise
        finally:
            if self.probe is not None:
                self.probe.watch(execution)
        return execution

    def adopt(self, span: Span, request: Any) -> Execution:
        """Takes over a request that was recorded in a journal so far."""
        span.request = weakref.ref(request)
        self.ownership.opened(span, request)
        self.ownership.recording_began(span)
        if self.ownership.tracking:
            self.ownership.enter([span])
        return span.execution

    def end(self, execution: Execution, responses: Any, error: str | None) -> None:
        now = time_ns()
        spans = execution.spans
        try:
            if execution.batch is not None:
                calls, execution.batch_calls = execution.batch_calls or [], None
                execution.batch.calls = [
                    BatchCall(call.start_ns, call.end_ns or call.start_ns, call.model, place, call.shared)
                    for call, place in calls
                ]
            if error is None and responses is not None:
                error = self._refusal(responses, len(spans))
            for span in spans:
                response = responses[span.index] if error is None and responses is not None else None
                if response is not None:
                    self.responded(span, response, now)
                if response is not None or error is not None or span.rescheduled or not self.decoupled:
                    self.finish(span, error, now)
        except Exception:
            self._discard(spans)
            raise
        execution.end_ns = now
        self._forget(execution)

    def hand_over(self, span: Span) -> None:
        """Takes a span that was made, whole, from a journal."""
        self._outbox.add(span)
        self._forget(span.execution)

    def responded(self, span: Span, response: Any, now: int) -> None:
        span.responses += 1
        span.last_seen_ns = now
        if response.has_error() and not span.cancelled:
            span.error = error_message(response)
        tensors = response.output_tensors()
        if span.weight is None and self._is_new("output", span.origin.caller, map(self._pb_utils.device, tensors)):
            self.keep(span)
        if span.weight is None:
            return
        outputs = self.describe_all(tensors, False)
        self.see(span, outputs, "output", now)
        if not (self.decoupled or span.error):
            span.missing = self.missing_outputs(span.request(), outputs)

    def missing_outputs(self, request: Any, outputs: list[TensorFacts]) -> list[str] | None:
        if len(outputs) == 1 and outputs[0][0] == self.sole_output:
            return None
        absent = self._output_names.difference([output[0] for output in outputs])
        return sorted(absent & request.requested_output_names()) if absent and request is not None else None

    def finish(self, span: Span, error: str | None, now: int) -> None:
        if not self.ownership.closed(span):
            return
        if error and not span.cancelled:
            span.error = error
        if span.error is not None:
            span.error_line = self.error_lines.line_of(span.error)
            with self._counting:
                self.errors += 1
            self.keep(span)
        span.end_ns = now
        if span.weight is not None:
            self._outbox.add(span)

    def cancelled(self, span: Span) -> None:
        """Nobody reads an error that follows, so this says how the request ends. A stream that has answered is fine."""
        with self._counting:
            if span.cancelled or span.error is not None or span.end_ns:
                return
            span.cancelled = True
            self.cancellations += 1
        if not span.responses:
            span.error = GAVE_UP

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
        known = model in self.call_counters or len(self.call_counters) < _MAX_CALLEES
        next(self.call_counters.setdefault(model if known else "other", itertools.count()))

    def call_counts(self) -> dict[str, int]:
        # Its text, "count(12)", is the one way to read a counter without advancing it.
        return {model: int(repr(counter)[6:-1]) for model, counter in self.call_counters.copy().items()}

    def call_started(self, span: Span, call: Call, inputs: list[Any]) -> None:
        batch_calls = span.execution.batch_calls
        if batch_calls is not None and len(batch_calls) < MAX_CALLS:
            batch_calls.append((call, span.index))
        if span.weight is None and self._is_new("call_input", call.model, map(self._pb_utils.device, inputs)):
            self.keep(span)
        if span.weight is not None:
            self.add_call(span, call, self.lines.current(), self.describe_all(inputs, False))

    def add_call(self, span: Span, call: Call, line: str | None, inputs: list[TensorFacts]) -> None:
        if len(span.calls) >= MAX_CALLS:
            span.truncated = True
            self._outbox.drop("call_limit")
            return
        call.id, call.recorded, call.line = call.id or new_id(), True, line
        span.calls.append(call)
        self.see(span, inputs, "call_input", call.start_ns, call)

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
        places = map(self._pb_utils.device, tensors)
        if not call.recorded and (call.error or self._is_new("call_output", call.model, places)):
            self.keep(span)
            if span.weight is not None and not span.truncated:
                self.add_call(span, call, self.lines.current(), [])
        if call.recorded:
            self.see(span, self.describe_all(tensors, True), "call_output", call.end_ns, call)

    def keep_owner_of(self, tensor: Any) -> None:
        span, _ = self.ownership.current((tensor,))
        if span is not None:
            self.keep(span)

    def note_taker(self, tensors: tuple[Any, ...]) -> Callable[[Note], None] | None:
        """None if the request that the model is working on is not recorded."""
        span, _ = self.ownership.current(tensors)
        if span is None or span.weight is None or len(span.notes) >= MAX_NOTES:
            return None
        return span.notes.append

    def tensor_note(self, kind: str, tensor: Any, start_ns: int, end_ns: int) -> Note:
        if self.probe is None and not end_ns:  # With no GPU, only the name is of use.
            return Note(kind, (tensor.name(), "", (), 0, ON_CPU, 0, 0), 0, 0, ())
        facts = self.describe_tensor(tensor, kind in BUILDS)
        return Note(kind, facts, start_ns or time_ns(), end_ns, self.lines.frames())

    def upload_note(self, size: int, start_ns: int, end_ns: int) -> Note:
        """A helper's upload of an array, which has no name."""
        return Note("to_cupy", ("", "", (), size, ON_CPU, 0, 0), start_ns, end_ns, self.lines.frames())

    def see(self, span: Span, described: list[TensorFacts], role: str, now: int, call: Call | None = None) -> None:
        repeated = (call.responses if call else span.responses) > 1
        for name, dtype, shape, size, place, address, fingerprint in described:
            device = "cpu" if place == ON_CPU else device_name(place)
            # GPU tensors stay apart: each has copies of its own.
            if repeated and device == "cpu" and _fold((name, role, call, dtype, shape, size, device), span.tensors):
                continue
            if len(span.tensors) >= MAX_TENSORS:
                span.truncated = True
                break
            seen = Sighting(name, role, dtype, shape, size, device, now)
            seen.call, seen.address, seen.fingerprint = call, address, fingerprint
            span.tensors.append(seen)
        if span.weight != 1:
            self._is_new(role, call.model if call else span.origin.caller, (place for *_, place, _, _ in described))

    def _discard(self, spans: list[Span]) -> None:
        """Left open after a fault, these would be taken for the owners of later requests' work."""
        for span in spans:
            if self.ownership.closed(span):
                span.end_ns = span.start_ns
                self._outbox.drop("fault")

    def _describe_all(self, tensors: list[Any], incoming: bool) -> list[TensorFacts]:
        return [self.describe_tensor(tensor, incoming) for tensor in tensors]

    def _forget(self, execution: Execution) -> None:
        if self.probe is None:
            execution.spans = []  # Breaks the cycle, so that nothing waits for the garbage collector.

    def _record(self, span: Span, weight: float) -> None:
        span.start_recording(weight)
        self.ownership.recording_began(span)
        request = span.request()
        if request is not None:
            span.request_id = text_of(self._pb_utils.request_id, request)
            self.see(span, self.describe_all(self._pb_utils.inputs(request), True), "input", span.start_ns)

    def _is_new(self, role: str, peer: str, places: Iterable[tuple[int, int]]) -> bool:
        """Whether this placement has not been seen on this edge before."""
        known, placement = self.placements[role], (peer, *places) if self.probe else peer
        if placement in known or len(known) >= _MAX_PLACEMENTS:
            return False
        known.add(placement)
        return True

    def _refusal(self, responses: Any, requests: int) -> str | None:
        """Triton fails the whole batch for these."""
        if self.decoupled:
            return "execute returned a value in a decoupled model."
        if not isinstance(responses, list) or len(responses) != requests:
            return "execute did not return a list of one response for each request."
        for response in responses:
            if response is not None and not isinstance(response, self._pb_utils.response_class):
                return f"execute returned a {type(response).__name__} in place of a response."
        return None


def _fold(key: tuple[Any, ...], earlier: list[Sighting]) -> bool:
    """Counts a stream's like tensors in one sighting."""
    for other in reversed(earlier[-_FOLD_LOOKBACK:]):
        if key == (other.name, other.role, other.call, other.dtype, other.shape, other.bytes, other.device):
            other.count += 1
            return True
    return False
