"""The stubs that a server has started, with or without the mixin, and the processes that they have started."""

from __future__ import annotations

import time
from typing import NamedTuple

from tensorhop.common import processes

_SCAN_EVERY_S = 1.0


class StubProcess(NamedTuple):
    model: str
    instance: str
    region: str  # the name of its shared memory
    descendants: list[int]


class Family:
    def __init__(self, server_pid: int) -> None:
        self._server_pid = server_pid
        self._parents: dict[int, int] = {}
        self._stubs: dict[int, StubProcess] = {}
        self._next_scan = 0.0

    def stubs(self) -> dict[int, StubProcess]:
        """By pid, as of a second ago at most."""
        began, own_s = time.monotonic(), time.thread_time()
        if began >= self._next_scan:
            self._scan()
            # On a host with thousands of processes, looking must not take more than a hundredth of a core.
            self._next_scan = began + max(_SCAN_EVERY_S, 100 * (time.thread_time() - own_s))
        return self._stubs

    def _scan(self) -> None:
        self._parents = {pid: self._parents.get(pid) or processes.parent_of(pid) for pid in processes.all_pids()}
        children: dict[int, list[int]] = {}
        for pid, parent in self._parents.items():
            children.setdefault(parent, []).append(pid)
        known, self._stubs = self._stubs, {}
        for pid in children.pop(self._server_pid, ()):
            names = known[pid][:3] if pid in known else processes.stub_arguments(pid)
            descendants = children.pop(pid, [])
            for descendant in descendants:
                descendants += children.pop(descendant, ())
            if names is not None:
                self._stubs[pid] = StubProcess(*names, descendants)
