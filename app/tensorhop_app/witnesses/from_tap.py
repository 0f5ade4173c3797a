"""Makes a tree of the requests that a tap saw, and of the spans that mixins sent for them."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tensorhop_app.analysis.tree import Branch, Tree
from tensorhop_app.structs.tap import ServedRequest, TapTree
from tensorhop_app.structs.wire import Config, SentSpan

# A frontend takes only microseconds over less, which would be clutter in every request.
_WORTH_PARSING_BYTES = 16 * 1024


def tree_from_tap(seen: TapTree, spans: Mapping[str, list[SentSpan]], configs: Mapping[str, Config]) -> Tree:
    """`spans` are by the tap's id for their request."""
    root = seen.requests[0]
    branches: list[Branch] = []
    start_ns, end_ns = root.arrived_ns, root.end_ns
    if sum(tensor.bytes or 0 for tensor in root.tensors) >= _WORTH_PARSING_BYTES:
        start_ns, end_ns = max(0, start_ns - root.parse_ns), end_ns + root.encode_ns
    tree = Tree(root.id, root.model, seen.weight, start_ns, end_ns, branches)
    tree.incomplete = not seen.whole or root.caller is not None
    places: dict[str | None, int] = {}
    for served in _with_steps_causes(seen.requests):
        branch = Branch(served.model, served, parent=places.get(served.parent_id))
        place = places[served.id] = len(branches)
        branches.append(branch)
        if branch.parent is not None:
            branch.join = "batch" if served.parent_guessed else "tap"
            if served.step:
                branch.ensemble = branches[branch.parent].ensemble or branches[branch.parent].model
            else:
                branch.call_id = served.call_id or served.id
        # A rescheduled request has a span for each run. The earlier ones stand under the last.
        runs = sorted(spans.get(served.id, ()), key=_start_ns)
        for sent in runs:
            tree.processes[sent.process.id] = sent.process
            if sent is runs[-1]:
                branch.span, branch.process_id = sent.span, sent.process.id
            else:
                branches.append(Branch(served.model, None, sent.span, sent.process.id, place))
        if not runs and served.model in configs:
            tree.configs[served.model] = configs[served.model]
        if served.execution and served.error is None and len(runs) < served.execution.mixin_spans:
            tree.incomplete = True
    return tree


def _with_steps_causes(requests: Sequence[ServedRequest]) -> Sequence[ServedRequest]:
    """Triton tells only an ensemble why its step never ran. That error is the step's, unless another step gave it."""
    unexplained = [served for served in requests if served.step and served.refused and not served.cancelled]
    if not unexplained:
        return requests
    by_id, explained = {served.id: served for served in requests}, {}
    for step in sorted(unexplained, key=lambda step: step.end_ns):
        ensemble = step
        while ensemble.step and ensemble.parent_id in by_id:
            ensemble = by_id[ensemble.parent_id]
        others = (other for other in requests if other.step and other.error and other.execution)
        if ensemble.id not in explained and ensemble.error and not any(one.end_ns <= step.end_ns for one in others):
            explained[ensemble.id] = by_id[step.id] = replace(step, error=ensemble.error)
    return list(by_id.values())


def _start_ns(sent: SentSpan) -> int:
    return sent.span.start_ns
