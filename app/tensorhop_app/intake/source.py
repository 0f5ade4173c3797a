"""One Triton server, live or recorded: counts each of its batches and snapshots once, and learns its models from them.

Time is always given, never read, so that a recording replays to the same result.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from tensorhop_app.analysis.patterns import Patterns
from tensorhop_app.history.finished import FinishedTrace
from tensorhop_app.history.source_record import RECENT_POLLS_S, SourceRecord
from tensorhop_app.intake.accounting import Accounting
from tensorhop_app.intake.blind_spots import BlindSpots
from tensorhop_app.intake.joining import Joining
from tensorhop_app.intake.revisions import Revisions, extract_digest
from tensorhop_app.intake.server_clock import ServerClock
from tensorhop_app.intake.statistics import Statistics, tally_statistics
from tensorhop_app.rules import stuck_request
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.loads import Load
from tensorhop_app.structs.tap import TapBatch
from tensorhop_app.structs.wire import Batch, Config, Counters, Process, Snapshot
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import bucket_of
from tensorhop_app.totals.spending import Spending
from tensorhop_app.totals.sums import ByVersion, by_version
from tensorhop_app.totals.tap_counters import tally_tap_counters
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.totals.usage import tally_usage
from tensorhop_app.witnesses.health import HealthWatch
from tensorhop_app.witnesses.processes import ProcessState
from tensorhop_app.witnesses.tap_state import TapState

MAX_PROCESSES = 5000
_MAX_MODELS = 5000
_MAX_TAPS, _MAX_SERVERS = 16, 1000
_TAP_GONE_NS = 15_000_000_000
_MAX_CITED = 20_000
_SECOND_NS = 1_000_000_000
_MIXIN_WAIT_NS = 10 * _SECOND_NS
# Longer than the time between two batches, and than that between two polls while requests come.
_OUTAGE_NS, _POLLS_OUTAGE_NS = 15 * _SECOND_NS, 3 * _SECOND_NS
_T = TypeVar("_T")


def _remember(known: dict[str, _T], cited: dict[str, _T]) -> None:
    """Every batch repeats what it cites, so what is still in use comes back."""
    if len(known) >= _MAX_CITED:
        known.clear()
    known.update(cited)


class SourceIntake:
    def __init__(
        self,
        record: SourceRecord,
        timeline: Timeline,
        patterns: Patterns,
        on_trace: Callable[[FinishedTrace], None],
        on_load: Callable[[Load], None],
    ) -> None:
        self.record = record
        self.catalog = record.catalog
        self._timeline = timeline
        self._statistics, self._polls = Statistics(), Cursor()
        self._revisions = Revisions(record.name, self.catalog, timeline, on_load)
        self._polled_ns: dict[tuple[str, str], tuple[int, bool]] = {}
        self._clock = ServerClock()
        self._health = HealthWatch()
        accounting = Accounting(record, timeline, self._revisions, self._health, patterns, on_trace)
        self._joining = Joining(record, timeline, self._clock, accounting)
        self.blind_spots = BlindSpots(record, timeline)
        self._taps: dict[str, TapState] = {}
        self._spending: dict[str, Spending] = {}  # by server, of which a recording can have several
        self._next_upkeep_ns = 0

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
        # A pattern knows a config by its identity, so a model's batches and instances share one.
        for known in state.process.config, self.catalog.configs.get(process.model):
            if known is not None and known == process.config:
                process.config = known
        state.heard_ns = now_ns
        self._heard(now_ns)
        self._learn(batch)
        if not state.cursor.admit(batch.sequence):
            return False
        self._clock.follow(batch.sent_ns, now_ns)
        at_ns = self._clock.local(batch.made_ns, now_ns)
        # One that is first heard as it unloads must not seem to follow what has replaced it.
        if not state.announced and (batch.sequence == 1 or not batch.last):
            state.announced, digest = True, process.config_digest or extract_digest(process.config)
            self._revisions.loaded(
                process.model, process.version, digest, process.code_digest, at_ns, batch.sequence == 1
            )
        increase = state.advance(batch)
        self.blind_spots.note_batch(batch, increase, at_ns)
        self._health.served(process.model, 0 if process.sampled_by_tap else increase.requests)
        with self._counting(state.cursor, batch.made_ns, at_ns, increase.requests > len(batch.spans)) as versions:
            self._count(process, increase, versions)
            if not process.sampled_by_tap and increase.requests:
                self._spending_of(process.server).note_requests(process.model, increase.requests)
            self._spending_of(process.server).add_usage(batch.usage, versions[""])
            self._count_usage(batch, versions)
        if batch.last and process.model in self.catalog.instrumented - self.record.loaded_models():
            self.catalog.unloaded_ns[process.model] = batch.made_ns
        else:
            self.catalog.unloaded_ns.pop(process.model, None)
        if batch.snapshot is not None:
            self.add_snapshot(batch.snapshot, process.server, now_ns)
        if batch.last and self.record.snapshot and self.record.snapshot.server and not self.record.loaded_models():
            self.record.snapshot = None  # Nobody is left to keep it up to date.
        for report in batch.server_reports:
            self.record.server_probe, self.record.server_lost_copies = report.probe, report.lost
        self._joining.add_batch(batch, now_ns)
        return True

    def add_tap_batch(self, batch: TapBatch, now_ns: int, stored_cursor: Callable[[str], Cursor | None]) -> bool:
        """False for a batch that has been counted already."""
        record, tap = self.record, batch.tap
        if tap.id not in self._taps:
            if len(self._taps) >= _MAX_TAPS:
                del self._taps[min(self._taps, key=lambda key: self._taps[key].heard_ns)]
            self._taps[tap.id] = TapState(tap, stored_cursor(tap.id) or Cursor(), first_heard_ns=now_ns)
        state = self._taps[tap.id]
        if record.tap is not None and not record.tap.gives_way_to(state, batch, now_ns):
            state.heard_ns = now_ns
            return state.cursor.admit(batch.sequence)
        record.tap = state
        self.blind_spots.note_tap_batch(batch, state, now_ns)
        state.heard_ns = now_ns
        self._heard(now_ns)
        self._learn_configs(batch.configs)
        if not state.cursor.admit(batch.sequence):
            return False
        if batch.sequence == state.cursor.highest:
            state.advance(batch)
        if tap.state.state == "on":
            record.server_probe, record.server_lost_copies = tap.probe, tap.lost_copies
            self._joining.ensembles.configs_read(None)
        self._clock.follow(batch.sent_ns, now_ns)
        revisions = self._revisions
        revisions.heard_its_start |= batch.sequence == 1
        for tree in batch.trees:
            self._joining.add_tree(tree, now_ns)
            for served in tree.requests:
                if served.version:
                    revisions.served(served.model, served.version, now_ns)
        for model, increase in batch.increases.models.items():
            self._health.served(model, increase.requests)
        unseen = sum(increase.requests for increase in batch.increases.models.values()) > sum(
            len(t.requests) for t in batch.trees
        )
        with self._counting(state.cursor, batch.made_ns, self._clock.local(batch.made_ns, now_ns), unseen) as versions:
            version_of = partial(revisions.only_version, now_ns=now_ns)
            tally_tap_counters(batch.increases, versions, version_of)
            self._spending_of(tap.server).add_tap_batch(batch, versions, version_of)
            for group in stuck_request.groups_of([state], lambda _: 0) if state.open else ():
                quiet_ns = group.median("cost_ns") or 0
                versions[""][keys.Quiet(group.model, bucket_of(quiet_ns), group.variant[0][0])].add(1, quiet_ns)
            self._count_usage(batch, versions)
        return True

    def _spending_of(self, server: str) -> Spending:
        if len(self._spending) >= _MAX_SERVERS:
            self._spending.clear()
        return self._spending.get(server) or self._spending.setdefault(server, Spending())

    def knows_tap(self, tap_id: str) -> bool:
        return tap_id in self._taps

    def add_snapshot(self, snapshot: Snapshot, server: str, now_ns: int) -> None:
        """From the server's own collector, or from `--triton`, which takes over once it has read the server."""
        record, is_own = self.record, bool(snapshot.server)
        is_good = snapshot.state != "down" and not snapshot.error
        is_watched = self._statistics.is_watched(server)
        self._heard(now_ns)
        if is_good or (is_own and not is_watched):
            self._learn_configs({model: statistics.config for model, statistics in snapshot.models.items()})
        if is_own:
            self._joining.ensembles.configs_read(None if snapshot.never_reloads or not is_good else snapshot.read_ns)
        if is_own and is_watched:
            return
        if is_own or is_good or not (record.snapshot and record.snapshot.server):
            record.snapshot = replace(snapshot, just_started=False)  # A recording begins with it.
        if is_good:
            self._count_polled(snapshot, server, now_ns)
        elif is_own:
            self._joining.ensembles.polled(None, now_ns)

    def _count_polled(self, snapshot: Snapshot, server: str, now_ns: int) -> None:
        record, catalog, tap = self.record, self.catalog, self.record.tap
        before, now, counted = self._statistics.advance(snapshot, server)
        self._note_polled(snapshot, before, now, now_ns)
        # A tap counts the same requests, also those of a time in which it could not reach us.
        tapped = tap is not None and tap.tap.state.state == "on" and now_ns - tap.heard_ns < _TAP_GONE_NS
        if before is None or not counted or tapped or self._tap_samples_for_mixins():
            return
        outage_ns = _POLLS_OUTAGE_NS if record.recent_polls and record.recent_polls[-1][1] else _OUTAGE_NS
        with self._counting(self._polls, now_ns, now_ns, bool(snapshot.server), outage_ns) as versions:
            increases = tally_statistics(before, now, versions)
        recent = (poll for poll in record.recent_polls if now_ns - poll[0] < RECENT_POLLS_S * _SECOND_NS)
        record.recent_polls = (*recent, (now_ns, increases))
        self._joining.ensembles.polled(increases, now_ns)
        # A caller's trace accounts for an ensemble that it calls.
        called = {callee for state in record.processes.values() for callee in state.cursor.counters.calls}
        for ensemble, requests in catalog.without_nested(increases).items():
            unseen = all(step.model not in catalog.instrumented for step in catalog.ensembles[ensemble])
            if requests > 0 and unseen and ensemble not in called:
                self._joining.assume(ensemble, requests, now_ns)

    def tick(self, now_ns: int, closing: bool = False) -> None:
        self._joining.tick(now_ns, closing)
        if closing:
            self.blind_spots.close(now_ns)
        if closing or now_ns >= self._next_upkeep_ns:
            self._next_upkeep_ns = now_ns + _SECOND_NS
            self._joining.give_up(now_ns, closing)
            self._revisions.flush(closing)
            self._timeline.coarsen(now_ns)

    def _tap_samples_for_mixins(self) -> bool:
        states = self.record.processes.values()
        return any(state.process.sampled_by_tap and state.state(self.record.last_ns) == "reporting" for state in states)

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
    def _counting(
        self, cursor: Cursor, made_ns: int, at_ns: int, has_unseen: bool, outage_ns: int = _OUTAGE_NS
    ) -> Iterator[ByVersion]:
        """Where a batch's counts go. One that has those of a whole outage does not say when in it they fell."""
        gap_ns, cursor.made_ns = cursor.made_ns and made_ns - cursor.made_ns, max(cursor.made_ns, made_ns)
        if gap_ns < outage_ns or not has_unseen:
            yield self._timeline.at(at_ns)
        else:
            yield (versions := by_version())
            self._timeline.spread(versions, max(0, at_ns - gap_ns), at_ns)

    def _count(self, process: Process, increase: Counters, versions: ByVersion) -> None:
        model, sums = process.model, versions[process.version]
        if increase.requests or increase.errors:
            sums[keys.Requests(model, process.sampled_by_tap)].add(increase.requests, increase.errors)
        if increase.cancelled and not process.sampled_by_tap:
            sums[keys.Cancelled(model)].add(increase.cancelled, 0)
        if increase.faults:
            sums[keys.Faults(model)].add(increase.faults, 0)
        for callee, calls in increase.calls.items():
            sums[keys.Calls(model, callee, process.sampled_by_tap)].add(calls, 0)
        for reason, spans in increase.dropped.items():
            versions[""][keys.Dropped(reason)].add(spans, 0)
        for direction, copies in increase.unattributed_copies.items():
            versions[""][keys.Unattributed(direction)].add(copies, increase.unattributed_bytes.get(direction, 0))

    def _count_usage(self, batch: Batch | TapBatch, versions: ByVersion) -> None:
        if batch.usage is not None:
            self.record.usage = batch.usage
            tally_usage(batch.usage, versions[""])
        if batch.health is not None:
            self._health.read(batch.health, batch.made_ns)
            self.record.health_reading, self.record.health = batch.health, self._health.now()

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
