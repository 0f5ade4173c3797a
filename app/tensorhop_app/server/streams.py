"""The routes that stay open: updates for the live page, and recordings."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import ExitStack
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from tensorhop_app.intake.intake import Intake
from tensorhop_app.intake.recording import BadRecording

MAX_UPDATE_STREAMS = 100
MAX_RECORDINGS = 4
MAX_RECORDING_S = 86_400
UPDATE_EVERY_S = 0.2
KEEP_ALIVE_S = 4.0

log = logging.getLogger(__name__)


class _Places:
    def __init__(self, count: int, what: str) -> None:
        self._free = count
        self._refusal = f"{count} {what} are open already: close one and try again."

    def __enter__(self) -> None:
        if not self._free:
            raise HTTPException(429, self._refusal, {"Retry-After": "5"})
        self._free -= 1

    def __exit__(self, *_: object) -> None:
        self._free += 1


class _Stream(StreamingResponse):
    """Releases what it holds however it ends. A generator's `finally` wouldn't run if it had never started."""

    def __init__(self, chunks: AsyncGenerator[bytes, None], media_type: str, held: ExitStack) -> None:
        # Without this header nginx gathers the stream before it passes any on.
        super().__init__(chunks, headers={"X-Accel-Buffering": "no"}, media_type=media_type)
        self._held = held

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._held:
            await super().__call__(scope, receive, send)

    async def stream_response(self, send: Send) -> None:
        try:
            await super().stream_response(send)
        except BadRecording as error:
            # The last chunk is never sent, which tells the client that its recording is not whole.
            log.warning("A recording was cut short: %s", error)


def add_streams(app: FastAPI, intake: Intake, stopping: asyncio.Event) -> None:
    update_places = _Places(MAX_UPDATE_STREAMS, "update streams")
    recording_places = _Places(MAX_RECORDINGS, "recordings")

    @app.get("/api/v1/stream", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
    async def stream() -> Response:
        held = ExitStack()
        held.enter_context(update_places)
        return _Stream(_updates(intake, stopping), "text/event-stream", held)

    @app.get("/api/v1/record", response_class=Response, responses={200: {"content": {"application/x-ndjson": {}}}})
    async def record(
        seconds: Annotated[float, Query(ge=0, le=MAX_RECORDING_S, allow_inf_nan=False)] = 30.0,
        source: str | None = None,
    ) -> Response:
        with ExitStack() as held:
            held.enter_context(recording_places)
            subscription = held.enter_context(intake.subscribe(source or None))
            return _Stream(_lines(subscription.read, seconds, stopping), "application/x-ndjson", held.pop_all())


async def _updates(intake: Intake, stopping: asyncio.Event) -> AsyncGenerator[bytes, None]:
    yield b"retry: 1000\n\n"
    sent, sent_at = None, 0.0
    while not stopping.is_set():
        if intake.revision != sent or time.monotonic() - sent_at >= KEEP_ALIVE_S:
            sent, sent_at = intake.revision, time.monotonic()
            yield b'event: update\ndata: {"revision":%d}\n\n' % sent
        await asyncio.sleep(UPDATE_EVERY_S)


async def _lines(read: Callable[[], bytes], seconds: float, stopping: asyncio.Event) -> AsyncGenerator[bytes, None]:
    deadline = time.monotonic() + seconds
    while True:
        last = stopping.is_set() or time.monotonic() >= deadline
        if lines := read():
            yield lines
        if last:
            return
        await asyncio.sleep(min(UPDATE_EVERY_S, deadline - time.monotonic()))
