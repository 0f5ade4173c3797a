"""Ties tritonserver's copies to requests and tensors, by address, thread, size and phase. The rest is counted."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter, deque
from typing import Callable, Hashable, Iterator

from tensorhop.common.wire import SCALAR_BYTES
from tensorhop.probe.copies import DIRECTIONS, CopyRecord
from tensorhop.tap.shared import Flag
from tensorhop.tap.trees import BackendRun, Buffer, Request, Tree

_MAX_HELD, _MAX_IN_REQUEST = 200_000, 4000
_H2D, _D2H = 0, 1


class _Copy:
    def __init__(self, record: CopyRecord, keys: tuple[Hashable, ...]) -> None:
        self.record = record
        self.keys = keys
        self.unclaimed = record.bytes
        self.is_taken = False  # by one request alone


class ServerAttribution:
    def __init__(self) -> None:
        self.complete_since_ns = 0
        self._all: deque[_Copy] = deque()
        # By the thread or the stub that made them, and by their two addresses: times, in order, and copies.
        self._index: dict[Hashable, tuple[list[int], list[_Copy]]] = {}

    def add(self, record: CopyRecord, stub: tuple[str, str] | None) -> None:
        """`stub` is the model and instance, for a copy by a stub that has no mixin to report it."""
        copy = _Copy(record, (stub,) if stub else (record.thread, ("to", record.target), ("from", record.source)))
        self._all.append(copy)
        for key in copy.keys:
            times, copies = self._index.setdefault(key, ([], []))
            position = bisect_right(times, record.asked_ns)
            times.insert(position, record.asked_ns)
            copies.insert(position, copy)

    def expire(self, before_ns: int, on_unattributed: Callable[[str, int], None]) -> None:
        touched: set[Hashable] = set()
        while self._all and (self._all[0].record.asked_ns < before_ns or len(self._all) > _MAX_HELD):
            copy = self._all.popleft()
            touched.update(copy.keys)
            self.complete_since_ns = max(self.complete_since_ns, copy.record.asked_ns + 1)
            if copy.unclaimed > 0:
                on_unattributed(DIRECTIONS[copy.record.direction], copy.unclaimed)
        for key in touched & self._index.keys():
            times, copies = self._index[key]
            gone = bisect_left(times, self.complete_since_ns)
            del times[:gone], copies[:gone]
            if not times:
                del self._index[key]

    def attribute(self, tree: Tree) -> None:
        by_id = {request.id: request for request in tree.requests}
        made = [(step, tensor) for step in tree.requests if step.flags & Flag.STEP for tensor in _outputs(step)]
        for request in tree.requests:
            if request.flags & Flag.HAS_STEPS:
                self._claim_delivery(request, made)
            else:
                self._claim_outputs(request)
        for request in tree.requests:
            parent = by_id.get(request.parent_id, request)
            nested = bool(request.flags & Flag.STEP) and not parent.flags & Flag.BY_CALLBACK
            for execution, until_ns in zip(request.executions, request.returns):
                _Claims(request, execution).take(self._between(execution.thread, execution.start_ns, until_ns), nested)
                if execution.size == 1:
                    own = self._between((request.model, execution.instance), execution.start_ns, until_ns)
                    _Claims(request, execution).take_from_stub(own)
        self._claim_inputs_on_any_thread([request for request in tree.requests if request.returns])
        for request in tree.requests:
            request.copies.sort(key=lambda copy: copy["asked_ns"])

    def _claim_inputs_on_any_thread(self, executed: list[Request]) -> None:
        """DALI copies on threads of its own. A buffer that two steps read could be either's."""
        inputs = [(request, one) for request in executed for one in request.tensors if one.role == "input" and one.size]
        readers = Counter(tensor.address for _, tensor in inputs)
        for request, tensor in inputs:
            if readers[tensor.address] == 1:
                until_ns = min(request.returns[-1], request.end_ns)
                for copy in self._between(("from", tensor.address), request.start_ns, until_ns):
                    _claim(request, copy, tensor, "input")

    def _between(self, key: Hashable, start_ns: int, end_ns: int) -> list[_Copy]:
        times, copies = self._index.get(key, ([], []))
        return [
            copy for copy in copies[bisect_left(times, start_ns) : bisect_right(times, end_ns)] if not copy.is_taken
        ]

    def _claim_outputs(self, request: Request) -> None:
        """From its allocation until its response is sent, a buffer is this request's, whichever thread fills it."""
        for tensor in _outputs(request):
            for copy in self._between(("to", tensor.address), tensor.made_ns, tensor.at_ns):
                # A backend that asked for host memory and downloads into it has done that as part of its own work.
                own_work = tensor.device == "cpu" and copy.record.direction == _D2H
                _claim(request, copy, tensor, "compute" if own_work else "output", as_target=own_work)

    def _claim_delivery(self, ensemble: Request, made: list[tuple[Request, Buffer]]) -> None:
        """An ensemble copies each of its outputs from a step's. That copy is listed with the step's tensor."""
        for delivered in _outputs(ensemble):
            for copy in self._between(("to", delivered.address), ensemble.arrived_ns, delivered.at_ns)[-1:]:
                at_ns, source = copy.record.asked_ns, copy.record.source
                makers = [(step, tensor) for step, tensor in made if tensor.address == source and tensor.at_ns <= at_ns]
                if makers:
                    step, tensor = max(makers, key=lambda maker: maker[1].at_ns)
                    _claim(step, copy, tensor, "delivery")
                elif copy.record.bytes == delivered.size and at_ns >= max((t.at_ns for _, t in made), default=0):
                    _claim(ensemble, copy, delivered, "delivery")  # from a nested ensemble's buffer, which is not seen


