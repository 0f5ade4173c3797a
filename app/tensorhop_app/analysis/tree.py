"""Joins the spans of one request: each callee to its call, and each tensor to its sighting on the other side."""

from collections import defaultdict
from operator import attrgetter

from tensorhop_app.analysis.assumed import assumed_callee
from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.ensemble import connect_steps
from tensorhop_app.analysis.trace import Edge, Hop, Node, Observed, Trace, Witness, hop_between
from tensorhop_app.model.wire import Call

# Room before and after the steps that reported, in which to order those that are assumed.
_ASSUMED_STEPS_NS = 10_000
_START_AND_ID, _END = attrgetter("span.start_ns", "span.id"), attrgetter("span.end_ns")
_WITNESSES: dict[bool, tuple[Witness, ...]] = {False: ("mixin",), True: ("mixin", "probe")}


def build_trace(
    trace_id: str, spans: list[Observed], catalog: Catalog, ensemble: str | None = None, join: str | None = None
) -> Trace:
    """With `ensemble`, the spans that have no caller are its steps, tied together by `join`."""
    nodes = []
    callees: dict[str | None, list[Node]] = defaultdict(list)
    spans = sorted(spans, key=_START_AND_ID)
    for seen in spans:
        nodes.append(node := observed_node(seen))
        callees[seen.span.call_id].append(node)
    entries = callees.pop(None, [])
    first = entries[0] if entries else nodes[0]
    end_ns = max(map(_END, entries or nodes))
    trace = Trace(trace_id, ensemble or first.model, list(nodes), [], first.span.weight, first.span.start_ns, end_ns)
    trace.observed, trace.json = nodes, [seen.json for seen in spans if seen.json]
    for node in nodes:
        if node.span.calls:
            _connect_calls(trace, node, callees, catalog)
    trace.incomplete |= bool(callees)
    if ensemble is not None:
        for node in entries[1:]:
            node.join = join
        times = (trace.start_ns - _ASSUMED_STEPS_NS, end_ns + _ASSUMED_STEPS_NS)
        added, hops, _ = connect_steps(ensemble, entries, {}, times, catalog)
        trace.nodes += added
        trace.hops += hops
        steps = catalog.ensembles[ensemble]
        made = {name for step in steps for name in step.outputs.values()}
        trace.from_client = frozenset(
            (s.model, own) for s in steps for own, name in s.inputs.items() if name not in made
        )
        trace.fragment = any(node.model in catalog.instrumented for node in added)
    trace.gpu = any(map(touches_gpu, trace.nodes))
    return trace


def observed_node(seen: Observed) -> Node:
    span, process = seen.span, seen.process
    return Node(process.model, span, process, process.config, _WITNESSES[span.probed], None, seen.form)


def assumed_trace(ensemble: str, requests: int, at_ns: int, catalog: Catalog) -> Trace:
    """Stands for the requests of an ensemble none of whose steps reports."""
    nodes, hops, _ = connect_steps(ensemble, [], {}, (at_ns, at_ns + _ASSUMED_STEPS_NS), catalog)
    return Trace("", ensemble, nodes, hops, requests, at_ns, at_ns, gpu=True)


def touches_gpu(node: Node) -> bool:
    for tensor in node.span.tensors:
        if tensor.device != "cpu":
            return True
    return bool(node.span.copies or node.span.notes or (not node.reported and node.on_gpu))


def _connect_calls(trace: Trace, caller: Node, callees: dict[str | None, list[Node]], catalog: Catalog) -> None:
    tensors = caller.span.tensors
    sent_in: dict[int, list[int]] = defaultdict(list)
    received_in: dict[int, list[int]] = defaultdict(list)
    for index, tensor in enumerate(tensors):
        if tensor.call is not None:
            (received_in if tensor.role == "call_output" else sent_in)[tensor.call].append(index)
    for number, call in enumerate(caller.span.calls):
        sent, received = sent_in[number], received_in[number]
        nodes = callees.pop(call.id, [])
        if len(nodes) < call.expected_spans and not (call.error or call.cached):
            trace.incomplete = True
        for node in nodes:
            node.parent, node.call, node.join = caller, call, "context"
            if node.model != call.model:
                node.ensemble = call.model
        edge = Edge(caller.model, call.model)
        if nodes and call.model in catalog.ensembles:
            inputs = {tensors[index].name: (caller, index) for index in sent}
            times = (call.start_ns + 1, (call.end_ns or call.start_ns) - 1)
            added, hops, made = connect_steps(call.model, nodes, inputs, times, catalog)
            trace.nodes += added
            trace.hops += hops
            names = [(tensors[index].name, index) for index in received]
            trace.hops += [hop_between(*made[name], caller, index, edge) for name, index in names if name in made]
        elif nodes and nodes[0].ensemble is None:
            for node in nodes:
                _connect_callee(trace, caller, call, node, sent, received, edge)
        else:
            # Also an ensemble whose config is not known: its steps' tensors have other names.
            config = catalog.configs.get(call.model)
            node = assumed_callee(call, config, [tensors[i] for i in sent], [tensors[i] for i in received])
            node.parent, node.call = caller, call
            node.counted = not nodes and not _reports(call, catalog)
            # It has spans, or steps that have, but they got no context and so are in traces of their own.
            trace.incomplete |= not (nodes or node.counted or call.error or call.cached or trace.weight == 0)
            trace.nodes.append(node)
            _connect_callee(trace, caller, call, node, sent, received, edge)


def _reports(call: Call, catalog: Catalog) -> bool:
    """A model can be loaded again without the mixin."""
    models = (call.model, *(step.model for step in catalog.ensembles.get(call.model, ())))
    return any(
        model in catalog.instrumented and call.start_ns <= catalog.unloaded_ns.get(model, call.start_ns)
        for model in models
    )


def _connect_callee(
    trace: Trace, caller: Node, call: Call, callee: Node, sent: list[int], received: list[int], edge: Edge
) -> None:
    tensors, own, hops = caller.span.tensors, callee.span.tensors, trace.hops
    inputs = {}
    for index in sent:
        inputs[tensors[index].name] = index
    outputs: dict[str, list[int]] = {}
    for index, tensor in enumerate(own):
        if tensor.role == "output":
            outputs.setdefault(tensor.name, []).append(index)
        elif tensor.role == "input" and tensor.name in inputs:
            given = inputs[tensor.name]
            hops.append(Hop(caller, given, tensors[given], callee, index, tensor, edge, None))
    for index in received:
        # A stream gives the same name again and again, in order.
        if made := outputs.get(tensors[index].name):
            given = made.pop(0) if len(made) > 1 else made[0]
            hops.append(Hop(callee, given, own[given], caller, index, tensors[index], edge, call))
