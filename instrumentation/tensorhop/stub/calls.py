"""Writes down a model's BLS calls, and what came of them."""

from __future__ import annotations

from time import time_ns
from typing import Any

from tensorhop.common import facts
from tensorhop.common.facts import TensorFacts
from tensorhop.common.ids import new_id
from tensorhop.stub import context
from tensorhop.stub.pb_utils import error_message
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.registry import Registry, model_key
from tensorhop.stub.tracked import TrackedCall, TrackedRequest


class Calls:
    def __init__(self, model: str, recorder: Recorder, registry: Registry) -> None:
        self.registry = registry
        self._recorder = recorder
        self._caller = context.LED if recorder.led else model_key(model)
        self.unrecorded_context = None if recorder.led else context.unrecorded(self._caller)

    def context_for(self, owner: TrackedRequest, shared: bool, call_id: str) -> str | None:
        _, _, trace_id, callers_call_id, _, _ = owner.origin
        if owner.weight is not None and call_id:
            return context.recorded(trace_id or callers_call_id or owner.id, call_id, owner.weight, self._caller)
        if self.unrecorded_context is not None or not callers_call_id:
            return self.unrecorded_context
        # Triton is slow to pass a parameter on, and without one the tap gives a call to the execute's first request.
        is_first = owner.index == 0 and (shared or owner.execute.size == 1)
        if is_first and self._recorder.is_executing_alone():
            return None
        return context.unrecorded(context.LED, callers_call_id)

    def started(self, call: TrackedCall, inputs: list[Any]) -> None:
        recorder, owner = self._recorder, call.owner
        batch_calls = owner.execute.calls
        if batch_calls is not None and len(batch_calls) < facts.MAX_CALLS:
            call.line, call.site = recorder.lines.line_and_site()
            batch_calls.append(call)
        recorder.keep_if_placed_anew(owner, "call_input", call.model, inputs)
        if owner.weight is not None:
            self._record(call, recorder.describe_all(inputs, False))

    def answered(self, call: TrackedCall, response: Any) -> None:
        recorder, owner = self._recorder, call.owner
        call.end_ns = time_ns()
        if owner.ended:
            return
        tensors = response.output_tensors()
        error = error_message(response) if response.has_error() else None
        if error is None and not tensors:  # the flag that ends a stream
            return self.ended(call)
        if error is None:
            recorder.keep_if_placed_anew(owner, "call_output", call.model, tensors)
        else:
            recorder.keep(owner)
        if not call.recorded and owner.weight == 0 and not owner.truncated:
            call.expected_spans = 0  # It went without the context that its callee's span would need.
            self._record(call, [])
        if call.recorded:
            recorder.kept_outputs.watch(call, tensors)
            recorder.write(
                (facts.ANSWERED, owner.id, call.id, call.end_ns, error, recorder.describe_all(tensors, True))
            )

    def ended(self, call: TrackedCall, error: str | None = None) -> None:
        """Without a response."""
        call.end_ns = time_ns()
        if call.recorded:
            self._recorder.write((facts.ANSWERED, call.owner.id, call.id, call.end_ns, error, None))

    def waited(self, call: TrackedCall, since_ns: int) -> None:
        """For a stream, whose reader is free between responses."""
        if call.recorded:
            self._recorder.write((facts.WAITED, call.owner.id, call.id, since_ns, time_ns()))

    def _record(self, call: TrackedCall, inputs: list[TensorFacts]) -> None:
        recorder, owner = self._recorder, call.owner
        if owner.calls >= facts.MAX_CALLS:
            owner.truncated = True
            return recorder.counts.drop("call_limit")
        owner.calls += 1
        call.id, call.recorded = call.id or new_id(), True
        if not (call.site or call.line):
            call.line, call.site = recorder.lines.line_and_site()
        fields = {
            "id": call.id,
            "model": call.model,
            "start_ns": call.start_ns,
            "line": call.line,
            "site": call.site,
            "shared": call.shared,
            "expected_spans": call.expected_spans,
            "cached": call.cached,
        }
        recorder.write((facts.CALLED, owner.id, fields, call.is_async, call.preference, inputs))
