"""A trace from the tap's tree. Parents are known, so what is left is to join each tensor to its other sighting."""

from collections import Counter, defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.ensemble import Sighting
from tensorhop_app.analysis.tap_spans import mixins_span, taps_span
from tensorhop_app.analysis.trace import Edge, Node, Observed, Trace, Witness, hop_between
from tensorhop_app.analysis.tree import touches_gpu
from tensorhop_app.model.tap import Served, Tree
from tensorhop_app.model.wire import Call, Step

_MAX_NESTING = 16
_Made = dict[str, list[Sighting]]  # by name, in the order in which a stream gave them


class Enriched(NamedTuple):
    tree: Tree
    spans: dict[str, list[Observed]]  # the mixins', by the tap's id for their request


def build_served_trace(enriched: Enriched, catalog: Catalog) -> Trace:
    tree, root = enriched.tree, enriched.tree.requests[0]
    trace = Trace(root.id, root.model, [], [], tree.weight, root.arrived_ns, root.end_ns)
    trace.incomplete = not tree.whole or root.caller is not None
    children: dict[str | None, list[Served]] = defaultdict(list)
    for served in tree.requests:
        children[served.parent_id].append(served)
    by_id: dict[str | None, Node] = {}
    steps: dict[Node, list[Node]] = defaultdict(list)
    callees: dict[str, Node] = {}
    for served in tree.requests:
        spans = sorted(enriched.spans.get(served.id, ()), key=lambda seen: seen.span.start_ns)
        node = _node(served, spans, [child for child in children[served.id] if not child.step], catalog)
        parent = node.parent = by_id.get(served.parent_id)
        by_id[served.id] = node
        trace.nodes.append(node)
        for earlier in spans[:-1]:  # those of a request that was rescheduled
            span, process = earlier.span, earlier.process
            trace.nodes.append(Node(served.model, span, process, process.config, _witnesses(span.probed), node))
        awaited = served.execution.mixin_spans if served.execution and served.error is None else 0
        trace.incomplete |= len(spans) < awaited
        if parent is not None:
            node.join = "batch" if served.parent_guessed else "tap"
            if served.step:
                node.ensemble = parent.ensemble if parent.served and parent.served.step else parent.model
                steps[parent].append(node)
            else:
                callees[served.id] = callees[served.call_id or served.id] = node
    trace.observed = list(trace.nodes)
    for node in trace.nodes:
        if node.span.calls:
            _connect_calls(trace, node, callees, steps, catalog)
    for node in trace.nodes:
        if node in steps and node.call is None and node.ensemble is None:
            _outputs_of(trace, node, steps, catalog)
    trace.gpu = any(touches_gpu(node) or node.on_gpu for node in trace.nodes)
    return trace


def _witnesses(probed: bool, *others: Witness) -> tuple[Witness, ...]:
    return (*others, "mixin", "probe") if probed else (*others, "mixin")


def _node(served: Served, spans: list[Observed], callees: list[Served], catalog: Catalog) -> Node:
    config, process = catalog.configs.get(served.model), None
    if spans:
        span, process = mixins_span(served, spans[-1].span), spans[-1].process
        config, witnesses = process.config, _witnesses(span.probed, "tap")
    else:
        span = taps_span(served, config, callees)
        witnesses = ("tap", "probe") if span.probed else ("tap",)
    span = replace(span, call_id=served.caller and served.id, request_id=served.request_id, rescheduled=False)
    return Node(served.model, span, process, config, witnesses, served=served)


def _sightings(node: Node, role: str) -> _Made:
    found: _Made = defaultdict(list)
    for index, tensor in enumerate(node.span.tensors):
        if tensor.role == role:
            found[tensor.name].append((node, index))
    return found


