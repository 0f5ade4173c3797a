"""Reads a stored trace of form 2, which had one layout with the tap and another without, as a tree."""

from typing import Any

from msgspec import Struct, json

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.tree import Ahead, Branch, ServerCopy, Tree, place_steps
from tensorhop_app.structs.tap import TapTree
from tensorhop_app.structs.wire import Config, Process, SentSpan, Tensor, WireSpan
from tensorhop_app.witnesses.assumed import assumed_span
from tensorhop_app.witnesses.from_tap import tree_from_tap

_Seen = tuple[WireSpan, int]  # with the index of its process


class _Assumed(Struct):
    model: str
    start_ns: int
    end_ns: int
    tensors: list[dict[str, Any]]  # which need not keep to the limits of a batch


class _Place(Struct):
    parent: int | None = None
    call: int | None = None
    ensemble: str | None = None
    join: str | None = None
    counted: bool = True


class _FromMixins(Struct, tag="mixins"):
    id: str
    model: str
    weight: float
    start_ns: int
    end_ns: int
    incomplete: bool
    observed: list[_Seen]
    assumed: list[_Assumed]
    places: list[_Place]
    server_copies: list[tuple[ServerCopy, ...]]


class _FromTap(Struct, tag="tap"):
    tree: TapTree
    spans: dict[str, list[_Seen]]
    ahead: dict[int, tuple[Ahead, ...]]


class _Trace(Struct):
    request: _FromMixins | _FromTap
    processes: list[Process]
    configs: dict[str, Config]


class _Document(Struct):
    trace: _Trace


def tree_of_form_2(document: bytes) -> Tree:
    trace = json.decode(document, type=_Document).trace
    request, processes = trace.request, trace.processes
    if isinstance(request, _FromTap):
        spans = {key: [SentSpan(span, processes[n]) for span, n in some] for key, some in request.spans.items()}
        tree = tree_from_tap(request.tree, spans, trace.configs)
        for place, batches in request.ahead.items():
            tree.branches[place].ahead = batches
    else:
        tree = _tree_from_mixins(request, processes)
        _add_ensembles(tree, trace.configs)
    tree.configs = trace.configs
    return tree


def _tree_from_mixins(old: _FromMixins, processes: list[Process]) -> Tree:
    branches = [Branch(processes[n].model, None, span, processes[n].id) for span, n in old.observed]
    for assumed in old.assumed:
        tensors = [Tensor(shape=tuple(fields.pop("shape")), **fields) for fields in assumed.tensors]
        branches.append(Branch(assumed.model, None, assumed_span(tensors, assumed.start_ns, assumed.end_ns)))
    for branch, place in zip(branches, old.places, strict=True):
        branch.ensemble, branch.join, branch.counted = place.ensemble, place.join, place.counted
        if place.parent is not None and place.call is not None:
            branch.call_id = old.observed[place.parent][0].calls[place.call].id
    for branch, copies in zip(branches, old.server_copies, strict=False):
        branch.server_copies = copies
    tree = Tree(old.id, old.model, old.weight, old.start_ns, old.end_ns, branches, old.incomplete)
    tree.processes = {process.id: process for process in processes}
    return tree


def _add_ensembles(tree: Tree, configs: dict[str, Config]) -> None:
    """An assumed step did not name its call. Such steps were stored in the order of the calls, which tells."""
    catalog = Catalog(configs)
    catalog.index_ensembles()
    named = {branch.ensemble for branch in tree.branches}
    tree.unseen_ensembles = {name: steps for name, steps in catalog.ensembles.items() if name in named}
    assumed = (branch for branch in tree.branches if branch.process_id is None and branch.ensemble)
    for call in (call for branch in tree.branches if branch.span for call in branch.span.calls):
        callees = [branch for branch in tree.branches if branch.call_id == call.id]
        if callees and all(branch.ensemble for branch in callees):
            places = place_steps(tree.unseen_ensembles.get(call.model, []), [branch.model for branch in callees])
            for _, branch in zip(range(places.count(None)), assumed, strict=False):
                branch.call_id = call.id
