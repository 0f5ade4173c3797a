"""Follows data through a trace in the order of time, to find its copies and its host round trips."""

from itertools import count
from operator import attrgetter, itemgetter

from msgspec import field

from tensorhop_app.analysis import host
from tensorhop_app.analysis.host import Data, is_scalar
from tensorhop_app.analysis.savings import estimate_saving
from tensorhop_app.analysis.trace import Cause, Copy, Download, Hop, Node, Part, RoundTrip, Trace
from tensorhop_app.wire import MeasuredCopy, Note, Span, Tensor

_START = attrgetter("start_ns")


class _Held(Part):
    """What one node has so far."""

    watched: bool  # its copies were measured, so none need be inferred
    tensors: dict[int, Data] = field(default_factory=dict)
    results: dict[int, Data] = field(default_factory=dict)  # of copies, by the tensor that each will become
    by_triton: dict[tuple[int | None, str], Copy] = field(default_factory=dict)
    on_host: list[Data] = field(default_factory=list)
    on_gpu: list[Data] = field(default_factory=list)
    gpu: str = "gpu:0"
    uses_gpu: bool = False


def follow_data(trace: Trace, code: dict[str, str]) -> None:
    """Fills in the trace's copies, flows, round trips and pool fallbacks. `code` is the text of source lines."""
    _Follower(trace, code).run()
    for trip in trace.round_trips:
        trip.saving_ns = estimate_saving(trip, trace)


