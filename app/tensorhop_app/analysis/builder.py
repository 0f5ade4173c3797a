"""Makes a trace of a tree: a node for each branch, and a hop for each tensor that went from one node to another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tensorhop_app.analysis.tap_spans import mixins_span, taps_span
from tensorhop_app.analysis.trace import Edge, Trace, TraceNode, Witness, hop_between
from tensorhop_app.analysis.tree import Branch, ServerCopy, Tree, place_steps
from tensorhop_app.structs.tap import ServedRequest
from tensorhop_app.structs.wire import Call, Step, WireSpan

_MAX_NESTING = 16
_TensorAt = tuple[TraceNode, int]  # a node, and the index of one of its tensors
_ByName = dict[str, list[_TensorAt]]  # a stream gives the same name again and again, in this order


def build_trace(tree: Tree) -> Trace:
    callees: dict[int | None, list[ServedRequest]] = defaultdict(list)
    for branch in tree.branches:
        if branch.served is not None and branch.ensemble is None:
            callees[branch.parent].append(branch.served)
    nodes = [_node(branch, tree, callees.get(place, ())) for place, branch in enumerate(tree.branches)]
    trace = Trace(tree, tree.id, tree.model, nodes, [], tree.weight, tree.start_ns, tree.end_ns, tree.incomplete)
    trace.observed = [node for node in nodes if node.witnesses]
    trace.gpu = not tree.id or any(map(_touches_gpu, nodes))
    _Connector(trace).connect()
    return trace


def with_server_copies(span: WireSpan, copies: Sequence[ServerCopy]) -> WireSpan:
    """They come after the span's own copies, so that its links still hold."""
    added = (replace(copy, by="model" if index is None else "server", source=index) for index, copy in copies)
    return replace(span, copies=(*span.copies, *added))


def _node(branch: Branch, tree: Tree, callees: Sequence[ServedRequest]) -> TraceNode:
    served, span = branch.served, branch.span
    process = None if branch.process_id is None else tree.processes[branch.process_id]
    config = process.config if process else tree.configs.get(branch.model)
    witnesses: tuple[Witness, ...] = ("mixin",) if process else ()
    if served is not None:
        span = taps_span(served, config, callees) if span is None else mixins_span(served, span)
        witnesses = ("tap", *witnesses)
    assert span is not None
    if span.probed:
        witnesses += ("probe",)
    if branch.server_copies:
        span = with_server_copies(span, branch.server_copies)
    return TraceNode(
        branch.model,
        span,
        process,
        config,
        witnesses,
        served,
        branch.ensemble,
        branch.join,
        branch.counted,
        branch.ahead,
    )


def _touches_gpu(node: TraceNode) -> bool:
    for tensor in node.span.tensors:
        if tensor.device != "cpu":
            return True
    # A mixin alone sees every tensor, so there an instance of KIND_GPU that shows none on a GPU needs no analysis.
    return bool(node.span.copies or node.span.notes or ((node.served or not node.reported) and node.on_gpu))


