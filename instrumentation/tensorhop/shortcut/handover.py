"""Connects the shortcut's core to the recorder, and hands requests and journals over to it."""

from __future__ import annotations

import functools
import sys
import threading
from time import time_ns
from typing import TYPE_CHECKING, Any, Callable

from tensorhop import faults
from tensorhop.shortcut import journal
from tensorhop.shortcut.journal import Journal
from tensorhop.shortcut.loading import hook_of
from tensorhop.spans import context
from tensorhop.spans.span import Call, Execution, Origin
from tensorhop.spans.tracebacks import describe, error_message

if TYPE_CHECKING:
    from tensorhop.recording.recorder import Recorder
    from tensorhop.triton.pb_utils import Native

# In one journal, and in all that wait for the exporter. Past either, a request goes to the recorder and its limits.
_MAX_ENTRIES = 256
_MAX_BACKLOG = 10_000


class Shortcut:
    def __init__(self, recorder: Recorder, native: Native) -> None:
        self._recorder = recorder
        self._native = native
        self._core = native.core
        self._woken: Execution | None = None
        # Reentrant, since the garbage collector can run the model's code at any point.
        self._lock = threading.RLock()
        self._core.finished = []

    def wrap(
        self, model: object, plainly: Any, in_full: Any, end_in_full: Callable[[Any, BaseException | None], Any]
    ) -> Any:
        """Opens the shortcut, and returns what is to be the model's execute."""
        core, recorder, native = self._core, self._recorder, self._native
        core.parameters, core.request_id, core.inputs = native.parameters, native.request_id, native.inputs
        core.response_class = native.response_class
        core.output_tensors, core.has_error = native.response_class.output_tensors, native.response_class.has_error
        core.name, core.to_dlpack = native.tensor_class.name, native.to_dlpack
        if recorder.probe is not None:
            core.device, core.as_numpy = native.device, native.as_numpy
            core.array_class = getattr(sys.modules.get("numpy"), "ndarray", None)
            core.fingerprint, core.watch_unrecorded = recorder.probe.fingerprint, recorder.probe.watch_unrecorded

        core.unsampled_callers, core.sampled_callers = recorder.unsampled_callers, recorder.sampled_callers
        for role, known in recorder.placements.items():
            setattr(core, f"{role}_placements", known)
        core.callees, core.call_counters = recorder.registry.answers, recorder.call_counters
        core.user_files, core.line_of = recorder.lines.relative_paths, recorder.lines.innermost
        core.context_key, core.context_head = context.KEY, context.HEAD.encode()
        core.unrecorded_context = recorder.unrecorded_context
        core.tail_of = functools.lru_cache(maxsize=64)(lambda weight: context.tail(weight, recorder.caller_key))
        core.origin_of, core.glance_in_full, core.without_dlpack = recorder.origin_of, recorder.glance, set()
        core.sole_output, core.missing_outputs = recorder.sole_output, recorder.missing_outputs

        core.began, core.called = journal.began, journal.called
        core.answered, core.ended = journal.answered, journal.ended
        core.max_entries, core.max_backlog = _MAX_ENTRIES, _MAX_BACKLOG
        core.wake, core.catch_up, core.answer_in_full = self._wake_on_entry, self._catch_up, self._answer
        core.abandon, core.report = self._abandon, faults.report_caught
        core.execute_plainly, core.execute_in_full, core.end_in_full = plainly, in_full, end_in_full
        core.model, core.usable = model, not recorder.decoupled
        return hook_of(core, "execute", in_full)

    def model_is_computing(self) -> bool:
        """Whether a request is taking the shortcut, and is not waiting for another model."""
        return self._core.request is not None and not self._core.calls_under_way

    def stop_taking_requests(self) -> None:
        self._core.usable = False

    def close(self) -> None:
        """Takes no lock, as a forked child may have inherited it held."""
        self._core.model = None
        self._core.take()

    def wake(self) -> None:
        """Gives the request that is taking the shortcut, if any, a span. The model's threads may all ask at once."""
        with self._lock:
            request, entries = self._core.take()
            if request is None:
                return
            if entries is None:
                self.read_finished()  # A placement that looked new may be in one of those.
                origin = Origin(None, self._core.caller)
                self._woken = self._recorder.begin([request], self._core.start_ns, origin)
                return
            try:
                self._woken = self._recorder.adopt(journal.read(self._recorder, entries), request)
            except Exception:
                self._drop(entries)
                raise

    def leave(self) -> Execution | None:
        """The execution of a request that could not end in the shortcut. None after a fault."""
        with self._lock:
            self.wake()
            execution, self._woken = self._woken, None
            return execution

    def jot(self, entries: Journal, entry: tuple[Any, ...]) -> None:
        entries.append(entry)
        if entries is not self._core.journal or len(entries) > _MAX_ENTRIES:
            self._catch_up(entries)

    def read_finished(self, give_way: Callable[[], None] = lambda: None) -> None:
        """Turns finished journals into spans, calling `give_way` while the lock is free."""
        finished = self._core.finished
        self._core.backlog = 0
        for _ in range(len(finished)):
            give_way()
            with self._lock:
                if not finished:
                    break
                entries = finished.pop(0)
                try:
                    journal.read(self._recorder, entries)
                except journal.Broken:
                    self._drop(entries)
                except Exception:
                    self._drop(entries)
                    faults.report()

    def read_all(self) -> None:
        """The running request's journal too, so that the probe knows of every request that has begun."""
        try:
            with self._lock:
                if (entries := self._core.journal) is not None:
                    journal.read(self._recorder, entries)
        except journal.Broken:
            pass  # It is dropped, and counted, when it ends.
        except Exception:
            faults.report()
        self.read_finished()

    def _wake_on_entry(self) -> None:
        try:
            self.wake()
        except Exception:
            faults.report()

    def _catch_up(self, entries: Journal) -> None:
        """For a journal that has grown too long, or has been added to after its request left the shortcut."""
        with self._lock:
            if entries is self._core.journal:
                self.wake()
            journal.read(self._recorder, entries)

    def _answer(self, entries: Journal | None, call_id: str, model: str, start_ns: int, outcome: Any) -> None:
        """A call has raised or failed, or an unsampled one's outputs are somewhere new."""
        raised = isinstance(outcome, BaseException)
        if entries is not None:
            error = describe(outcome) if raised else error_message(outcome)
            self.jot(entries, (journal.failed, call_id, time_ns(), error, int(not raised)))
        elif not raised:
            self.wake()
            span, _ = self._recorder.ownership.current()
            if span is not None and span.start_ns <= start_ns:
                self._recorder.call_answered(Call("", model, span, start_ns), outcome)

    def _abandon(self, error: BaseException) -> None:
        """Left open after a fault, the request would be taken for the owner of later requests' work."""
        with self._lock:
            request, entries = self._core.take()
            if request is None or entries is not None:  # An unsampled request is no loss.
                self._drop(entries or [None])
        faults.report_caught(error)

    def _drop(self, entries: Journal) -> None:
        journal.discard(entries)
        self._recorder.drop("fault")