class _Follower:
    def __init__(self, trace: Trace, code: dict[str, str]) -> None:
        self._trace = trace
        self._code = code
        self._flows = count(1)
        self._hops = {(hop.receiver, hop.received_index): hop for hop in trace.hops}
        self._held: dict[Node, _Held] = {}
        self._data_varied = any(copy.repeat is False for node in trace.nodes for copy in node.span.copies)

    def run(self) -> None:
        events: list[tuple[int, Node, _Held, int, Tensor | Copy]] = []
        for node in self._trace.nodes:
            held = self._held[node] = _Held(node.span.probed)
            for copy in self._known_copies(node, held):
                events.append((copy.asked_ns, node, held, 0, copy))
            for index, tensor in enumerate(node.span.tensors):
                events.append((tensor.at_ns, node, held, index, tensor))
        events.sort(key=itemgetter(0))
        for _, node, held, index, event in events:
            if isinstance(event, Copy):
                self._model_copied(node, event)
                continue
            if event.role in ("input", "call_output"):
                data = self._arrive(node, held, index, event)
            else:
                data = self._leave(node, held, index, event)
            held.tensors[index] = data
            node.flows[index] = data.flow
        for node, held in self._held.items():
            for (source, _), copy in held.by_triton.items():
                copy.flow = node.flows.get(source) if source is not None else None
            node.copies.sort(key=_START)

    def _known_copies(self, node: Node, held: _Held) -> list[Copy]:
        """Adds the measured and the helpers' copies to the node, and returns those of its own code."""
        span = node.span
        copies = node.copies = [_measured(span, seen, seen.source, seen.by) for seen in span.copies]
        for index, seen in node.server_copies:
            held.watched |= index is None
            copies.append(_measured(span, seen, index, "model" if index is None else "server"))
        if not held.watched:
            copies += [_from_helper(node, note) for note in span.notes if note.end_ns]
        own = []
        for copy in copies:
            if copy.by == "model":
                own.append(copy)
            else:
                held.by_triton[copy.source, copy.direction] = copy
        return own

    def _arrive(self, node: Node, held: _Held, index: int, tensor: Tensor) -> Data:
        hop = self._hops.get((node, index))
        sent = self._held[hop.sender].tensors.get(hop.sent_index) if hop else None
        data = Data(sent.flow if sent else next(self._flows), tensor.bytes, tensor)
        if hop and sent and tensor.bytes != 0 and (tensor.device == "cpu" or tensor.device != hop.sent.device):
            self._cross(hop, sent, data)
        if tensor.device != "cpu":
            held.gpu = tensor.device
        if not is_scalar(tensor.bytes) and tensor.dtype != "BYTES":
            (held.on_host if tensor.device == "cpu" else held.on_gpu).append(data)
        return data

    def _cross(self, hop: Hop, sent: Data, data: Data) -> None:
        origin, destination = hop.sent.device, hop.received.device
        if origin == destination == "cpu":
            data.download, data.host_hops, data.cpu_step = sent.download, (*sent.host_hops, hop), sent.cpu_step
        elif origin == "cpu":
            copy = self._copy_on(hop, "h2d", data)
            assert copy is not None
            self._uploaded(hop.receiver, copy, sent, (*sent.host_hops, hop))
        elif destination == "cpu" and hop.received.dtype != "BYTES":
            cause = _cause_on(hop)
            # When the pool is full the download itself can fail, so only a measured one is shown.
            copy = self._copy_on(hop, "d2h", data, infer=cause != "pool_fallback")
            if cause == "pool_fallback" and hop.receiver.counted:
                self._trace.fallbacks.append(hop)
            if not is_scalar(data.bytes):
                start_ns = copy.start_ns if copy and copy.measured else hop.sent.at_ns
                data.download = Download(cause, hop.receiver, hop.received.name, data.bytes, data.flow, start_ns, copy)
                data.download.hop = hop
        elif origin != destination != "cpu" and hop.sender.process and hop.receiver.process:
            self._copy_on(hop, "p2p", data)

    def _copy_on(self, hop: Hop, direction: str, data: Data, infer: bool = True) -> Copy | None:
        copy = self._held[hop.receiver].by_triton.get((hop.received_index, direction))
        copy = copy or self._held[hop.sender].by_triton.get((hop.sent_index, direction))
        if copy is None and infer:
            sent, received = hop.sent, hop.received
            by = "server" if hop.call is None or direction == "h2d" else "stub"
            copy = Copy(direction, received.bytes, sent.device, received.device, received.at_ns, by, received.name)
            copy.flow = data.flow
            hop.receiver.copies.append(copy)
        return copy

    def _leave(self, node: Node, held: _Held, index: int, tensor: Tensor) -> Data:
        on_cpu = tensor.device == "cpu"
        same = held.tensors.get(tensor.same_as) if tensor.same_as is not None else None
        source = same or held.results.get(index)
        if source is None and not held.watched and not is_scalar(tensor.bytes) and tensor.dtype != "BYTES":
            source = self._infer_copy(node, tensor)
        if source is None and on_cpu:
            source = host.source_of_tensor(tensor, held.on_host)
        held.uses_gpu |= not on_cpu and same is None
        if source is None:
            return Data(next(self._flows), tensor.bytes, tensor)
        data = Data(source.flow, tensor.bytes, tensor)
        if on_cpu and (download := source.download):
            data.download, data.host_hops = download, source.host_hops
            data.cpu_step = source.cpu_step or (
                tensor.role == "output"
                and download.node is node
                and not held.uses_gpu
                and (download.cause == "forced_cpu_input" or (download.cause == "model_code" and not node.on_gpu))
                and not any(seen.role == "call_output" and seen.device != "cpu" for seen in node.span.tensors)
            )
        return data

    def _infer_copy(self, node: Node, tensor: Tensor) -> Data | None:
        """A tensor leaves on a side where the node had no data like it, and it had some on the other."""
        held, on_cpu = self._held[node], tensor.device == "cpu"
        here, there = (held.on_host, held.on_gpu) if on_cpu else (held.on_gpu, held.on_host)
        there = [data for data in there if not data.uploaded]
        twin = host.like(tensor, there)
        if not there or host.like(tensor, here) or (here and twin is None):
            return None
        if on_cpu:
            copy = Copy("d2h", tensor.bytes, held.gpu, "cpu", tensor.at_ns, "model", tensor.name)
            node.copies.append(copy)
            data = self._downloaded(node, copy, twin)
            # Without the probe, a model that asked for the GPU and got a result out of it did work there.
            held.uses_gpu |= node.on_gpu
            return data
        source = twin or host.source_of_tensor(tensor, there) or max(there, key=lambda data: data.bytes or 0)
        name = source.tensor.name if source.tensor else None
        copy = Copy("h2d", source.bytes, "cpu", tensor.device, tensor.at_ns, "model", name)
        node.copies.append(copy)
        return self._uploaded(node, copy, source, source.host_hops)

    def _model_copied(self, node: Node, copy: Copy) -> None:
        held = self._held[node]
        source = held.tensors.get(copy.source) if copy.source is not None else None
        if copy.direction == "d2h":
            result = self._downloaded(node, copy, source)
        elif copy.direction == "h2d":
            held.uses_gpu = True
            copy.constant = host.is_constant(copy, self._code.get(copy.line or "", ""), self._data_varied, held.on_host)
            if source is None and not copy.constant and not is_scalar(copy.bytes):
                source = host.source_of_upload(copy, held.on_host)
            result = self._uploaded(node, copy, source, source.host_hops if source else ())
        else:
            copy.flow = source.flow if source else next(self._flows)
            result = Data(copy.flow, copy.bytes)
        if copy.target is not None:
            held.results[copy.target] = result

    def _downloaded(self, node: Node, copy: Copy, source: Data | None) -> Data:
        copy.flow = source.flow if source else next(self._flows)
        data = Data(copy.flow, copy.bytes)
        if not is_scalar(copy.bytes):
            data.download = Download("model_code", node, copy.tensor, copy.bytes, data.flow, copy.start_ns, copy)
            data.download.delivered = copy.target is not None and node.span.tensors[copy.target].role == "output"
            self._held[node].on_host.append(data)
        return data

    def _uploaded(self, node: Node, copy: Copy, source: Data | None, host_hops: tuple[Hop, ...]) -> Data:
        copy.flow = source.flow if source else next(self._flows)
        data = Data(copy.flow, copy.bytes)
        if is_scalar(copy.bytes):
            return data
        self._held[node].on_gpu.append(data)
        download = source.download if source else None
        if source is not None:
            source.uploaded = True
        if source is not None and download is not None and not download.returned:
            download.returned = copy.round_trip = True
            if download.copy is not None:
                download.copy.round_trip = True
            if node.counted:
                cause = "cpu_step" if source.cpu_step else download.cause
                self._trace.round_trips.append(RoundTrip(cause, download, copy, node, host_hops))
        return data


