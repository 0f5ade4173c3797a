"""Ties tritonserver's copies, which carry no request, to tensors by time, size, device and thread."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tensorhop_app.analysis.builder import with_server_copies
from tensorhop_app.analysis.trace import Hop, Trace, TraceNode
from tensorhop_app.analysis.tree import ServerCopy
from tensorhop_app.structs.wire import MeasuredCopy, ProbeState, ServerReport, Tensor, WireSpan

KEEP_NS = 15_000_000_000
_MAX_COPIES = 200_000
_MAX_THREADS = 10_000
_REPORTS_ENDED_NS = 10_000_000_000
# The longest that Triton is taken to need between copying an input and running the model.
_STAGING_NS, _STAGING_NS_PER_BYTE = 50_000_000, 10


class _Expected(NamedTuple):
    """Where a trace may have copies by tritonserver. The lists of ints are of tensors' indices."""

    uploads: list[Hop]
    # Of one direction and size, with the first one's hop.
    inputs: list[tuple[TraceNode, str, int | None, list[int], Hop]]
    # Of one size, with the first one's copy into the pool.
    outputs: list[tuple[TraceNode, list[int], MeasuredCopy]]
    assumed: list[TraceNode]


class ServerCopies:
    def __init__(self) -> None:
        self._probe: ProbeState | None = None
        self._settled_ns = 0
        self._heard_ns = 0
        self._copies: list[MeasuredCopy] = []
        self._times: list[int] = []  # when each was asked for, in order
        self._claimed: set[int] = set()
        self._found: dict[TraceNode, list[ServerCopy]] = {}  # for the trace in hand
        self._threads: dict[str, int] = {}
        self._activity: deque[tuple[int, int, str]] = deque(maxlen=5000)

    def add(self, report: ServerReport, now_ns: int) -> None:
        self._probe, self._heard_ns = report.probe, now_ns
        self._settled_ns = max(self._settled_ns, report.settled_ns)
        for copy in report.copies:
            position = bisect_right(self._times, copy.asked_ns)
            self._times.insert(position, copy.asked_ns)
            self._copies.insert(position, copy)

    def saw(self, spans: Iterable[WireSpan]) -> None:
        if self._settled_ns:
            self._activity += [(span.start_ns, span.end_ns, span.trace_id) for span in spans]

    def still_expected(self, until_ns: int, now_ns: int) -> bool:
        """Whether copies made before `until_ns`, on the server's clock, may yet be reported."""
        reporting = self._probe is not None and self._probe.state == "on"
        return reporting and now_ns - self._heard_ns < _REPORTS_ENDED_NS and self._settled_ns < until_ns

    def expire(self, closing: bool) -> Iterator[MeasuredCopy]:
        """Forgets old copies, and yields those that no request claimed."""
        old = len(self._copies) if closing else bisect_left(self._times, self._settled_ns - KEEP_NS)
        old = max(old, len(self._copies) - _MAX_COPIES)
        expired = self._copies[:old]
        del self._copies[:old], self._times[:old]
        for copy in expired:
            if id(copy) in self._claimed:
                self._claimed.discard(id(copy))
            else:
                yield copy

    def attribute(self, trace: Trace) -> None:
        """Adds the copies that were made for the trace to its nodes, and to its tree."""
        if not (self._copies and trace.gpu):
            return
        self._found = {}
        self._attribute(trace)
        for node, branch in zip(trace.nodes, trace.tree.branches, strict=True):
            if node in self._found:
                branch.server_copies = tuple(self._found.pop(node))
                node.span = with_server_copies(node.span, branch.server_copies)

    def _attribute(self, trace: Trace) -> None:
        uploads, inputs, outputs, assumed = _expected(trace)
        for hop in uploads:
            found = self._between(hop.sent.at_ns, hop.received.at_ns, "h2d", hop.received.bytes)
            if len(found) == 1:
                self._claim(hop.receiver, hop.received_index, found[0])
        for node, direction, size, wanted, hop in inputs:
            span = node.span
            earliest_ns = span.start_ns - _STAGING_NS - (size or 0) * span.batch_size * _STAGING_NS_PER_BYTE
            sent_ns = hop.sent.at_ns if span.batch_size == 1 and hop.sender.witnesses else 0
            if found := self._between(max(earliest_ns, span.idle_since_ns, sent_ns), span.start_ns, direction, size):
                self._claim_in_turn(node, wanted, found, last=True)
        for node, wanted, copy in outputs:
            found = self._between(copy.asked_ns, max(node.span.released_ns, node.span.end_ns), "d2h", copy.bytes)
            self._claim_in_turn(node, wanted, found, last=False)
        for node in assumed if trace.weight == 1 and trace.id else ():
            self._claim_inside(trace, node, {h.received_index: h.sent for h in trace.hops if h.receiver is node})

    def _between(self, start_ns: int, end_ns: int, direction: str | None, size: int | None) -> list[MeasuredCopy]:
        window = self._copies[bisect_left(self._times, start_ns) : bisect_right(self._times, end_ns)]
        if direction is None:
            return window
        found = []
        for copy in window:
            if copy.bytes == size and copy.direction == direction and copy.model is None:
                found.append(copy)
        return found

    def _claim(self, node: TraceNode, index: int | None, copy: MeasuredCopy) -> None:
        if id(copy) not in self._claimed:
            self._claimed.add(id(copy))
            self._found.setdefault(node, []).append((index, copy))

    def _claim_in_turn(self, node: TraceNode, wanted: list[int], found: list[MeasuredCopy], last: bool) -> None:
        """Gives a request its share of a batch's copies.

        Each instance has one thread in the server, which copies a batch's inputs just before it runs and its outputs
        just after, one request after another.
        """
        assert node.process is not None
        if len(found) != 1 or found[0].thread != self._threads.get(node.process.id):
            found = self._of_thread(node.process.id, found, last)
        needed = len(wanted) * node.span.batch_size
        if needed == 1 and found:
            self._claim(node, wanted[0], found[-1 if last else 0])
        elif len(found) >= needed:
            own = (found[-needed:] if last else found)[len(wanted) * node.span.batch_index :]
            for index, copy in zip(wanted, own, strict=False):
                self._claim(node, index, copy)

    def _of_thread(self, process_id: str, found: list[MeasuredCopy], of_inputs: bool) -> list[MeasuredCopy]:
        known = self._threads.get(process_id)
        threads = {copy.thread for copy in found}
        if known not in threads and len(threads) == 1 and of_inputs:
            # An input's copy must be among those found, so it was this thread's.
            if len(self._threads) >= _MAX_THREADS:
                self._threads.clear()
            known = self._threads.setdefault(process_id, found[0].thread)
        return [copy for copy in found if copy.thread == known] if known is not None or len(threads) > 1 else found

    def _claim_inside(self, trace: Trace, node: TraceNode, sent: dict[int, Tensor]) -> None:
        """A model that does not report gets the copies made while it ran, if nothing else was running."""
        span = node.span
        found = [
            copy for copy in self._between(span.start_ns, span.end_ns, None, None) if copy.model in (None, node.model)
        ]
        own_traces = {other.span.trace_id for other in trace.observed}
        others = [(other.span.start_ns, other.span.end_ns) for other in trace.nodes if _runs_beside(other, node)]
        if found:
            others += [seen[:2] for seen in self._activity if seen[2] not in own_traces]
        if any(start_ns < span.end_ns and span.start_ns < end_ns for start_ns, end_ns in others):
            return
        for index, tensor in enumerate(span.tensors):
            if index in sent and (sent[index].device == "cpu") != (tensor.device == "cpu"):
                direction = "d2h" if tensor.device == "cpu" else "h2d"
                copy = next((copy for copy in found if (copy.direction, copy.bytes) == (direction, tensor.bytes)), None)
                if copy is not None:
                    found.remove(copy)
                    self._claim(node, index, copy)
        for copy in found:
            self._claim(node, None, copy)


