"""What the server's processes take of the machine. docs/formats.md describes the format."""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

from tensorhop.collector import cores
from tensorhop.collector.family import Family, StubProcess
from tensorhop.collector.gpus import Gpus
from tensorhop.collector.health import Health
from tensorhop.common import faults, processes
from tensorhop.common.wire import MAX_NAME_LENGTH

_SHORTEST_NS, _LIMITS_EVERY_NS = 500_000_000, 10_000_000_000
_TIME_PER_OWN_TIME = 500  # so that reading takes 0.2% of a core at most
_BUSY_CORES = 0.1  # Each thread is a file to read, so those of a quieter process are left alone.


class _Totals(NamedTuple):
    cpu_ns: int
    waits_ns: dict[tuple[int, str], int]  # by process and thread


class Usage:
    def __init__(self, server_pid: int, family: Family) -> None:
        self._pid, self._family = server_pid, family
        self.health = Health(server_pid, family)  # which travels with it
        self._gpus: Gpus | None = None
        self._totals: dict[int, _Totals] = {}
        self._read_ns = self._next_ns = self._limits_ns = self._idle_ns = 0

    def take(self) -> dict[str, Any] | None:
        """What has been used since it last gave an answer. None if that was only just now."""
        now_ns, own_ns, found = time.monotonic_ns(), time.thread_time_ns(), None
        if now_ns >= self._next_ns:
            with faults.contained():
                self._gpus = self._gpus or Gpus()
                own_ns = time.thread_time_ns()
                found = self._read(now_ns, self._gpus)
            self._next_ns = now_ns + max(_SHORTEST_NS, _TIME_PER_OWN_TIME * (time.thread_time_ns() - own_ns))
        return found

    def _read(self, now_ns: int, gpus: Gpus) -> dict[str, Any] | None:
        if now_ns >= self._limits_ns:
            try:
                self._cpus = os.sched_getaffinity(self._pid)
            except ProcessLookupError:
                return None
            self._cores, self._limits_ns = min(len(self._cpus), cores.quota(self._pid)), now_ns + _LIMITS_EVERY_NS
        elapsed_ns, is_first, self._read_ns = now_ns - self._read_ns, not self._read_ns, now_ns
        idle_before_ns, self._idle_ns = self._idle_ns, cores.idle_ns(self._cpus)
        before, self._totals = self._totals, {}
        members = {self._pid: StubProcess("", "", "", []), **self._family.stubs()}
        rows = [self._row(pid, member, before.get(pid), elapsed_ns) for pid, member in members.items()]
        if is_first:
            return None
        return {
            "elapsed_ns": elapsed_ns,
            "cores": self._cores,
            "idle_ns": max(0, self._idle_ns - idle_before_ns),
            "processes": list(filter(None, rows)),
            "gpus": gpus.read(),
        }

    def _row(self, pid: int, member: StubProcess, before: _Totals | None, elapsed_ns: int) -> dict[str, Any] | None:
        own = processes.spent_by(pid)
        if own is None:
            return None
        # A stub's children do its work. The server's are the stubs, which are counted by themselves.
        family = [own, *filter(None, map(processes.spent_by, member.descendants))]
        cpu_ns = own.cpu_ns if pid == self._pid else sum(one.cpu_ns + one.ended_children_ns for one in family)
        before = before or _Totals(cpu_ns, {})
        risen_ns = max(0, cpu_ns - before.cpu_ns)
        is_busy = risen_ns >= _BUSY_CORES * elapsed_ns
        waits_ns = {
            (process, thread): waited_ns
            for process in ((pid, *member.descendants) if is_busy else ())
            for thread, waited_ns in processes.waits_for_a_core(process).items()
        }
        self._totals[pid] = _Totals(cpu_ns, waits_ns)
        return {
            "pid": pid,
            "model": member.model[:MAX_NAME_LENGTH],
            "instance": member.instance[:MAX_NAME_LENGTH],
            "cpu_ns": risen_ns,
            "core_wait_ns": sum(max(0, ns - before.waits_ns.get(thread, ns)) for thread, ns in waits_ns.items()),
            "memory_bytes": own.memory_bytes,
        }
