"""A server in a process group of its own, so that it can be ended together with everything it started."""

from __future__ import annotations

# Imported by another thread in the middle of a fork, it would run the second half of its fork handlers alone.
import concurrent.futures.thread  # noqa: F401
import contextlib
import ctypes
import functools
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO

_PR_SET_PDEATHSIG = 1
_BACKEND_REGION = re.compile(r"/dev/shm/triton_python_backend_shm_region_[\w-]+$", re.MULTILINE)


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
        with contextlib.suppress(subprocess.TimeoutExpired, ProcessLookupError):
            self.process.wait(deadline - time.monotonic())
            os.killpg(self.process.pid, signal.SIGTERM)
            while self._has_more_than_stubs() and time.monotonic() < deadline:
                time.sleep(0.05)

    def _has_more_than_stubs(self) -> bool:
        return any(not _read_proc(pid, "comm").startswith("triton_python_b") for pid in self._members())

    def _kill(self) -> None:
        self._stopped = True
        # A killed Triton cannot remove its stubs' shared memory, which would stay allocated until a reboot.
        regions = {region for pid in self._members() for region in _BACKEND_REGION.findall(_read_proc(pid, "maps"))}
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        deadline = time.monotonic() + 10
        while self._members() and time.monotonic() < deadline:
            time.sleep(0.01)
        for region in regions:
            Path(region).unlink(missing_ok=True)

    def _members(self) -> list[str]:
        members = []
        for entry in Path("/proc").glob("[0-9]*"):
            fields = _read_proc(entry.name, "stat").rpartition(")")[2].split()
            if fields and fields[0] != "Z" and int(fields[2]) == self.process.pid:
                members.append(entry.name)
        return members


def _death_signal_request() -> Callable[[], object] | None:
    if sys.platform != "linux":
        return None
    # Looked up before the fork: the child of a threaded process must not take the loader's lock.
    return functools.partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _read_proc(pid: str, name: str) -> str:
    try:
        return Path("/proc", pid, name).read_text(errors="replace")
    except OSError:
        return ""