def _outputs(request: Request) -> Iterator[Buffer]:
    return (tensor for tensor in request.tensors if tensor.role == "output" and tensor.address)


def _claim(
    request: Request,
    copy: _Copy,
    tensor: Buffer | None,
    phase: str | None,
    share: float = 1.0,
    as_target: bool = False,
    by: str = "server",
) -> None:
    if len(request.copies) >= _MAX_IN_REQUEST:
        request.truncated = True
        return
    fields = copy.record.to_wire()
    fields.update(by="model" if phase in ("compute", None) else by, phase=phase)
    if share < 1:
        fields.update(shared=True, bytes=round(fields["bytes"] * share))
        fields["duration_ns"] = fields["duration_ns"] and round(fields["duration_ns"] * share)
    if tensor is not None:
        fields["target" if as_target else "source"] = request.tensors.index(tensor)
    copy.unclaimed -= fields["bytes"]
    copy.is_taken = share == 1
    request.copies.append(fields)


class _Claims:
    """What one request gets of the copies that a thread made while it ran that request's batch."""

    def __init__(self, request: Request, execution: BackendRun) -> None:
        self._request = request
        self._execution = execution
        self._share = execution.items / execution.all_items if execution.size > 1 else 1.0
        self._inputs = [tensor for tensor in request.tensors if tensor.role == "input" and tensor.size]
        self._outputs = [tensor for tensor in _outputs(request) if tensor.at_ns >= execution.start_ns]

    def take(self, copies: list[_Copy], nested: bool) -> None:
        rest = [copy for copy in copies if not self._by_address(copy, nested)]
        copied = {(fields.get("source"), fields.get("phase") == "delivery") for fields in self._request.copies}
        for tensor in self._inputs + self._outputs if rest else ():
            if (self._request.tensors.index(tensor), False) not in copied:
                self._by_size(tensor, rest)
        for index, copy in enumerate(rest):
            phase = self._phase(copy)
            if self._share == 1 or (phase == "compute" and self._is_for_whole_batch(copy, index, rest)):
                _claim(self._request, copy, None, phase, self._share)

    def take_from_stub(self, copies: list[_Copy]) -> None:
        for copy in copies:
            phase = self._phase(copy)
            sent = [tensor for tensor in self._outputs if tensor.size == copy.record.bytes and phase == "output"]
            _claim(self._request, copy, sent[0] if len(sent) == 1 else None, phase, by="stub")

    def _phase(self, copy: _Copy) -> str | None:
        """None where the backend reported no times, or only those of a later execution."""
        request, at_ns = self._request, copy.record.asked_ns
        if not request.input_end_ns or self._execution is not request.executions[-1]:
            return None
        return "input" if at_ns < request.input_end_ns else "compute" if at_ns < request.output_start_ns else "output"

    def _by_address(self, copy: _Copy, nested: bool) -> bool:
        record = copy.record
        # An input's buffer is free for others once the request has been answered.
        for tensor in self._inputs if record.asked_ns <= self._request.end_ns else ():
            if tensor.address <= record.source and record.source + record.bytes <= tensor.address + tensor.size:
                mid_compute = self._phase(copy) == "compute" and record.direction != _H2D
                _claim(self._request, copy, tensor, "compute" if mid_compute else "input")
                return True
        for tensor in self._outputs if nested else ():
            if (tensor.address, tensor.size) == (record.source, record.bytes) and tensor.at_ns <= record.asked_ns:
                _claim(self._request, copy, tensor, "delivery")
                return True
        return False

    def _by_size(self, tensor: Buffer, rest: list[_Copy]) -> None:
        """Backends gather a batch in buffers of their own, and some ask for these copies in the compute phase."""
        if tensor.role == "output":
            sides = (tensor.device == "cpu", tensor.held_on == "cpu")
            direction = {(False, True): _D2H, (True, False): _H2D}.get(sides)
            found = [copy for copy in reversed(rest) if copy.record.direction == direction]
        elif tensor.device == "cpu":
            downloads = (n for n, copy in enumerate(rest) if _is_download(copy) and self._phase(copy) != "input")
            found = [copy for copy in rest[: next(downloads, None)] if copy.record.direction == _H2D]
        else:
            found = [copy for copy in rest if copy.record.direction != _H2D and self._phase(copy) == "input"]
        copy = next((copy for copy in found if self._fits(copy, tensor)), None)
        if copy is not None:
            rest.remove(copy)
            _claim(self._request, copy, tensor, tensor.role, self._share)

    def _fits(self, copy: _Copy, tensor: Buffer) -> bool:
        return round(copy.record.bytes * self._share) == tensor.size

    def _is_for_whole_batch(self, copy: _Copy, index: int, rest: list[_Copy]) -> bool:
        """Anything else may be another request's own copy, asked for early."""
        if any(self._fits(copy, tensor) for tensor in self._inputs + self._outputs):
            return True
        if copy.record.direction == _H2D:
            return any(_is_download(other) and self._phase(other) == "compute" for other in rest[:index])
        return copy.record.direction == _D2H and any(other.record.direction == _H2D for other in rest[index:])


def _is_download(copy: _Copy) -> bool:
    return copy.record.direction == _D2H and copy.record.bytes > SCALAR_BYTES
