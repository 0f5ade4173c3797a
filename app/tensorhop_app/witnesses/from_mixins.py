"""Makes a tree of mixins' spans alone. A model that took part and sent no span gets an assumed branch."""

from collections import defaultdict
from operator import attrgetter

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.tree import Branch, Tree
from tensorhop_app.structs.wire import Call, SentSpan, Tensor, WireSpan
from tensorhop_app.witnesses.assumed import assumed_callee, assumed_steps

# Room before and after the steps that reported, in which to order those that are assumed.
_ASSUMED_STEPS_NS = 10_000
_START_AND_ID = attrgetter("span.start_ns", "span.id")
_Seen = list[tuple[Branch, SentSpan]]


def tree_from_mixins(
    trace_id: str, spans: list[SentSpan], catalog: Catalog, ensemble: str | None = None, join: str | None = None
) -> Tree:
    """With `ensemble`, the spans that have no caller are its steps, tied together by `join`."""
    spans = sorted(spans, key=_START_AND_ID)
    entries = [sent for sent in spans if sent.span.call_id is None]
    first, end_ns = (entries or spans)[0], max(sent.span.end_ns for sent in entries or spans)
    # An ensemble answers as soon as one of its steps fails.
    end_ns = min((sent.span.end_ns for sent in entries if sent.span.error and ensemble), default=end_ns)
    tree = Tree(trace_id, ensemble or first.process.model, first.span.weight, first.span.start_ns, end_ns, [])
    callees: dict[str | None, _Seen] = defaultdict(list)
    for sent in spans:
        tree.processes[sent.process.id] = sent.process
        tree.branches.append(branch := Branch(sent.process.model, None, sent.span, sent.process.id))
        callees[sent.span.call_id].append((branch, sent))
    steps = callees.pop(None, [])
    for sent in spans:
        for number, call in enumerate(sent.span.calls):
            _add_call(tree, sent.span, number, callees.pop(call.id, []), catalog)
    tree.incomplete |= bool(callees)
    if ensemble is not None:
        for branch, _ in steps[1:]:
            branch.join = join
        times = (tree.start_ns - _ASSUMED_STEPS_NS, end_ns + _ASSUMED_STEPS_NS)
        assumed = _add_steps(tree, ensemble, steps, {}, times, catalog)
        tree.fragment = any(branch.model in catalog.instrumented for branch in assumed)
    return tree


def placeholder_tree(ensemble: str, requests: int, at_ns: int, catalog: Catalog) -> Tree:
    """Stands for the requests of an ensemble none of whose steps reports."""
    tree = Tree("", ensemble, requests, at_ns, at_ns, [])
    _add_steps(tree, ensemble, [], {}, (at_ns, at_ns + _ASSUMED_STEPS_NS), catalog)
    return tree


def _add_call(tree: Tree, caller: WireSpan, number: int, seen: _Seen, catalog: Catalog) -> None:
    call = caller.calls[number]
    if len(seen) < call.expected_spans and not (call.error or call.cached):
        tree.incomplete = True
    for branch, _ in seen:
        branch.call_id, branch.join = call.id, "context"
        if branch.model != call.model:
            branch.ensemble = call.model
    if seen and seen[0][0].ensemble is None and call.model not in catalog.ensembles:
        return
    tensors = [tensor for tensor in caller.tensors if tensor.call == number]
    if seen and call.model in catalog.ensembles:
        inputs = {tensor.name: tensor for tensor in tensors if tensor.role == "call_input"}
        times = (call.start_ns + 1, (call.end_ns or call.start_ns) - 1)
        for branch in _add_steps(tree, call.model, seen, inputs, times, catalog):
            branch.call_id = call.id
        return
    # An ensemble whose config is not known is assumed too, since its steps' tensors have other names.
    span = assumed_callee(call, catalog.configs.get(call.model), tensors)
    counted = not seen and not _reports(call, catalog)
    _add_assumed(tree, Branch(call.model, None, span, call_id=call.id, counted=counted), catalog)
    # The callee has spans, or steps that have, but they got no context and so are in trees of their own.
    tree.incomplete |= not (seen or counted or call.error or call.cached or tree.weight == 0)


def _add_steps(
    tree: Tree, ensemble: str, seen: _Seen, inputs: dict[str, Tensor], times: tuple[int, int], catalog: Catalog
) -> list[Branch]:
    """`inputs` come from a BLS caller, if there is one. Returns the steps that had to be assumed."""
    tree.unseen_ensembles[ensemble] = catalog.ensembles[ensemble]
    for branch, _ in seen:
        branch.ensemble = ensemble
    assumed = assumed_steps(ensemble, [sent for _, sent in seen], inputs, times, catalog)
    for branch in assumed:
        _add_assumed(tree, branch, catalog)
    return assumed


def _add_assumed(tree: Tree, branch: Branch, catalog: Catalog) -> None:
    tree.branches.append(branch)
    if branch.model in catalog.configs:
        tree.configs[branch.model] = catalog.configs[branch.model]


def _reports(call: Call, catalog: Catalog) -> bool:
    """Whether the callee, or a step of it, had the mixin at that time. A model can be loaded again without it."""
    models = (call.model, *(step.model for step in catalog.ensembles.get(call.model, ())))
    return any(
        model in catalog.instrumented and call.start_ns <= catalog.unloaded_ns.get(model, call.start_ns)
        for model in models
    )
