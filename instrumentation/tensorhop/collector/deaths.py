"""The stubs that have died. Triton keeps such a stub's shared memory, and starts no other, until a new load.

The dead process stays too, with its exit status, but from 25.12 Triton collects it at any check of readiness. Each BLS
call makes one.
"""

from __future__ import annotations

import os
import time
from typing import Any, Callable, Container, Mapping

from tensorhop.collector.family import StubProcess
from tensorhop.common.processes import CRASH_SIGNALS, exit_status, is_alive

# A stub that is unloaded is collected a moment before its shared memory goes.
UNLOADING_NS = 1_000_000_000


class Deaths:
    def __init__(self, is_kept: Callable[[str], bool]) -> None:
        """`is_kept` tells whether the server still has a region of shared memory."""
        self.has_news = False
        self._is_kept = is_kept
        self._stubs: dict[int, StubProcess] = {}  # by pid, with those that were collected
        self._dead: dict[int, dict[str, Any]] = {}
        self._ended_well: set[int] = set()

    def note(self, pid: int, stub: StubProcess, line: dict[str, Any] | None = None) -> None:
        """For a stub that may have ended without being asked to."""
        if is_alive(pid):
            return
        stub, status = self._stubs.setdefault(pid, stub), exit_status(pid)
        if status is not None and os.WTERMSIG(status) not in CRASH_SIGNALS:
            line = None  # The stack that was written down is that of a forked child.
        death = {"pid": pid, "model": stub.model, "instance": stub.instance, "at_ns": time.time_ns(), "status": status}
        self.has_news |= pid not in self._dead or line is not None
        self._dead.setdefault(pid, death).update({"line": line} if line else {})

    def take(self, stubs: Mapping[int, StubProcess], running: Container[int]) -> list[dict[str, Any]]:
        """`stubs` are the server's children. One that is unloaded is among them for a moment after it has ended."""
        self._stubs.update(stubs)
        ended = {pid: exit_status(pid) for pid in self._stubs if pid not in running}
        for pid, status in ended.items():
            if status is None and not self._is_kept(self._stubs[pid].region):
                del self._stubs[pid]
                self._dead.pop(pid, None)
            elif status != 0 or pid in self._ended_well:
                self.note(pid, self._stubs[pid])
        self._ended_well = {pid for pid, status in ended.items() if status == 0}
        self.has_news, long_ago_ns = False, time.time_ns() - UNLOADING_NS
        return [one for one in self._dead.values() if one["status"] is not None or one["at_ns"] <= long_ago_ns]
