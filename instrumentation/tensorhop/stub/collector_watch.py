"""Sees to it that the server has a collector. Under the tap it has one already, which the tap replaces."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
import sys
import time

from tensorhop.common import faults
from tensorhop.common.processes import is_frozen
from tensorhop.common.server import COLLECTOR_LOCK, Server

_ENTRY = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "collector", "__main__.py")
_LOOK_EVERY_S, _LONGEST_PAUSE_S = 1.0, 60.0
# The tap gives up on a collector that keeps ending, and until then it is much quicker than this.
_LOOKS_LEFT_TO_THE_TAP = 10


def own_python() -> str:
    """The stub is no interpreter that could be started again, and its `sys.executable` may be of another version."""
    name = "python{}.{}".format(*sys.version_info)
    folders = [os.path.join(prefix, "bin") for prefix in (sys.base_prefix, sys.prefix)]
    return shutil.which(name, path=os.pathsep.join([*folders, *os.get_exec_path()])) or sys.executable


class CollectorWatch:
    def __init__(self, server: Server, folder: str, tapped: bool) -> None:
        self._server = server
        self._path = os.path.join(folder, COLLECTOR_LOCK)
        self._patience = _LOOKS_LEFT_TO_THE_TAP if tapped else 0
        self._looks_without = self._starts = 0
        self._next_look = 0.0

    def start_if_missing(self) -> bool:
        """Returns whether this stub has just had a child for that."""
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_EVERY_S
        try:
            # Closing this file would release a lock of the other kind, and the collector could not inherit one.
            with open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._looks_without += 1
                if self._looks_without <= self._patience:
                    return False
                self._next_look += min(_LONGEST_PAUSE_S, self._starts)
                self._starts += 1
                self._start(lock.fileno())
                return True
        except BlockingIOError:
            self._looks_without = self._starts = 0
        except OSError as error:
            if self._server.is_running():  # Else the collector has removed the folder on its way out.
                faults.warn_once("collector", f"the collector cannot be started, so nothing is reported: {error}")
        return False

    def is_working(self) -> bool:
        with contextlib.suppress(OSError, ValueError), open(self._path) as lock:
            return not is_frozen(int(lock.read()))
        return True

    def _start(self, lock: int) -> None:
        """The process that is started here ends at once, and so leaves the collector to no model as a child."""
        # Above the number that the collector gets it under: a file that is given its own number stays close-on-exec.
        with open(fcntl.fcntl(lock, fcntl.F_DUPFD_CLOEXEC, 10)) as given:
            files = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, given.fileno(), 3)]
            python = own_python()
            command = [python, "-I", "-S", _ENTRY, "stub", str(self._server.pid)]
            child = os.posix_spawn(python, command, os.environ, file_actions=files)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
