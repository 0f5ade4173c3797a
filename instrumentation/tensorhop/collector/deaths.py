"""The stubs that have died. Triton neither replaces such a stub nor collects it, until its model is loaded again."""

from __future__ import annotations

import os
import time
from typing import Any, Mapping

from tensorhop.collector.family import StubProcess
from tensorhop.common.processes import CRASH_SIGNALS, exit_status


class Deaths:
    def __init__(self) -> None:
        self.has_news = False
        self._dead: dict[int, dict[str, Any]] = {}  # by pid
        self._ended_well: set[int] = set()

    def note(self, pid: int, model: str, instance: str, line: dict[str, Any] | None = None) -> None:
        """For a stub that has ended without being asked to."""
        status = exit_status(pid)
        death = {"pid": pid, "model": model, "instance": instance, "at_ns": time.time_ns(), "status": status}
        if status is not None:
            # With any other end, the stack that was written down is that of a forked child.
            line = line if os.WTERMSIG(status) in CRASH_SIGNALS else None
            self.has_news |= pid not in self._dead or line is not None
            self._dead.setdefault(pid, death).update({"line": line} if line else {})

    def take(self, ended: Mapping[int, StubProcess]) -> list[dict[str, Any]]:
        """`ended` are those of the server's stubs that no longer run. One that is unloaded is there for a moment."""
        statuses = {pid: exit_status(pid) for pid in {*ended, *self._dead}}
        for pid, stub in ended.items():
            if statuses[pid] or pid in self._ended_well:
                self.note(pid, stub.model, stub.instance)
        self._ended_well = {pid for pid in ended if statuses[pid] == 0}
        self._dead = {pid: death for pid, death in self._dead.items() if statuses[pid] is not None}
        self.has_news = False
        return list(self._dead.values())
