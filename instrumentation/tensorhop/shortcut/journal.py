"""What the shortcut writes down of a recorded request, and how that becomes a span.

A journal is a list: the `Reading` that has got through it so far, or None, and then its entries. An entry is a tuple
of its kind and the arguments of that kind's function below. The exporter's thread reads many journals in a row, with
its caches warm, at a fraction of what the same work costs a model's thread that has just been woken.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, List, Sequence

from tensorhop.recording.recorder import Recorder
from tensorhop.spans.lines import line_name
from tensorhop.spans.span import MAX_NOTES, Call, Execution, Note, Origin, OriginFields, Preference, Span, no_request
from tensorhop.triton.registry import Callee
from tensorhop.triton.tensors import TensorFacts, from_dlpack

Journal = List[Any]
BEGAN, CALLED, ANSWERED, ENDED, FAILED, NOTED = range(6)  # core.h has the first four
# Each is TensorFacts, or what tensors.c makes in its place.
_Tensors = Sequence[Any]


class Broken(Exception):
    """An earlier entry could not be read, and that has been reported."""


class Reading:
    span: Span

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.position = 1
        self.broken = False
        self.calls: dict[str, Call] = {}


def read(recorder: Recorder, journal: Journal) -> Span:
    """Goes on where the last reading stopped. One thread at a time."""
    reading: Reading = journal[0] or Reading(recorder)
    journal[0] = reading
    if reading.broken:
        raise Broken
    while reading.position < len(journal):
        kind, *arguments = journal[reading.position]
        reading.position += 1
        try:
            _READERS[kind](reading, *arguments)
        except Exception:
            reading.broken = True  # or the span would be sent with a part missing
            raise
    return reading.span


def discard(journal: Journal) -> None:
    """After a fault. Left open, its span would be taken for the owner of later requests' copies."""
    span = getattr(journal[0], "span", None)
    if span is not None:
        span.end_ns = span.start_ns


def _began(
    reading: Reading,
    start_ns: int,
    idle_since_ns: int,
    span_id: str,
    origin: OriginFields,
    request_id: str,
    inputs: _Tensors,
) -> None:
    execution = Execution(start_ns, idle_since_ns, 1)
    span = reading.span = Span(no_request, execution, 0, Origin(*origin))
    span.start_recording(origin[0] or 0.0, span_id)
    span.request_id = request_id
    execution.spans.append(span)
    reading.recorder.see(span, _unpacked(inputs), "input", start_ns)
    if reading.recorder.probe is not None:
        reading.recorder.probe.watch_late(execution)


def _called(
    reading: Reading,
    call_id: str,
    model: str,
    callee: Callee,
    start_ns: int,
    line: tuple[str, int],
    preference: Preference | None,
    inputs: _Tensors,
) -> None:
    call = reading.calls[call_id] = Call(call_id, model, reading.span, start_ns)
    call.expected_spans, call.cached = callee
    if preference is not None:
        call.preferred_memory, call.preferred_line = preference
    reading.recorder.add_call(reading.span, call, line_name(*line), _unpacked(inputs))


def _answered(reading: Reading, call_id: str, end_ns: int, outputs: _Tensors) -> None:
    call = reading.calls[call_id]
    call.end_ns = end_ns
    if outputs and not reading.span.end_ns:
        call.responses = 1
        reading.recorder.see(reading.span, _unpacked(outputs), "call_output", end_ns, call)


def _failed(reading: Reading, call_id: str, end_ns: int, error: str, responses: int) -> None:
    call = reading.calls[call_id]
    call.end_ns, call.error, call.responses = end_ns, error, responses


def _noted(reading: Reading, note: Note) -> None:
    if len(reading.span.notes) < MAX_NOTES and not reading.span.end_ns:
        reading.span.notes.append(note)


def _ended(reading: Reading, end_ns: int, outputs: _Tensors, missing: list[str] | None) -> None:
    span = reading.span
    span.responses, span.missing = 1, missing
    reading.recorder.see(span, _unpacked(outputs), "output", end_ns)
    span.end_ns = span.execution.end_ns = end_ns
    reading.recorder.hand_over(span)


_READERS: dict[int, Callable[..., None]] = {
    BEGAN: _began,
    CALLED: _called,
    ANSWERED: _answered,
    ENDED: _ended,
    FAILED: _failed,
    NOTED: _noted,
}


def _unpacked(tensors: _Tensors) -> list[TensorFacts]:
    return [(seen[0], *layout(seen[1]), seen[2], seen[3]) if len(seen) == 4 else seen for seen in tensors]


@functools.lru_cache(maxsize=1024)
def layout(packed: bytes) -> tuple[str, Sequence[int], int, tuple[int, int]]:
    device_type, device_id, code, bits, *shape = memoryview(packed).cast("q")
    return from_dlpack(device_type, device_id, code, bits, tuple(shape))
