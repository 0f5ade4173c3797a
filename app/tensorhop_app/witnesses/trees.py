"""Gives the tap's trees the spans of the mixins that it leads. Either can come first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.analysis.tree import Tree
from tensorhop_app.structs.tap import ServedRequest, TapTree
from tensorhop_app.structs.wire import SentSpan
from tensorhop_app.witnesses.assembler import MAX_UNFINISHED_SPANS, PREVIEW_NS
from tensorhop_app.witnesses.executions import waited
from tensorhop_app.witnesses.from_tap import tree_from_tap

# Longer than a mixin's longest back-off.
_SPANS_WAIT_NS = 12_000_000_000
# A mixin records an unsampled request only if something in it was amiss, and a failed one may not have reached it.
_DOUBT_NS = 700_000_000
_PARTIAL_WAIT_NS = 3_000_000_000
# A tree is sent when all of it has ended, which for a stream can be long after one of its spans.
_TREE_WAIT_NS = 600_000_000_000
_MAX_PARTIAL = 5000
_PREVIEWS_PER_TICK = 20

_Place = tuple[str, str, int]  # a model, its instance, and a request's index in its batch


@dataclass(slots=True)
class _Waiting:
    tree: TapTree
    since_ns: int
    previewed: bool = False


class TreeJoiner:
    def __init__(self, catalog: Catalog, drop: Callable[[str, int], None]) -> None:
        self._catalog = catalog
        self._drop = drop
        self._trees: list[_Waiting] = []
        self._requests = 0
        # By the tap's id for their request, with when the first came. The oldest are first.
        self._spans: dict[str, tuple[int, list[SentSpan]]] = {}
        # Partial spans, whose mixin was told no id.
        self._nameless: dict[_Place, list[tuple[int, SentSpan]]] = {}
        self._nameless_count = 0

    def add_tree(self, tree: TapTree, now_ns: int) -> None:
        self._trees.append(_Waiting(tree, now_ns))
        self._requests += len(tree.requests)

    def add_span(self, seen: SentSpan, now_ns: int) -> None:
        span, process = seen.span, seen.process
        if span.call_id is not None:
            self._spans.setdefault(span.call_id, (now_ns, []))[1].append(seen)
            if len(self._spans) > MAX_UNFINISHED_SPANS:
                self._drop("no_tree", len(self._spans.pop(next(iter(self._spans)))[1]))
        elif self._nameless_count < _MAX_PARTIAL:
            self._nameless.setdefault((process.model, process.instance, span.batch_index), []).append((now_ns, seen))
            self._nameless_count += 1
        else:
            self._drop("partial_limit", 1)

    def take_finished(self, now_ns: int, closing: bool) -> Iterator[Tree]:
        waiting, self._trees = self._trees, []
        for held in waiting:
            crowded = self._requests > MAX_UNFINISHED_SPANS
            if closing or crowded or now_ns - held.since_ns >= self._wait_ns(held.tree):
                self._requests -= len(held.tree.requests)
                yield self._with_spans(held.tree, keep=False)
            else:
                self._trees.append(held)

    def take_previews(self, now_ns: int) -> Iterator[Tree]:
        """Trees that still lack a span. They are shown now, and counted when finished."""
        due = [held for held in self._trees if not held.previewed and now_ns - held.since_ns > PREVIEW_NS]
        for held in due[:_PREVIEWS_PER_TICK]:
            held.previewed = True
            yield self._with_spans(held.tree, keep=True)

    def take_unclaimed(self, now_ns: int, closing: bool) -> Iterator[SentSpan]:
        """Yields the partial spans of requests for which the tap sent no tree. Each becomes a trace of its own."""
        alone: list[SentSpan] = []
        for key, (since_ns, spans) in list(self._spans.items()):
            partial = not spans[0].span.weight
            if closing or now_ns - since_ns > (_PARTIAL_WAIT_NS if partial else _TREE_WAIT_NS):
                del self._spans[key]
                alone += spans if partial else []
                if not partial and not closing:
                    self._drop("no_tree", len(spans))
        for place, nameless in list(self._nameless.items()):
            while nameless and (closing or now_ns - nameless[0][0] > _PARTIAL_WAIT_NS):
                alone.append(nameless.pop(0)[1])
                self._nameless_count -= 1
            if not nameless:
                del self._nameless[place]
        for seen in alone:
            span = seen.span
            calls = tuple(replace(call, expected_spans=0) for call in span.calls)
            yield SentSpan(replace(span, trace_id=span.id, call_id=None, calls=calls), seen.process)

    def _wait_ns(self, tree: TapTree) -> int:
        wait_ns = 0
        for served in tree.requests:
            execution = served.execution
            if waited(served):  # for a request whose own tree may end later
                wait_ns = max(wait_ns, _DOUBT_NS)
            if execution is None or not execution.has_mixin:
                continue
            if len(self._spans.get(served.id, (0, ()))[1]) < execution.mixin_spans:
                if served.error is None:
                    return _SPANS_WAIT_NS
                wait_ns = 3 * _DOUBT_NS
            elif not execution.mixin_spans:
                wait_ns = max(wait_ns, _DOUBT_NS)
        return wait_ns

    def _with_spans(self, tree: TapTree, keep: bool) -> Tree:
        spans = {}
        for served in tree.requests:
            named = self._spans.get(served.id) if keep else self._spans.pop(served.id, None)
            found = named[1] if named else self._nameless_of(served, keep)
            if found:
                spans[served.id] = list(found)
        return tree_from_tap(tree, spans, self._catalog.configs)

    def _nameless_of(self, served: ServedRequest, keep: bool) -> list[SentSpan]:
        """Finds a span whose mixin was not told the request's id.

        Its instance runs one batch at a time, so the span that began during this request belongs to it.
        """
        execution = served.execution
        nameless = execution and self._nameless.get((served.model, execution.instance, execution.batch_index))
        for index, (_, seen) in enumerate(nameless or ()):
            if served.start_ns <= seen.span.start_ns <= served.end_ns and seen.process.version == served.version:
                if nameless and not keep:
                    del nameless[index]
                    self._nameless_count -= 1
                return [seen]
        return []
