"""A request as steps and the tensors between them, alike for BLS and ensembles.

A caller is seen through where it is known to pass a tensor on unchanged. Otherwise the tensor leaves its own code.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.critical_path import Paths, extent
from tensorhop_app.analysis.host import INCOMING
from tensorhop_app.analysis.places import WHOLE, Path, Place, Places, path_of_step
from tensorhop_app.analysis.trace import Hop, RoundTrip, Trace, TraceNode
from tensorhop_app.structs.fields import Certainty
from tensorhop_app.structs.wire import Step, Tensor

MAX_STEPS = 150
_MAX_WAY = 240


class Runs(NamedTuple):
    column: int
    times: int
    at_once: bool
    on_gpu: bool


class Wire(NamedTuple):
    """None is the client."""

    source: Place | None
    target: Place | None
    tensors_on_way: list[Tensor]  # from its maker to its taker
    certainty: Certainty
    round_trip: bool = False
    copy_ns: int | None = None  # of Triton's copies to and from the host, if there were any and all were timed


class Outline(NamedTuple):
    # Without the tap, an ensemble's steps can come in a trace each. One of those counts as the request.
    is_request: bool
    steps: dict[Place, Runs]
    wires: list[Wire]
    trips: list[tuple[Place, RoundTrip]]  # each where it returns to a GPU
    spent: dict[tuple[Place, str, str], int]  # on the critical path: by step, the model that is charged, and phase


def outline_of(trace: Trace, places: Places, catalog: Catalog) -> Outline:
    return _Outliner(trace, places, catalog).run()


def errors_in(places: Places) -> Counter[Place]:
    """Where errors began. A model that fails after its callee did is taken to pass that error on."""
    errors: Counter[Place] = Counter()
    failed = [node for node in places.nodes if node.error]
    parents, explained = {node.parent for node in failed}, {id(node.call) for node in failed}
    for caller, calls in places.calls.items():
        for _, _, place, call in calls:
            if call is not None and call.error and id(call) not in explained:
                errors[place] += 1
                parents.add(caller)
    errors.update(
        places.at(node, node.span.end_ns + 1) for node in failed if not (node in parents or node.span.cancelled)
    )
    return errors


def _is_ensemble(node: TraceNode) -> bool:
    return node.served is not None and node.served.has_steps


def _works_on_gpu(node: TraceNode) -> bool:
    """KIND_GPU moves nothing by itself, so for a Python model only what it did counts."""
    if node.process is None and node.config is not None and not node.config.is_python:
        return node.on_gpu
    made = (tensor for tensor in node.span.tensors if tensor.role not in INCOMING and tensor.same_as is None)
    return any(tensor.device != "cpu" for tensor in made) or any(copy.by == "model" for copy in node.span.copies)


def _unexplained(caller: TraceNode) -> set[int]:
    """The indexes of the outgoing tensors that the caller's code may have made, or may just have passed on."""
    found, sizes = set(), set[int | None]()
    for index, tensor in sorted(enumerate(caller.span.tensors), key=lambda item: item[1].at_ns):
        is_known = tensor.same_as is not None or tensor.is_new or (caller.process and tensor.device != "cpu")
        if tensor.role in INCOMING:
            sizes.add(tensor.bytes)
        elif not is_known and not sizes.isdisjoint((tensor.bytes, None)):
            found.add(index)
    return found


def _tritons_copies(trace: Trace) -> dict[tuple[TraceNode, int | None], list[int | None]]:
    """The times of those to and from the host, by the tensor that each moved."""
    found = defaultdict(list)
    for node, copies in trace.copies.items():
        for copy in copies:
            seen = copy.measured
            if copy.direction in ("h2d", "d2h") and (
                copy.by != "model" or (seen and seen.phase in ("input", "output"))
            ):
                found[node, copy.target if copy.source is None else copy.source].append(
                    seen.duration_ns if seen else None
                )
    return found


def maker_of(name: str | None, steps: list[Step]) -> tuple[int, str] | None:
    """The position of the step that makes an ensemble's tensor, and that step's name for it."""
    return next(((n, own) for n, step in enumerate(steps) for own, made in step.outputs.items() if made == name), None)


