"""What /proc tells of other processes."""

from __future__ import annotations

import contextlib
import os
import signal
from typing import NamedTuple

TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGFPE, signal.SIGABRT, signal.SIGBUS, signal.SIGILL)
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_REGION_ARGUMENT, _INSTANCE_ARGUMENT = 2, 8


class Spent(NamedTuple):
    cpu_ns: int
    ended_children_ns: int
    memory_bytes: int  # resident


class StubArguments(NamedTuple):
    model: str
    instance: str
    region: str  # the name of its shared memory


def command_line(pid: int) -> list[str]:
    return read_entry(pid, "cmdline").split("\0")


def stub_arguments(pid: int) -> StubArguments | None:
    """None for another process, or for one that has not become a stub yet."""
    command = command_line(pid)
    if not command[0].endswith("triton_python_backend_stub") or len(command) <= _INSTANCE_ARGUMENT:
        return None
    folders = command[1].split("/")
    return StubArguments(
        folders[-3] if len(folders) >= 3 else "", command[_INSTANCE_ARGUMENT], command[_REGION_ARGUMENT]
    )


def mapped_code(pid: int) -> list[str]:
    """The files of its program and libraries."""
    mappings = [line.split(None, 5) for line in read_entry(pid, "maps").splitlines()]
    return [fields[5] for fields in mappings if len(fields) == 6 and "x" in fields[1]]


def initial_environment(pid: int) -> dict[str, str]:
    """As the process was started. Raises OSError if it has gone, or is another user's."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = os.fsdecode(file.read()).split("\0")
    return {name: text for name, _, text in (entry.partition("=") for entry in entries)}


def listeners_on(pid: int, port: int) -> tuple[bool, bool]:
    """Whether the process listens on this TCP port, and whether another does at one of the same addresses."""
    held = set()
    for name in os.listdir(f"/proc/{pid}/fd") if is_alive(pid) else ():
        with contextlib.suppress(OSError):
            held.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    rows = [line.split() for table in ("net/tcp", "net/tcp6") for line in read_entry(pid, table).splitlines()[1:]]
    listening = [(row[1], f"socket:[{row[9]}]") for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]
    own = {address for address, socket in listening if socket in held}
    return bool(own), any(address in own and socket not in held for address, socket in listening)


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdecimal()]


def is_alive(pid: int) -> bool:
    return _stat_fields(pid)[:1] not in ([], ["Z"])


def exit_status(pid: int) -> int | None:
    """As `waitpid` would give it. None unless the process has ended, and its parent has not collected it."""
    fields = _stat_fields(pid)
    return int(fields[49]) if fields[:1] == ["Z"] else None


def is_frozen(pid: int) -> bool:
    return _stat_fields(pid)[:1] in (["T"], ["t"])


def parent_of(pid: int) -> int:
    return _stat_number(pid, 1)


def group_of(pid: int) -> int:
    return _stat_number(pid, 2)


def start_ticks(pid: int) -> int:
    """Tells a process from an earlier one with the same pid."""
    return _stat_number(pid, 19)


def spent_by(pid: int) -> Spent | None:
    """None for a process that has ended."""
    fields = _stat_fields(pid)
    if fields[:1] in ([], ["Z"]):
        return None
    user, system, children_user, children_system = (TICK_NS * int(ticks) for ticks in fields[11:15])
    return Spent(user + system, children_user + children_system, _PAGE_BYTES * int(fields[21]))


def private_bytes(pid: int) -> int:
    """Resident, and neither a file's nor shared. 0 for a process that has ended."""
    resident, shared = map(int, read_entry(pid, "statm").split()[1:3] or (0, 0))
    return _PAGE_BYTES * (resident - shared)


def waits_for_a_core(pid: int) -> dict[str, int]:
    """The nanoseconds for which each thread was ready to run, and did not."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return {}
    return {thread: int(ns) for thread in threads for ns in read_entry(pid, f"task/{thread}/schedstat").split()[1:2]}


def _stat_number(pid: int, index: int) -> int:
    """0 for a process that has gone."""
    fields = _stat_fields(pid)
    return int(fields[index]) if fields else 0


def _stat_fields(pid: int) -> list[str]:
    return read_entry(pid, "stat").rpartition(")")[2].split()


def read_entry(pid: int, name: str) -> str:
    """Empty for a process that has gone."""
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
