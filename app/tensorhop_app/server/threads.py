"""Reads run beside the event loop, so that ingest waits neither for them nor for the store."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from fastapi import Request

# They share one GIL, so more would only hold more answers in memory at once.
READERS = 3
T = TypeVar("T")


def new_readers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(READERS, "tensorhop-read")


async def aside(request: Request, read: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(request.app.state.readers, read)
