"""A stub's part in finding its slow lines. The collector reads the stacks; the stub only says when that is worth it.

For that it sets a timer, which nobody reads. Once the timer has run out, its file stays readable until it is set again.
"""

from __future__ import annotations

import _socket
import contextlib
import ctypes
import marshal
import os
import struct
import sys
import threading
import time
from typing import Any, Callable

from tensorhop.common import facts, faults
from tensorhop.common.facts import Fact
from tensorhop.common.slot import MARSHAL_VERSION
from tensorhop.common.stack_layout import SAMPLER_SOCKET
from tensorhop.stub.layout import stack_layout
from tensorhop.stub.lines import Lines
from tensorhop.stub.tracked import TrackedExecute, TrackedRequest

_LONG_NS = 5_000_000
_OFF, _AT_ONCE, _WHEN_LONG = (struct.pack("4l", 0, 0, 0, delay_ns) for delay_ns in (0, 1, _LONG_NS))
_IDLE_LOOKS = 3  # since a thread takes a moment to come to rest
_OFFER_EVERY_S = 1.0


class Profiling:
    def __init__(self, lines: Lines, folder: str) -> None:
        """Call on the thread of execute."""
        self.coroutine: Any = None  # of the latest execute, if that is async
        self._lines, self._folder = lines, folder
        # Under Yama only a process itself may open its memory, but it can pass the open file on.
        self._memory = os.open("/proc/self/mem", os.O_RDONLY)
        self._layout = stack_layout(lines.repository, self._memory)
        libc = ctypes.PyDLL(None)  # which keeps the GIL, so that no other thread of the model gets a turn by our doing
        self._timer: int = libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC)
        if self._timer < 0:
            raise OSError("no timer")
        self._set_timer = libc.timerfd_settime
        self._open: set[TrackedRequest] = set()
        self._was_long = False
        self._taken_by: tuple[int, int] | None = None
        self._next_offer = 0.0
        self._looks_left = _IDLE_LOOKS
        self._requests = 0
        self._resting: list[tuple[int, str]] = []

    @classmethod
    def create(cls, lines: Lines, folder: str) -> Profiling | None:
        try:
            return cls(lines, folder)
        except (OSError, OverflowError, ValueError, LookupError, struct.error):
            faults.warn_once("profile", "the stacks of this Python cannot be read, so no slow line will be named.")
            return None

    def opened(self, tracked: TrackedRequest) -> None:
        """After a long request the next is sampled from its start, or its first lines would seem to take no time."""
        if not self._open:
            self._set_timer(self._timer, 0, _AT_ONCE if self._was_long else _WHEN_LONG, None)
        self._open.add(tracked)

    def closed(self, tracked: TrackedRequest, now: int) -> None:
        if tracked in self._open:
            self._open.discard(tracked)
            self._was_long = now - tracked.execute.start_ns >= _LONG_NS
            if not self._open:
                self._set_timer(self._timer, 0, _OFF, None)

    def follow_awaits(self, execute: TrackedExecute, write: Callable[[Fact], None]) -> None:
        """A coroutine that waits is on no thread's stack, so its own event loop looks at it now and then."""
        loop, coroutine = sys.modules["asyncio"].get_running_loop(), self.coroutine

        def look() -> None:
            with faults.contained():
                if not execute.end_ns and self._open:
                    now = time.time_ns()
                    write((facts.AWAITED, execute.start_ns, now, self._lines.awaited_by(coroutine)))
                    loop.call_later(max(_LONG_NS, (now - execute.start_ns) / 20) / 1e9, look)

        with faults.contained():
            loop.call_later(_LONG_NS / 1e9, look)

    def upkeep(self, requests: int, open_requests: int) -> dict[str, Any]:
        """For the journal's state. `requests` counts all that have begun."""
        if requests != self._requests:
            self._requests, self._looks_left = requests, _IDLE_LOOKS
        elif self._looks_left and not open_requests:
            self._looks_left -= 1
            self._look_at_rest()
        if time.monotonic() >= self._next_offer:
            self._offer()
        return {
            "resting": self._resting,
            "awaiting": self._lines.awaited_by(self.coroutine) if open_requests == 1 else None,
        }

    def _look_at_rest(self) -> None:
        """Where threads stand while no request is open, they are not waiting on behalf of one."""
        frames = sys._current_frames()
        frames.pop(threading.get_ident(), None)  # This frame would hold itself, and with that all the others.
        self._resting = [(thread, line) for thread, frame in frames.items() if (line := self._lines.at(frame))]

    def _offer(self) -> None:
        """Once to each collector. Not by the `socket` module, which takes milliseconds to import."""
        with contextlib.suppress(OSError):
            status = os.stat(os.path.join(self._folder, SAMPLER_SOCKET))
            if (status.st_ino, status.st_ctime_ns) != self._taken_by:
                self._send()
                self._taken_by = status.st_ino, status.st_ctime_ns
            self._next_offer = time.monotonic() + _OFFER_EVERY_S

    def _send(self) -> None:
        files = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("2i", self._memory, self._timer))]
        folder = os.open(self._folder, os.O_PATH)  # Its own path may be too long for a socket's address.
        try:
            with contextlib.closing(_socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)) as sender:
                message = marshal.dumps(tuple(self._layout), MARSHAL_VERSION)
                sender.sendmsg([message], files, _socket.MSG_DONTWAIT, f"/proc/self/fd/{folder}/{SAMPLER_SOCKET}")
        finally:
            os.close(folder)
