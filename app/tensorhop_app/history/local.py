"""The history of one service: its totals in memory, and its traces in memory and in SQLite."""

from collections.abc import Callable, Iterator, Sequence
from typing import cast

import msgspec
import numpy as np

from tensorhop_app.history.finished import Finished
from tensorhop_app.history.keeper import Keeper
from tensorhop_app.history.protocol import Between, Interval
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.history.sqlite import Store
from tensorhop_app.ingest.processes import Cursor
from tensorhop_app.model import api
from tensorhop_app.model.queries import TraceFilter
from tensorhop_app.totals.key_table import KeyTable
from tensorhop_app.totals.keys import Occurrences
from tensorhop_app.totals.timeline import Period, Timeline
from tensorhop_app.totals.totals import K, Totals


class LocalHistory:
    """Use it from one thread. Without a store, it keeps only the latest traces."""

    def __init__(self, store: Store | None = None) -> None:
        self._store = store
        self._keeper = Keeper(store)
        self._table = KeyTable()
        self._own = SourceRecord("", "live")
        self.own_timeline = self.new_timeline()
        self._timelines = {self._own: self.own_timeline}
        self._tritons: dict[str, api.TritonState] = {}

    # What the pipeline writes.

    def new_timeline(self) -> Timeline:
        return Timeline(self._table)

    def add_source(self, source: SourceRecord, timeline: Timeline) -> None:
        """Both are read as they are at the time, so their writer goes on changing them."""
        self._timelines[source] = timeline

    def forget_source(self, source: SourceRecord) -> None:
        del self._timelines[source]

    def add_trace(self, finished: Finished) -> None:
        self._keeper.add(finished)

    def put_triton(self, triton: api.TritonState) -> None:
        self._tritons[triton.url] = triton

    def put_cursor(self, process_id: str, cursor: Cursor) -> None:
        if self._store is not None:
            self._store.put_cursor(process_id, msgspec.json.encode(cursor))

    def cursor(self, process_id: str) -> Cursor | None:
        stored = self._store.get_cursor(process_id) if self._store else None
        try:
            return msgspec.json.decode(stored, type=Cursor) if stored else None
        except msgspec.DecodeError:
            return None

    def store_recent(self) -> None:
        """Before the store closes, so that whatever a list showed still opens after a restart."""
        self._keeper.store_recent()

    def unstored_spans(self) -> int:
        """How many the store has lost since the start."""
        return self._store.lost if self._store else 0

    # The History protocol.

    def sources(self) -> list[SourceRecord]:
        listed = (source for source in self._timelines if source is not self._own)
        return sorted(listed, key=lambda source: source.kind != "live")

    def own_source(self) -> SourceRecord:
        return self._own

    def totals(self, sources: Sequence[SourceRecord], between: Between | None) -> Totals:
        if between is None:
            return Totals(self._table, [self._timelines[source].everything() for source in sources], [])
        return Totals(self._table, [], [period for _, period in self._periods(sources, between)])

    def intervals(self, sources: Sequence[SourceRecord], between: Between) -> list[Interval]:
        return [Interval(start_s, period.length_s) for start_s, period in self._periods(sources, between)]

    def counts(
        self, sources: Sequence[SourceRecord], between: Between, kind: type[K], chosen: Callable[[K], bool]
    ) -> list[tuple[Interval, float]]:
        # First, because reading the periods numbers the latest keys.
        periods = list(self._periods(sources, between))
        keys = cast(list[K], self._table.keys)
        mask = np.zeros(len(keys), dtype=bool)
        mask[[number for number in self._table.by_kind[kind] if chosen(keys[number])]] = True
        return [
            (Interval(start_s, period.length_s), float(period.counts[mask[period.numbers]].sum()))
            for start_s, period in periods
        ]

    def traces(self, wanted: TraceFilter, recording: SourceRecord | None) -> list[api.TraceRow]:
        return self._keeper.search(wanted, recording)

    def trace(self, trace_id: str) -> api.Trace | None:
        return self._keeper.open(trace_id)

    def examples(self, sources: Sequence[SourceRecord], group: Occurrences) -> list[str]:
        return self._keeper.examples(sources, group)

    def tritons(self) -> list[api.TritonState]:
        return list(self._tritons.values())

    def store_state(self) -> api.StoreState:
        return self._store.status() if self._store else api.StoreState("ok", None)

    def _periods(self, sources: Sequence[SourceRecord], between: Between) -> Iterator[tuple[int, Period]]:
        for source in sources:
            yield from self._timelines[source].periods(*between)
