"""The traces that a store has been given and has not written yet, within a number of bytes."""

import threading
from collections.abc import Iterable

from tensorhop_app.history.entry import Entry, Storable

MAX_QUEUED_BYTES = 32 * 2**20
# The rest is for errors, slow requests and examples, which a flood of ordinary traces must not crowd out.
_ORDINARY_SHARE = 0.75


class TraceQueue:
    """For any thread. A trace stays while it is being written, so it can be read all along."""

    def __init__(self, closing: threading.Event) -> None:
        self.lost = 0  # in spans
        self._closing = closing
        self._entries: dict[str, Entry] = {}
        self._bytes = 0
        self._lock = threading.Lock()

    def put(self, trace: Storable, pinned: bool) -> bool:
        """Replaces any of the same id. False if it is counted as lost instead."""
        room = MAX_QUEUED_BYTES * (1 if pinned else _ORDINARY_SHARE)
        entry = Entry.of(trace, pinned)
        with self._lock:
            if entry is None or self._bytes + entry.size > room or self._closing.is_set():
                self.lost += trace.row.spans or 1
                return False
            replaced = self._entries.pop(entry.id, None)
            self._entries[entry.id] = entry
            self._bytes += entry.size - (replaced.size if replaced else 0)
            return True

    def get(self, trace_id: str) -> Entry | None:
        with self._lock:
            return self._entries.get(trace_id)

    def waiting(self) -> list[Entry]:
        with self._lock:
            return list(self._entries.values())

    def remove(self, entries: Iterable[Entry], written: bool) -> None:
        """If a newer entry has replaced one of these meanwhile, the newer one stays in the queue."""
        with self._lock:
            for entry in entries:
                if self._entries.get(entry.id) is entry:
                    self._bytes -= self._entries.pop(entry.id).size
                    self.lost += 0 if written else entry.spans
