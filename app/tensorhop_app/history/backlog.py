"""What this service knows of its live servers and has not yet handed to the store."""

from collections import deque
from dataclasses import dataclass

import msgspec

from tensorhop_app.history.archive import Archive, Delivery, spans_in
from tensorhop_app.history.protocol import OWN_SOURCE
from tensorhop_app.history.sightings import Sightings
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.history.stored_sources import row_of
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.loads import Load
from tensorhop_app.totals import keys
from tensorhop_app.totals.key_text import key_hash
from tensorhop_app.totals.live_totals import LiveTotals
from tensorhop_app.totals.timeline import Timeline

MAX_BYTES = 64 * 2**20
MAX_LOADS = MAX_CURSORS = 20_000
MAX_LEAVING = 256
_EXAMPLE_EVERY_NS = 30 * 10**9
_DESCRIBE_EVERY_NS = 4 * 10**9
# A store lets go of documents that nobody has sent for long.
_DOCUMENTS_AGAIN_NS = 3600 * 10**9
# A Triton that is only polled may yet turn out to have another name.
_UNSURE_OF_NAME_NS = 10 * 10**9


@dataclass(eq=False)
class Tracked:
    record: SourceRecord
    timeline: Timeline
    leaving: bool = False
    described_ns: int = 0  # the record's `last_ns` when it was last delivered
    documents: tuple[int, ...] = ()


class Backlog:
    """Without a store, it is the whole history."""

    def __init__(self) -> None:
        self.totals = LiveTotals()
        self.own = Tracked(SourceRecord(OWN_SOURCE, "live"), self.totals.new_timeline())
        self.tracked = [self.own]
        self.sightings = Sightings(_EXAMPLE_EVERY_NS)
        self.loads: deque[Load] = deque(maxlen=MAX_LOADS)
        self.cursors: dict[str, Cursor] = {}

    def put_cursor(self, process_id: str, cursor: Cursor) -> None:
        if len(self.cursors) >= MAX_CURSORS and process_id not in self.cursors:
            del self.cursors[next(iter(self.cursors))]
        self.cursors[process_id] = cursor

    def remove(self, gone: list[Tracked]) -> None:
        for tracked in gone:
            tracked.timeline.flush()  # into the metrics
            self.tracked.remove(tracked)
        if gone:
            self.sightings.forget({one.record.name for one in gone} - {one.record.name for one in self.tracked})

    def tidy(self, now_ns: int) -> None:
        self.own.timeline.coarsen(now_ns)
        self.totals.free_keys([tracked.timeline for tracked in self.tracked], now_ns // 10**9)

    def bound(self, now_ns: int) -> None:
        """While the store takes nothing, the oldest totals make room, and are counted as lost."""
        leaving = [tracked for tracked in self.tracked if tracked.leaving][:-MAX_LEAVING]
        lost = [period for tracked in leaving for period in tracked.timeline.take().values()]
        self.remove(leaving)
        servers = self.tracked[1:]
        sizes = [(at_s, period.size) for one in servers for at_s, period in one.timeline.periods().items()]
        room = MAX_BYTES
        for start_s, size in sorted(sizes, reverse=True):
            if (room := room - size) < 0:
                lost += [period for tracked in servers for period in tracked.timeline.take(start_s + 1).values()]
                break
        if spans := sum(spans_in(period, self.totals.table) for period in lost):
            self.own.timeline.add(now_ns, keys.Dropped("history"), spans)

    def deliver(self, archive: Archive, now_ns: int, closing: bool = False) -> None:
        periods, rows, documents = [], [], {}
        loaded = {load.source for load in self.loads}
        for tracked in self.tracked:
            record, taken = tracked.record, tracked.timeline.take()
            periods += [(record.name, start_s, period) for start_s, period in taken.items()]
            if _needs_describing(tracked, now_ns, bool(taken), closing or archive.shared or record.name in loaded):
                record.unattributed = (tracked.timeline.unattributed.count, tracked.timeline.unattributed.sum)
                row, own_documents = row_of(record, archive.shared)
                stamp = (*own_documents, now_ns // _DOCUMENTS_AGAIN_NS)
                documents.update(own_documents if stamp != tracked.documents else {})
                tracked.described_ns, tracked.documents = record.last_ns, stamp
                rows.append(row)
        sightings = [(source, key_hash(group), seen) for source, group, seen in self.sightings.take_changed()]
        cursors = {process_id: msgspec.json.encode(cursor) for process_id, cursor in self.cursors.items()}
        table, loads = self.totals.table, list(self.loads)
        archive.deliver(Delivery(now_ns // 10**9, table, periods, cursors, rows, documents, sightings, loads))
        self.cursors.clear()
        self.loads.clear()
        self.remove([tracked for tracked in self.tracked if tracked.leaving])


def _needs_describing(tracked: Tracked, now_ns: int, has_totals: bool, at_once: bool) -> bool:
    record = tracked.record
    if record.last_ns == tracked.described_ns:
        return False
    if not tracked.described_ns:
        return (
            record.reports
            or has_totals
            or bool(record.catalog.configs and now_ns - record.first_ns > _UNSURE_OF_NAME_NS)
        )
    return at_once or tracked.leaving or abs(now_ns - tracked.described_ns) >= _DESCRIBE_EVERY_NS
