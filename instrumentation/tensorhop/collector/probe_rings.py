"""Finds the probe's ring in tritonserver and in each stub, and reads those that no mixin has claimed."""

from __future__ import annotations

import functools
import os
import time
from typing import NamedTuple

from tensorhop.collector.family import Family
from tensorhop.common import processes, settings
from tensorhop.probe import locate, states
from tensorhop.probe.copies import CopyRecord
from tensorhop.probe.ring import Owner, Ring

_SCAN_EVERY_S = 1.0


class Reading(NamedTuple):
    """What one process has written since its ring was last read."""

    stub: tuple[str, str] | None  # its model and its instance; None for tritonserver
    state: states.State
    settled_ns: int | None  # None if no more copies can come
    copies: list[CopyRecord]
    lost: int  # in all, so far


def settled_ns(readings: list[Reading]) -> int:
    """All copies that began before this time are known."""
    return min((reading.settled_ns for reading in readings if reading.settled_ns is not None), default=0)


def server_state(readings: list[Reading]) -> states.State:
    found = next((reading.state for reading in readings if reading.stub is None), None)
    return found or _state_without_a_ring()


@functools.lru_cache(maxsize=None)
def _state_without_a_ring() -> states.State:
    if not settings.probe_wanted(os.environ):
        return states.SWITCHED_OFF
    return states.WAITING if locate.path_in_server() else states.NOT_INJECTED


class ProbeRings:
    def __init__(self, server_pid: int, family: Family) -> None:
        self._server_pid = server_pid
        self._has_probe = locate.path_in_server() is not None
        self._is_wanted = settings.probe_wanted(os.environ)
        self._rings: dict[int, tuple[Ring, tuple[str, str] | None]] = {}
        self._family = family
        self._next_scan = 0.0

    def read_unclaimed(self) -> list[Reading]:
        if self._has_probe and time.monotonic() >= self._next_scan:
            self._scan()
        readings = []
        for pid, (ring, stub) in list(self._rings.items()):
            is_alive, settled, header = processes.is_alive(pid), ring.settled_ns(), ring.header()  # before the copies
            if header.owner == Owner.NONE and self._is_wanted:
                ring.record(True)  # Nothing in that process knows which requests are sampled.
            if header.owner != Owner.MIXIN:
                state = states.of_ring(header) if self._is_wanted else states.SWITCHED_OFF
                is_live = state is states.ON and is_alive
                readings.append(Reading(stub, state, settled if is_live else None, ring.read(), ring.lost()))
            if not is_alive and stub is not None:
                self._rings.pop(pid)[0].close()
        return readings

    def _scan(self) -> None:
        began = time.monotonic()
        stubs = {pid: (stub.model, stub.instance) for pid, stub in self._family.stubs().items()}
        for pid in {self._server_pid, *stubs} - self._rings.keys():
            ring = Ring.of_process(pid)
            if ring is not None:
                self._rings[pid] = ring, stubs.get(pid)
        # With hundreds of stubs that never use a GPU, looking must not take more than a hundredth of a core.
        self._next_scan = began + max(_SCAN_EVERY_S, 100 * (time.monotonic() - began))
