"""Follows data through a trace in the order of time, to find its copies and its host round trips."""

from itertools import count
from operator import attrgetter, itemgetter

from msgspec import field
from msgspec.structs import replace

from tensorhop_app.analysis import host
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.host import HostData, Lineage, is_scalar
from tensorhop_app.analysis.savings import estimate_saving
from tensorhop_app.analysis.trace import Cause, Copy, Download, Entity, Hop, RoundTrip, Trace, TraceNode
from tensorhop_app.analysis.trips import Trips
from tensorhop_app.structs.wire import Link, Links, MeasuredCopy, Note, Tensor, WireSpan

_CALLS = attrgetter("calls")
_WITH_WORK = ("model_code", "cpu_step", "cpu_operation", "cpu_output")


class _NodeData(Entity):
    """What one node has so far."""

    watched: bool  # its copies were measured, so none need be inferred
    copies: list[Copy] = field(default_factory=list)
    tensors: dict[int, HostData] = field(default_factory=dict)
    downloads: dict[tuple[str, int] | None, HostData] = field(default_factory=dict)  # as links name them
    results: dict[int, HostData] = field(default_factory=dict)  # of copies, by the tensor that each may become
    by_triton: dict[tuple[int | None, str], Copy] = field(default_factory=dict)
    on_host: list[HostData] = field(default_factory=list)
    on_gpu: list[HostData] = field(default_factory=list)
    gpu: str = "gpu:0"
    uses_gpu: bool = False

    def origin_of(self, link: Link) -> HostData | None:
        return (
            self.tensors.get(link.index) if link.origin == "tensor" else self.downloads.get((link.origin, link.index))
        )


def follow_data(trace: Trace, catalog: Catalog) -> Trace:
    """The trace with its copies, flows, round trips and pool fallbacks. What is given stays as it was."""
    return timed(follow_untimed(trace, catalog))


def follow_untimed(trace: Trace, catalog: Catalog) -> Trace:
    """The part that depends on the order of events, and not on their times."""
    followed = _Follower(trace).run()
    for trip in followed.round_trips + followed.possible_round_trips:
        trip.start, trip.saving_is_upper_bound = told_by_ways(trip, catalog)
    return followed


def told_by_ways(trip: RoundTrip, catalog: Catalog) -> tuple[str | None, bool]:
    """The line where it starts, and whether its saving is an upper bound."""
    ways = [catalog.ways[key] for key in trip.ways if key in catalog.ways]
    return ways[0].start if ways else None, trip.cause in _WITH_WORK or any(map(_CALLS, ways))


def timed(followed: Trace) -> Trace:
    """Adds the savings, which depend on times, to the trace itself."""
    for trip in followed.round_trips:
        trip.saving_ns = estimate_saving(trip, followed)
    return followed


