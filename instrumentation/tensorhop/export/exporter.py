"""The background threads. One encodes and never waits for the network; the other sends, and retries."""

from __future__ import annotations

import os
import random
import signal
import threading
import time
from typing import Any, Callable, Sequence

from tensorhop import faults
from tensorhop.export.cadence import STEADY_S, Cadence
from tensorhop.export.encoding import encode_span, to_json
from tensorhop.export.pacer import Pacer
from tensorhop.export.relay import Relay
from tensorhop.export.threads import UnlistedThread, stay_unlisted
from tensorhop.export.transport import REFUSED, RETRY, Transport
from tensorhop.masking.masker import Masker
from tensorhop.probe import states
from tensorhop.recording.outbox import Item, Outbox
from tensorhop.recording.recorder import Recorder
from tensorhop.ring.forwarder import Forwarder
from tensorhop.shortcut.handover import Shortcut
from tensorhop.spans.links import Links
from tensorhop.spans.span import Span
from tensorhop.wire import BATCH_VERSION, HEARTBEAT_S, MAX_NAME_LENGTH

TICK_S = 0.2
MAX_BACKOFF_S = 5.0
FLUSH_DEADLINE_S = 2.0


class Exporter:
    def __init__(
        self,
        recorder: Recorder,
        shortcut: Shortcut,
        outbox: Outbox,
        transport: Transport,
        describe_process: Callable[[], dict[str, Any]],
        link: Callable[[Span], Links | None] | None = None,
        forwarder: Forwarder | None = None,
        relays: Sequence[Relay] = (),
        cadence: Cadence | None = None,
    ) -> None:
        """Without a `cadence` it posts at every tick, as it must where the service joins spans by waiting for them."""
        self._cadence, self._requests_sent = cadence, 0
        self._recorder = recorder
        self._shortcut = shortcut
        self._outbox = outbox
        self._transport = transport
        self._forwarder = forwarder
        self._relays = relays
        self._describe_process = describe_process
        self._link = link
        self._masker = Masker(os.getppid())
        self._closing = threading.Event()
        self._collected = threading.Event()
        self._all_collected = False
        self._held: list[Span] = []
        self._sequence = 0
        self._started_ns = self._encoder_cpu_ns = 0
        self._threads = [UnlistedThread(self._encode_forever), UnlistedThread(self._send_forever)]

    def start(self) -> None:
        self._started_ns = time.monotonic_ns()
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closing.set()
        deadline = time.monotonic() + FLUSH_DEADLINE_S
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    def _encode_forever(self) -> None:
        while not self._all_collected:
            closing = self._closing.wait(TICK_S)
            due = True
            try:
                due = self._is_due(self._collect(closing)) or closing
            except Exception:
                self._outbox.drop("fault", len(self._held))
                self._held = []
                faults.report()
            finally:
                self._all_collected, self._encoder_cpu_ns = closing, time.thread_time_ns()
                if due:
                    self._collected.set()
                stay_unlisted()
        if self._forwarder is not None:
            self._forwarder.close()

    def _is_due(self, collected: list[Span]) -> bool:
        if self._cadence is None:
            return True
        requests = self._recorder.requests + self._shortcut.requests
        due = self._cadence.is_due(time.monotonic(), requests != self._requests_sent or not self._outbox.is_empty)
        self._requests_sent = requests if due else self._requests_sent
        # A tree that was not sampled does not wait long for a partial span.
        return due or self._outbox.is_crowded or not all(span.weight for span in collected)

    def _collect(self, closing: bool) -> list[Span]:
        recorder, outbox = self._recorder, self._outbox
        if recorder.decoupled:
            recorder.finish_abandoned(closing)
        if recorder.probe is None and not (self._relays or self._shortcut.has_finished or outbox.has_finished):
            return []
        if closing and recorder.probe is not None and recorder.probe.state is states.ON:
            time.sleep(TICK_S)  # for the probe's last records
        pacer = Pacer(self._shortcut.model_is_computing)
        self._shortcut.read_finished(pacer.give_way)
        now = time.time_ns()
        self._shortcut.read_all()
        spans = self._held = outbox.take_finished(self._held)
        waiting: list[Span] = []
        if recorder.probe is not None:
            spans, waiting = recorder.probe.settle(spans, now, closing, pacer.give_way)
        self._held = waiting
        for index, span in enumerate(spans):
            if outbox.is_full:
                outbox.drop("buffer_full", len(spans) - index)
                break
            pacer.give_way()
            try:
                outbox.put(encode_span(span, self._links_of(span), self._mask))
            except Exception:
                outbox.drop("fault")
                faults.report()
        for relay in self._relays:
            relay.pass_on(outbox)
        return spans

    def _mask(self, span: Span, error: str) -> str:
        models = [self._recorder.lines.model, *(call.model for call in span.calls if call.error)]
        return self._masker.mask(error, models, self._recorder.error_lines.files, self._recorder.error_lines.types)

    def _links_of(self, span: Span) -> Links | None:
        """A span is worth sending without them."""
        try:
            return self._link(span) if self._link else None
        except Exception:
            faults.report()
            return None

    def _send_forever(self) -> None:
        # An embedded interpreter may not ignore SIGPIPE, and a closed connection must not kill the model.
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE})
        sent_counters, next_heartbeat, last = None, 0.0, False
        while not last:
            self._collected.clear()
            try:
                items = self._outbox.take_batch()
                last = self._all_collected and self._outbox.is_empty
                counters = self._counters()
                if items or last or counters != sent_counters or time.monotonic() >= next_heartbeat:
                    self._deliver(items, counters, last)
                    sent_counters, next_heartbeat = counters, time.monotonic() + HEARTBEAT_S
            except Exception:
                faults.report()
            stay_unlisted()
            if self._outbox.is_empty and not self._all_collected:
                self._collected.wait(2 * (STEADY_S if self._cadence else TICK_S))
        self._transport.close()

    def _counters(self) -> dict[str, Any]:
        recorder, probe = self._recorder, self._recorder.probe
        unattributed = dict(probe.attribution.unattributed) if probe else {}
        return {
            "requests": recorder.requests + self._shortcut.requests,
            "errors": recorder.errors,
            "cancelled": recorder.cancellations,
            "faults": faults.count,
            "calls": {model[:MAX_NAME_LENGTH]: count for model, count in recorder.call_counts().items()},
            "dropped": dict(self._outbox.dropped),
            "lost_copies": probe.lost if probe else 0,
            "unattributed_copies": {direction: totals[0] for direction, totals in unattributed.items()},
            "unattributed_bytes": {direction: totals[1] for direction, totals in unattributed.items()},
        }

    def _overhead(self) -> dict[str, int]:
        """For the thread that sends."""
        return {
            **self._shortcut.times(),
            "background_ns": self._encoder_cpu_ns + time.thread_time_ns(),
            "age_ns": time.monotonic_ns() - self._started_ns,
        }

    def _deliver(self, items: list[Item], counters: dict[str, Any], last: bool) -> None:
        """Every try has the same sequence number, by which the service counts the batch once."""
        self._sequence += 1
        lines = set().union(*(item.lines for item in items))
        head: dict[str, Any] = {
            "version": BATCH_VERSION,
            "sequence": self._sequence,
            "made_ns": time.time_ns(),
            "last": last,
            "process": {**self._describe_process(), "overhead": self._overhead()},
            "counters": counters,
            "code": {line: self._recorder.lines.code(line) for line in lines},
        }
        for item in items:
            for field, key, value in item.cited:
                head.setdefault(field, {})[key] = value
        parts: dict[str, list[bytes]] = {"spans": [], "server_reports": []}
        for item in items:
            parts.setdefault(item.field, []).append(item.json)
        body = to_json(head)[:-1] + b"".join(
            b',"%s":[%s]' % (field.encode(), b",".join(encoded)) for field, encoded in parts.items()
        )
        backoff_s, tried_while_closing = TICK_S, False
        while (outcome := self._transport.post(b'%s,"sent_ns":%d}' % (body, time.time_ns()))) == RETRY:
            if tried_while_closing:
                return
            stay_unlisted()
            tried_while_closing = self._closing.wait(backoff_s * random.SystemRandom().uniform(0.5, 1.0))
            backoff_s = min(2 * backoff_s, MAX_BACKOFF_S)
        if outcome == REFUSED and parts["spans"]:
            self._outbox.drop("refused", len(parts["spans"]))
