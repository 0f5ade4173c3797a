"""A stub's one background thread. It moves the facts that have been written down into the journal."""

from __future__ import annotations

import contextlib
import ctypes
import os
import threading
import time
from typing import Any, Callable

from tensorhop.common import facts, faults
from tensorhop.common.journal import SUFFIX, Identity, Journal, Notes, State
from tensorhop.stub import overhead
from tensorhop.stub.last_words import write_stack_on_a_crash
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.threads import UnlistedThread, stay_unlisted

TICK_S = 0.1
# Each tick takes the GIL from the model several times. The tap counts for a stub that it leads, so that can miss some.
_TICKS_WHILE_QUIET = 5
_MFD_CLOEXEC = 1


class Publisher:
    def __init__(
        self, recorder: Recorder, identity: Identity, folder: str, upkeep: Callable[[], dict[str, Any]]
    ) -> None:
        """`upkeep` is called at each tick, and returns what has changed of the process."""
        self._recorder = recorder
        self._upkeep = upkeep
        self._process = upkeep()
        # A Python that was built for an old glibc, as conda's are, lacks os.memfd_create.
        file = ctypes.CDLL(None, use_errno=True).memfd_create(b"tensorhop-journal", _MFD_CLOEXEC)
        if file < 0:
            raise OSError(ctypes.get_errno(), "no file for the journal")
        self._journal = Journal(file)
        self._journal.identity.write(identity)
        if recorder.profiling is not None:
            write_stack_on_a_crash(self._journal.file_for_last_words())
        self._has_gap = False
        self._started_ns = time.monotonic_ns()
        self.publish(False)
        link = os.path.join(folder, f"{os.getpid()}{SUFFIX}")
        with contextlib.suppress(FileNotFoundError):
            os.unlink(link)
        os.symlink(f"/proc/{os.getpid()}/fd/{file}", link)
        self._closing = threading.Event()
        self._thread = UnlistedThread(self._publish_forever)

    def start(self) -> None:
        self._thread.start()

    def close(self, is_enough: Callable[[Notes | None], bool], deadline: float) -> None:
        """Waits until the collector's notes are enough: a journal that it has not opened ends with this process."""
        self._closing.set()
        self._thread.join(max(0.0, deadline - time.monotonic()))
        while not is_enough(self._journal.notes.read()) and time.monotonic() < deadline:
            time.sleep(0.01)

    def _publish_forever(self) -> None:
        closing, quiet_ticks, recorder = False, 0, self._recorder
        while not closing:
            closing = self._closing.wait(TICK_S)
            quiet_ticks = 0 if recorder.facts or closing or not recorder.led else quiet_ticks + 1
            if quiet_ticks > 1 and quiet_ticks % _TICKS_WHILE_QUIET:
                continue
            with faults.contained():
                if recorder.decoupled:
                    recorder.finish_abandoned(closing)
                self._process = self._upkeep()
            with faults.contained():
                self.publish(closing, time.thread_time_ns())
            stay_unlisted()

    def publish(self, last: bool, background_ns: int = 0) -> None:
        recorder, journal, now = self._recorder, self._journal, time.time_ns()
        taken = recorder.facts[:]
        del recorder.facts[: len(taken)]
        if taken:
            had_gap, self._has_gap = self._has_gap, True
            try:
                self._has_gap = not journal.append([(facts.GAP,), *taken] if had_gap else taken)
            finally:
                if self._has_gap:
                    recorder.counts.drop("buffer_full", sum(fact[0] == facts.ENDED and fact[2] for fact in taken))
        times = {
            "hooks_ns": overhead.hooks_ns,
            "busy_ns": max(0, recorder.busy_ns()),
            "background_ns": background_ns,
            "age_ns": time.monotonic_ns() - self._started_ns,
        }
        profiling, open_requests = recorder.profiling, len(recorder.untracked) + len(recorder.ownership.open)
        state: State = {
            "at_ns": now,
            "start": journal.start,
            "end": journal.end,
            "counters": recorder.counts.read(),
            "process": {**self._process, "overhead": times},
            "threads": profiling.upkeep(recorder.rest.requests, open_requests) if profiling else {},
            "kept": recorder.kept_outputs.find(),
            "last": last,
        }
        journal.state.write(state)
