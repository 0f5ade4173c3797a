"""Tells the collector of the requests that run beside a sampled one, so that their copies are not taken for its own."""

from __future__ import annotations

import threading
from time import time_ns
from typing import Callable

from tensorhop.common import facts
from tensorhop.common.facts import Fact
from tensorhop.common.ids import new_id
from tensorhop.stub.ownership import Ownership
from tensorhop.stub.probe_control import ProbeControl
from tensorhop.stub.tracked import TrackedRequest

_MAX_THREADS = 1024


class Neighbours:
    def __init__(
        self, probe: ProbeControl, ownership: Ownership, recorded: set[TrackedRequest], write: Callable[[Fact], None]
    ) -> None:
        self.resting = False  # No sampled request was open when the latest execute began.
        self._probe = probe
        self._ownership = ownership
        self._recorded = recorded
        self._write = write
        self._turns: dict[int, TrackedRequest | None] = {}  # by thread
        ownership.on_turn = self._turned

    def execute_began(self, now: int) -> None:
        """Only now can the probe rest, since the stub copies a request's outputs after its execute has returned."""
        was_resting = self.resting
        self.resting = not any(tracked.weight for tracked in list(self._recorded))
        self._probe.record(not self.resting)
        if self.resting:
            if not was_resting:
                self._write((facts.RESTED, now))
            return
        everyone = list(self._ownership.open)
        for tracked in everyone:
            if not tracked.id:
                self._announce(tracked)
        self._write((facts.OPEN, now, len(everyone)))
        for thread, turn in list(self._turns.items()) if was_resting else ():
            self._write((facts.TURNED, thread, now, turn.id if turn else ""))

    def _announce(self, tracked: TrackedRequest) -> None:
        execute, tracked.id = tracked.execute, new_id()
        self._write((facts.BEGAN, tracked.id, execute.start_ns, execute.idle_since_ns, execute.size, tracked.index))
        if tracked.ended:  # by another thread, which may not have seen its id
            self._write((facts.ENDED, tracked.id, False, time_ns()))

    def _turned(self, tracked: TrackedRequest | None) -> None:
        thread = threading.get_ident()
        if self._turns.get(thread) is tracked:
            return
        if len(self._turns) >= _MAX_THREADS:
            self._turns.clear()
        self._turns[thread] = tracked
        if not self.resting:
            self._write((facts.TURNED, thread, time_ns(), tracked.id if tracked else ""))
