"""Joins what one server's witnesses send into traces, and decides when each has waited long enough."""

import logging
from collections import deque

from tensorhop_app.analysis.served import Enriched, build_served_trace
from tensorhop_app.analysis.trace import Observed, Trace
from tensorhop_app.analysis.tree import assumed_trace, build_trace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.ingest.assembler import PREVIEW_NS, Assembler
from tensorhop_app.ingest.ensembles import EnsembleJoiner, Request
from tensorhop_app.ingest.executions import Executions
from tensorhop_app.ingest.server_copies import ServerCopies
from tensorhop_app.ingest.trees import TreeJoiner
from tensorhop_app.model.tap import Tree
from tensorhop_app.model.wire import Batch
from tensorhop_app.pipeline.accounting import Accounting
from tensorhop_app.pipeline.server_clock import ServerClock
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Timeline

_MAX_WAITING = 20_000
_COPIES_WAIT_NS = 7_000_000_000
_PREVIEWS_PER_TICK = 20


class Joining:
    def __init__(self, record: SourceRecord, timeline: Timeline, clock: ServerClock, accounting: Accounting) -> None:
        self._catalog, self._timeline, self._clock, self._accounting = record.catalog, timeline, clock, accounting
        # Nothing here refers back to `self`: in a cycle, a forgotten server would wait for a full collection.
        self._assembler = Assembler(lambda reason: timeline.add(record.last_ns, keys.Dropped(reason), 1))
        self._trees = TreeJoiner(lambda reason, spans: timeline.add(record.last_ns, keys.Dropped(reason), spans))
        self._ensembles = EnsembleJoiner(record.catalog)
        self._server_copies, self._executions = ServerCopies(), Executions()
        self._waiting: deque[tuple[Trace, Request | None, int]] = deque()  # for tritonserver's copies
        self._logged_a_fault = False

    def add_batch(self, batch: Batch, now_ns: int) -> None:
        process = batch.process
        for report in batch.server_reports:
            self._server_copies.add(report, now_ns)
        if not process.led:
            self._server_copies.saw(batch.spans)
        add = self._trees.add_span if process.led else self._assembler.add
        for span in batch.spans:
            add(Observed(span, process), now_ns)

    def add_tree(self, tree: Tree, now_ns: int) -> None:
        self._executions.add(tree)
        self._trees.add_tree(tree, now_ns)

    def polled(self, rises: dict[str, int]) -> None:
        self._ensembles.polled(rises)

    def assume(self, ensemble: str, requests: int, now_ns: int) -> None:
        """For the requests of an ensemble that no witness sees."""
        self._finish(assumed_trace(ensemble, requests, now_ns - self._clock.offset_ns, self._catalog), now_ns)

    def tick(self, now_ns: int, closing: bool) -> None:
        self._finish_trees(now_ns, closing)
        requests = deque(
            Request(pending.id, list(pending.spans.values()))
            for pending in self._assembler.take_finished(now_ns, closing)
            if not self._ensembles.hold(pending, now_ns)
        )
        requests += self._ensembles.take_finished(now_ns, closing)
        # Each is freed as soon as it is done, while its memory is still in the processor's cache.
        while requests:
            trace = self._build(request := requests.popleft())
            if trace.gpu and self._awaits_copies(trace, now_ns) and not closing:
                self._waiting.append((trace, request, now_ns))
            else:
                self._finish(trace, now_ns)
        previews = [
            Request(pending.id, list(pending.spans.values()))
            for pending in self._assembler.take_previews(now_ns, _PREVIEWS_PER_TICK)
        ]
        for _ in range(len(self._waiting)):
            trace, unshown, since_ns = self._waiting.popleft()
            overdue = closing or now_ns - since_ns > _COPIES_WAIT_NS or len(self._waiting) >= _MAX_WAITING
            if overdue or not self._awaits_copies(trace, now_ns):
                self._finish(trace, now_ns)
                continue
            if unshown and now_ns - since_ns > PREVIEW_NS and len(previews) < _PREVIEWS_PER_TICK:
                previews.append(unshown)
                unshown = None
            self._waiting.append((trace, unshown, since_ns))
        for request in previews:
            self._preview(self._build(request), now_ns)

    def give_up(self, now_ns: int, closing: bool) -> None:
        """On the spans that no tree, and the copies that no request, has claimed in time."""
        for seen in self._trees.take_unclaimed(now_ns, closing):
            self._finish(build_trace(seen.span.id, [seen], self._catalog), now_ns)
        for copy in self._server_copies.expire(closing):
            at_ns = self._clock.local(copy.start_ns, now_ns)
            self._timeline.add(at_ns, keys.Unattributed(copy.direction), 1, copy.bytes)

    def _finish_trees(self, now_ns: int, closing: bool) -> None:
        for enriched in self._trees.take_finished(now_ns, closing):
            try:
                trace = build_served_trace(enriched, self._catalog)
                trace.ahead = self._executions.ahead_of(trace)
                self._accounting.add(trace, self._clock.local(trace.end_ns, now_ns), enriched, {})
            except Exception:
                self._count_fault(len(enriched.tree.requests), now_ns)
        for enriched in self._trees.take_previews(now_ns):
            try:
                self._preview(build_served_trace(enriched, self._catalog), now_ns, enriched)
            except Exception:
                self._count_fault(0, now_ns)

    def _preview(self, trace: Trace, now_ns: int, enriched: Enriched | None = None) -> None:
        self._accounting.preview(trace, self._clock.local(trace.end_ns, now_ns), enriched)

    def _build(self, request: Request) -> Trace:
        return build_trace(request.id, request.spans, self._catalog, request.ensemble, request.join)

    def _awaits_copies(self, trace: Trace, now_ns: int) -> bool:
        return self._server_copies.still_expected(max(trace.end_ns, trace.nodes[0].span.released_ns), now_ns)

    def _finish(self, trace: Trace, now_ns: int) -> None:
        try:
            by_server = self._server_copies.attribute(trace) if trace.gpu else {}
            self._accounting.add(trace, self._clock.local(trace.end_ns, now_ns), None, by_server)
        except Exception:
            self._count_fault(len(trace.observed), now_ns)

    def _count_fault(self, spans: int, now_ns: int) -> None:
        """One strange trace must not take those behind it along."""
        self._timeline.add(now_ns, keys.Dropped("analysis_fault"), spans)
        if not self._logged_a_fault:
            self._logged_a_fault = True
            logging.getLogger(__name__).exception("A trace could not be analysed; such spans count as dropped.")
