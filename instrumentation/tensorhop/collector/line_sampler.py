"""Samples the stacks of each stub in which a recorded request is running long, and else sleeps."""

from __future__ import annotations

import contextlib
import marshal
import os
import random
import select
import socket
import struct
import threading
import time
from collections import deque
from typing import NamedTuple

from tensorhop.collector.stack_reader import StackReader, Stacks
from tensorhop.common import faults
from tensorhop.common.processes import is_alive
from tensorhop.common.stack_layout import SAMPLER_SOCKET, StackLayout

_PERIOD_S = 0.01
# For all stubs together: a share of a core, and the CPU time that may be saved up, so that a short test is seen well.
_BUDGET, _MOST_CREDIT_S = 0.006, 1.5
_MAX_SAMPLES = 6000  # of one stub, that wait for their requests to end
# A stub that has stood still for so many samples, as one that hangs, takes only every tenth turn.
_STILL_SAMPLES, _TURNS_WHILE_STILL = 200, 10


class Sample(NamedTuple):
    at_ns: int
    stands_for_ns: int
    stacks: Stacks


class SampledStub:
    def __init__(self, reader: StackReader, timer: int) -> None:
        self.reader, self.timer = reader, timer
        self.samples: deque[Sample] = deque(maxlen=_MAX_SAMPLES)
        self._latest: Stacks = {}
        self._alike = self._turns = self._owed_ns = 0

    def take_turn(self, stands_for_ns: int) -> None:
        self._turns, self._owed_ns = self._turns + 1, self._owed_ns + stands_for_ns
        if self._alike < _STILL_SAMPLES or self._turns % _TURNS_WHILE_STILL == 0:
            stacks = self.reader.read()
            self.samples.append(Sample(time.time_ns(), self._owed_ns, stacks))
            self._latest, self._alike, self._owed_ns = stacks, (self._alike + 1) * (stacks == self._latest), 0


class LineSampler:
    def __init__(self) -> None:
        self._stubs: dict[int, SampledStub] = {}  # by pid
        self._by_timer: dict[int, SampledStub] = {}
        self._reading = threading.Lock()

    def start(self, folder: str) -> None:
        """For the one collector that serves the stubs."""
        self._socket, self._events = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM), select.epoll()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, SAMPLER_SOCKET))
        self._socket.bind(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{SAMPLER_SOCKET}")
        self._events.register(self._socket, select.EPOLLIN)
        threading.Thread(target=self._sample_forever, daemon=True).start()

    def stub(self, pid: int) -> SampledStub | None:
        return self._stubs.get(pid)

    def stacks_now(self, stub: SampledStub) -> Stacks:
        with self._reading, contextlib.suppress(OSError):
            return stub.reader.read() if self._by_timer.get(stub.timer) is stub else {}
        return {}

    def _sample_forever(self) -> None:
        with contextlib.suppress(OSError):
            # As a batch job it would wait for a free core, and so mostly see a model when that has begun to wait.
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        period_s, credit_s, usual_cost_s, ready = _PERIOD_S, _MOST_CREDIT_S, 0.0, False
        while True:
            began_s, began_cpu_s = time.monotonic(), time.thread_time()
            if not ready:
                self._events.poll()
            # At random, so that no rhythm of a model's is sampled at one place.
            time.sleep(period_s * (random.uniform(0.75, 1.25) if ready else random.random()))
            with faults.contained():
                ready = self._sample(int(period_s * 1e9))
            cost_s = time.thread_time() - began_cpu_s
            credit_s = min(_MOST_CREDIT_S, credit_s + _BUDGET * (time.monotonic() - began_s) - cost_s)
            usual_cost_s += (cost_s - usual_cost_s) / 16
            period_s = _PERIOD_S if credit_s > 0 else max(_PERIOD_S, usual_cost_s / _BUDGET)

    def _sample(self, stands_for_ns: int) -> bool:
        """Returns whether any stub wanted it."""
        ready = self._events.poll(0)
        with self._reading:
            for file, _ in ready:
                stub = self._by_timer.get(file)
                try:
                    if stub is not None:
                        stub.take_turn(stands_for_ns)
                except OSError:
                    self._let_go(file)
            if any(file == self._socket.fileno() for file, _ in ready):
                self._take_stubs()
        return bool(ready)

    def _take_stubs(self) -> None:
        for pid in [pid for pid in self._stubs if not is_alive(pid)]:
            ended = self._stubs.pop(pid)
            if self._by_timer.get(ended.timer) is ended:
                self._let_go(ended.timer)
        with contextlib.suppress(BlockingIOError):
            while True:
                message, extras, _, _ = self._socket.recvmsg(8192, socket.CMSG_SPACE(8), socket.MSG_DONTWAIT)
                memory, timer = struct.unpack("2i", extras[0][2])
                layout = StackLayout(*marshal.loads(message))
                self._stubs[layout.pid] = self._by_timer[timer] = SampledStub(StackReader(layout, memory), timer)
                self._events.register(timer, select.EPOLLIN)

    def _let_go(self, timer: int) -> None:
        self._events.unregister(timer)
        os.close(timer)
        self._by_timer.pop(timer).reader.close()
