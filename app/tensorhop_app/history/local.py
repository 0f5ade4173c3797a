"""The history as one service has it: what is in its store, what is on the way there, and its recordings."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import msgspec

from tensorhop_app.history.archive import Archive, Sighting, SourceRow
from tensorhop_app.history.backlog import Backlog, Tracked
from tensorhop_app.history.finished import FinishedTrace
from tensorhop_app.history.keeper import Keeper
from tensorhop_app.history.kept_trace import KeptTrace
from tensorhop_app.history.protocol import MAX_LOADS_READ, Between, Origin
from tensorhop_app.history.sightings import Sightings, combined
from tensorhop_app.history.source_record import GONE_AFTER_NS, SourceRecord, as_one
from tensorhop_app.history.stored_sources import SourceReader
from tensorhop_app.structs import api
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.loads import Load
from tensorhop_app.structs.queries import TraceFilter, Unavailable
from tensorhop_app.totals.gathering import Choice, gather
from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.key_text import key_hash
from tensorhop_app.totals.keys import Occurrences
from tensorhop_app.totals.tiers import Horizons
from tensorhop_app.totals.timeline import Timeline
from tensorhop_app.totals.totals import Part, Totals
from tensorhop_app.witnesses.processes import SILENT_AFTER_NS

# Another service's clock may be this far ahead of ours without being wrong.
_CLOCKS_DIFFER_NS = 3600 * 10**9


@dataclass
class _Recording:
    record: SourceRecord
    # A table of its own, so that a recording is neither crowded by live servers nor crowds them.
    timeline: Timeline = field(default_factory=lambda: Timeline(KeyTable()))
    # Each new example is kept, which for a recording costs nothing. Its last are past any warm-up.
    sightings: Sightings = field(default_factory=lambda: Sightings(0))
    loads: list[Load] = field(default_factory=list)


class LocalHistory:
    """Its one writer holds `lock`. Readers take that only to copy, and never while they wait for the store."""

    def __init__(self, store: Archive | None = None) -> None:
        self.lock = threading.RLock()
        self._store = store
        self._stored_sources = store and SourceReader(store)
        self._keeper = Keeper(store, self.lock)
        self._backlog = Backlog()
        self._recordings: dict[str, _Recording] = {}
        self._tritons: dict[str, api.TritonState] = {}

    # What intake writes.

    @property
    def own_timeline(self) -> Timeline:
        return self._backlog.own.timeline

    def add_source(self, source: SourceRecord) -> Timeline:
        """Returns the source's timeline. The caller goes on changing both, and reads see those changes."""
        if source.kind == "recording":
            return self._recordings.setdefault(source.name, _Recording(source)).timeline
        self._backlog.tracked.append(Tracked(source, self._backlog.totals.new_timeline()))
        return self._backlog.tracked[-1].timeline

    def release_source(self, source: SourceRecord) -> None:
        """Takes the source out of memory, as soon as the store has everything about it."""
        for tracked in self._tracked(source):
            tracked.leaving = True
        if self._store is None:
            self.forget_source(source)

    def forget_source(self, source: SourceRecord) -> None:
        """Takes the source out of memory at once, with whatever the store has not received yet."""
        if source.kind == "recording":
            del self._recordings[source.name]
            self._keeper.forget_recording(source.name)
            return
        self._backlog.remove(self._tracked(source))
        for load in [load for load in self._backlog.loads if load.source == source.name]:
            self._backlog.loads.remove(load)

    def add_trace(self, finished: FinishedTrace) -> KeptTrace | None:
        source = finished.source
        sightings = self._backlog.sightings if source.kind == "live" else self._recordings[source.name].sightings
        return self._keeper.add(finished, sightings)

    def add_load(self, source: SourceRecord, load: Load) -> None:
        (self._backlog.loads if source.kind == "live" else self._recordings[source.name].loads).append(load)

    def put_triton(self, triton: api.TritonState) -> None:
        self._tritons[triton.url] = triton

    def put_cursor(self, process_id: str, cursor: Cursor) -> None:
        """The cursor goes to the store together with the totals, so that both reflect the same batches."""
        self._backlog.put_cursor(process_id, cursor)

    def cursor(self, process_id: str) -> Cursor | None:
        """This can wait for the store, and needs no lock."""
        if (waiting := self._backlog.cursors.get(process_id)) or self._store is None:
            return waiting
        with contextlib.suppress(msgspec.DecodeError, Unavailable):
            stored = self._store.get_cursor(process_id)
            return msgspec.json.decode(stored, type=Cursor) if stored else None
        return None

    def upkeep(self, now_ns: int) -> None:
        """Hands totals to the store. Call it about once a second."""
        self._backlog.tidy(now_ns)
        if self._store is not None and self._store.wants_delivery():
            self._backlog.deliver(self._store, now_ns)
        elif self._store is not None:
            self._backlog.bound(now_ns)

    def hand_over(self, now_ns: int, with_traces: bool = True) -> None:
        """Call this before the store closes.

        `with_traces` also stores the traces in memory, so that their links work after a restart.
        """
        if self._store is not None:
            self._store.flush()
            with self.lock:
                if with_traces:
                    self._keeper.store_recent()
                if self._store.progress().unwritten is None:
                    self._backlog.deliver(self._store, now_ns, closing=True)

    def unstored_spans(self) -> dict[str, int]:
        """How many the store has lost since the start, by the reason for a drop."""
        return {"store": self._store.lost, "history": self._store.lost_totals} if self._store else {}

    # The History protocol.

    @property
    def lag_s(self) -> float:
        return self._store.lag_s if self._store else 0.0

    def own_sources(self) -> list[SourceRecord]:
        with self.lock:
            live = [one for one in self._backlog.tracked[1:] if not one.leaving]
            return [*map(_copy, live), *(_recorded(one) for one in self._recordings.values())]

    def sources(self, now_ns: int = 0, between: Between | None = None, with_states: bool = False) -> list[SourceRecord]:
        with self.lock:
            own = [_copy(tracked) for tracked in self._backlog.tracked[1:]]
            recordings = [_recorded(one) for one in self._recordings.values()]
        stored = []
        if self._store and self._stored_sources:
            here = {(source.name, source.first_ns) for source in own}
            rows = [row for row in self._store.sources(with_states) if (row.name, row.first_ns) not in here]
            rows = _as_of(rows, now_ns, _CLOCKS_DIFFER_NS * self._store.shared) if now_ns else rows
            latest_ns = max((row.last_ns for row in rows), default=0)
            just_begun = all(now_ns - source.first_ns < SILENT_AFTER_NS for source in own)
            if between is not None:
                # A row is written only every few seconds, and a batch may tell of the time before it came.
                since_ns, until_ns = (between.since_s - 5) * 10**9, (between.until_s + 5) * 10**9
                rows = [row for row in rows if row.last_ns >= since_ns and row.first_ns <= until_ns]
            stored = self._stored_sources.records(rows)
            for record in stored:
                record.gone = not self._store.shared
                record.awaited = just_begun and latest_ns - record.last_ns < SILENT_AFTER_NS
        runs = defaultdict(list)
        for record in sorted([*stored, *own], key=lambda record: (record.first_ns, record.name)):
            record.gone |= now_ns - record.last_ns > GONE_AFTER_NS
            runs[record.name].append(record)
        return [*map(as_one, runs.values()), *recordings]

    def since_start(self) -> Totals:
        with self.lock:
            for tracked in self._backlog.tracked:
                tracked.timeline.flush()
            return self._backlog.totals.since_start()

    def horizons(self, origin: Origin, now_s: int) -> Horizons:
        return Horizons(now_s, self._store.raised_horizons() if self._store and not origin.recording else None)

    def series(self, origin: Origin, cuts_s: Sequence[int], choice: Choice) -> list[Part]:
        servers, store = origin.servers, self._store
        if origin.recording:
            timeline = self._recordings[origin.recording].timeline
            with self.lock:
                recorded = timeline.periods()
            return [gather(timeline.table, recorded.items(), cuts_s, choice)]
        if store and store.shared:
            return [store.totals(servers, cuts_s, choice)[0]]
        while True:
            with self.lock:
                chosen = [one for one in self._backlog.tracked if servers is None or one.record.name in servers]
                waiting = [item for tracked in chosen for item in tracked.timeline.periods().items()]
                table, progress = self._backlog.totals.table, store.progress() if store else None
            if store is None or progress is None:
                return [gather(table, waiting, cuts_s, choice)]
            stored, written = store.totals(servers, cuts_s, choice)
            # Otherwise what was waiting has been written meanwhile, and would count twice.
            if written <= progress.accepted:
                break
        parts = [stored]
        if written < progress.accepted and (unwritten := progress.unwritten):
            periods = [(at_s, one) for name, at_s, one in unwritten.periods if servers is None or name in servers]
            parts.append(gather(unwritten.table, periods, cuts_s, choice))
        return [*parts, gather(table, waiting, cuts_s, choice)]

    def sightings(self, origin: Origin, groups: Iterable[Occurrences], now_s: int) -> dict[Occurrences, Sighting]:
        found: dict[Occurrences, list[Sighting]] = {group: [] for group in groups}
        store = None if origin.recording or not found else self._store
        own = self._recordings[origin.recording].sightings if origin.recording else self._backlog.sightings
        with self.lock:
            noted = [] if store and store.shared else list(own.all())
        for source, group, sighting in noted:
            if group in found and (origin.servers is None or source in origin.servers):
                found[group].append(sighting)
        stored = store.sightings(origin.servers, now_s) if store else {}
        for group, sightings in found.items() if stored else ():
            sightings += filter(None, [stored.get(key_hash(group))])
        whole = {group: combined(sightings) for group, sightings in found.items() if sightings}
        if store:
            store.mark_linked([trace_id for sighting in whole.values() for _, trace_id in sighting.examples])
        return whole

    def loads(self, origin: Origin, models: Collection[str] | None, until_s: int) -> list[Load]:
        loads = [load for load in self._own_loads(origin, until_s) if models is None or load.model in models]
        if self._store and not origin.recording:
            loads += self._store.loads(origin.servers, models, until_s, MAX_LOADS_READ)
        return sorted(dict.fromkeys(loads))[-MAX_LOADS_READ:]

    def first_loads(self, origin: Origin, until_s: int) -> list[Load]:
        loads = self._own_loads(origin, until_s)
        if self._store and not origin.recording:
            loads += self._store.first_loads(origin.servers, until_s)
        return sorted({(load.model, load.revision): load for load in sorted(loads, reverse=True)}.values())

    def traces(self, wanted: TraceFilter, recording: str | None) -> list[api.TraceRow]:
        return self._keeper.search(wanted, recording)

    def traces_since_ns(self) -> int:
        return self._keeper.since_ns()

    def cite(self, wanted: TraceFilter, recording: str | None) -> list[str]:
        ids = [row.id for row in self._keeper.search(wanted, recording)]
        self._keeper.keep(ids)
        return ids

    def trace(self, trace_id: str) -> api.Trace | None:
        return self._keeper.open(trace_id)

    def trace_recording(self, trace_id: str) -> bytes | None:
        return self._keeper.recording_of(trace_id)

    def tritons(self) -> list[api.TritonState]:
        return list(self._tritons.values())

    def store_state(self) -> api.StoreState:
        return self._store.status() if self._store else api.StoreState("ok", None)

    def _tracked(self, source: SourceRecord) -> list[Tracked]:
        return [tracked for tracked in self._backlog.tracked if tracked.record is source]

    def _own_loads(self, origin: Origin, until_s: int) -> list[Load]:
        """The loads that are not in the store yet.

        Read these before the store's, so that none is missed on its way there.
        """
        with self.lock:
            if origin.recording:
                loads = list(self._recordings[origin.recording].loads)
            elif self._store and self._store.shared:
                loads = []
            else:
                unwritten = self._store and self._store.progress().unwritten
                loads = [*self._backlog.loads, *(unwritten.loads if unwritten else ())]
        servers = origin.servers
        return [load for load in loads if load.at_s < until_s and (servers is None or load.source in servers)]


def _as_of(rows: list[SourceRow], now_ns: int, slack_ns: int) -> list[SourceRow]:
    """A server that was last heard under a clock that ran ahead must not seem to be there, or hide a later run."""
    latest_ns = now_ns + slack_ns
    return [
        row if row.last_ns <= latest_ns else row._replace(last_ns=max(row.first_ns, now_ns - GONE_AFTER_NS - 1))
        for row in rows
        if row.first_ns <= latest_ns
    ]


def _copy(tracked: Tracked) -> SourceRecord:
    tracked.timeline.flush()
    record, unattributed = tracked.record.copy(), tracked.timeline.unattributed
    record.unattributed, record.gone = (unattributed.count, unattributed.sum), tracked.leaving
    return record


def _recorded(recording: _Recording) -> SourceRecord:
    unattributed = recording.timeline.unattributed
    recording.record.unattributed = (unattributed.count, unattributed.sum)
    return recording.record
