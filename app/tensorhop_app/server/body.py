"""Request bodies, read within limits of size, time and nesting."""

import asyncio
import sys
import zlib

import numpy as np
from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

# `asyncio.wait_for` would start a task for each body.
if sys.version_info >= (3, 11):
    from asyncio import timeout
else:
    from async_timeout import timeout

MAX_NESTING = 32
BODY_WITHIN_S = 30.0

# As signed bytes, each is what it adds to the depth.
_STEPS = bytes.maketrans(b'[{]}"', b"\x01\x01\xff\xff\x00")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))


class BodyReader:
    """Takes bodies of up to `max_bytes` each, and holds at most `max_held_bytes` of unfinished ones."""

    def __init__(self, max_bytes: int, max_held_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._max_held_bytes = max_held_bytes
        self._held_bytes = 0

    async def read(self, request: Request) -> bytes:
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip"):
            raise HTTPException(415, "The Content-Encoding should be gzip or absent.")
        if int(request.headers.get("content-length", 0)) > self._max_bytes:
            raise self._too_large("")
        try:
            async with timeout(BODY_WITHIN_S):
                body = await self._receive(request)
        except (asyncio.TimeoutError, ClientDisconnect):
            sentence = f"The body did not arrive within {BODY_WITHIN_S:g} seconds."
            raise HTTPException(408, sentence, {"Connection": "close"}) from None
        return self._decompress(body) if encoding == "gzip" else body

    async def _receive(self, request: Request) -> bytes:
        chunks, size = [], 0
        try:
            async for chunk in request.stream():
                size += len(chunk)
                self._held_bytes += len(chunk)
                if size > self._max_bytes:
                    raise self._too_large("")
                if self._held_bytes > self._max_held_bytes:
                    raise HTTPException(429, "Too many bodies are arriving at once.", {"Retry-After": "1"})
                chunks.append(chunk)
        finally:
            self._held_bytes -= size
        return b"".join(chunks)

    def _decompress(self, body: bytes) -> bytes:
        gzip = zlib.decompressobj(zlib.MAX_WBITS | 16)
        try:
            plain = gzip.decompress(body, self._max_bytes + 1)
        except zlib.error:
            raise HTTPException(400, "The body is not valid gzip.") from None
        if len(plain) > self._max_bytes:
            raise self._too_large(" once decompressed")
        if not gzip.eof or gzip.unused_data:
            raise HTTPException(400, "The body is not one whole gzip stream.")
        return plain

    def _too_large(self, when: str) -> HTTPException:
        return HTTPException(413, f"The body is larger than {self._max_bytes:,} bytes{when}.")


def nests_too_deep(json: bytes) -> bool:
    """Judged without parsing, since a parser's recursion is what the limit protects."""
    # Escapes are usually all in the source lines, which come before the spans.
    if end := json.rfind(b"\\") + 1:
        json = json[: end + 1].replace(b"\\\\", b"").replace(b'\\"', b"") + json[end + 1 :]
    steps = np.frombuffer(json.translate(_STEPS, _NOT_STRUCTURE), np.int8)
    places = (steps != 0).nonzero()[0]
    # All else that is left is quotes, so a bracket's place tells how many come before it.
    outside_strings = (places - np.arange(len(places))) & 1 == 0
    return bool((steps[places] * outside_strings).cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING)
