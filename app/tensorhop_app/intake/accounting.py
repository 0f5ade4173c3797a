"""Analyses one server's whole traces, adds them to its totals and hands them on."""

from collections.abc import Callable

from tensorhop_app.analysis.failures import dead_instance
from tensorhop_app.analysis.flows import follow_data
from tensorhop_app.analysis.patterns import Patterns
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.history.finished import FinishedTrace
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.intake.occurrences import Variants, tally_occurrences
from tensorhop_app.intake.revisions import Revisions
from tensorhop_app.totals.health import tally_padding
from tensorhop_app.totals.lines import tally_lines
from tensorhop_app.totals.outlines import OutlineTally
from tensorhop_app.totals.paths import PathTally
from tensorhop_app.totals.tally import tally
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.witnesses.health import FirstFailure, HealthWatch
from tensorhop_app.witnesses.outliers import Outliers


class Accounting:
    def __init__(
        self,
        record: SourceRecord,
        timeline: Timeline,
        revisions: Revisions,
        health: HealthWatch,
        patterns: Patterns,
        on_trace: Callable[[FinishedTrace], None],
    ) -> None:
        self._record, self._timeline, self._revisions = record, timeline, revisions
        self._health, self._patterns, self._on_trace = health, patterns, on_trace
        self._outliers, self._variants = Outliers(), Variants()
        self._paths, self._outlines = PathTally(), OutlineTally(record.catalog, timeline)

    def add(self, trace: Trace, received_ns: int) -> None:
        trace = self._patterns.follow(trace, self._record.catalog)
        work_times = trace.work_times()
        trace.outliers = self._outliers.among(trace, work_times)
        tally(trace, self._timeline, received_ns)
        versions = self._timeline.at(received_ns)
        self._paths.add(trace, versions, received_ns)
        findings = tally_occurrences(trace, versions, self._variants)
        self._outlines.add(trace, findings, received_ns)
        if any(found.rule == "crashed" for found in findings):
            self._note_first_failures(trace)
        tally_padding(trace, versions)
        tally_lines(trace, versions, findings)
        self._revisions.tally(trace, work_times, received_ns)
        self._on_trace(FinishedTrace(self._record, trace, received_ns, findings, False))

    def _note_first_failures(self, trace: Trace) -> None:
        for node in trace.observed:
            served = node.served
            if served and served.execution and dead_instance(served.error or "") == served.execution.instance:
                failure = FirstFailure(served.start_ns, trace.id, trace.nodes[0].span.request_id)
                self._health.failed(node.model, served.execution.instance, failure)
        self._record.health = self._health.now()

    def preview(self, trace: Trace, received_ns: int) -> None:
        """Shows a trace that still waits for more, without counting it."""
        trace = follow_data(trace, self._record.catalog)
        self._on_trace(FinishedTrace(self._record, trace, received_ns, [], True))
