"""Sends batches, each until its service has it. Every try has the same sequence number, so it is counted once."""

from __future__ import annotations

import json
import random
import threading
import time
from collections import deque
from typing import Any

from tensorhop.collector.transport import REFUSED, RETRY, Transport
from tensorhop.common import faults

MAX_BATCH_BYTES = 1_000_000
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.2, 5.0

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, ensure_ascii=False).encode


def to_json(value: Any) -> bytes:
    # File names and messages can hold lone surrogates, which are not JSON.
    return _encode(value).encode(errors="replace")


class Parcel:
    """A batch on its way. `lists` are its fields that hold JSON already."""

    def __init__(self, head: bytes, lists: dict[str, list[bytes]], spans: int) -> None:
        self.spans = spans
        self.is_done = self.was_refused = False
        self._body = head[:-1] + b"".join(b',"%s":[%s]' % (name.encode(), b",".join(lists[name])) for name in lists)

    def stamped(self) -> bytes:
        return b'%s,"sent_ns":%d}' % (self._body, time.time_ns())


class Sender:
    """For one service, on a thread of its own, so that one which is away holds up nothing else."""

    def __init__(self, transport: Transport) -> None:
        self.is_failing = False
        self.is_idle = True
        self._transport = transport
        self._parcels: deque[Parcel] = deque()
        self._changed = threading.Condition()
        self._hurry = threading.Event()
        threading.Thread(target=self._send_forever, daemon=True).start()

    def send(self, parcel: Parcel) -> None:
        with self._changed:
            self._parcels.append(parcel)
            self.is_idle = False
            self._changed.notify()

    def hurry(self) -> None:
        self._hurry.set()

    def _send_forever(self) -> None:
        backoff_s = FIRST_BACKOFF_S
        while True:
            with self._changed:
                self.is_idle = not self._parcels
                self._changed.wait_for(lambda: self._parcels)
                parcel = self._parcels.popleft()
            if parcel.is_done:
                continue
            outcome = REFUSED
            with faults.contained():
                outcome = self._transport.post(parcel.stamped())
            self.is_failing = outcome == RETRY
            if self.is_failing:
                self.send(parcel)  # behind the others, in case the fault is this batch's own
                self._hurry.wait(backoff_s * random.uniform(0.5, 1.0))
                self._hurry.clear()
            else:
                parcel.was_refused, parcel.is_done = outcome == REFUSED, True
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S) if self.is_failing else FIRST_BACKOFF_S


class Senders:
    """A model may have a URL and a token of its own."""

    def __init__(self) -> None:
        self._senders: dict[tuple[str, str], Sender] = {}

    def to(self, url: str, token: str) -> Sender:
        if (url, token) not in self._senders:
            self._senders[url, token] = Sender(Transport(url, token))
        return self._senders[url, token]

    def hurry(self) -> None:
        for sender in self._senders.values():
            sender.hurry()

    def are_idle(self) -> bool:
        return all(sender.is_idle for sender in self._senders.values())
