"""The memory that the server's processes hold, what is left, and which are dead. docs/formats.md has the format."""

from __future__ import annotations

import contextlib
import os
import re
import time
from typing import Any

from tensorhop.collector.cores import cgroup_folders
from tensorhop.collector.deaths import Deaths
from tensorhop.collector.family import Family, StubProcess
from tensorhop.common import faults
from tensorhop.common.processes import is_alive, private_bytes
from tensorhop.common.wire import MAX_NAME_LENGTH

_TIME_PER_OWN_TIME = 500  # so that reading takes 0.2% of a core at most
_SHARED_FOLDER = "/dev/shm"


class Health:
    """Far quicker to read than `Usage`, so that a few seconds of traffic can show a trend."""

    def __init__(self, server_pid: int, family: Family) -> None:
        self._pid, self._family = server_pid, family
        self._next_ns = 0
        # Others in the collector keep these up to date.
        self.deaths = Deaths(self._keeps)
        self.kept: dict[int, dict[str, Any] | None] = {}  # by pid, the BLS call whose outputs its code keeps
        self.waiting: dict[str, tuple[int, int]] = {}  # by model, the requests in its queue and their bytes

    def take(self) -> dict[str, Any] | None:
        """None if it was read only just now."""
        if time.monotonic_ns() >= self._next_ns or self.deaths.has_news:
            with faults.contained():
                stubs, own_ns = self._family.stubs(), time.thread_time_ns()
                found = self._read(stubs)
                self._next_ns = time.monotonic_ns() + _TIME_PER_OWN_TIME * (time.thread_time_ns() - own_ns)
                return found
        return None

    def _read(self, stubs: dict[int, StubProcess]) -> dict[str, Any]:
        members = {self._pid: StubProcess("", "", "", []), **stubs}
        sizes = {pid: private_bytes(pid) for pid in members}
        self.kept = {pid: call for pid, call in self.kept.items() if pid in stubs}
        rows = [
            {
                "pid": pid,
                "model": member.model[:MAX_NAME_LENGTH],
                "instance": member.instance[:MAX_NAME_LENGTH],
                "private_bytes": sizes[pid],
                "shared_bytes": _region_bytes(member.region),
                "kept": self.kept.get(pid),
            }
            for pid, member in members.items()
            if sizes[pid]
        ]
        dead = self.deaths.take(stubs, {pid for pid in stubs if sizes[pid]})
        return {"processes": rows, "waiting": self.waiting, "dead": dead, **_room(self._pid)}

    def _keeps(self, region: str) -> bool:
        """A server that is killed leaves its regions behind."""
        return _region_bytes(region) > 0 and is_alive(self._pid)


def _region_bytes(region: str) -> int:
    """Of the shared memory through which a stub gets and gives its tensors. Triton grows it, and never shrinks it."""
    try:
        return os.stat(os.path.join(_SHARED_FOLDER, region.lstrip("/"))).st_size if region else 0
    except OSError:
        return 0


def _room(pid: int) -> dict[str, int]:
    with open("/proc/meminfo") as file:
        free = [1024 * _number_after("MemAvailable:", file.read())]
    for folder in cgroup_folders(pid, "memory"):
        for names in ("memory.max", "memory.current"), ("memory.limit_in_bytes", "memory.usage_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # The limit is "max" where there is none.
                limit, used = (int((folder / name).read_text()) for name in names)
                free.append(limit - used + _number_after("inactive_file", (folder / "memory.stat").read_text()))
    found = {"free_bytes": max(0, min(free))}
    with contextlib.suppress(OSError):
        status = os.statvfs(_SHARED_FOLDER)
        found["free_shared_bytes"] = min(found["free_bytes"], status.f_bavail * status.f_frsize)
    return found


def _number_after(name: str, text: str) -> int:
    return max(map(int, re.findall(rf"{name} +(\d+)", text)), default=0)
