"""A span's form: all that it has in common with the same step of a like request.

Left out are times, ids, weights, batches, and the number of responses. Each field of a tensor, a copy or a note is
either in the form or among the times. tests/unit/test_templates.py changes each to check that.
"""

from collections.abc import Iterator

from tensorhop_app.model.wire import MeasuredCopy, Note, Process, Span, Tensor

Part = MeasuredCopy | Note | Tensor


def form_of(span: Span, process: Process | None) -> list[object]:
    """Spelling the fields out takes half the time of any way to name them in a list. The tuples of different kinds of
    part differ in length, so that none can be taken for another.
    """
    form: list[object] = [span.call_id is None, span.error, span.truncated, span.missing, span.probed]
    if process is not None:
        form += (
            process.model, process.version, process.kind, process.device_id, process.gpu,
            process.has_children, process.gpu_numbers,
        )  # fmt: skip
    for call in span.calls:
        form.append((
            call.model, call.line, call.preferred_memory, call.preferred_line, call.error, call.cached,
            call.expected_spans,
        ))  # fmt: skip
    for copy in span.copies:
        form.append((
            copy.direction, copy.bytes, copy.from_device, copy.to_device, copy.by, copy.source, copy.target, copy.line,
            copy.repeat, copy.library, copy.links, copy.rewrites, copy.phase, copy.pinned, copy.shared, copy.thread,
            copy.model, copy.duration_ns is None, copy.returned_ns is None,
        ))  # fmt: skip
    for note in span.notes:
        form.append((
            note.kind, note.tensor, note.line, not note.end_ns, note.bytes, note.device, note.links, note.rewrites
        ))  # fmt: skip
    for tensor in span.tensors:
        form.append((
            tensor.name, tensor.role, tensor.dtype, tensor.shape, tensor.bytes, tensor.device, tensor.call,
            tensor.same_as, tensor.count, tensor.dlpack, tensor.links, tensor.rewrites, tensor.memory, tensor.held_on,
        ))  # fmt: skip
    return form


def times_of(span: Span) -> list[int]:
    """The values of `time_fields`."""
    times: list[int] = []
    for tensor in span.tensors:
        times.append(tensor.at_ns)
    for note in span.notes:
        times += note.at_ns, note.end_ns
    for copy in span.copies:
        times += copy.asked_ns, copy.start_ns
        if copy.duration_ns is not None:
            times.append(copy.duration_ns)
        if copy.returned_ns is not None:
            times.append(copy.returned_ns)
    return times


def time_fields(span: Span) -> Iterator[tuple[Part, str]]:
    for tensor in span.tensors:
        yield tensor, "at_ns"
    for note in span.notes:
        yield from ((note, "at_ns"), (note, "end_ns"))
    for copy in span.copies:
        yield from ((copy, "asked_ns"), (copy, "start_ns"))
        if copy.duration_ns is not None:
            yield copy, "duration_ns"
        if copy.returned_ns is not None:
            yield copy, "returned_ns"


def events_of(span: Span) -> list[int]:
    """The times by which `flows.py` sorts, as it lists them, so that a tie falls the same way."""
    events = []
    for copy in span.copies:
        if copy.by == "model":
            events.append(copy.asked_ns)
    # A note is also of a tensor that came at the very same time, which its place before the tensors hides.
    sightings: tuple[Note | Tensor, ...] = (*span.notes, *span.tensors, *span.notes)
    for sighting in sightings:
        events.append(sighting.at_ns)
    return events