class _Connector:
    """Gives each node its parent and its call, and the trace its hops."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._callees: dict[str, list[TraceNode]] = defaultdict(list)  # by the id of their call
        self._steps: dict[TraceNode | None, list[TraceNode]] = defaultdict(
            list
        )  # by their ensemble's node, if it has one
        for node, branch in zip(trace.nodes, trace.tree.branches, strict=True):
            node.parent = None if branch.parent is None else trace.nodes[branch.parent]
            if branch.call_id is not None:
                self._callees[branch.call_id].append(node)
                # A caller that has no span of the mixin knows its calls by the tap's ids.
                if node.served is not None and node.served.id != branch.call_id:
                    self._callees[node.served.id].append(node)
            elif node.ensemble is not None:
                self._steps[node.parent].append(node)

    def connect(self) -> None:
        trace = self._trace
        for node in trace.nodes:
            if node.span.calls:
                self._connect_calls(node)
        for ensemble, steps in self._steps.items():
            if ensemble is None:
                self._connect_steps(trace.tree.unseen_ensembles.get(trace.model, []), steps, {})
            elif ensemble.call is None and ensemble.ensemble is None:
                self._outputs_of(ensemble)

    def _connect_calls(self, caller: TraceNode) -> None:
        hops = self._trace.hops
        sent_in: dict[int, _ByName] = defaultdict(dict)
        received_in: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for index, tensor in enumerate(caller.span.tensors):
            if tensor.call is not None and tensor.role == "call_input":
                sent_in[tensor.call][tensor.name] = [(caller, index)]
            elif tensor.call is not None:
                received_in[tensor.call].append((tensor.name, index))
        for number, call in enumerate(caller.span.calls):
            found = self._callees.get(call.id) or self._callee_by_time(call, caller)
            callees = [node for node in found if node.call is None]
            for node in callees:
                node.parent, node.call = caller, call
            edge = Edge(caller.model, call.model)
            for outputs in self._give(sent_in[number], callees, edge):
                for name, index in received_in[number]:
                    if made := outputs.get(name):
                        hops.append(hop_between(*(made.pop(0) if len(made) > 1 else made[0]), caller, index, edge))

    def _give(self, sent: _ByName, callees: list[TraceNode], edge: Edge) -> Iterator[_ByName]:
        """Connects a call's inputs, and yields the outputs of each run. A rescheduled request runs several times."""
        runs = [node for node in callees if node.ensemble is None]
        for callee in runs:
            for index, tensor in enumerate(callee.span.tensors):
                if tensor.role == "input" and tensor.name in sent:
                    self._trace.hops.append(hop_between(*sent[tensor.name][0], callee, index, edge))
            yield self._outputs_of(callee)
        if callees and not runs:
            yield self._connect_steps(self._trace.tree.unseen_ensembles.get(edge.target, []), callees, sent)

    def _callee_by_time(self, call: Call, caller: TraceNode) -> list[TraceNode]:
        """A BLS request that was built while nothing was recorded does not tell the tap which call it is."""
        for node, *_ in self._callees.values():
            served = node.served
            if served is None or served.call_id is not None or node.parent is not caller or node.call is not None:
                continue
            if served.model == call.model and call.start_ns <= served.arrived_ns <= (call.end_ns or 0):
                return [node]
        return []

    def _outputs_of(self, node: TraceNode) -> _ByName:
        """Where each was made. For an ensemble, this connects its steps on the way."""
        own = _tensors_of(node, "output")
        if node not in self._steps:
            return own
        made = self._connect_steps(_declared_steps(node), self._steps[node], _tensors_of(node, "input"))
        for name, delivered in own.items():
            for _, index in delivered:
                if maker := _latest(made.get(name, []), node.span.tensors[index].at_ns):
                    self._trace.makers[node, index] = maker
        return made

    def _connect_steps(
        self, declared: Sequence[Step], nodes: list[TraceNode], made: _ByName, depth: int = 0
    ) -> _ByName:
        """`made` has the ensemble's inputs, and gains all that its steps make."""
        for step, node in _match_steps(declared, nodes, made) if depth < _MAX_NESTING else ():
            arrived_ns = node.served.arrived_ns if node.served else node.span.start_ns
            given = {
                own: [_latest(made[name], arrived_ns) or made[name][0]]
                for own, name in step.inputs.items()
                if made.get(name)
            }
            if node in self._steps:
                outputs = self._connect_steps(_declared_steps(node), self._steps[node], given, depth + 1)
            else:
                outputs = _tensors_of(node, "output")
                for index, tensor in enumerate(node.span.tensors):
                    if tensor.role == "input" and tensor.name in given:
                        self._hop_to_step(*given[tensor.name][0], node, index)
            for own, name in step.outputs.items():
                made.setdefault(name, []).extend(outputs.get(own, ()))
        return made

    def _hop_to_step(self, sender: TraceNode, sent_index: int, step: TraceNode, index: int) -> None:
        # Where an ensemble has no node, its caller stands in for it.
        from_caller = sender.span.tensors[sent_index].role == "call_input"
        edge = Edge(step.ensemble if from_caller and step.ensemble else sender.model, step.model, step.ensemble)
        self._trace.hops.append(hop_between(sender, sent_index, step, index, edge))


def _declared_steps(ensemble: TraceNode) -> Sequence[Step]:
    return ensemble.config.steps if ensemble.config else ()


def _tensors_of(node: TraceNode, role: str) -> _ByName:
    found: _ByName = defaultdict(list)
    for index, tensor in enumerate(node.span.tensors):
        if tensor.role == role:
            found[tensor.name].append((node, index))
    return found


def _made_ns(tensor: _TensorAt) -> int:
    return tensor[0].span.tensors[tensor[1]].at_ns


def _latest(made: list[_TensorAt], until_ns: int) -> _TensorAt | None:
    return next((tensor for tensor in reversed(made) if _made_ns(tensor) <= until_ns), None)


def _match_steps(declared: Sequence[Step], nodes: list[TraceNode], made: _ByName) -> Iterator[tuple[Step, TraceNode]]:
    """Which step each node is, with every node after those that feed it. The caller adds to `made` in between."""
    if nodes[0].served is None:  # The times of an assumed step cannot be relied on, so the config's order decides.
        for position, place in enumerate(place_steps(declared, [node.model for node in nodes])):
            if place is not None:
                nodes[place].position = position
                yield declared[position], nodes[place]
        return
    runs: Counter[int] = Counter()
    for node in nodes:
        if node.served and (found := _position(node.served, declared, made, runs)) is not None:
            runs[found] += 1
            node.position = found
            yield declared[found], node


def _position(served: ServedRequest, declared: Sequence[Step], made: _ByName, runs: Counter[int]) -> int | None:
    """One model can be several steps. Triton starts each when its inputs are there, and equals in their order."""
    alike = [position for position, step in enumerate(declared) if step.model == served.model]
    if len(alike) < 2:
        return alike[0] if alike else None

    def rank(position: int) -> tuple[bool, int, int]:
        given = [_latest(made.get(name, []), served.arrived_ns) for name in declared[position].inputs.values()]
        return None in given, runs[position], max((_made_ns(sent) for sent in given if sent), default=0)

    return min(alike, key=rank)
