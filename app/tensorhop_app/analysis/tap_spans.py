"""A span for a request that the tap saw: the mixin's with what the tap adds, or else one of the tap's own."""

from collections.abc import Sequence

from msgspec.structs import replace

from tensorhop_app.analysis.host import is_scalar
from tensorhop_app.structs.fields import Certainty
from tensorhop_app.structs.tap import ServedRequest
from tensorhop_app.structs.wire import Call, Config, Link, MeasuredCopy, Tensor, WireSpan


def mixins_span(served: ServedRequest, span: WireSpan) -> WireSpan:
    """tritonserver's copies come after the span's own, so that its links still hold."""
    by_name: dict[tuple[str, str], list[int]] = {}
    for index, tensor in enumerate(span.tensors):
        by_name.setdefault((tensor.role, tensor.name), []).append(index)
    tensors, places = list(span.tensors), {}
    for index, seen in enumerate(served.tensors):
        # A stream gives the same name again and again, in order.
        if alike := by_name.get((seen.role, seen.name)):
            own = places[index] = alike.pop(0) if len(alike) > 1 else alike[0]
            tensors[own] = _with_what_the_tap_saw(tensors[own], seen)
    copies = [
        replace(copy, by="server", source=places.get(_tensor_of(copy)), target=None)  # type: ignore[arg-type]
        for copy in served.copies
    ]
    if span.cancelled or served.cancelled:
        # A stub learns of a cancellation late or never, and cannot tell whether its ensemble had answered by then.
        span = replace(span, cancelled=served.cancelled, error=served.error, error_line=None)
    return replace(
        span,
        id=served.id,
        call_id=served.caller and served.id,
        request_id=served.request_id,
        rescheduled=False,
        idle_since_ns=span.idle_since_ns or (served.execution.idle_since_ns if served.execution else 0),
        tensors=tuple(tensors),
        copies=(*span.copies, *copies),
    )


def _with_what_the_tap_saw(own: Tensor, seen: Tensor) -> Tensor:
    if seen.values is None and seen.padded_by is None:
        return replace(own, memory=seen.memory)
    return replace(
        own,
        memory=seen.memory,
        values=seen.values,
        partly=seen.partly,
        non_finite=seen.non_finite,
        padded_by=seen.padded_by,
        padding=seen.padding,
        spare=seen.spare,
    )


def _tensor_of(copy: MeasuredCopy) -> int | None:
    return copy.target if copy.source is None else copy.source


def taps_span(served: ServedRequest, config: Config | None, callees: Sequence[ServedRequest]) -> WireSpan:
    execution, compiled = served.execution, config is not None and not config.is_python
    tensors = [
        _as_taken(served, index, config) if tensor.role == "input" and execution else tensor
        for index, tensor in enumerate(served.tensors)
    ]
    copies = list(served.copies)
    if compiled and execution and execution.kind != "CPU" and served.probed:
        _link_compiled_graph(tensors, copies)
    calls = [_call(callee, number, tensors) for number, callee in enumerate(callees)]
    return WireSpan(
        id=served.id,
        trace_id="",
        start_ns=served.start_ns,
        end_ns=served.end_ns,
        call_id=served.caller and served.id,
        request_id=served.request_id,
        error=served.error,
        cancelled=served.cancelled,
        truncated=served.truncated,
        # Triton's Python backend leaves the work to a stub, whose probe may or may not have been on.
        probed=served.probed and (compiled or execution is None),
        batch_size=execution.batch_size if execution else 1,
        batch_index=execution.batch_index if execution else 0,
        idle_since_ns=execution.idle_since_ns if execution else 0,
        responses=served.responses,
        first_response_ns=served.first_response_ns,
        missing=served.missing if config is not None and not config.decoupled else (),
        tensors=tuple(tensors),
        calls=tuple(calls),
        copies=tuple(copies),
    )


def _as_taken(served: ServedRequest, index: int, config: Config | None) -> Tensor:
    """An input where its backend put it to work: as measured, or else as its config has it."""
    tensor, execution = served.tensors[index], served.execution
    assert execution is not None
    if config is not None and config.is_python:
        return replace(tensor, device=config.input_device(tensor))
    if not served.probed:
        device = replace(config, kind=execution.kind).input_device(tensor) if config else tensor.device
        device = f"gpu:{execution.device_id}" if tensor.device == "cpu" != device else device
        return tensor if device == tensor.device else replace(tensor, device=device, held_on=tensor.device)
    for copy in served.copies:
        if copy.source == index and copy.phase == "input" and copy.to_device != tensor.device:
            at_ns = max(copy.returned_ns or 0, copy.asked_ns + 1)
            return replace(tensor, device=copy.to_device, held_on=tensor.device, at_ns=at_ns)
    return tensor


def _link_compiled_graph(tensors: list[Tensor], copies: list[MeasuredCopy]) -> None:
    """A graph downloads in mid-compute only for an operation on the host, or for an output that it leaves there."""
    on_host = [n for n, tensor in enumerate(tensors) if tensor.device == "cpu" and not is_scalar(tensor.bytes)]
    inputs = [Link("tensor", n, "possible") for n in on_host if tensors[n].role == "input"]
    # A graph that begins on the CPU has Triton download its inputs. With no other data there, they are what it uploads.
    were_downloaded = all(tensors[link.index].held_on for link in inputs)
    downloads: list[int] = []
    came_back = False
    for index, copy in enumerate(copies):
        if copy.by != "model" or is_scalar(copy.bytes):
            continue
        if copy.direction == "d2h":
            downloads, came_back = [*([] if came_back else downloads), index], False
        elif copy.direction == "h2d":
            # An input that is still on the host could be what is uploaded, and without phases so could any.
            certainty: Certainty = "possible" if inputs or copy.phase is None else "observed"
            links = [Link("copy", n, certainty) for n in downloads if copies[n].target is None]
            are_sure = were_downloaded and copy.phase == "compute" and not downloads
            links += [replace(link, certainty="observed") for link in inputs] if are_sure else inputs
            copies[index], came_back = replace(copy, links=tuple(links[:64])), True
    outputs = [n for n in on_host if tensors[n].role == "output"]
    for index in outputs:
        own = [n for n, copy in enumerate(copies) if copy.target == index and copy.direction == "d2h"]
        left = [] if came_back else [n for n in downloads if copies[n].target is None]
        own = own or [n for n in left if len(outputs) == 1 or copies[n].bytes == tensors[index].bytes]
        links = [Link("copy", n, "observed" if own else "possible") for n in own or left]
        tensors[index] = replace(tensors[index], links=(*links, *([] if own else inputs))[:64])


def _call(callee: ServedRequest, number: int, tensors: list[Tensor]) -> Call:
    """Also adds the call's tensors to the caller's, where the caller had them."""
    on_cpu = False
    for tensor in callee.tensors:
        sent = tensor.role == "input"
        device, at_ns = tensor.held_on or tensor.device, callee.arrived_ns - 1 if sent else tensor.at_ns + 1
        role = "call_input" if sent else "call_output"
        tensors.append(replace(tensor, role=role, call=number, device=device, held_on=None, at_ns=at_ns))
        on_cpu |= not sent and device == "cpu" and (tensor.device != "cpu" or callee.has_steps)
    return Call(
        id=callee.id,
        model=callee.model,
        start_ns=callee.arrived_ns,
        end_ns=callee.end_ns,
        error=callee.error,
        responses=callee.responses,
        shared=callee.parent_guessed,
        # It is the caller's allocator that decides this.
        preferred_memory="cpu" if on_cpu else None,
    )
