"""A server in a process group of its own, so that it can be ended together with everything it started."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

_BACKEND_REGION = re.compile(r"/dev/shm/triton_python_backend_shm_region_[\w-]+$", re.MULTILINE)


class ProcessGroup:
    def __init__(self, command: Sequence[str], environment: Mapping[str, str], output: IO[bytes] | None = None) -> None:
        """`output` must be a file: a stub that outlives the server would hold a pipe open."""
        self.process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )
        self._stopped = False

    def stop(self, grace_s: float) -> None:
        """Gives the server `grace_s` seconds to shut down by itself, then kills whatever is left of the group."""
        if self._stopped:
            return
        try:
            if grace_s > 0:
                self.process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(grace_s)
        finally:
            self._kill()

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


def _read_proc(pid: str, name: str) -> str:
    try:
        return Path("/proc", pid, name).read_text(errors="replace")
    except OSError:
        return ""