class _Follower:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._trips = Trips()
        self._fallbacks: list[Hop] = []
        self._flows = count(1)
        self._hops = trace.arrivals()
        self._held: dict[TraceNode, _NodeData] = {}
        self._data_varied = any(copy.repeat is False for node in trace.nodes for copy in node.span.copies)

    def run(self) -> Trace:
        events: list[tuple[int, TraceNode, _NodeData, int, Tensor | Copy]] = []
        for node in self._trace.nodes:
            held = self._held[node] = _NodeData("probe" in node.witnesses or (node.reported and not node.ran))
            held.uses_gpu = node.is_compiled and node.on_gpu
            for copy in self._known_copies(node, held) if self._trace.gpu else ():
                events.append((copy.asked_ns, node, held, 0, copy))
            for index, tensor in enumerate(node.span.tensors):
                events.append((tensor.at_ns, node, held, index, tensor))
        events.sort(key=itemgetter(0))
        for _, node, held, index, event in events:
            if isinstance(event, Copy):
                self._model_copied(node, event)
            elif event.role in host.INCOMING:
                held.tensors[index] = self._arrive(node, held, index, event)
            else:
                held.tensors[index] = self._leave(node, held, index, event)
        copies, flows = {}, {}
        for node, held in self._held.items():
            flows[node] = {index: data.flow for index, data in held.tensors.items()}
            for (source, _), copy in held.by_triton.items():
                copy.flow = flows[node].get(source) if source is not None else None
            copies[node] = held.copies
        trips, possible = self._trips.found()
        return replace(
            self._trace,
            copies=copies,
            flows=flows,
            round_trips=trips,
            possible_round_trips=possible,
            fallbacks=self._fallbacks,
        )

    def _known_copies(self, node: TraceNode, held: _NodeData) -> list[Copy]:
        """Takes the node's measured and helpers' copies, and returns those of its own code."""
        span = node.span
        copies = held.copies = [_measured(span, seen, n) for n, seen in enumerate(span.copies)]
        # An assumed node has copies of its own only where all that were made in its time could be given to it.
        held.watched |= not node.reported and any(copy.by == "model" for copy in copies)
        if not held.watched:
            copies += [_from_helper(node, note, n) for n, note in enumerate(span.notes) if note.end_ns]
        own = []
        for copy in copies:
            if copy.by == "model":
                own.append(copy)
            else:
                held.by_triton[copy.source, copy.direction] = copy
        return own

    def _arrive(self, node: TraceNode, held: _NodeData, index: int, tensor: Tensor) -> HostData:
        hop = self._hops.get((node, index))
        sent = self._held[hop.sender].tensors.get(hop.sent_index) if hop else None
        data = HostData(sent.flow if sent else next(self._flows), tensor.bytes, tensor)
        if not self._trace.gpu:
            return data
        if hop and sent and tensor.bytes != 0:
            if tensor.device != "cpu" and _fell_back(hop):
                self._uploaded_on(hop, data, self._downloaded_on(hop, data))
            elif tensor.device == "cpu" or tensor.device != hop.sent.device:
                self._cross(hop, sent, data)
        elif tensor.memory == "cuda_shm" and not is_scalar(tensor.bytes) and (index, "d2h") in held.by_triton:
            copy = held.by_triton[index, "d2h"]
            cause: Cause = "cpu_step" if node.is_compiled else "forced_cpu_input"
            data.lineages = (Lineage(Download(cause, node, tensor.name, data.bytes, data.flow, copy)),)
        if tensor.device != "cpu":
            held.gpu = tensor.device
        if not is_scalar(tensor.bytes) and tensor.dtype != "BYTES":
            (held.on_host if tensor.device == "cpu" else held.on_gpu).append(data)
        return data

    def _cross(self, hop: Hop, sent: HostData, data: HostData) -> None:
        origin, destination = hop.sent.device, hop.received.device
        lineages = self._trips.carried(hop, sent.lineages) if sent.lineages else ()
        if origin == destination == "cpu":
            data.lineages = lineages
        elif origin == "cpu":
            self._uploaded_on(hop, data, lineages)
        elif destination == "cpu" and hop.received.dtype != "BYTES":
            data.lineages = self._downloaded_on(hop, data)
        elif origin != destination != "cpu" and hop.sender.reported and hop.receiver.reported:
            self._copy_on(hop, "p2p", data)

    def _uploaded_on(self, hop: Hop, data: HostData, lineages: tuple[Lineage, ...]) -> None:
        copy = self._copy_on(hop, "h2d", data)
        assert copy is not None
        self._uploaded(hop.receiver, copy, HostData(data.flow, hop.sent.bytes, None, lineages))

    def _downloaded_on(self, hop: Hop, data: HostData) -> tuple[Lineage, ...]:
        cause = _cause_on(hop)
        # When the pool is full the download itself can fail, so only a measured one is shown.
        copy = self._copy_on(hop, "d2h", data, infer=cause != "pool_fallback")
        if cause == "pool_fallback" and hop.receiver.counted:
            self._fallbacks.append(hop)
        if is_scalar(data.bytes):
            return ()
        return (Lineage(Download(cause, hop.receiver, hop.received.name, data.bytes, data.flow, copy, hop)),)

    def _copy_on(self, hop: Hop, direction: str, data: HostData, infer: bool = True) -> Copy | None:
        copy = self._held[hop.receiver].by_triton.get((hop.received_index, direction))
        copy = copy or self._held[hop.sender].by_triton.get((hop.sent_index, direction))
        if copy is None and infer:
            sent, received = hop.sent, hop.received
            by = "server" if hop.call is None or direction == "h2d" else "stub"
            origin = "cpu" if direction == "h2d" else sent.device
            copy = Copy(direction, received.bytes, origin, received.device, by, received.name)
            copy.flow, copy.inferred_from = data.flow, received
            self._held[hop.receiver].copies.append(copy)
        return copy

    def _leave(self, node: TraceNode, held: _NodeData, index: int, tensor: Tensor) -> HostData:
        if node.reported and not node.ran:
            maker, made = self._trace.makers.get((node, index), (node, index))
            data = self._held[maker].tensors.get(made)
            return HostData(data.flow if data else next(self._flows), tensor.bytes, tensor)
        same = held.tensors.get(tensor.same_as) if tensor.same_as is not None else None
        if not self._trace.gpu:
            return HostData(same.flow if same else next(self._flows), tensor.bytes, tensor)
        source = same or held.results.get(index)
        carries_data = not is_scalar(tensor.bytes) and tensor.dtype != "BYTES"
        if source is None and not held.watched and carries_data:
            source = self._infer_copy(node, tensor)
        if tensor.device != "cpu":
            held.uses_gpu |= same is None
            return HostData(source.flow if source else next(self._flows), tensor.bytes, tensor)
        data = self._made_of(held, tensor.links, same, tensor.bytes, source) if carries_data or same else None
        data = HostData(data.flow if data else next(self._flows), tensor.bytes, tensor, data.lineages if data else ())
        if data.lineages and tensor.role == "output" and not held.uses_gpu:
            data.lineages = tuple(host.after_step_without_gpu(lineage, node) for lineage in data.lineages)
        upload = held.by_triton.get((index, "h2d"))
        if upload is not None and upload.measured and upload.measured.phase and not self._has_receiver(node, index):
            self._uploaded(node, upload, data)  # into a client's CUDA shared memory
        return data

    def _has_receiver(self, node: TraceNode, index: int) -> bool:
        return any(hop.sender is node and hop.sent_index == index for hop in self._trace.hops)

    def _made_of(
        self, held: _NodeData, links: Links, same: HostData | None, size: int | None, likely: HostData | None = None
    ) -> HostData:
        """Finds the downloads that some host data comes from.

        Without links, the only evidence is that it is the `same` as a tensor.
        """
        if links is None and same is not None:
            return HostData(same.flow, size, None, same.lineages)
        if links is None:
            lineages = host.unexcluded([likely] if likely else held.on_host)
            return HostData(likely.flow if likely else next(self._flows), size, None, lineages)
        origins = [(link, data) for link in links if (data := held.origin_of(link))]
        lineages = host.best_first([lineage.through(link) for link, data in origins for lineage in data.lineages])
        own = [data for link, data in origins if link.certainty != "possible" and not link.steers]
        for data in own:
            data.used = True
        return HostData(max(own, key=host.weight).flow if own else next(self._flows), size, None, lineages)

    def _infer_copy(self, node: TraceNode, tensor: Tensor) -> HostData | None:
        """Infers a copy where a tensor leaves on one side, and the node had such data only on the other."""
        held, on_cpu = self._held[node], tensor.device == "cpu"
        here, there = (held.on_host, held.on_gpu) if on_cpu else (held.on_gpu, held.on_host)
        there = [data for data in there if not data.used]
        twin = host.like(tensor, there)
        if not there or host.like(tensor, here) or (here and twin is None):
            return None
        if on_cpu:
            copy = Copy("d2h", tensor.bytes, held.gpu, "cpu", "model", tensor.name, inferred_from=tensor)
            held.copies.append(copy)
            data = self._downloaded(node, copy, twin)
            # Without the probe, a model that asked for the GPU and got a result out of it did work there.
            held.uses_gpu |= node.on_gpu
            return data
        if tensor.links == ():
            return None
        source = twin or max(there, key=host.weight)
        name = source.tensor.name if source.tensor else None
        copy = Copy("h2d", source.bytes, "cpu", tensor.device, "model", name, inferred_from=tensor)
        held.copies.append(copy)
        source.used = True
        return self._uploaded(node, copy, self._made_of(held, tensor.links, None, copy.bytes, source))

    def _model_copied(self, node: TraceNode, copy: Copy) -> None:
        held = self._held[node]
        source = held.tensors.get(copy.source) if copy.source is not None else None
        if copy.direction == "d2h":
            result = held.downloads[copy.position] = self._downloaded(node, copy, source)
        elif copy.direction == "h2d":
            held.uses_gpu = True
            copy.constant = host.is_constant(copy, self._data_varied, held.on_host)
            links = () if copy.constant or is_scalar(copy.bytes) else copy.links
            same = source if source and host.is_surely(copy, source) else None
            data = self._made_of(held, links, same, copy.bytes, source)
            if links is None and host.is_mid_compute(node, self._hops):
                data.lineages = tuple(lineage.observed_if(lineage.download.node is node) for lineage in data.lineages)
            if source is not None:
                source.used = True
            result = self._uploaded(node, copy, data)
        else:
            copy.flow = source.flow if source else next(self._flows)
            result = HostData(copy.flow, copy.bytes)
        if copy.target is not None:
            held.results[copy.target] = result

    def _downloaded(self, node: TraceNode, copy: Copy, source: HostData | None) -> HostData:
        copy.flow = source.flow if source else next(self._flows)
        data = HostData(copy.flow, copy.bytes)
        if not is_scalar(copy.bytes):
            # Only an incoming tensor's name is sure: the GPU buffer of any other may have been freed and used again.
            name = source.tensor.name if source and source.tensor and source.tensor.role in host.INCOMING else None
            cause: Cause = "cpu_operation" if node.is_compiled and copy.measured else "model_code"
            data.lineages = (Lineage(Download(cause, node, name, copy.bytes, data.flow, copy)),)
            self._held[node].on_host.append(data)
        return data

    def _uploaded(self, node: TraceNode, copy: Copy, source: HostData) -> HostData:
        copy.flow = source.flow
        if not is_scalar(copy.bytes):
            # The journey of a download that only steers goes on with what it chose.
            copy.flow = self._trips.upload(node, copy, source.lineages) or source.flow
            self._held[node].on_gpu.append(HostData(copy.flow, copy.bytes))
        return HostData(copy.flow, copy.bytes)