def _cause_on(hop: Hop) -> Cause:
    if hop.call is not None:
        return "preferred_memory" if hop.call.preferred_memory == "cpu" else "pool_fallback"
    config = hop.receiver.config
    if config is None or config.backend != "python":
        return "cpu_step"
    return "pool_fallback" if config.gpu_inputs else "forced_cpu_input"


def _measured(span: Span, seen: MeasuredCopy, source: int | None, by: str) -> Copy:
    named = seen.target if source is None else source
    name = None if named is None else span.tensors[named].name
    return Copy(
        seen.direction, seen.bytes, seen.from_device, seen.to_device, seen.start_ns, by, name, seen.line, seen,
        None, source, seen.target,
    )  # fmt: skip


def _from_helper(node: Node, note: Note) -> Copy:
    if note.kind == "to_numpy":
        copy = Copy("d2h", note.bytes, note.device, "cpu", note.at_ns, "model", note.tensor, note.line)
    else:
        gpu = f"gpu:{node.process.device_id if node.process else 0}"
        copy = Copy("h2d", note.bytes, "cpu", gpu, note.at_ns, "model", note.tensor or None, note.line)
    copy.wall_ns = max(0, note.end_ns - note.at_ns)
    for index, tensor in enumerate(node.span.tensors):
        if tensor.at_ns <= note.at_ns and (tensor.name, tensor.device) == (note.tensor, note.device):
            copy.source = index
    return copy
