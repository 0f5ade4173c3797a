"""Reads a mixin's or a tap's batch, and checks what its types cannot say."""

from collections.abc import Callable
from typing import Annotated

import msgspec

from tensorhop.common.wire import BATCH_VERSION, TAP_BATCH_VERSION
from tensorhop_app.model.tap import Served, TapBatch
from tensorhop_app.model.wire import BadBatch, Batch, MeasuredCopy, Note, Process, Span, Tensor


class OtherVersion(BadBatch):
    def __init__(self, version: int) -> None:
        known = f"{BATCH_VERSION} and {TAP_BATCH_VERSION}"
        super().__init__(f"This service reads batches of version {known}, not {version} - at `$.version`")
        self.version = version


class _Versioned(msgspec.Struct):
    version: int


class _Envelope(Batch):
    version: Annotated[int, msgspec.Meta(ge=BATCH_VERSION, le=BATCH_VERSION)]
    spans: tuple[msgspec.Raw, ...] = ()  # type: ignore[assignment]


# Is given each span, its process and its JSON, though the span may yet be refused. It may take away tensors, copies and
# notes that are just like those of an earlier, good span, which spares them the checks.
SpanListener = Callable[[Span, Process, msgspec.Raw], object]
decode_span = msgspec.json.Decoder(Span).decode
_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_whole = msgspec.json.Decoder(Batch).decode
_decode_tap = msgspec.json.Decoder(TapBatch).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def decode_batch(body: bytes | msgspec.Raw, on_span: SpanListener = lambda *_: None) -> Batch:
    """Span by span, so that the next can use the cached memory of whatever `on_span` lets go of."""
    try:
        return _decode_in_turn(body, on_span)
    except (*_UNREADABLE, BadBatch) as error:
        raise BadBatch(_fault_in(body) or str(error)) from None


def _fault_in(body: bytes | msgspec.Raw) -> str | None:
    """The first in its JSON or its types, with the place in the whole batch. Another version is raised instead."""
    try:
        try:
            _check_version(_decode_whole(body).version)
        except msgspec.ValidationError:
            _check_version(msgspec.json.decode(body, type=_Versioned).version)
            raise
    except _UNREADABLE as error:
        return str(error)
    return None


def _decode_in_turn(body: bytes | msgspec.Raw, on_span: SpanListener) -> Batch:
    envelope = _decode_envelope(body)
    process, spans = envelope.process, []
    if not process.config.is_python:
        process.config.runtime = "model.py"  # Only a stub sends batches, though an older one does not say so.
    for index, sent in enumerate(envelope.spans):
        spans.append(span := decode_span(sent))
        if process.gpu_numbers:
            _check_span(span, index)
            _renumber(span, process.gpu_numbers)
            on_span(span, process, msgspec.Raw(msgspec.json.encode(span)))
        else:
            # It is copied, or one span that waits would hold on to its whole batch.
            on_span(span, process, sent.copy())
            _check_span(span, index)
    batch = Batch(*msgspec.structs.astuple(envelope))
    batch.spans = tuple(spans)
    return batch


def _renumber(span: Span, numbers: tuple[int | None, ...]) -> None:
    """Gives GPUs the server's numbers, so that a name means the same GPU in every span of a trace."""
    names = {f"gpu:{own}": f"gpu:{number}" for own, number in enumerate(numbers) if number is not None}
    renamed = {}
    for tensor in span.tensors:
        seen = tensor.device
        if tensor.same_as is not None:
            tensor.device = span.tensors[tensor.same_as].device if seen != "cpu" else seen
        # Triton hands a tensor over under its own number, which holds if the stub can reach that GPU at all.
        elif tensor.role in ("output", "call_input") or seen not in names.values():
            tensor.device = names.get(seen, seen)
        renamed[tensor.name, seen] = tensor.device
    for copy in span.copies:
        copy.from_device, copy.to_device = (names.get(seen, seen) for seen in (copy.from_device, copy.to_device))
    for note in span.notes:
        note.device = renamed.get((note.tensor, note.device), names.get(note.device, note.device))


def _check_version(version: int) -> None:
    if version != BATCH_VERSION:
        raise OtherVersion(version)


def _check_span(span: Span, index: int) -> None:
    if problem := _span_problem(span):
        raise BadBatch(f"{problem[0]} - at `$.spans[{index}].{problem[1]}`")


def _span_problem(span: Span) -> tuple[str, str] | None:
    if span.end_ns < span.start_ns:
        return "A span cannot end before it starts", "end_ns"
    if span.batch_index >= span.batch_size:
        return "Expected an index below `batch_size`", "batch_index"
    linked = bool(span.notes)
    for index, tensor in enumerate(span.tensors):
        call = tensor.call
        if (call is None) == (tensor.role[0] == "c") or (call is not None and call >= len(span.calls)):
            return "Expected the index of a call, on a call's tensors alone", f"tensors[{index}].call"
        if tensor.same_as is not None and tensor.same_as >= index:
            return "Expected the index of an earlier tensor", f"tensors[{index}].same_as"
        if tensor.links:
            linked = True
    for index, copy in enumerate(span.copies):
        if copy.source is not None and copy.source >= len(span.tensors):
            return "Expected the index of a tensor", f"copies[{index}].source"
        if copy.target is not None and copy.target >= len(span.tensors):
            return "Expected the index of a tensor", f"copies[{index}].target"
        if copy.links:
            linked = True
    return _link_problem(span) if linked else None


def _link_problem(span: Span) -> tuple[str, str] | None:
    """Most spans have no link, and are spared this."""
    sizes = {"tensor": len(span.tensors), "copy": len(span.copies), "note": len(span.notes)}
    parts: dict[str, tuple[Tensor | MeasuredCopy | Note, ...]]
    parts = {"tensors": span.tensors, "copies": span.copies, "notes": span.notes}
    for field, listed in parts.items():
        for index, part in enumerate(listed):
            for link in part.links or ():
                if link.index >= sizes[link.origin]:
                    return "Expected the index of a tensor, a copy or a note", f"{field}[{index}].links"
    return None


def decode_any_batch(body: bytes | msgspec.Raw, on_span: SpanListener = lambda *_: None) -> Batch | TapBatch:
    try:
        return decode_batch(body, on_span)
    except OtherVersion as other:
        if other.version != TAP_BATCH_VERSION:
            raise
    try:
        batch = _decode_tap(body)
    except _UNREADABLE as error:
        raise BadBatch(str(error)) from None
    for number, tree in enumerate(batch.trees):
        ids: set[str] = set()
        for index, served in enumerate(tree.requests):
            problem = _served_problem(served, ids)
            if problem:
                raise BadBatch(f"{problem[0]} - at `$.trees[{number}].requests[{index}].{problem[1]}`")
            ids.add(served.id)
    return batch


def _served_problem(served: Served, earlier: set[str]) -> tuple[str, str] | None:
    if served.id in earlier:
        return "Expected an id that no other request has", "id"
    if not served.arrived_ns <= served.start_ns <= served.end_ns:
        return "A request must arrive, start and end in that order", "end_ns"
    for index, tensor in enumerate(served.tensors):
        if tensor.role[0] == "c" or tensor.call is not None or tensor.same_as is not None or tensor.links:
            return "Expected a plain input or output", f"tensors[{index}]"
    for index, copy in enumerate(served.copies):
        if copy.links or max(copy.source or 0, copy.target or 0) >= max(len(served.tensors), 1):
            return "Expected the index of a tensor, and no links", f"copies[{index}]"
        if not served.tensors and (copy.source, copy.target) != (None, None):
            return "Expected the index of a tensor", f"copies[{index}]"
    return None
