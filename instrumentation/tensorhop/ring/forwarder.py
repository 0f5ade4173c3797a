"""Reads the rings of tritonserver, and of stubs without the mixin. One stub of a server does this at a time."""

from __future__ import annotations

import contextlib
import fcntl
import mmap
import os
import time
from typing import Any, Generic, Sequence

from tensorhop.ring.reader import Header, Kind, Record, Ring
from tensorhop.triton.server import command_line, is_alive

_SCAN_EVERY_S = 1.0


class Reading(Generic[Record]):
    """What one process has written since its ring was last read."""

    def __init__(self, pid: int, model: str | None, header: Header, ring: Ring[Record]) -> None:
        self.pid = pid
        self.model = model  # None for tritonserver
        self.header = header  # from before the records, so that all which it calls settled are among them
        self.records = ring.read()
        self.lost = header.lost + ring.overwritten  # in all, so far


class Forwarder:
    """One serves all of a stub's kinds: its lock is the process's, and a second forwarder would release it."""

    def __init__(self, server_pid: int, folder: str, kinds: Sequence[Kind[Any]]) -> None:
        self.server_pid = server_pid
        self._folder = folder
        self._lock_file: int | None = None
        self._rings: dict[Kind[Any], dict[int, tuple[Ring[Any], str | None]]] = {kind: {} for kind in kinds}
        self._next_scan = 0.0

    def read(self, kind: Kind[Record]) -> list[Reading[Record]] | None:
        """None while another stub is the forwarder."""
        if time.monotonic() >= self._next_scan:
            self._next_scan = time.monotonic() + _SCAN_EVERY_S
            if self._take_turn():
                for each in self._rings:
                    self._scan(each)
        if self._lock_file is None:
            return None
        return [
            Reading(pid, model, header, ring)
            for pid, (ring, model) in self._rings[kind].items()
            if not (header := ring.header()).claimed
        ]

    def usual_records(self, kind: Kind[Record]) -> dict[str, int]:
        """For each model, the most that one of its stubs says a recorded request has."""
        usual: dict[str, int] = {}
        for ring, model in self._rings[kind].values():
            if model is not None:
                usual[model] = max(usual.get(model, 0), ring.header().usual_records)
        return usual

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

    def _scan(self, kind: Kind[Any]) -> None:
        with contextlib.suppress(OSError):
            names = [name.partition(".") for name in os.listdir(self._folder)]
            pids = {int(stem) for stem, _, suffix in names if suffix == kind.suffix and stem.isdecimal()}
            self._rings[kind] = {pid: entry for pid, entry in self._rings[kind].items() if pid in pids}
            for pid in pids:
                with contextlib.suppress(OSError, ValueError):
                    self._open_or_remove(kind, pid)

    def _open_or_remove(self, kind: Kind[Any], pid: int) -> None:
        path = os.path.join(self._folder, f"{pid}.{kind.suffix}")
        if not is_alive(pid):
            os.unlink(path)
        elif pid not in self._rings[kind]:
            with open(path, "r+b") as file:
                ring = Ring(kind, mmap.mmap(file.fileno(), kind.ring_bytes))
            if ring.header().magic == kind.magic:
                self._rings[kind][pid] = (ring, None if pid == self.server_pid else _model_of_stub(pid))


def _model_of_stub(pid: int) -> str | None:
    arguments = command_line(pid)
    parts = arguments[1].split("/") if len(arguments) > 1 else []
    return parts[-3] if len(parts) >= 3 else None
