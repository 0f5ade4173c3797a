"""One Triton server, live or recorded: takes its batches and snapshots through assembly and analysis to totals.

Time is always given, never read, so that a recording replays to the same result.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.served import Enriched, build_served_trace
from tensorhop_app.analysis.trace import Observed, Trace
from tensorhop_app.analysis.tree import assumed_trace, build_trace
from tensorhop_app.history.finished import Finished
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.ingest.assembler import PREVIEW_NS, Assembler
from tensorhop_app.ingest.ensembles import EnsembleJoiner, Request
from tensorhop_app.ingest.executions import Executions
from tensorhop_app.ingest.outliers import Outliers
from tensorhop_app.ingest.processes import ProcessState
from tensorhop_app.ingest.server_copies import ServerCopies
from tensorhop_app.ingest.tap_state import TapState
from tensorhop_app.ingest.trees import TreeJoiner
from tensorhop_app.model.cursor import Cursor
from tensorhop_app.model.loads import Load
from tensorhop_app.model.tap import TapBatch
from tensorhop_app.model.wire import Batch, Config, Counters, Process, Snapshot
from tensorhop_app.pipeline.occurrences import Variants, tally_occurrences
from tensorhop_app.pipeline.revisions import Revisions, extract_digest
from tensorhop_app.pipeline.statistics import Statistics, tally_statistics
from tensorhop_app.totals import keys
from tensorhop_app.totals.outlines import OutlineTally
from tensorhop_app.totals.paths import PathTally
from tensorhop_app.totals.rises import tally_rises
from tensorhop_app.totals.tally import tally
from tensorhop_app.totals.timeline import ByVersion, Timeline, by_version

MAX_PROCESSES = 5000
_MAX_MODELS = 5000
_MAX_TAPS = 16
_TAP_GONE_NS = 15_000_000_000
_MAX_CITED = 20_000
_MAX_WAITING = 20_000
_COPIES_WAIT_NS = 7_000_000_000
_PREVIEWS_PER_TICK = 20
_SECOND_NS = 1_000_000_000
_MIXIN_WAIT_NS = 10 * _SECOND_NS
_OUTAGE_NS = 60 * _SECOND_NS
_DRIFT_NS = 20_000
_T = TypeVar("_T")


def _remember(known: dict[str, _T], cited: dict[str, _T]) -> None:
    """Every batch repeats what it cites, so what is still in use comes back."""
    if len(known) >= _MAX_CITED:
        known.clear()
    known.update(cited)


class SourcePipeline:
    def __init__(
        self,
        record: SourceRecord,
        timeline: Timeline,
        on_trace: Callable[[Finished], None],
        on_load: Callable[[Load], None],
    ) -> None:
        self.record = record
        self.catalog = record.catalog
        self._timeline = timeline
        self._server_copies = ServerCopies()
        self._on_trace = on_trace
        self._statistics = Statistics()
        self._revisions = Revisions(record.name, self.catalog, timeline, on_load)
        self._polled_ns: dict[tuple[str, str], tuple[int, bool]] = {}
        # Nothing here refers back to `self`: in a cycle, a forgotten server would wait for a full collection.
        self._assembler = Assembler(lambda reason: timeline.add(record.last_ns, keys.Dropped(reason), 1))
        self._ensembles = EnsembleJoiner(self.catalog)
        self._trees = TreeJoiner(lambda reason, spans: timeline.add(record.last_ns, keys.Dropped(reason), spans))
        self._executions, self._outliers = Executions(), Outliers()
        self._paths, self._outlines, self._variants = PathTally(), OutlineTally(self.catalog), Variants()
        self._taps: dict[str, TapState] = {}
        self._waiting: deque[tuple[Trace, Request | None, int]] = deque()
        self._clock_offset_ns = 0
        self._next_upkeep_ns = 0
        self._logged_a_fault = False

    def add_batch(self, batch: Batch, now_ns: int, stored_cursor: Callable[[str], Cursor | None]) -> bool:
        """False for a batch that has been counted already."""
        process, processes = batch.process, self.record.processes
        state = processes.get(process.id)
        if state is None:
            if len(processes) >= MAX_PROCESSES:
                del processes[min(processes, key=lambda key: processes[key].heard_ns)]
            state = processes[process.id] = ProcessState(process, stored_cursor(process.id) or Cursor())
            if not state.cursor.highest and batch.sequence > 1:
                state.join(batch)
        state.heard_ns = now_ns
        self._heard(now_ns)
        self._learn(batch)
        if not state.cursor.admit(batch.sequence):
            return False
        self._follow_clock(now_ns - batch.sent_ns)
        at_ns = self._local(batch.made_ns, now_ns)
        # One that is first heard as it unloads must not seem to follow what has replaced it.
        if not state.announced and (batch.sequence == 1 or not batch.last):
            state.announced, digest = True, process.config_digest or extract_digest(process.config)
            self._revisions.loaded(
                process.model, process.version, digest, process.code_digest, at_ns, batch.sequence == 1
            )
        rise = state.advance(batch)
        with self._counting(state.cursor, batch.made_ns, at_ns, rise.requests > len(batch.spans)) as versions:
            self._count(process, rise, versions)
        if batch.last and process.model in self.catalog.instrumented - self.record.loaded_models():
            self.catalog.unloaded_ns[process.model] = batch.made_ns
        else:
            self.catalog.unloaded_ns.pop(process.model, None)
        for report in batch.server_reports:
            self._server_copies.add(report, now_ns)
            self.record.server_probe, self.record.server_lost_copies = report.probe, report.lost
        for span in batch.spans:
            if process.led:
                self._trees.add_span(Observed(span, process), now_ns)
            else:
                self._server_copies.saw(span)
                self._assembler.add(Observed(span, process), now_ns)
        return True

    def add_tap_batch(self, batch: TapBatch, now_ns: int, stored_cursor: Callable[[str], Cursor | None]) -> bool:
        """False for a batch that has been counted already."""
        record, tap = self.record, batch.tap
        if tap.id not in self._taps:
            if len(self._taps) >= _MAX_TAPS:
                del self._taps[min(self._taps, key=lambda key: self._taps[key].heard_ns)]
            self._taps[tap.id] = TapState(tap, stored_cursor(tap.id) or Cursor())
        state = record.tap = self._taps[tap.id]
        state.heard_ns = now_ns
        self._heard(now_ns)
        self._learn_configs(batch.configs)
        if not state.cursor.admit(batch.sequence):
            return False
        if batch.sequence == state.cursor.highest:
            state.advance(batch)
        if tap.state.state == "on":
            record.server_probe, record.server_lost_copies = tap.probe, tap.lost_copies
        self._follow_clock(now_ns - batch.sent_ns)
        revisions = self._revisions
        revisions.heard_its_start |= batch.sequence == 1
        for tree in batch.trees:
            self._executions.add(tree)
            self._trees.add_tree(tree, now_ns)
            for served in tree.requests:
                if served.version:
                    revisions.served(served.model, served.version, now_ns)
        unseen = sum(risen.requests for risen in batch.rises.models.values()) > sum(
            len(t.requests) for t in batch.trees
        )
        with self._counting(state.cursor, batch.made_ns, self._local(batch.made_ns, now_ns), unseen) as versions:
            tally_rises(batch.rises, versions, lambda model: revisions.only_version(model, now_ns))
        return True

    def knows_tap(self, tap_id: str) -> bool:
        return tap_id in self._taps

    def add_snapshot(self, snapshot: Snapshot, now_ns: int) -> None:
        self.record.snapshot = snapshot
        self._heard(now_ns)
        if snapshot.state == "down" or snapshot.error:
            return
        catalog, tap = self.catalog, self.record.tap
        self._learn_configs({model: statistics.config for model, statistics in snapshot.models.items()})
        before, now = self._statistics.advance(snapshot)
        self._note_polled(snapshot, before, now, now_ns)
        # A tap counts the same requests, also those of a time in which it could not reach us.
        tapped = tap is not None and tap.tap.state.state == "on" and now_ns - tap.heard_ns < _TAP_GONE_NS
        if before is None or tapped or self._has_led_models():
            return
        rises = tally_statistics(before, now, self._timeline.at(now_ns))
        self._ensembles.polled(rises)
        # A caller's trace accounts for an ensemble that it calls.
        called = {callee for state in self.record.processes.values() for callee in state.cursor.counters.calls}
        for ensemble, steps in catalog.ensembles.items():
            unseen = ensemble not in called and all(step.model not in catalog.instrumented for step in steps)
            if rises.get(ensemble) and unseen:
                self._finish(assumed_trace(ensemble, rises[ensemble], now_ns - self._clock_offset_ns, catalog), now_ns)

    def tick(self, now_ns: int, closing: bool = False) -> None:
        self._finish_trees(now_ns, closing)
        requests = [
            Request(pending.id, list(pending.spans.values()))
            for pending in self._assembler.take_finished(now_ns, closing)
            if not self._ensembles.hold(pending, now_ns)
        ]
        for request in requests + self._ensembles.take_finished(now_ns, closing):
            trace = self._build(request)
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
        if closing or now_ns >= self._next_upkeep_ns:
            self._next_upkeep_ns = now_ns + _SECOND_NS
            for copy in self._server_copies.expire(closing):
                self._timeline.add(self._local(copy.start_ns, now_ns), keys.Unattributed(copy.direction), 1, copy.bytes)
            self._revisions.flush(closing)
            self._timeline.coarsen(now_ns)

    def _finish_trees(self, now_ns: int, closing: bool) -> None:
        for enriched in self._trees.take_finished(now_ns, closing):
            with self._containing_faults(len(enriched.tree.requests), now_ns):
                self._analyse(build_served_trace(enriched, self.catalog), now_ns, enriched)
        for enriched in self._trees.take_previews(now_ns):
            with self._containing_faults(0, now_ns):
                self._preview(build_served_trace(enriched, self.catalog), now_ns, enriched)
        for seen in self._trees.take_unclaimed(now_ns, closing) if closing or now_ns >= self._next_upkeep_ns else ():
            self._finish(build_trace(seen.span.id, [seen], self.catalog), now_ns)

    def _preview(self, trace: Trace, now_ns: int, enriched: Enriched | None = None) -> None:
        trace = follow_data(trace, self.catalog)
        self._on_trace(Finished(self.record, trace, self._local(trace.end_ns, now_ns), [], True, enriched))

    def _has_led_models(self) -> bool:
        states = self.record.processes.values()
        return any(state.process.led and state.state(self.record.last_ns) == "reporting" for state in states)

    def _build(self, request: Request) -> Trace:
        return build_trace(request.id, request.spans, self.catalog, request.ensemble, request.join)

    def _awaits_copies(self, trace: Trace, now_ns: int) -> bool:
        return self._server_copies.still_expected(max(trace.end_ns, trace.nodes[0].span.released_ns), now_ns)

    def _finish(self, trace: Trace, now_ns: int) -> None:
        with self._containing_faults(len(trace.observed), now_ns):
            self._analyse(trace, now_ns)

    @contextlib.contextmanager
    def _containing_faults(self, spans: int, now_ns: int) -> Iterator[None]:
        """One strange trace must not take those behind it along."""
        try:
            yield
        except Exception:
            self._timeline.add(now_ns, keys.Dropped("analysis_fault"), spans)
            if not self._logged_a_fault:
                self._logged_a_fault = True
                logging.getLogger(__name__).exception("A trace could not be analysed; such spans count as dropped.")

    def _analyse(self, trace: Trace, now_ns: int, enriched: Enriched | None = None) -> None:
        by_server = None
        if trace.gpu:
            by_server = None if trace.nodes[0].served else self._server_copies.attribute(trace)
            trace = follow_data(trace, self.catalog, by_server)
        trace.outliers, trace.ahead = self._outliers.among(trace), self._executions.ahead_of(trace)
        received_ns = self._local(trace.end_ns, now_ns)
        sums = self._timeline.at(received_ns)
        tally(trace, sums)
        self._paths.add(trace, sums, received_ns)
        self._outlines.add(trace, sums[trace.nodes[0].version], received_ns)
        findings = tally_occurrences(trace, sums, self._variants)
        self._revisions.tally(trace, received_ns)
        self._on_trace(Finished(self.record, trace, received_ns, findings, False, enriched, by_server))

    def _follow_clock(self, offset_ns: int) -> None:
        """The server's clock may be anywhere. The quickest batches tell its offset best, until it is set anew."""
        stepped = offset_ns - self._clock_offset_ns > _SECOND_NS
        self._clock_offset_ns = offset_ns if stepped else min(offset_ns, self._clock_offset_ns + _DRIFT_NS)

    def _local(self, server_ns: int, now_ns: int) -> int:
        return max(0, min(server_ns + self._clock_offset_ns, now_ns))

    def _heard(self, now_ns: int) -> None:
        self.record.first_ns = self.record.first_ns or now_ns
        self.record.last_ns = now_ns

    def _learn_configs(self, configs: dict[str, Config]) -> None:
        """A model that reports knows its own best."""
        known = self.catalog.configs
        changed = {model: config for model, config in configs.items() if known.get(model) != config}
        for model in changed.keys() - self.record.loaded_models() if changed else ():
            if model in known or len(known) < _MAX_MODELS:
                known[model] = changed[model]
                self._revisions.reconfigured(model)
        if changed:
            self.catalog.index_ensembles()

    def _learn(self, batch: Batch) -> None:
        process, catalog = batch.process, self.catalog
        self.record.gpu = process.gpu or self.record.gpu
        if process.model in catalog.configs or len(catalog.configs) < _MAX_MODELS:
            catalog.configs[process.model] = process.config
            catalog.instrumented.add(process.model)
        _remember(catalog.code, batch.code)
        _remember(catalog.code, {step.line: step.code for way in batch.ways.values() for step in way.path if step.code})
        _remember(catalog.ways, batch.ways)
        _remember(catalog.rewrites, batch.rewrites)

    @contextlib.contextmanager
    def _counting(self, cursor: Cursor, made_ns: int, at_ns: int, has_unseen: bool) -> Iterator[ByVersion]:
        """Where a batch's counts go. The first after an outage has those of all of it, and few are current."""
        gap_ns, cursor.made_ns = cursor.made_ns and made_ns - cursor.made_ns, max(cursor.made_ns, made_ns)
        if gap_ns < _OUTAGE_NS or not has_unseen:
            yield self._timeline.at(at_ns)
        else:
            yield (versions := by_version())
            self._timeline.spread(versions, max(0, at_ns - gap_ns), at_ns)

    def _count(self, process: Process, rise: Counters, versions: ByVersion) -> None:
        model, sums = process.model, versions[process.version]
        if rise.requests or rise.errors:
            sums[keys.Requests(model, process.led)].add(rise.requests, rise.errors)
        if rise.faults:
            sums[keys.Faults(model)].add(rise.faults, 0)
        for callee, calls in rise.calls.items():
            sums[keys.Calls(model, callee, process.led)].add(calls, 0)
        for reason, spans in rise.dropped.items():
            versions[""][keys.Dropped(reason)].add(spans, 0)
        for direction, copies in rise.unattributed_copies.items():
            versions[""][keys.Unattributed(direction)].add(copies, rise.unattributed_bytes.get(direction, 0))

    def _note_polled(
        self,
        snapshot: Snapshot,
        before: Collection[tuple[str, str]] | None,
        now: Collection[tuple[str, str]],
        now_ns: int,
    ) -> None:
        """A Python model gets time to report for itself."""
        waiting, self._polled_ns = self._polled_ns, {}
        for model, version in now:
            polled = snapshot.models[model]
            if model not in self.catalog.instrumented and polled.config_digest:
                appeared = before is not None and (model, version) not in before
                since_ns, appeared = waiting.get((model, version), (now_ns, appeared))
                if polled.config.is_python and now_ns - since_ns < _MIXIN_WAIT_NS:
                    self._polled_ns[model, version] = (since_ns, appeared)
                else:
                    self._polled_ns[model, version] = (since_ns, False)
                    self._revisions.polled(
                        model, version, polled.config_digest, since_ns if appeared else now_ns, appeared
                    )
