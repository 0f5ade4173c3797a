"""The process that the tap starts beside its server, to send what it sees without taking time from any model."""

from __future__ import annotations

import contextlib
import os
import queue
import random
import select
import socket
import threading
import time
from collections import deque
from typing import Any

from tensorhop import faults, settings
from tensorhop.export.cadence import Cadence
from tensorhop.export.encoding import to_json
from tensorhop.export.transport import REFUSED, RETRY, Transport
from tensorhop.masking.masker import Masker
from tensorhop.probe.copies import COPIES
from tensorhop.recording.outbox import MAX_BATCH_BYTES
from tensorhop.ring.forwarder import Forwarder
from tensorhop.spans.span import new_id
from tensorhop.tap.collector import Collector
from tensorhop.tap.models import Models
from tensorhop.tap.rises import Rises
from tensorhop.tap.shared import Shared
from tensorhop.tap.trees import Tree, tree_to_wire
from tensorhop.triton.server import Server
from tensorhop.wire import HEARTBEAT_S, RELEASE, TAP_BATCH_VERSION

_MEMORY_FILE, _SOCKET_FILE = 3, 4  # as relay.c passes them
_TICK_S, _POLL_S, _MAX_BACKOFF_S, _FLUSH_S = 0.2, 1.0, 5.0, 2.0
_BUFFER_FACTOR = 8  # TENSORHOP_BUFFER_MB is one instance's, and this is a whole server's
_MAX_TREE_BYTES = 6_000_000
_REMEDY = "Only Python models are seen, as without the tap. TENSORHOP_TAP=0 silences this."


class _Sender:
    """Sends one batch at a time, until the service has it, so that its rises are counted exactly once."""

    def __init__(self, transport: Transport) -> None:
        self.idle = threading.Event()
        self.idle.set()
        self.refused_spans = 0
        self._transport = transport
        self._batches: queue.SimpleQueue[tuple[bytes, int]] = queue.SimpleQueue()
        self._hurry = threading.Event()
        threading.Thread(target=self._send_forever, daemon=True).start()

    def send(self, body: bytes, spans: int) -> None:
        self.idle.clear()
        self._batches.put((body, spans))

    def hurry(self) -> None:
        self._hurry.set()

    def _send_forever(self) -> None:
        while True:
            body, spans = self._batches.get()
            backoff_s = _TICK_S
            while (outcome := self._transport.post(b'%s,"sent_ns":%d}' % (body, time.time_ns()))) == RETRY:
                self._hurry.wait(backoff_s * random.uniform(0.5, 1.0))
                self._hurry.clear()
                backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
            self.refused_spans += spans if outcome == REFUSED else 0
            self.idle.set()


