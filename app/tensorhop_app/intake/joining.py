"""Joins what one server's witnesses send into trees, and decides when each has waited long enough."""

import logging
from collections import deque

from msgspec import Struct

from tensorhop_app.analysis.builder import build_trace
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.analysis.tree import Tree
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.intake.accounting import Accounting
from tensorhop_app.intake.server_clock import ServerClock
from tensorhop_app.structs.tap import TapTree
from tensorhop_app.structs.wire import Batch, SentSpan
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.witnesses.assembler import PREVIEW_NS, Assembler
from tensorhop_app.witnesses.ensembles import EnsembleJoiner, Request
from tensorhop_app.witnesses.executions import Executions
from tensorhop_app.witnesses.failed_calls import FailedCallJoiner
from tensorhop_app.witnesses.from_mixins import placeholder_tree, tree_from_mixins
from tensorhop_app.witnesses.server_copies import ServerCopies
from tensorhop_app.witnesses.trees import TreeJoiner

_MAX_WAITING = 20_000
_COPIES_WAIT_NS = 7_000_000_000
_PREVIEWS_PER_TICK = 20


class _Waiting(Struct):
    """For tritonserver's copies."""

    trace: Trace
    until_ns: int  # on the server's clock
    since_ns: int
    shown: bool = False


class Joining:
    def __init__(self, record: SourceRecord, timeline: Timeline, clock: ServerClock, accounting: Accounting) -> None:
        self._catalog, self._timeline, self._clock, self._accounting = record.catalog, timeline, clock, accounting
        # Nothing here refers back to `self`: in a cycle, a forgotten server would wait for a full collection.
        self._assembler = Assembler(lambda reason: timeline.add(record.last_ns, keys.Dropped(reason), 1))
        self._trees = TreeJoiner(
            record.catalog, lambda reason, spans: timeline.add(record.last_ns, keys.Dropped(reason), spans)
        )
        self._failed_calls = FailedCallJoiner(record.catalog)
        self.ensembles = EnsembleJoiner(record.catalog)
        self._server_copies, self._executions = ServerCopies(), Executions()
        self._waiting: deque[_Waiting] = deque()
        self._logged_a_fault = False

    def add_batch(self, batch: Batch, now_ns: int) -> None:
        process = batch.process
        for report in batch.server_reports:
            self._server_copies.add(report, now_ns)
        if not process.sampled_by_tap:
            self._server_copies.saw(batch.spans)
        for span in batch.spans:
            if process.sampled_by_tap:
                self._trees.add_span(SentSpan(span, process), now_ns)
            else:
                self._assembler.add(SentSpan(span, process), now_ns)

    def add_tree(self, tree: TapTree, now_ns: int) -> None:
        self._executions.add(tree)
        self._trees.add_tree(tree, now_ns)

    def assume(self, ensemble: str, requests: int, now_ns: int) -> None:
        """For the requests of an ensemble that no witness sees."""
        self._finish(placeholder_tree(ensemble, requests, now_ns - self._clock.offset_ns, self._catalog), now_ns)

    def tick(self, now_ns: int, closing: bool) -> None:
        for tree in self._trees.take_finished(now_ns, closing):
            self._executions.name_those_ahead(tree)
            self._finish(tree, now_ns)
        for tree in self._trees.take_previews(now_ns):
            self._preview(tree, now_ns)
        requests = deque(
            Request(pending.id, list(pending.spans.values()))
            for pending in self._failed_calls.take_finished(
                self._assembler.take_finished(now_ns, closing), now_ns, closing
            )
            if not self.ensembles.hold(pending, now_ns)
        )
        requests += self.ensembles.take_finished(now_ns, closing)
        # Each is freed as soon as it is done, while its memory is still in the processor's cache.
        while requests:
            request = requests.popleft()
            tree = tree_from_mixins(request.id, request.spans, self._catalog, request.ensemble, request.join)
            self._finish(tree, now_ns, may_wait=not closing)
        previews = [
            tree_from_mixins(pending.id, list(pending.spans.values()), self._catalog)
            for pending in self._assembler.take_previews(now_ns, _PREVIEWS_PER_TICK)
        ]
        for _ in range(len(self._waiting)):
            waiting = self._waiting.popleft()
            waited_ns = now_ns - waiting.since_ns
            overdue = closing or waited_ns > _COPIES_WAIT_NS or len(self._waiting) >= _MAX_WAITING
            if overdue or not self._server_copies.still_expected(waiting.until_ns, now_ns):
                self._count(waiting.trace, now_ns)
                continue
            if not waiting.shown and waited_ns > PREVIEW_NS and len(previews) < _PREVIEWS_PER_TICK:
                previews.append(waiting.trace.tree)
                waiting.shown = True
            self._waiting.append(waiting)
        for tree in previews:
            self._preview(tree, now_ns)

    def give_up(self, now_ns: int, closing: bool) -> None:
        """On the spans that no tree, and the copies that no request, has claimed in time."""
        for sent in self._trees.take_unclaimed(now_ns, closing):
            self._finish(tree_from_mixins(sent.span.id, [sent], self._catalog), now_ns)
        for copy in self._server_copies.expire(closing):
            at_ns = self._clock.local(copy.start_ns, now_ns)
            self._timeline.add(at_ns, keys.Unattributed(copy.direction), 1, copy.bytes)

    def _finish(self, tree: Tree, now_ns: int, may_wait: bool = False) -> None:
        try:
            trace = build_trace(tree)
        except Exception:
            self._count_fault(len(tree.branches), now_ns)
            return
        if may_wait and trace.gpu:
            until_ns = max(trace.end_ns, trace.nodes[0].span.released_ns)
            if self._server_copies.still_expected(until_ns, now_ns):
                self._waiting.append(_Waiting(trace, until_ns, now_ns))
                return
        self._count(trace, now_ns)

    def _count(self, trace: Trace, now_ns: int) -> None:
        try:
            if trace.nodes[0].served is None:  # A tap ties tritonserver's copies to their requests itself.
                self._server_copies.attribute(trace)
            self._accounting.add(trace, self._clock.local(trace.end_ns, now_ns))
        except Exception:
            self._count_fault(len(trace.observed), now_ns)

    def _preview(self, tree: Tree, now_ns: int) -> None:
        try:
            self._accounting.preview(build_trace(tree), self._clock.local(tree.end_ns, now_ns))
        except Exception:
            self._count_fault(0, now_ns)

    def _count_fault(self, spans: int, now_ns: int) -> None:
        """One strange trace must not take those behind it along."""
        self._timeline.add(now_ns, keys.Dropped("analysis_fault"), spans)
        if not self._logged_a_fault:
            self._logged_a_fault = True
            logging.getLogger(__name__).exception("A trace could not be analysed; such spans count as dropped.")
