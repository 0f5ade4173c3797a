"""The work that runs beside the routes, and outlives its own faults."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

LOG_EVERY_S = 60.0

log = logging.getLogger(__name__)


async def repeat(name: str, step: Callable[[], Awaitable[None]], pause_s: float) -> None:
    """Runs `step` until cancelled. A fault that recurs is logged once a minute, not twenty times a second."""
    faults, quiet_until = 0, 0.0
    while True:
        try:
            await step()
        except Exception:
            faults += 1
            if time.monotonic() >= quiet_until:
                log.exception("%s failed (fault %d since the start), and carries on", name, faults)
                quiet_until = time.monotonic() + LOG_EVERY_S
        await asyncio.sleep(pause_s)
