"""A request as steps and the tensors between them, alike for BLS and ensembles.

A model that calls none is a step. A caller is seen through where it passes a tensor on unchanged. Where its own code
takes or makes one, that stretch of its code is a step too.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tensorhop_app.analysis.critical_path import extent
from tensorhop_app.analysis.host import INCOMING
from tensorhop_app.analysis.trace import Hop, RoundTrip, Trace, TraceNode
from tensorhop_app.structs.wire import Tensor

MAX_STEPS = 60
AT_THE_END = ""


class Place(NamedTuple):
    model: str
    before: str | None = None  # for a caller's own code: the model that it goes on to call, or AT_THE_END


class Step(NamedTuple):
    column: int
    runs: int
    at_once: bool
    on_gpu: bool


class Wire(NamedTuple):
    """None is the client."""

    source: Place | None
    target: Place | None
    tensors_on_way: list[Tensor]  # from its maker to its taker
    round_trip: bool


class Outline(NamedTuple):
    steps: dict[Place, Step]
    wires: list[Wire]
    trips: list[tuple[Place, RoundTrip]]  # each where it returns to a GPU


def outline_of(trace: Trace) -> Outline:
    return _Outliner(trace).run()


def _is_ensemble(node: TraceNode) -> bool:
    return node.served is not None and node.served.has_steps


def _works_on_gpu(node: TraceNode) -> bool:
    """KIND_GPU moves nothing by itself, so for a Python model only what it did counts."""
    if node.process is None and node.config is not None and not node.config.is_python:
        return node.on_gpu
    made = (tensor for tensor in node.span.tensors if tensor.role not in INCOMING and tensor.same_as is None)
    return any(tensor.device != "cpu" for tensor in made) or any(copy.by == "model" for copy in node.span.copies)


class _Outliner:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._hops = {(hop.receiver, hop.received_index): hop for hop in trace.hops}
        trips = trace.round_trips
        self._on_trips = {hop for trip in trips for hop in (trip.download.hop, *trip.host_hops, *trip.carriers)}
        self._callers = {node: self._passed_by(node) for node in trace.nodes if node.span.calls}
        self._times: dict[Place, dict[tuple[int, int], TraceNode]] = defaultdict(dict)

    def run(self) -> Outline:
        wires = [wire for node in self._trace.nodes for wire in self._wires_to(node)]
        wires += self._wires_to_client()
        trips = [(self._place(trip.uploader, trip.upload.asked_ns), trip) for trip in self._trace.round_trips]
        steps = self._steps(wires)
        return Outline(
            steps,
            [wire for wire in wires if all(end is None or end in steps for end in wire[:2])],
            [(place, trip) for place, trip in trips if place in steps],
        )

    def _passed_by(self, caller: TraceNode) -> dict[int, int | None]:
        """For each outgoing tensor, the incoming one that it is."""
        passed: dict[int, int | None] = {}
        latest: dict[tuple[object, ...], int] = {}
        for index, tensor in sorted(enumerate(caller.span.tensors), key=lambda item: item[1].at_ns):
            looks = (tensor.name, tensor.dtype, tensor.shape, tensor.bytes)
            if tensor.role in INCOMING:
                latest[looks] = index
            elif tensor.same_as is None and (caller.process is None or tensor.device == "cpu"):
                passed[index] = latest.get(looks)  # Its address may not be known.
            else:
                passed[index] = tensor.same_as
        return passed

    def _place(self, node: TraceNode, at_ns: int) -> Place:
        """The step in which the node's code works at that time."""
        if node not in self._callers:
            self._times[Place(node.model)][extent(node)] = node
            return Place(node.model)
        tensors = node.span.tensors
        made = (tensors[index] for index, same in self._callers[node].items() if same is None)
        following = next((tensor for tensor in made if tensor.at_ns >= at_ns), None)
        call = None if following is None or following.call is None else node.span.calls[following.call]
        place, until_ns = (
            Place(node.model, call.model if call else AT_THE_END),
            call.start_ns if call else node.span.end_ns,
        )
        self._times[place][until_ns - 1, until_ns] = node
        return place

    def _wires_to(self, node: TraceNode) -> Iterator[Wire]:
        if _is_ensemble(node):
            return
        if node not in self._callers:
            self._place(node, 0)
        passed_on = set(self._callers.get(node, {}).values())
        for index, tensor in enumerate(node.span.tensors):
            if tensor.role in INCOMING and index not in passed_on:
                yield from self._wire(node, index, self._place(node, tensor.at_ns))

    def _wires_to_client(self) -> Iterator[Wire]:
        trace, sent = self._trace, {(hop.sender, hop.sent_index) for hop in self._trace.hops}
        # Without the tap, an ensemble has no node, and its outputs are those that no step took.
        for node in (node for node in trace.nodes if node.parent is None):
            for index, tensor in enumerate(node.span.tensors):
                if tensor.role == "output" and (node, index) not in sent:
                    yield from self._wire(*trace.makers.get((node, index), (node, index)), None)

    def _wire(self, node: TraceNode, index: int, target: Place | None) -> Iterator[Wire]:
        """Follows a tensor back to the step that made it. Yields nothing if part of the way was not seen."""
        tensors_on_way: list[Tensor] = []
        hops: list[Hop] = []
        for _ in range(4 * MAX_STEPS):
            tensor = node.span.tensors[index]
            tensors_on_way.insert(0, tensor)
            if tensor.role not in INCOMING:
                same = self._callers[node].get(index) if node in self._callers else None
                if same is None:
                    if not _is_ensemble(node):
                        source = self._place(node, tensor.at_ns)
                        yield Wire(source, target, tensors_on_way, not self._on_trips.isdisjoint(hops))
                    return
                index = same
            elif hop := self._hops.get((node, index)):
                hops.append(hop)
                node, index = hop.sender, hop.sent_index
            else:
                if node.parent is None and tensor.role == "input" and target is not None:
                    yield Wire(None, target, tensors_on_way, False)
                return

    def _steps(self, wires: list[Wire]) -> dict[Place, Step]:
        """A step stands right of those that it takes data from, and of those that had ended when it began."""
        sources: dict[Place | None, set[Place | None]] = defaultdict(set)
        for wire in wires:
            sources[wire.target].add(wire.source)
        firsts = {place: min(times) for place, times in self._times.items()}
        steps: dict[Place, Step] = {}
        for place in sorted(firsts, key=firsts.__getitem__)[:MAX_STEPS]:
            earlier = (
                step.column
                for other, step in steps.items()
                if other in sources[place] or (other.before is None and firsts[other][1] <= firsts[place][0])
            )
            times = sorted(self._times[place])
            at_once = any(later[0] < sooner[1] for sooner, later in pairwise(times))
            on_gpu = any(map(_works_on_gpu, set(self._times[place].values())))
            steps[place] = Step(max(earlier, default=0) + 1, len(times), at_once, on_gpu)
        return steps
