"""Without the tap, the copies of tritonserver and of stubs without the mixin. The service ties them to requests."""

from __future__ import annotations

import time

from tensorhop.collector.outbox import Item, Outbox
from tensorhop.collector.probe_rings import Reading, server_state, settled_ns
from tensorhop.collector.sender import to_json
from tensorhop.common.wire import HEARTBEAT_S

COPIES_PER_REPORT = 3000


class ServerReports:
    def __init__(self) -> None:
        self._next_report = 0.0
        self._unsent = 0

    def pass_on(self, readings: list[Reading], outbox: Outbox) -> None:
        copies = [
            {**copy.to_wire(), "thread": copy.thread, "model": (reading.stub and reading.stub[0]) or None}
            for reading in readings
            for copy in reading.copies
        ]
        if outbox.is_full:
            self._unsent += len(copies)
            return
        # Even with no copies, the service waits to hear how far their writers have got.
        settled = settled_ns(readings)
        if not copies and not ((settled or time.monotonic() >= self._next_report) and outbox.is_empty):
            return
        self._next_report = time.monotonic() + HEARTBEAT_S
        for start in range(0, len(copies) or 1, COPIES_PER_REPORT):
            report = {
                "probe": server_state(readings),
                "settled_ns": settled if start + COPIES_PER_REPORT >= len(copies) else 0,
                "lost": self._unsent + sum(reading.lost for reading in readings),
                "copies": copies[start : start + COPIES_PER_REPORT],
            }
            outbox.put(Item("server_reports", to_json(report), 0))
