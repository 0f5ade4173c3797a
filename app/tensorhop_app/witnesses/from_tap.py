"""Makes a tree of the requests that a tap saw, and of the spans that mixins sent for them."""

from collections.abc import Mapping

from tensorhop_app.analysis.tree import Branch, Tree
from tensorhop_app.structs.tap import TapTree
from tensorhop_app.structs.wire import Config, SentSpan


def tree_from_tap(seen: TapTree, spans: Mapping[str, list[SentSpan]], configs: Mapping[str, Config]) -> Tree:
    """`spans` are by the tap's id for their request."""
    root = seen.requests[0]
    branches: list[Branch] = []
    tree = Tree(root.id, root.model, seen.weight, root.arrived_ns, root.end_ns, branches)
    tree.incomplete = not seen.whole or root.caller is not None
    places: dict[str | None, int] = {}
    for served in seen.requests:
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


def _start_ns(sent: SentSpan) -> int:
    return sent.span.start_ns
