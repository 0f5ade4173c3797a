"""Puts reports of other processes' records into the outbox."""

from __future__ import annotations

import time
from typing import Any, Callable

from tensorhop.export.encoding import to_json
from tensorhop.recording.outbox import Item, Outbox
from tensorhop.wire import HEARTBEAT_S

RECORDS_PER_REPORT = 3000


class Relay:
    """For one kind of record, whose reports go into the batch's `field`.

    `report` gives None, or an object with `settled_ns`, `lost`, and a list of records under `records_key`.
    """

    def __init__(self, field: str, records_key: str, report: Callable[[], dict[str, Any] | None]) -> None:
        self._field = field
        self._records_key = records_key
        self._report = report
        self._next_report = 0.0
        self._unsent = 0

    def pass_on(self, outbox: Outbox) -> None:
        report = self._report()
        if report is None:
            return
        records = report[self._records_key]
        if outbox.is_full:
            self._unsent += len(records)
            return
        # Even with no records, the service waits to hear how far their writer has got.
        due = report["settled_ns"] or time.monotonic() >= self._next_report
        if not records and not (due and outbox.is_empty):
            return
        self._next_report = time.monotonic() + HEARTBEAT_S
        for start in range(0, len(records) or 1, RECORDS_PER_REPORT):
            part = {**report, self._records_key: records[start : start + RECORDS_PER_REPORT]}
            part["lost"] += self._unsent
            if start + RECORDS_PER_REPORT < len(records):
                part["settled_ns"] = 0
            outbox.put(Item(self._field, to_json(part), set()))
