"""Reads a mixin's or a tap's batch, and checks what its types cannot say."""

import msgspec

from tensorhop.common.wire import BATCH_VERSION, TAP_BATCH_VERSION
from tensorhop_app.structs.tap import ServedRequest, TapBatch
from tensorhop_app.structs.wire import BadBatch, Batch, MeasuredCopy, Note, Tensor, WireSpan


class _Versioned(msgspec.Struct):
    version: int


_decode = msgspec.json.Decoder(Batch | TapBatch).decode
_UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


def decode_batch(body: bytes | msgspec.Raw) -> Batch | TapBatch:
    try:
        batch: Batch | TapBatch = _decode(body)
    except _UNREADABLE as error:
        raise BadBatch(_unknown_version(body) or str(error)) from None
    if isinstance(batch, TapBatch):
        _check_trees(batch)
        return batch
    process = batch.process
    if not process.config.is_python:
        process.config.runtime = "model.py"  # Only a stub has such batches, though an older one does not say so.
    for index, span in enumerate(batch.spans):
        if problem := _span_problem(span):
            raise BadBatch(f"{problem[0]} - at `$.spans[{index}].{problem[1]}`")
        if process.gpu_numbers:
            _renumber(span, process.gpu_numbers)
    return batch


def _unknown_version(body: bytes | msgspec.Raw) -> str | None:
    try:
        version = msgspec.json.decode(body, type=_Versioned).version
    except _UNREADABLE:
        return None
    if version in (BATCH_VERSION, TAP_BATCH_VERSION):
        return None
    known = f"{BATCH_VERSION} and {TAP_BATCH_VERSION}"
    return f"This service reads batches of version {known}, not {version} - at `$.version`"


def _renumber(span: WireSpan, numbers: tuple[int | None, ...]) -> None:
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


def _span_problem(span: WireSpan) -> tuple[str, str] | None:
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


def _link_problem(span: WireSpan) -> tuple[str, str] | None:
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


def _check_trees(batch: TapBatch) -> None:
    for number, tree in enumerate(batch.trees):
        ids: set[str] = set()
        for index, served in enumerate(tree.requests):
            problem = _served_problem(served, ids)
            if problem:
                raise BadBatch(f"{problem[0]} - at `$.trees[{number}].requests[{index}].{problem[1]}`")
            ids.add(served.id)


def _served_problem(served: ServedRequest, earlier: set[str]) -> tuple[str, str] | None:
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
