"""The tritonserver that started this stub, and the private folder where its stubs meet."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time


def in_stub() -> bool:
    return "c_python_backend_utils" in sys.builtin_module_names


def has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


def command_line(pid: int) -> list[str]:
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as file:
            return [os.fsdecode(word) for word in file.read().split(b"\0")]
    except OSError:
        return []


def is_alive(pid: int) -> bool:
    return _stat_fields(pid)[:1] not in ([], [b"Z"])


def _stat_fields(pid: int) -> list[bytes]:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b")")[2].split()
    except OSError:
        return []


def _start_ticks(pid: int) -> int:
    fields = _stat_fields(pid)
    return int(fields[19]) if fields else 0


class Server:
    def __init__(self) -> None:
        self.pid = os.getppid()
        self._arguments = command_line(self.pid)
        port = self.option("--http-port")
        self.name = f"{os.uname().nodename}:{port[-1] if port else 8000}"
        # Only then can a model's files be trusted to say what is loaded. A program that embeds Triton has no flags.
        has_flags = os.path.basename("".join(self._arguments[:1])) == "tritonserver"
        modes = [word for word in self._arguments if word.startswith("--model-c") and "config" not in word]
        self.never_reloads = has_flags and len(modes) == self.option("--model-control-mode").count("none")
        self.may_trace = not has_flags or any("opentelemetry" in word for word in self._arguments)

    def option(self, name: str) -> list[str]:
        words = self._arguments
        joined = [word[len(name) + 1 :] for word in words if word.startswith(name + "=")]
        return joined + [value for word, value in zip(words, words[1:]) if word == name]

    def started_at(self) -> float:
        """Unix seconds, rounded up."""
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - _start_ticks(self.pid) / os.sysconf("SC_CLK_TCK")
        return time.time() - age + 0.02

    def make_folder(self) -> str | None:
        """ring/writer.c derives the same name. The start time tells this server from an earlier one with its pid."""
        try:
            namespace = os.stat("/proc/self/ns/pid").st_ino
        except OSError:
            namespace = 0
        prefix = f"tensorhop-{os.geteuid()}-{namespace}-"
        for base in filter(None, (os.environ.get("TMPDIR"), "/tmp", "/dev/shm")):
            folder = f"{base}/{prefix}{self.pid}-{_start_ticks(self.pid)}"
            with contextlib.suppress(OSError):
                os.mkdir(folder, 0o700)
                _remove_abandoned(base, prefix)
            if _is_private(folder):
                return folder
        return None


def _is_private(folder: str) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _remove_abandoned(base: str, prefix: str) -> None:
    """A server that was killed leaves its folder behind."""
    for name in os.listdir(base):
        pid, folder = name[len(prefix) :].partition("-")[0], os.path.join(base, name)
        if name.startswith(prefix) and pid.isdigit() and not is_alive(int(pid)) and _is_private(folder):
            with contextlib.suppress(OSError):
                for file in os.listdir(folder):
                    os.unlink(os.path.join(folder, file))
                os.rmdir(folder)
