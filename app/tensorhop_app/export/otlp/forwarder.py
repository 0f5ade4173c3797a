"""A bounded queue and a thread between ingest and the receiver."""

import logging
import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from tensorhop.common.urls import without_url_secrets
from tensorhop_app.settings import StartupError
from tensorhop_app.structs import api

MAX_QUEUED_SPANS, MAX_QUEUED_BYTES = 10_000, 64 * 2**20
SPANS_PER_REQUEST, BYTES_PER_REQUEST = 256, 8 * 2**20
# This thread shares the GIL with ingest. So it takes a small share of a core, none while the rest of the service is
# busy, and lets the queue overflow.
CPU_SHARE = 0.2
BUSY_SHARE = 0.75
_IDLE_S = 0.25
_CLOSE_WITHIN_S = 3
_LOG_EVERY_S = 60

Render = Callable[[], api.Trace]

log = logging.getLogger(__name__)


class _Offered(NamedTuple):
    render: Render
    spans: int
    size: int


class Forwarder:
    def __init__(self, url: str) -> None:
        try:
            from tensorhop_app.export.otlp.sender import Sender
        except ImportError as error:
            raise StartupError(
                f"--otlp needs the OpenTelemetry libraries ({error}): install tensorhop with its otlp extra."
            ) from None
        try:
            self._sender = Sender(url)
        except ValueError as error:
            raise StartupError(f"An OTEL_ variable is wrong ({error}): correct it or unset it.") from None
        self._queue: deque[_Offered] = deque()
        self._queued_spans = self._queued_bytes = 0
        self._losses: Counter[str] = Counter()
        self._quiet_until = 0.0
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_sending, name="tensorhop-otlp", daemon=True)
        self._thread.start()

    def offer(self, render: Render, spans: int, size: int = 0) -> None:
        """Never waits. `render` is called later, in the forwarder's thread, and until then holds `size` bytes."""
        with self._lock:
            if self._queued_spans + spans > MAX_QUEUED_SPANS or self._queued_bytes + size > MAX_QUEUED_BYTES:
                self._losses["otlp_overflow"] += spans
            else:
                self._queue.append(_Offered(render, spans, size))
                self._queued_spans += spans
                self._queued_bytes += size

    def take_losses(self) -> dict[str, int]:
        """Spans that were not delivered since the last call, by reason."""
        with self._lock:
            losses, self._losses = self._losses, Counter()
        return losses

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_WITHIN_S)
        with self._lock:
            unsent, self._queued_spans = self._queued_spans, 0
            self._queue.clear()
        if unsent or self._thread.is_alive():
            log.warning("The OTLP receiver did not take the last traces in time.")
        self._sender.close()

    def _keep_sending(self) -> None:
        while self._queue or not self._closing.is_set():
            began = time.thread_time()
            if batch := self._take_batch():
                self._send(batch)
            rest_s = (time.thread_time() - began) * (1 / CPU_SHARE - 1)
            backlog = self._queued_spans >= SPANS_PER_REQUEST or self._queued_bytes >= BYTES_PER_REQUEST
            self._rest(rest_s if backlog else max(rest_s, _IDLE_S))

    def _rest(self, seconds: float) -> None:
        while True:
            began, used = time.monotonic(), time.process_time()
            if self._closing.wait(seconds) or time.process_time() - used <= BUSY_SHARE * (time.monotonic() - began):
                return
            seconds = _IDLE_S

    def _take_batch(self) -> list[_Offered]:
        batch, spans, size = [], 0, 0
        with self._lock:
            while self._queue and spans < SPANS_PER_REQUEST and size < BYTES_PER_REQUEST:
                batch.append(self._queue.popleft())
                spans += batch[-1].spans
                size += batch[-1].size
            self._queued_spans -= spans
            self._queued_bytes -= size
        return batch

    def _send(self, batch: list[_Offered]) -> None:
        converted, at_stake = [], 0
        for render, spans, _ in batch:
            try:
                converted += self._sender.convert(render())
                at_stake += spans
            except Exception as error:
                self._lose(spans, f"a trace could not be converted: {error!r}")
            time.sleep(0)  # hands the GIL to the event loop, if that is waiting
        try:
            if converted and (rejection := self._sender.send(converted)):
                # The receiver counts OpenTelemetry's spans, of which each BLS call is one too, and does not say which.
                self._lose(math.ceil(at_stake * rejection.spans / len(converted)), rejection.why)
        except Exception as error:
            self._lose(at_stake, str(error))

    def _lose(self, spans: int, why: str) -> None:
        with self._lock:
            self._losses["otlp_failed"] += spans
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _LOG_EVERY_S
            log.warning(
                "Traces did not reach the OTLP receiver (%s). They count as dropped: otlp_failed.",
                without_url_secrets(why),
            )