class _Relay:
    def __init__(self, shared: Shared, connection: socket.socket, server: Server, folder: str | None) -> None:
        chosen = settings.read({})
        self._shared, self._salt = shared, shared.header().salt
        self._rises = Rises(shared)
        self._models = Models(connection)
        self._masker = Masker(server.pid)
        forwarder = Forwarder(server.pid, folder, [COPIES]) if folder and shared.header().on else None
        self._collector = Collector(shared, self._rises, forwarder)
        self._sender = _Sender(Transport(chosen.url, chosen.token))
        sample = "auto" if chosen.sample is None else str(chosen.sample)
        self._identity = {
            "id": new_id(),
            "server": server.name,
            "pid": server.pid,
            "release": RELEASE,
            "sample": sample,
        }
        self._trees: deque[tuple[bytes, list[str]]] = deque()  # each with the model of each request
        self._room = _BUFFER_FACTOR * chosen.buffer_bytes
        self._crowded_at = self._room - min(self._room, MAX_BATCH_BYTES) // 4
        self._cadence, self._log_written = Cadence(), 0
        self._sequence = self._refused_spans = 0
        self._next_poll = self._next_heartbeat = 0.0
        self._sent_open: object = None
        self._start_ns, self._start_cpu_ns = time.monotonic_ns(), time.process_time_ns()
        if shared.header().relays > 1:
            # What came before was another relay's to send, and it is not known how far that one got.
            self._rises.read()
            self._models.poll(self._rises.add_batches)
            self._rises.take()
            self._rises.drop("fault")

    def tick(self, closing: bool = False) -> None:
        pressing = closing
        for tree in self._collector.finished(closing):
            self._hold(tree)
            # The service does not keep a mixin's partial span waiting long for its tree.
            pressing |= not tree.requests[0].weight and any(request.error for request in tree.requests)
        if time.monotonic() >= self._next_poll and not closing:
            self._next_poll = time.monotonic() + (_POLL_S if self._models.configs else 0)
            self._models.poll(self._rises.add_batches)
            self._collector.look_at_open()
            self._collector.tell_tap_of_copies()
        log_written = self._shared.header().log_written
        has_news = log_written != self._log_written or bool(self._trees) or self._models.changed
        if not (self._cadence.is_due(time.monotonic(), has_news) or pressing or self._room < self._crowded_at):
            return
        self._log_written = log_written
        self._rises.read()
        while self._sender.idle.is_set() and self._send(last=False) and self._trees:
            self._sender.idle.wait(_TICK_S)

    def close(self) -> None:
        deadline = time.monotonic() + _FLUSH_S
        self._sender.hurry()
        self.tick(closing=True)
        self._collector.open, self._collector.open_count = [], 0
        while self._sender.idle.wait(deadline - time.monotonic()) and self._trees:
            self._send(last=False)
        if self._sender.idle.is_set():
            self._send(last=True)
            self._sender.idle.wait(deadline - time.monotonic())

    def _hold(self, tree: Tree) -> None:
        failed = [request for request in tree.requests if request.error]
        for request in failed:
            request.error = self._masker.mask(request.error or "", {other.model for other in failed})
        encoded = to_json(tree_to_wire(tree, self._salt)) if self._room > 0 else b""
        if not 0 < len(encoded) <= _MAX_TREE_BYTES:
            self._rises.drop("trace_limit" if encoded else "buffer_full", len(tree.requests))
            return
        for model in {request.model for request in tree.requests if request.version} - self._models.configs.keys():
            self._models.read_config(model)
        self._trees.append((encoded, [request.model for request in tree.requests]))
        self._room -= len(encoded)

    def _send(self, last: bool) -> bool:
        """Whether there was anything to send."""
        trees: list[bytes] = []
        mentioned: list[str] = []
        size = 0
        while self._trees and (not trees or size + len(self._trees[0][0]) <= MAX_BATCH_BYTES):
            encoded, names = self._trees.popleft()
            trees.append(encoded)
            mentioned += names
            size += len(encoded)
        self._room += size
        if self._sender.refused_spans > self._refused_spans:
            self._rises.drop("refused", self._sender.refused_spans - self._refused_spans)
            self._refused_spans = self._sender.refused_spans
        models, collector, rises = self._models, self._collector, self._rises.take()
        lists_all = models.changed or time.monotonic() >= self._next_heartbeat
        if not (trees or rises or last or lists_all or collector.open != self._sent_open):
            return False
        if lists_all:
            models.changed, self._next_heartbeat = False, time.monotonic() + HEARTBEAT_S
        self._sequence += 1
        self._sent_open = collector.open
        wanted = {*mentioned, *rises.get("models", ())}
        head = {
            "version": TAP_BATCH_VERSION,
            "sequence": self._sequence,
            "made_ns": time.time_ns(),
            "last": last,
            "tap": self._describe(),
            "rises": rises,
            "lists_all": lists_all,
            "configs": {name: config for name, config in models.configs.items() if lists_all or name in wanted},
            "open": collector.open,
            "open_count": collector.open_count,
        }
        self._sender.send(b'%s,"trees":[%s]' % (to_json(head)[:-1], b",".join(trees)), len(mentioned))
        return True

    def _describe(self) -> dict[str, Any]:
        off = {"state": "off", "reason": self._shared.reason(), "remedy": _REMEDY}
        return {
            **self._identity,
            "state": {"state": "on"} if self._shared.header().on else off,
            "probe": self._collector.probe,
            "lost_copies": self._collector.lost_copies,
            "faults": faults.count,
            "overhead": {
                "background_ns": time.process_time_ns() - self._start_cpu_ns,
                "age_ns": time.monotonic_ns() - self._start_ns,
            },
        }


def main() -> None:
    # The server's other files, such as the pipe that a launcher waits on, are not ours to keep open.
    os.closerange(_SOCKET_FILE + 1, 4096)
    connection, server = socket.socket(fileno=_SOCKET_FILE), Server()
    folder = server.make_folder()
    relay = _Relay(Shared(_MEMORY_FILE), connection, server, folder)
    # The tap speaks only when asked, so anything to read is the end of the connection.
    while not select.select([connection], [], [], _TICK_S)[0]:
        try:
            relay.tick()
        except Exception:
            faults.report()
    relay.close()
    with contextlib.suppress(OSError):
        if folder is not None:
            os.unlink(os.path.join(folder, "forwarder.lock"))
            os.rmdir(folder)
