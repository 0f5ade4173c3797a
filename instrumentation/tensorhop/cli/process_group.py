"""A server in a process group of its own, so that it can be ended together with everything it started."""

from __future__ import annotations

# Imported by another thread in the middle of a fork, it would run the second half of its fork handlers alone.
import concurrent.futures.thread  # noqa: F401
import contextlib
import ctypes
import functools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

from tensorhop.common.processes import all_pids, command_line, group_of, is_alive, stub_arguments

_PR_SET_PDEATHSIG = 1
_COLLECTOR_GRACE_S = 3  # It ends by itself, once it has sent the last requests.


class ProcessGroup:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        output: IO[bytes] | None = None,
        end_with_thread: bool = False,
    ) -> None:
        """
        `output` must be a file: a stub that outlives the server would hold a pipe open. With `end_with_thread`, the
        kernel stops the server when the calling thread ends, which covers this process being killed outright.
        """
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=_death_signal_request() if end_with_thread else None,
        )
        self._stopped = False

    def running(self) -> bool:
        """Also true while a server lives on that a launcher script left behind, as TensorRT-LLM's does."""
        status = self.process.poll()
        return status is None or (status == 0 and self._has_more_than_stubs())

    def wake(self) -> None:
        """A process that is frozen cannot act on a request to stop, and whatever waits for it would wait in vain."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGCONT)

    def stop(self, grace_s: float) -> None:
        """Gives the server `grace_s` seconds to shut down by itself, then kills whatever is left of the group."""
        if self._stopped:
            return
        try:
            if grace_s > 0:
                self._ask_to_stop(deadline=time.monotonic() + grace_s)
        finally:
            self._kill()

    def _ask_to_stop(self, deadline: float) -> None:
        # The leader first, so that a model's own workers are still there while Triton finishes its requests.
        self.process.terminate()
        self.wake()
        with contextlib.suppress(subprocess.TimeoutExpired, ProcessLookupError):
            self.process.wait(deadline - time.monotonic())
            os.killpg(self.process.pid, signal.SIGTERM)
            while self._has_more_than_stubs() and time.monotonic() < deadline:
                time.sleep(0.05)
            deadline = min(deadline, time.monotonic() + _COLLECTOR_GRACE_S)
            while any(map(_is_collector, self._members())) and time.monotonic() < deadline:
                time.sleep(0.05)

    def _has_more_than_stubs(self) -> bool:
        return not all(stub_arguments(pid) or _is_collector(pid) for pid in self._members())

    def _kill(self) -> None:
        self._stopped = True
        # A killed Triton cannot remove its stubs' shared memory, which would stay allocated until a reboot.
        regions = [stub.region for stub in map(stub_arguments, self._members()) if stub]
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        deadline = time.monotonic() + 10
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.01)
        for region in regions:
            Path("/dev/shm", Path(region).name).unlink(missing_ok=True)

    def _members(self) -> list[int]:
        return [pid for pid in all_pids() if group_of(pid) == self.process.pid and is_alive(pid)]


def _is_collector(pid: int) -> bool:
    return any(word.endswith("/collector/__main__.py") for word in command_line(pid)[:4])


def _death_signal_request() -> Callable[[], object] | None:
    if sys.platform != "linux":
        return None
    # Looked up before the fork: the child of a threaded process must not take the loader's lock.
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))
