"""Forwards the copies of tritonserver, and of stubs without the mixin. One stub of a server does this at a time."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import time
from typing import Any

from tensorhop.probe import ring, states
from tensorhop.triton.server import Server, command_line, is_alive

_SCAN_EVERY_S = 1.0


class Forwarder:
    def __init__(self, server: Server, folder: str) -> None:
        self._server_pid = server.pid
        self._folder = folder
        self._lock_file: int | None = None
        self._rings: dict[int, tuple[ring.Ring, str | None]] = {}
        self._next_scan = 0.0

    def report(self) -> dict[str, Any] | None:
        """The copies since the last report, or None while another stub forwards them."""
        if time.monotonic() >= self._next_scan:
            self._next_scan = time.monotonic() + _SCAN_EVERY_S
            if self._take_turn():
                self._scan()
        if self._lock_file is None:
            return None
        state, settled, lost = states.NOT_INJECTED, [], 0
        copies: list[dict[str, Any]] = []
        for pid, (reader, model) in self._rings.items():
            header = reader.header()
            if header.claimed:
                continue
            if pid == self._server_pid:
                state = states.of_ring(header)
            if states.of_ring(header) is states.ON and is_alive(pid):
                settled.append(header.settled_ns)
            copies += [{**record.to_wire(), "thread": record.thread, "model": model} for record in reader.read()]
            lost += header.lost + reader.overwritten
        return {"probe": state, "settled_ns": min(settled, default=0), "lost": lost, "copies": copies}

    def close(self) -> None:
        if self._lock_file is not None:
            os.close(self._lock_file)
            self._lock_file = None

    def _take_turn(self) -> bool:
        if self._lock_file is None:
            try:
                file = os.open(os.path.join(self._folder, "forwarder.lock"), os.O_RDWR | os.O_CREAT, 0o600)
            except OSError:
                return False
            try:
                # Unlike flock's, this lock is not inherited by workers that the model forks.
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock_file = file
            except OSError:
                os.close(file)
        return self._lock_file is not None

    def _scan(self) -> None:
        with contextlib.suppress(OSError):
            pids = {int(name[:-5]) for name in os.listdir(self._folder) if name.endswith(".ring")}
            self._rings = {pid: entry for pid, entry in self._rings.items() if pid in pids}
            for pid in pids:
                with contextlib.suppress(OSError, ValueError):
                    self._open_or_remove(pid)

    def _open_or_remove(self, pid: int) -> None:
        path = os.path.join(self._folder, f"{pid}.ring")
        if not is_alive(pid):
            os.unlink(path)
        elif pid not in self._rings:
            with open(path, "r+b") as file:
                reader = ring.Ring(mmap.mmap(file.fileno(), ring.SIZE))
            if reader.header().magic == ring.MAGIC:
                self._rings[pid] = (reader, None if pid == self._server_pid else _model_of_stub(pid))


def _model_of_stub(pid: int) -> str | None:
    arguments = command_line(pid)
    parts = arguments[1].split("/") if len(arguments) > 1 else []
    return parts[-3] if len(parts) >= 3 else None
