"""The cores that a process may use, and how much of them is idle."""

from __future__ import annotations

import contextlib
from pathlib import Path, PurePath
from typing import Collection, Iterator

from tensorhop.common.processes import TICK_NS, read_entry

_CGROUPS = Path("/sys/fs/cgroup")


def cgroup_folders(pid: int, controller: str) -> Iterator[Path]:
    """Each that may limit the process. A container can have its own group mounted as the root, so some do not exist."""
    for line in read_entry(pid, "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = PurePath(path.lstrip("/"))
            yield from (_CGROUPS / (controllers and controller) / folder for folder in (group, *group.parents))


def quota(pid: int) -> float:
    """In cores. Infinite if there is none."""
    quotas = [float("inf")]
    for folder in cgroup_folders(pid, "cpu"):
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            with contextlib.suppress(OSError):
                allowed, period = " ".join((folder / name).read_text() for name in names).split()
                quotas += [int(allowed) / int(period)] if allowed.isdecimal() else []
    return min(quotas)


def idle_ns(cpus: Collection[int]) -> int:
    """Since the machine started."""
    names = {f"cpu{number}" for number in cpus}
    with open("/proc/stat") as file:
        rows = (line.split(None, 6) for line in file)
        return TICK_NS * sum(int(row[4]) + int(row[5]) for row in rows if row[0] in names)
