"""Background threads that the `threading` module does not know of.

A model may join every thread in `threading.enumerate()`, or wait for `threading.active_count()` to fall, and ours end
only after its finalize.
"""

from __future__ import annotations

import _thread
import threading
from typing import Callable


class UnlistedThread:
    """Like a daemon thread, it does not keep the process alive."""

    def __init__(self, target: Callable[[], None]) -> None:
        self._target = target
        self._running = threading.Lock()

    def start(self) -> None:
        self._running.acquire()
        try:
            _thread.start_new_thread(self._run, ())
        except BaseException:
            self._running.release()
            raise

    def join(self, timeout_s: float) -> None:
        if self._running.acquire(timeout=timeout_s):
            self._running.release()

    def _run(self) -> None:
        try:
            self._target()
        finally:
            stay_unlisted()
            self._running.release()


def stay_unlisted() -> None:
    """For an unlisted thread to call now and then.

    `threading.current_thread()` lists its caller for good. The garbage collector can run a model's `__del__` on our
    thread, and one that logs makes that call.
    """
    getattr(threading, "_active", {}).pop(_thread.get_ident(), None)
