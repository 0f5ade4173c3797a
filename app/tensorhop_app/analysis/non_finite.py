"""Where a request's NaN or infinity arose, and what became of it. All of it holds for every trace of a pattern."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.structs.wire import Tensor

FAULTY = ("nan", "infinite")
CLIENT = ""
_At = tuple[TraceNode, int]  # one of a node's tensors


class Origin(NamedTuple):
    node: TraceNode
    tensor: Tensor  # the first of its own that was seen to be faulty
    values: str
    unseen: tuple[str, ...]  # the models before it, or CLIENT, whose tensors were on a GPU or not read in full


def _is_float(tensor: Tensor) -> bool:
    return tensor.dtype.startswith(("FP", "BF"))


def _answers(trace: Trace) -> list[Tensor]:
    """Without the tap an ensemble has no node, so they are its steps' outputs that no other step took."""
    first = trace.nodes[0]
    taken = set() if first.served else {(hop.sender, hop.sent_index) for hop in trace.hops}
    nodes = [first] if first.served else [node for node in trace.observed if node.parent is None]
    return [
        tensor
        for node in nodes
        for index, tensor in enumerate(node.span.tensors)
        if tensor.role == "output" and (node, index) not in taken
    ]


def fate(trace: Trace) -> Literal["answered", "removed", "unseen", "hidden"]:
    """Whether the client got faulty values, finite ones, ones that nobody read, or only such as cannot show it."""
    floats = [tensor.values for tensor in _answers(trace) if _is_float(tensor)]
    if any(values in FAULTY for values in floats):
        return "answered"
    givers = {hop.sender for hop in trace.hops if hop.receiver.reported}
    if None in floats or any(not (node.reported or node.parent or node in givers) for node in trace.nodes):
        return "unseen"
    return "removed" if floats else "hidden"


def origins(trace: Trace) -> list[Origin]:
    """An infinity that leads to no NaN and does not reach the client is taken to be meant."""
    seen = {tensor.values for node in trace.observed for tensor in node.span.tensors}
    if "nan" not in seen and not ("infinite" in seen and fate(trace) == "answered"):
        return []
    return list(_Tracer(trace).origins())


class _Tracer:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._sender = {(hop.receiver, hop.received_index): (hop.sender, hop.sent_index) for hop in trace.hops}
        self._ends: dict[_At, list[Tensor]] = {}
        for hop in trace.hops:
            # A node that nobody reported has tensors that are made up from other requests.
            self._ends.setdefault((hop.sender, hop.sent_index), []).extend([hop.received] * hop.receiver.reported)
            self._ends.setdefault((hop.receiver, hop.received_index), []).extend([hop.sent] * hop.sender.reported)
        # A last step's output may reach the host only as its ensemble's.
        for (ensemble, index), maker in trace.makers.items():
            self._ends.setdefault(maker, []).extend([ensemble.span.tensors[index]] * ensemble.reported)

    def origins(self) -> Iterator[Origin]:
        for node in filter(lambda node: node.ran, self._trace.observed):
            outgoing = (n for n, tensor in enumerate(node.span.tensors) if tensor.role in ("output", "call_input"))
            faulty = [(index, values) for index in outgoing if (values := self._values((node, index))) in FAULTY]
            for index, values in sorted(faulty, key=lambda one: self._order(node.span.tensors[one[0]]))[:1]:
                unseen = self._unseen_before((node, index))
                if unseen is not None:
                    yield Origin(node, node.span.tensors[index], values, unseen)

    def _values(self, at: _At) -> str | None:
        """As either end of its hop saw it. None unless it is known to be faulty, or known not to be."""
        own = at[0].span.tensors[at[1]]
        ends = [own] * at[0].reported + self._ends.get(at, [])
        known = [end.values for end in ends if end.values in FAULTY or (end.values and not end.partly)]
        return next((values for values in (*FAULTY, *known) if values in known), None if _is_float(own) else "finite")

    @staticmethod
    def _order(tensor: Tensor) -> float:
        return -1 if tensor.role == "input" else float("inf") if tensor.call is None else tensor.call

    def _unseen_before(self, start: _At) -> tuple[str, ...] | None:
        """Follows the data back to tensors that were seen to be sound. None if one on the way was faulty already."""
        unseen: dict[str, None] = {}
        pending, visited = [start], {start}
        while pending:
            node, index = pending.pop()
            made = self._order(node.span.tensors[index])
            for number, tensor in enumerate(node.span.tensors):
                if tensor.role not in ("input", "call_output") or self._order(tensor) >= made:
                    continue
                values, sender = self._values((node, number)), self._sender.get((node, number))
                if values in FAULTY:
                    return None
                if values is None and sender not in visited:
                    unseen[self._giver(node, tensor, sender)] = None
                    if sender is not None:
                        visited.add(sender)
                        pending.append(sender)
        return tuple(model for model in reversed(unseen) if model != start[0].model)

    @staticmethod
    def _giver(node: TraceNode, tensor: Tensor, sender: _At | None) -> str:
        if sender is not None:
            return CLIENT if sender[0].span.tensors[sender[1]].role == "input" else sender[0].model
        return CLIENT if tensor.call is None else node.span.calls[tensor.call].model