def _expected(trace: Trace) -> _Expected:
    expected = _Expected([], [], [], [])
    inputs: dict[tuple[TraceNode, str, int | None], list[int]] = {}
    for hop in trace.hops:
        received, node = hop.received, hop.receiver
        if hop.sent.device == "cpu":
            if received.device != "cpu" and node.witnesses:
                expected.uploads.append(hop)
        elif hop.call is None and node.witnesses:
            key = (node, "d2h" if received.device == "cpu" else "d2d", received.bytes)
            if key not in inputs:
                expected.inputs.append((*key, inputs.setdefault(key, []), hop))
            inputs[key].append(hop.received_index)
    for node in trace.nodes:
        if node.witnesses:
            if node.span.call_id is None and node.span.copies:
                expected.outputs.extend(_left_in_pool(trace, node))
        elif node.counted:
            expected.assumed.append(node)
    return expected


def _left_in_pool(trace: Trace, node: TraceNode) -> Iterable[tuple[TraceNode, list[int], MeasuredCopy]]:
    """The stub downloads a client's GPU outputs itself, but for an ensemble's it leaves that to the server."""
    span = node.span
    by_size: dict[int, tuple[TraceNode, list[int], MeasuredCopy]] = {}
    for copy in span.copies:
        index = copy.source
        in_pool = copy.by == "stub" and copy.direction == "d2d"
        if not in_pool or index is None or span.tensors[index].role != "output":
            continue
        if not any(hop.sender is node and hop.sent_index == index for hop in trace.hops):
            by_size.setdefault(copy.bytes, (node, [], copy))[1].append(index)
    return by_size.values()


def _runs_beside(other: TraceNode, node: TraceNode) -> bool:
    """Whether `other` may be making copies while `node` runs. Its callers are not, since they wait for it."""
    ancestor: TraceNode | None = node
    for _ in range(100):
        if ancestor is None or ancestor is other:
            break
        ancestor = ancestor.parent
    return ancestor is not other and other.counted
