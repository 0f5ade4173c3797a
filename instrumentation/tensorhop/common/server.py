"""A running tritonserver, and the private folder where its stubs and its collector meet."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import time

from tensorhop.common import pbtxt, server_flags
from tensorhop.common.processes import command_line, initial_environment, is_alive, start_ticks

# In the server's folder. The collector holds a lock on this file for as long as it lives, and writes its pid into it.
COLLECTOR_LOCK = "collector.lock"


def in_stub() -> bool:
    return "c_python_backend_utils" in sys.builtin_module_names


def has_gpu() -> bool:
    return os.path.exists("/dev/nvidiactl") or os.path.exists("/dev/dxg")


class Server:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.command = command_line(pid)
        self.name = f"{os.uname().nodename}:{server_flags.port(self.command, 'http')}"
        # A program that embeds Triton has no flags.
        self.has_flags = server_flags.is_tritonserver(self.command)
        # Only then can a model's files be trusted to say what is loaded.
        self.never_reloads = self.has_flags and server_flags.never_reloads(self.command)
        self.may_trace = not self.has_flags or any("opentelemetry" in word for word in self.command)
        self._start_ticks = start_ticks(pid)

    def is_running(self) -> bool:
        return is_alive(self.pid) and start_ticks(self.pid) == self._start_ticks

    def repositories(self) -> list[str]:
        """As paths that any process can open."""
        return [os.path.join(f"/proc/{self.pid}/cwd", path) for path in server_flags.repositories(self.command)]

    def model_folders(self) -> list[str]:
        return [name for path in self.repositories() if os.path.isdir(path) for name in os.listdir(path)]

    def config_path(self, model: str) -> str | None:
        paths = [os.path.join(repository, model, "config.pbtxt") for repository in self.repositories()]
        found = [path for path in paths if "/" not in model and os.path.isfile(path)]
        return found[0] if len(found) == 1 else None

    def loaded_config(self, model: str) -> pbtxt.Message:
        """From the model's file. Empty unless that must be what the server has loaded."""
        path = self.config_path(model)
        if self.never_reloads and path and os.stat(path).st_ctime < self.started_at():
            return pbtxt.read_config(path)
        return {}

    def started_at(self) -> float:
        """Unix seconds, rounded up."""
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - self._start_ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - age + 0.02

    def make_folder(self) -> str | None:
        """It does not go by TMPDIR as it is now, which a model may have changed for its own stub alone."""
        try:
            namespace = os.stat("/proc/self/ns/pid").st_ino
        except OSError:
            namespace = 0
        prefix = f"tensorhop-{os.geteuid()}-{namespace}-"
        for base in filter(None, (initial_environment(os.getpid()).get("TMPDIR"), "/tmp", "/dev/shm")):
            folder = os.path.abspath(f"{base}/{prefix}{self.pid}-{self._start_ticks}")
            with contextlib.suppress(OSError):
                os.mkdir(folder, 0o700)
                _remove_abandoned(base, prefix)
            if _is_private(folder):
                return folder
        return None


def remove_folder(folder: str) -> None:
    with contextlib.suppress(OSError):
        for file in os.listdir(folder):
            os.unlink(os.path.join(folder, file))
        os.rmdir(folder)


def _is_private(folder: str) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _remove_abandoned(base: str, prefix: str) -> None:
    """A server that was killed together with its collector leaves its folder behind."""
    for name in os.listdir(base):
        pid, folder = name[len(prefix) :].partition("-")[0], os.path.join(base, name)
        if name.startswith(prefix) and pid.isdigit() and not is_alive(int(pid)) and _is_private(folder):
            remove_folder(folder)