def declared_tensor(catalog: Catalog, model: str, name: str) -> Tensor:
    config = catalog.configs.get(model)
    device = "gpu:0" if config and not config.is_python and config.kind == "GPU" else "cpu"
    found = (one for one in (*config.outputs, *config.inputs) if one.name == name) if config else iter(())
    declared = next(found, None)
    dtype, shape = (declared.dtype, config.shape_of(declared)) if config and declared else ("", ())
    return Tensor(name, "output", dtype, shape, None, device, 0)


class _Outliner:
    def __init__(self, trace: Trace, places: Places, catalog: Catalog) -> None:
        self._trace, self._places, self._catalog = trace, places, catalog
        self._hops = trace.arrivals()
        trips = trace.round_trips
        self._on_trips = {hop for trip in trips for hop in (trip.download.hop, *trip.host_hops, *trip.carriers)}
        self._unexplained = {caller: _unexplained(caller) for caller in places.calls}
        self._copies = _tritons_copies(trace)
        self._times: dict[Place, list[tuple[int, int]]] = defaultdict(list)
        self._unrun: Counter[Place] = Counter()  # of those times, the ones in which another request's call ran
        self._on_gpu: set[Place] = set()
        self._elsewhere: set[Place] = set()  # Another trace accounts for these, or they never ran.

    def run(self) -> Outline:
        trace, places = self._trace, self._places
        called = {id(node.call) for node in places.nodes if node.ensemble is None}
        for node in places.nodes:
            self._note_times(node, called)
        wires = [wire for node in places.nodes for wire in (*self._wires_to(node), *self._wires_to_client(node))]
        steps = self._steps(wires)
        trips = [(places.at(trip.uploader, trip.upload.asked_ns), trip) for trip in trace.round_trips]
        spent: dict[tuple[Place, str, str], int] = defaultdict(int)
        for stretch in Paths(trace).of_trace():
            spent[places.of_stretch(stretch), stretch.model, stretch.phase] += stretch.end_ns - stretch.start_ns
        first = min((node.position or 0 for node in trace.observed if node.parent is None), default=0)
        earlier = (node for node in trace.nodes if node.parent is None and (node.position or 0) < first)
        return Outline(
            all(node.counted for node in earlier),
            {place: runs for place, runs in steps.items() if place not in self._elsewhere},
            [
                wire
                for wire in wires
                if all(end is None or end in steps for end in wire[:2])
                and (wire.target or wire.source) not in self._elsewhere
            ],
            [(place, trip) for place, trip in trips if place in steps],
            spent,
        )

    def _note_times(self, node: TraceNode, called: set[int]) -> None:
        places, times = self._places, self._times
        start_ns, end_ns = extent(node)
        if node.served is None and node.call is not None and node.ensemble is None:
            start_ns = node.call.start_ns  # Calls that are made at once can still be served in turn.
        own = [places.at(node, end_ns + 1)]
        if node in places.calls:
            times[places.whole(node)].append((start_ns, end_ns))
            times[places.queue_of(node)].append((start_ns - 2, start_ns - 2))
            times[own[0]].append((end_ns, end_ns))
            for first, *_ in places.volleys[node]:
                own.append(places.at(node, first.start_ns))
                times[own[-1]].append((first.start_ns - 1, first.start_ns - 1))
            for outgoing in places.calls[node]:
                if outgoing.call is None or id(outgoing.call) not in called:
                    times[outgoing.place].append(outgoing[:2])
                    self._unrun[outgoing.place] += outgoing.call is None
        else:
            times[own[0]].append((start_ns, end_ns))
        if _works_on_gpu(node):
            self._on_gpu.update(own)
        if not node.reported and node.ensemble is not None and (not node.counted or self._follows_a_failure(node)):
            self._elsewhere.add(own[0])
        for position, step in enumerate(self._unopened(node)):
            place = Place(step.model, WHOLE, path_of_step(own[0].path, position, step))
            times[place].append((start_ns + 1, end_ns))
            if declared_tensor(self._catalog, step.model, "").device != "cpu":
                self._on_gpu.add(place)

    def _follows_a_failure(self, assumed: TraceNode) -> bool:
        steps, failed = self._places.declared(assumed), set[str]()
        beside = {n.position: n for n in self._trace.observed if n.parent is assumed.parent and n.call is assumed.call}
        for position, step in enumerate(steps[: assumed.position]):
            if not failed.isdisjoint(step.inputs.values()) or (position in beside and beside[position].span.error):
                failed.update(step.outputs.values())
        return assumed.position is not None and not failed.isdisjoint(steps[assumed.position].inputs.values())

    def _unopened(self, node: TraceNode) -> list[Step]:
        """The steps of an ensemble that answered a call, where no witness could tie a step to that call."""
        is_unopened = not node.reported and node.call is not None and not node.call.error and node.ensemble is None
        return self._catalog.ensembles.get(node.model, []) if is_unopened else []

    def _declared_wire(self, path: Path, steps: list[Step], name: str | None) -> tuple[Place, Tensor] | None:
        """Where an ensemble's config says that its tensor comes from, if that is a step."""
        if (maker := maker_of(name, steps)) is None:
            return None
        step = steps[maker[0]]
        return Place(step.model, WHOLE, path_of_step(path, maker[0], step)), declared_tensor(
            self._catalog, step.model, maker[1]
        )

    def _wires_to(self, node: TraceNode) -> Iterator[Wire]:
        places, tensors = self._places, node.span.tensors
        if steps := self._unopened(node):
            path = places.whole(node).path
            inputs = {tensor.name: index for index, tensor in enumerate(tensors) if tensor.role == "input"}
            for position, step in enumerate(steps):
                target = Place(step.model, WHOLE, path_of_step(path, position, step))
                for own, name in step.inputs.items():
                    if made := self._declared_wire(path, steps, name):
                        yield Wire(
                            made[0], target, [made[1], declared_tensor(self._catalog, step.model, own)], "traced"
                        )
                    elif name in inputs:
                        yield from self._wire(node, inputs[name], target)
        elif node in places.calls:
            yield from self._wires_to_code(node)
        elif not _is_ensemble(node):
            for index, tensor in enumerate(tensors):
                if tensor.role == "input":
                    yield from self._wire(node, index, places.at(node, tensor.at_ns))

    def _wires_to_code(self, caller: TraceNode) -> Iterator[Wire]:
        """Of a caller's code, the next stretch that makes something is the first that can have used a tensor."""
        places, tensors = self._places, caller.span.tensors
        passed_on = {tensor.same_as for tensor in tensors}
        yield from self._wires_to_refusals(caller)
        making_ns = [one.at_ns for one in tensors if one.role not in INCOMING and one.same_as is None]
        making_ns = sorted(making_ns + [one.start_ns for one in places.calls[caller] if one.call is None])
        last_unsure_ns = {tensors[index].bytes: tensors[index].at_ns for index in sorted(self._unexplained[caller])}
        for index, tensor in enumerate(tensors):
            if tensor.role in INCOMING and index not in passed_on:
                later = bisect_left(making_ns, tensor.at_ns)
                target = places.at(caller, making_ns[later] if later < len(making_ns) else tensor.at_ns)
                may_pass = last_unsure_ns.get(tensor.bytes, -1) >= tensor.at_ns
                for wire in self._wire(caller, index, target):
                    yield wire._replace(certainty="possible") if may_pass else wire

    def _wires_to_refusals(self, caller: TraceNode) -> Iterator[Wire]:
        """A callee that Triton refused lists no tensors, so only its caller shows what it was sent."""
        calls = caller.span.calls
        if not any(call.error for call in calls):
            return
        arrived = {hop.sent_index for hop in self._trace.hops if hop.sender is caller}
        places = self._places
        refused = {id(node.call): places.at(node, 0) for node in places.nodes if node.parent is caller}
        for index, tensor in enumerate(caller.span.tensors):
            if tensor.role == "call_input" and index not in arrived and (call := calls[tensor.call or 0]).error:
                yield from self._wire(caller, index, refused.get(id(call)) or places.of_call[id(call)])

    def _wires_to_client(self, node: TraceNode) -> Iterator[Wire]:
        trace = self._trace
        if node.parent is not None or node.span.call_id or (node.ensemble is not None and trace.error):
            return
        for index, tensor in enumerate(node.span.tensors):
            if tensor.role == "output" and (node.ensemble is None or self._is_delivered(node, tensor.name)):
                yield from self._wire(node, index, None)

    def _is_delivered(self, step: TraceNode, name: str) -> bool:
        """Without the tap an ensemble has no node, and only its config says which tensors are its outputs."""
        steps, config = self._places.declared(step), self._catalog.configs.get(step.ensemble or "")
        if not steps or config is None or step.position is None:
            return False
        return any(output.name == steps[step.position].outputs.get(name) for output in config.outputs)

    def _is_from_client(self, node: TraceNode, tensor: Tensor) -> bool:
        steps = self._places.declared(node)
        if node.parent is not None or node.ensemble is None or not steps or node.position is None:
            return node.parent is None and node.ensemble is None and node.span.call_id is None
        return maker_of(steps[node.position].inputs.get(tensor.name), steps) is None

    def _wire(self, node: TraceNode, index: int, target: Place | None) -> Iterator[Wire]:
        """Follows a tensor back to the step that made it. Yields nothing if part of the way was not seen."""
        places, way, hops = self._places, list[tuple[TraceNode, int]](), list[Hop]()
        source: Place | None = None
        certainty: Certainty = "observed"
        for _ in range(_MAX_WAY):
            tensor = node.span.tensors[index]
            way.insert(0, (node, index))
            if hop := self._hops.get((node, index)):
                hops.append(hop)
                node, index = hop.sender, hop.sent_index
            elif (node, index) in self._trace.makers:
                node, index = self._trace.makers[node, index]
            elif tensor.role == "input":
                if not self._is_from_client(node, tensor):
                    return
                break
            elif tensor.role == "call_output":
                source = places.of_call[id(node.span.calls[tensor.call or 0])]
                break
            elif node in places.calls and tensor.same_as is not None:
                index, certainty = tensor.same_as, "possible" if tensor.by_samples else certainty
            else:
                source = places.at(node, tensor.at_ns)
                if made := self._declared_wire(source.path, self._unopened(node), tensor.name):
                    source, certainty = made[0], "traced" if certainty == "observed" else certainty
                elif index in self._unexplained.get(node, ()):
                    certainty = "possible"
                break
        else:
            return
        tensors = [node.span.tensors[index] for node, index in way]
        yield Wire(source, target, tensors, certainty, not self._on_trips.isdisjoint(hops), self._copy_ns(way))

    def _copy_ns(self, way: list[tuple[TraceNode, int]]) -> int | None:
        durations = [duration_ns for tensor in way for duration_ns in self._copies.get(tensor, ())]
        return None if not durations or None in durations else sum(filter(None, durations))

    def _steps(self, wires: list[Wire]) -> dict[Place, Runs]:
        """A step stands right of those that it takes data from, and of those that had ended when it began."""
        sources: dict[Place | None, set[Place | None]] = defaultdict(set)
        for wire in wires:
            sources[wire.target].add(wire.source)
        firsts = {place: min(times) for place, times in self._times.items()}
        steps: dict[Place, Runs] = {}
        for place in sorted(firsts, key=firsts.__getitem__)[:MAX_STEPS]:
            feeding, start_ns = sources[place], firsts[place][0]
            earlier = (runs.column for other, runs in steps.items() if other in feeding or firsts[other][1] <= start_ns)
            times = sorted(self._times[place])
            at_once = any(later[0] < sooner[1] for sooner, later in pairwise(times))
            count = len(times) - self._unrun[place]
            steps[place] = Runs(max(earlier, default=0) + 1, count, at_once, place in self._on_gpu)
        return steps