def _connect_calls(
    trace: Trace, caller: Node, callees: dict[str, Node], steps: dict[Node, list[Node]], catalog: Catalog
) -> None:
    tensors = caller.span.tensors
    by_call: dict[int, list[int]] = defaultdict(list)
    for index, tensor in enumerate(tensors):
        if tensor.call is not None:
            by_call[tensor.call].append(index)
    for number, call in enumerate(caller.span.calls):
        callee = callees.get(call.id) or _callee_by_time(call, caller, callees)
        if callee is None or callee.call is not None:
            continue
        callee.parent, callee.call, edge = caller, call, Edge(caller.model, callee.model)
        inputs, outputs = _sightings(callee, "input"), _outputs_of(trace, callee, steps, catalog)
        for index in by_call[number]:
            name = tensors[index].name
            if tensors[index].role == "call_input":
                trace.hops += [hop_between(caller, index, *taken, edge) for taken in inputs.get(name, ())]
            elif made := outputs.get(name):
                trace.hops.append(hop_between(*(made.pop(0) if len(made) > 1 else made[0]), caller, index, edge))


def _callee_by_time(call: Call, caller: Node, callees: dict[str, Node]) -> Node | None:
    """A BLS request that was built while nothing was recorded does not tell the tap which call it is."""
    for callee in callees.values():
        served = callee.served
        is_free = callee.parent is caller and callee.call is None and served is not None and served.call_id is None
        if (
            is_free
            and served
            and served.model == call.model
            and call.start_ns <= served.arrived_ns <= (call.end_ns or 0)
        ):
            return callee
    return None


def _outputs_of(trace: Trace, node: Node, steps: dict[Node, list[Node]], catalog: Catalog) -> _Made:
    """Where each was made. For an ensemble, this connects its steps on the way."""
    own = _sightings(node, "output")
    if node not in steps:
        return own
    made = _connect_steps(trace, node, _sightings(node, "input"), steps, catalog, _MAX_NESTING)
    for name, delivered in own.items():
        for _, index in delivered:
            if maker := _latest(made.get(name, []), node.span.tensors[index].at_ns):
                trace.makers[node, index] = maker
    return made


def _made_ns(sighting: Sighting) -> int:
    return sighting[0].span.tensors[sighting[1]].at_ns


def _latest(made: list[Sighting], until_ns: int) -> Sighting | None:
    return next((sighting for sighting in reversed(made) if _made_ns(sighting) <= until_ns), None)


def _connect_steps(
    trace: Trace, ensemble: Node, made: _Made, steps: dict[Node, list[Node]], catalog: Catalog, depth: int
) -> _Made:
    declared = ensemble.config.steps if ensemble.config and depth else ()
    runs: Counter[int] = Counter()
    for node in steps[ensemble]:
        assert node.served is not None
        position = _position(node.model, node.served.arrived_ns, declared, made, runs)
        if position is None:
            continue
        runs[position] += 1
        step, arrived_ns = declared[position], node.served.arrived_ns
        given = {own: sent for own, name in step.inputs.items() if (sent := _latest(made.get(name, []), arrived_ns))}
        if node in steps:
            outputs = _connect_steps(
                trace, node, {own: [sent] for own, sent in given.items()}, steps, catalog, depth - 1
            )
        else:
            outputs = _sightings(node, "output")
            for own, ((_, index), *_) in _sightings(node, "input").items():
                if own in given:
                    edge = Edge(given[own][0].model, node.model, node.ensemble)
                    trace.hops.append(hop_between(*given[own], node, index, edge))
        for own, name in step.outputs.items():
            made.setdefault(name, []).extend(outputs.get(own, ()))
    return made


def _position(model: str, arrived_ns: int, declared: tuple[Step, ...], made: _Made, runs: Counter[int]) -> int | None:
    """One model can be several steps. Triton starts each when its inputs are there, and equals in their order."""
    alike = [position for position, step in enumerate(declared) if step.model == model]
    if len(alike) < 2:
        return alike[0] if alike else None

    def rank(position: int) -> tuple[bool, int, int]:
        given = [_latest(made.get(name, []), arrived_ns) for name in declared[position].inputs.values()]
        return None in given, runs[position], max((_made_ns(sent) for sent in given if sent), default=0)

    return min(alike, key=rank)
