"""Which traces are kept to be looked at.

Memory holds the latest. The store gets every one that it has room for, and keeps longest those that are pinned: the
telling ones, and those that someone may have a link to.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from itertools import chain, islice

from tensorhop_app.history.archive import Archive
from tensorhop_app.history.entry import Storable
from tensorhop_app.history.finished import FinishedTrace
from tensorhop_app.history.kept_trace import KeptTrace, Packer
from tensorhop_app.history.one_request import recording_of
from tensorhop_app.history.recent import Recent
from tensorhop_app.history.rendering import render_trace
from tensorhop_app.history.sightings import Sightings
from tensorhop_app.history.stored_trace import read_stored, stored_trace
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import TraceFilter, Unavailable

RECENT_SPANS, RECORDING_SPANS = 5000, 200_000
RECENT_BYTES, RECORDING_BYTES = 32 * 2**20, 256 * 2**20
_MAX_MODELS = 5000
_MAX_OPENED_PREVIEWS = 5000
_SLOW_FACTOR = 3


class Keeper:
    """Hold `lock` to add a trace. Reads take the lock themselves, and release it while they wait for the store."""

    def __init__(self, store: Archive | None, lock: AbstractContextManager[object]) -> None:
        self._store = store
        self._lock = lock
        self._packer = Packer()
        self._live = Recent(RECENT_SPANS, RECENT_BYTES)
        # Under load the latest are gone within a second, which is sooner than anyone clicks on a list.
        self._listed = Recent(RECENT_SPANS, RECENT_BYTES)
        self._recorded: dict[str, Recent] = {}
        self._recorded_examples = Recent(RECENT_SPANS, RECENT_BYTES)
        self._opened_previews: dict[str, None] = {}
        self._usual_ns: dict[str, float] = {}

    def add(self, finished: FinishedTrace, sightings: Sightings) -> KeptTrace | None:
        """Returns None for a placeholder, which is made from Triton's statistics and has nothing to show."""
        source, trace, now_ns = finished.source, finished.trace, finished.received_ns
        example = False
        for group in finished.findings:
            example |= sightings.note(source.name, group, now_ns, trace.id)
        if not trace.id:
            return None
        kept = self._packer.pack(finished)
        if source.kind == "recording":
            self._add_recorded(kept, sightings)
        else:
            self._add_live(kept, finished, example)
        return kept

    def _add_live(self, kept: KeptTrace, finished: FinishedTrace, example: bool) -> None:
        trace = finished.trace
        self._live.add(kept)
        # A trace that was listed or opened as a preview comes again when it has more spans.
        if self._listed.get(trace.id):
            self._listed.add(kept)
        if self._store is None:
            return
        if example or trace.id in self._opened_previews:
            self._put(kept, finished, pinned=True)
            self._store.mark_linked([trace.id])
        elif not finished.preview:
            slow = self._is_slow(trace.model, kept.row.duration_ns)
            self._put(kept, finished, pinned=bool(slow or trace.weight == 0 or kept.row.error))

    def open(self, trace_id: str) -> api.Trace | None:
        """A live trace that is opened is stored, so that its link lasts."""
        with self._lock:
            kept = self._kept(trace_id)
            found = kept.rendered() if kept else None
        if found is None:
            stored = self._stored(trace_id)
            found = render_trace(stored) if isinstance(stored, FinishedTrace) else stored
        self.keep([trace_id] if found else [])
        return found

    def keep(self, ids: list[str]) -> None:
        with self._lock:
            for trace_id in ids:
                if kept := self._live.get(trace_id) or self._listed.get(trace_id):
                    self._keep_opened(kept)
                elif self._store:
                    self._store.mark_linked([trace_id])

    def recording_of(self, trace_id: str) -> bytes | None:
        with self._lock:
            if kept := self._kept(trace_id):
                return recording_of(kept.unpacked())
        stored = self._stored(trace_id)
        return recording_of(stored) if isinstance(stored, FinishedTrace) else None

    def search(self, wanted: TraceFilter, recording: str | None) -> list[api.TraceRow]:
        with self._lock:
            recent = list(self._live if recording is None else self._recorded.get(recording, ()))
        rows = _rows(recent, wanted)
        if recording is not None:
            return rows
        try:
            stored = self._store.search(wanted) if self._store else []
        except Unavailable:  # which the status says
            stored = []
        by_id = {row.id: row for row in (*stored, *rows)}
        rows = sorted(by_id.values(), key=lambda row: wanted.place(row.received_ns, row.duration_ns, row.id))
        del rows[max(wanted.limit, 0) :]
        in_memory = {kept.row.id: kept for kept in recent}
        with self._lock:
            for row in reversed(rows):
                if kept := self._live.get(row.id) or in_memory.get(row.id):
                    self._listed.add(kept)
                    # Another service may be the one that is asked for it.
                    if self._store and self._store.shared and kept.preview and not kept.stored:
                        self._keep_opened(kept)
        return rows

    def since_ns(self) -> int:
        if self._store is not None:
            return self._store.traces_since_ns()
        with self._lock:
            return next((kept.row.received_ns for kept in self._live), 0)

    def forget_recording(self, name: str) -> None:
        self._recorded.pop(name, None)

    def store_recent(self) -> None:
        """Stores every live trace that is only in memory."""
        for kept in chain(self._listed, self._live):
            if not kept.stored:
                self._put(kept, kept.unpacked(), pinned=False)

    def _kept(self, trace_id: str) -> KeptTrace | None:
        places = (self._live, self._listed, *self._recorded.values(), self._recorded_examples)
        return next(filter(None, (recent.get(trace_id) for recent in places)), None)

    def _stored(self, trace_id: str) -> FinishedTrace | api.Trace | None:
        document = self._store.get(trace_id) if self._store else None
        return read_stored(document) if document else None

    def _put(self, kept: KeptTrace, finished: FinishedTrace, pinned: bool) -> None:
        if self._store is not None:
            storable = Storable(kept.row, kept.models, kept.model_ns, stored_trace(finished, kept))
            # An ordinary one that finds no room gets another try if someone opens it.
            kept.stored = self._store.put(storable, pinned) or pinned

    def _keep_opened(self, kept: KeptTrace) -> None:
        if self._store is None:
            return
        trace_id = kept.row.id
        if not kept.stored:
            self._put(kept, kept.unpacked(), pinned=True)
        self._store.mark_linked([trace_id])
        if kept.preview:
            self._opened_previews[trace_id] = None
            if len(self._opened_previews) > _MAX_OPENED_PREVIEWS:
                del self._opened_previews[next(iter(self._opened_previews))]

    def _add_recorded(self, kept: KeptTrace, sightings: Sightings) -> None:
        name = kept.source.name
        if name not in self._recorded:
            self._recorded[name] = Recent(RECORDING_SPANS, RECORDING_BYTES)
        for evicted in self._recorded[name].add(kept):
            if sightings.cites(name, evicted.findings, evicted.row.id):
                self._recorded_examples.add(evicted)

    def _is_slow(self, model: str, duration_ns: int) -> bool:
        if len(self._usual_ns) >= _MAX_MODELS:
            self._usual_ns.clear()
        usual_ns = self._usual_ns.get(model, duration_ns)
        # Steps towards the median, so that one very slow request does not hide the next.
        self._usual_ns[model] = usual_ns * (1.05 if duration_ns > usual_ns else 0.95) + 1
        return duration_ns > _SLOW_FACTOR * usual_ns


def _rows(recent: Iterable[KeptTrace], wanted: TraceFilter) -> list[api.TraceRow]:
    def place(kept: KeptTrace) -> tuple[int, str]:
        return wanted.place(kept.row.received_ns, kept.row.duration_ns, kept.row.id)

    in_order = sorted(recent, key=place)
    matching = (kept for kept in in_order if kept.matches(wanted) and (not wanted.after or place(kept) > wanted.after))
    return [kept.row for kept in islice(matching, max(wanted.limit, 0))]
