"""Copies as a kind of ring record, and the report of those that other processes made. probe.h holds the layout."""

from __future__ import annotations

from typing import Any

from tensorhop.probe import states
from tensorhop.ring.forwarder import Forwarder
from tensorhop.ring.reader import Kind
from tensorhop.spans.copies import CopyRecord
from tensorhop.triton.server import is_alive

COPIES = Kind("ring", magic=0x33524854, capacity=8192, layout="=9QIHBBHHI", make=CopyRecord._make)


def server_report(forwarder: Forwarder) -> dict[str, Any] | None:
    """The copies since the last report, or None while another stub forwards them."""
    readings = forwarder.read(COPIES)
    if readings is None:
        return None
    state, settled, lost = states.NOT_INJECTED, [], 0
    copies: list[dict[str, Any]] = []
    for reading in readings:
        if reading.pid == forwarder.server_pid:
            state = states.of_ring(reading.header)
        if states.of_ring(reading.header) is states.ON and is_alive(reading.pid):
            settled.append(reading.header.settled_ns)
        copies += [{**record.to_wire(), "thread": record.thread, "model": reading.model} for record in reading.records]
        lost += reading.lost
    return {"probe": state, "settled_ns": min(settled, default=0), "lost": lost, "copies": copies}