def _fell_back(hop: Hop) -> bool:
    """An ensemble keeps a step's output where it was made, if its pool has room."""
    on_host = hop.received.memory in ("cpu", "pinned")
    return on_host and hop.sent.device != "cpu" and hop.edge.ensemble is not None and hop.received.dtype != "BYTES"


def _cause_on(hop: Hop) -> Cause:
    if _fell_back(hop):
        return "pool_fallback"
    if hop.call is not None:
        return "preferred_memory" if hop.call.preferred_memory == "cpu" else "pool_fallback"
    config = hop.receiver.config
    if config is None or not config.is_python:
        return "cpu_operation" if hop.receiver.is_compiled and hop.receiver.on_gpu else "cpu_step"
    return "pool_fallback" if config.gpu_inputs else "forced_cpu_input"


def _measured(span: WireSpan, seen: MeasuredCopy, index: int) -> Copy:
    named = seen.target if seen.source is None else seen.source
    name = None if named is None else span.tensors[named].name
    return Copy(
        seen.direction, seen.bytes, seen.from_device, seen.to_device, seen.by, name, seen.line, seen,
        None, seen.source, seen.target, None, False, False, seen.links, seen.rewrites, ("copy", index),
    )  # fmt: skip


def _from_helper(node: TraceNode, note: Note, position: int) -> Copy:
    if note.kind == "to_numpy":
        copy = Copy("d2h", note.bytes, note.device, "cpu", "model", note.tensor, note.line)
    else:
        gpu = f"gpu:{node.process.device_id if node.process else 0}"
        copy = Copy("h2d", note.bytes, "cpu", gpu, "model", note.tensor or None, note.line)
    copy.inferred_from = note
    copy.links, copy.rewrites, copy.position = note.links, note.rewrites, ("note", position)
    for index, tensor in enumerate(node.span.tensors):
        if tensor.at_ns <= note.at_ns and (tensor.name, tensor.device) == (note.tensor, note.device):
            copy.source = index
    return copy
