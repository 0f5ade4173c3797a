"""The collector's life: from its start by the tap or a stub, until its server has ended."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import socket
import time

from tensorhop.collector.family import Family
from tensorhop.collector.probe_rings import ProbeRings
from tensorhop.collector.sender import Senders
from tensorhop.collector.stubs import Stubs
from tensorhop.collector.tap_reporter import TapReporter
from tensorhop.collector.usage import Usage
from tensorhop.common import faults
from tensorhop.common.server import COLLECTOR_LOCK, Server, remove_folder
from tensorhop.masking.masker import Masker

TICK_S = 0.2
_AFTER_S = 0.005
_HURRIED_TICK_S = 0.01  # while batches wait for the one before
FLUSH_S = 2.0
# As tap/collector.c passes them, and as stub/collector_watch.py does.
_MEMORY_FILE, _SOCKET_FILE, _LOCK_FILE = 3, 4, 3


class _Collector:
    def __init__(self, server: Server, folder: str | None, connection: socket.socket | None) -> None:
        self._folder = folder
        self._lock = _LOCK_FILE
        if connection is not None and folder is not None:
            self._lock = os.open(os.path.join(folder, COLLECTOR_LOCK), os.O_RDWR | os.O_CREAT, 0o600)
        self.has_lock = False
        self._senders = Senders()
        family = Family(server.pid)
        self._rings = ProbeRings(server.pid, family)
        masker, usage = Masker(server.pid), Usage(server.pid, family)
        self._stubs = stubs = Stubs(server, folder or "", self._senders, masker, usage)
        self._tap = None
        if connection is not None:
            self._tap = TapReporter(_MEMORY_FILE, connection, server, self._senders, masker, usage, stubs.held_at)

    def tick(self, closing: bool) -> None:
        # Where the tap is off, a stub may have been quicker to start a collector for the stubs.
        if not self.has_lock and self._take_lock():
            self.has_lock = True
            with faults.contained():
                self._stubs.sampler.start(self._folder or "")
        tap = self._tap if self._tap is not None and self._tap.is_on else None
        readings = []
        with faults.contained():
            readings = self._rings.read_unclaimed() if self.has_lock or tap else []
        if self.has_lock:
            with faults.contained():
                self._stubs.collect(readings, tap is not None, closing)
        if self._tap is not None:
            with faults.contained():
                self._tap.collect(readings if tap else [], self._stubs.usual_copies(), closing)
        self.send(closing)

    def send(self, closing: bool) -> None:
        self._stubs.send()
        if self._tap is not None:
            with faults.contained():
                self._tap.send(closing)

    def has_backlog(self) -> bool:
        return self._stubs.has_backlog() or (self._tap is not None and self._tap.has_backlog())

    def close(self) -> None:
        deadline = time.monotonic() + FLUSH_S
        self._senders.hurry()
        self.tick(closing=True)
        while time.monotonic() < deadline:
            was_idle = self._senders.are_idle()
            self.send(closing=True)
            if was_idle and self._senders.are_idle():
                break
            time.sleep(_HURRIED_TICK_S)

    def _take_lock(self) -> bool:
        try:
            if self._folder is not None:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.pwrite(self._lock, b"%-10d" % os.getpid(), 0)
        except BlockingIOError:
            return False
        except OSError:
            pass  # On a full disk, stubs only cannot see whether we are frozen.
        return self._folder is not None


def _detach(last_file: int) -> None:
    """A Ctrl-C is for the server, whose last requests are still to be sent, and its files are not ours to keep open."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    os.closerange(last_file + 1, 4096)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with contextlib.suppress(OSError):
        # It keeps its share of the CPU, but waking up never takes a core from a model.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def main(by_tap: bool, server_pid: int) -> None:
    _detach(_SOCKET_FILE if by_tap else _LOCK_FILE)
    connection, server = socket.socket(fileno=_SOCKET_FILE) if by_tap else None, Server(server_pid)
    folder = server.make_folder()
    collector = _Collector(server, folder, connection)
    next_tick = 0.0
    while server.is_running():
        if time.monotonic() >= next_tick:
            # In step with the clock, so that each second's counts are read as it ends.
            next_tick = time.monotonic() + TICK_S - (time.time() - _AFTER_S) % TICK_S
            next_tick += TICK_S * (next_tick - time.monotonic() < _AFTER_S)
            collector.tick(closing=False)
        else:
            collector.send(closing=False)
        pause_s = _HURRIED_TICK_S if collector.has_backlog() else max(0.0, next_tick - time.monotonic())
        # The tap speaks only when asked, so anything to read is the end of the connection.
        if select.select([connection] if connection else [], [], [], pause_s)[0]:
            break
    collector.close()
    if folder is not None and collector.has_lock:
        remove_folder(folder)
    os._exit(0)  # without waiting for a thread that is following some source
