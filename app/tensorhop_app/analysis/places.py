"""Gives each part of a request its place in the pipeline, which is the same for that part in every request.

A model that calls none is one step. A caller or an ensemble is a group of steps, and a caller's queue and each stretch
of its own code between its calls are among those.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import NamedTuple

from tensorhop_app.analysis.critical_path import Stretch, extent
from tensorhop_app.analysis.trace import Trace, TraceNode
from tensorhop_app.analysis.turns import turns_of
from tensorhop_app.structs.wire import Call, Step

# No model's name is empty or holds a slash.
AT_THE_END, QUEUE, WHOLE = "", "/queue", "/whole"

# From the client's model inwards. Each part is a model, the revision of its caller's code, and its site there.
Path = tuple[tuple[str, str, str], ...]


class Place(NamedTuple):
    """`before` is None for a model that calls none, and WHOLE for a group or a call whose inside was not seen.

    A caller has its QUEUE, its code AT_THE_END, and its code before a call. The last has that call's model and path.
    """

    model: str
    before: str | None
    path: Path


class Outgoing(NamedTuple):
    start_ns: int
    end_ns: int
    place: Place
    call: Call | None  # None if it was made for the whole batch, and is listed with another request


def path_of_step(ensemble: Path, position: int, step: Step) -> Path:
    return (*ensemble, *((model, "", site) for model, site in step.within), (step.model, "", str(position)))


class Places:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._paths: dict[TraceNode, Path] = {}
        self.calls: dict[TraceNode, list[Outgoing]] = {}  # of each caller, by their start
        self.of_call: dict[int, Place] = {}  # by the call's identity
        # Of each caller, the calls after each stretch of its code: all that start before any of them has ended.
        self.volleys: dict[TraceNode, list[list[Outgoing]]] = {}
        children: dict[TraceNode | None, list[TraceNode]] = defaultdict(list)
        for node in trace.nodes:
            children[node.parent].append(node)
        self.nodes = list(children[None])  # each after its parent
        for node in self.nodes:
            self._paths[node] = self._path_of(node)
            self._place_calls(node)
            self.nodes += children[node]

    def declared(self, node: TraceNode) -> list[Step]:
        """The steps of its ensemble, if that has no node of its own."""
        is_seen = node.parent is not None and node.call is None
        return [] if is_seen else self._trace.tree.unseen_ensembles.get(node.ensemble or "", [])

    def whole(self, node: TraceNode) -> Place:
        return Place(node.model, WHOLE, self._paths[node])

    def at(self, node: TraceNode, at_ns: int) -> Place:
        """The step in which the node's code works at that time."""
        volleys = self.volleys.get(node)
        if volleys is None:
            is_plain = node.reported and not (node.config and node.config.steps)
            return Place(node.model, None if is_plain else WHOLE, self._paths[node])
        index = bisect_left(volleys, at_ns, key=lambda volley: volley[-1].start_ns)
        if index == len(volleys):
            return Place(node.model, AT_THE_END, self._paths[node])
        first = volleys[index][0].place
        return Place(node.model, first.model, first.path)

    def queue_of(self, caller: TraceNode) -> Place:
        return Place(caller.model, QUEUE, self._paths[caller])

    def of_stretch(self, stretch: Stretch) -> Place:
        node = stretch.node
        if node is None:
            return Place(stretch.model, WHOLE, ())
        if stretch.call is not None:
            return self.of_call[id(stretch.call)]
        if stretch.phase == "shared_call":
            return next(
                o.place for o in self.calls[node] if o.end_ns > stretch.start_ns and o.place[0] == stretch.model
            )
        if node in self.calls and stretch.phase in ("queue", "batch_wait"):
            return self.queue_of(node)
        return self.at(node, (stretch.start_ns + stretch.end_ns) // 2)

    def _path_of(self, node: TraceNode) -> Path:
        path = () if node.parent is None else self._paths[node.parent]
        if node.call is not None:
            path = self.of_call[id(node.call)].path
        if node.ensemble is None:
            is_stray = node.call is None and node.served is not None and node.parent is not None
            return (*path, (node.model, "", "")) if is_stray else path
        declared = self.declared(node)
        if declared and node.position is not None:
            return path_of_step(path, node.position, declared[node.position])
        return (*path, (node.model, "", str(node.position)))

    def _place_calls(self, node: TraceNode) -> None:
        span, ended_ns = node.span, extent(node)[1]
        made: list[tuple[int, int, str, str, Call | None]] = [
            (call.start_ns, call.end_ns or ended_ns, call.model, call.site, call) for call in span.calls
        ]
        made += [(*shared[:4], None) for shared in span.batch.shared_calls()] if span.batch else ()
        if not made:
            return
        made.sort(key=lambda one: one[0])
        revision = node.process.code_digest[:8] if node.process else ""
        calls, volleys, first_end_ns = [], list[list[Outgoing]](), 0
        for (start_ns, end_ns, model, site, call), turn in zip(made, turns_of([one[2:4] for one in made]), strict=True):
            place = Place(model, WHOLE, (*self._paths[node], (model, revision, f"{site}:{turn}")))
            calls.append(Outgoing(start_ns, end_ns, place, call))
            self.of_call[id(call)] = place
            if first_end_ns <= start_ns:
                volleys.append([])
                first_end_ns = end_ns
            volleys[-1].append(calls[-1])
            first_end_ns = min(first_end_ns, end_ns)
        self.calls[node], self.volleys[node] = calls, volleys
