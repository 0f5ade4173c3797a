"""The way to the recorder for all that the compiled core may have a part in, and the one module that touches it."""

from __future__ import annotations

import functools
import os
import sys
import threading
from time import time_ns
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Callable, Literal, Protocol, cast

from tensorhop import faults, overhead
from tensorhop.recording.ownership import BATCH, READ, THREADS, Ownership
from tensorhop.recording.recorder import ROLES, Recorder
from tensorhop.shortcut import journal
from tensorhop.shortcut.journal import Journal
from tensorhop.shortcut.loading import compiled
from tensorhop.spans import context
from tensorhop.spans.span import Call, Execution, Note, Origin, Preference, Span
from tensorhop.spans.tracebacks import describe, error_message
from tensorhop.triton.pb_utils import PbUtils
from tensorhop.triton.registry import Callee

if TYPE_CHECKING:
    from tensorhop.shortcut._core import Core

# In one journal. Past this, a request goes to the recorder and its limits.
_MAX_ENTRIES = 256

# As core.h's HOOKS.
HookKind = Literal[
    "execute", "construct", "exec", "async_exec", "inputs", "response", "sender", "send", "note", "as_numpy"
]


class BlsHook(Protocol):
    """What the core asks of the Python hook on building a BLS request."""

    def callee(self, arguments: dict[str, Any]) -> Callee: ...

    def preference(self, memory: Any) -> Preference | None: ...

    def sweep(self) -> int: ...


class _NoCore:
    """Takes no request."""

    request = journal = latest = None
    requests = idle_since_ns = hooks_ns = busy_ns = 0
    ownership: Ownership

    def take(self) -> tuple[None, None, str, int]:
        return None, None, "", 0

    def enter(self, spans: list[Span]) -> None:
        try:
            self.ownership.enter(spans)
        except Exception:
            faults.report()

    def end(self, execution: Execution, responses: Any) -> bool:
        return False

    def as_method(self, kind: str, name: str, doc: str | None, plainly: Any, in_full: Any) -> Any:
        return in_full


class Shortcut:
    _recorder: Recorder

    def __init__(self, pb_utils: PbUtils, wanted: bool) -> None:
        module = compiled() if wanted else None
        first_id = int.from_bytes(os.urandom(8), "big") >> 1
        self._core = cast("Core", module.Core(first_id) if module else _NoCore())
        self._core.finished, self._core.max_entries, self._core.handover = [], _MAX_ENTRIES, self
        self._pb_utils = pb_utils
        self._woken: Execution | None = None
        # Reentrant, since the garbage collector can run the model's code at any point.
        self._lock = threading.RLock()
        # For the coroutine around an async execute. They are the core's own, so that they cost it no frame.
        self.enter, self.end_if_usual = self._core.enter, self._core.end

    def wrap(self, kind: HookKind, name: str, plainly: Any, in_full: Any) -> Any:
        """A hook that takes what it can in C, and leaves the rest to the hook `in_full`."""
        doc = in_full.__doc__
        usable_doc = doc if isinstance(doc, str) and doc.replace("\n", "").isprintable() else None
        return self._core.as_method(kind, name, usable_doc, plainly, in_full)

    def share_constructions(self, bls: BlsHook, constructions: dict[int, Any], plain_types: tuple[type, ...]) -> None:
        self._core.bls, self._core.constructions, self._core.plain_types = bls, constructions, plain_types

    def attach(self, recorder: Recorder) -> None:
        """The hooks on BLS requests can go in before this. All else needs a recorder."""
        self._recorder = recorder

    def wrap_execute(
        self,
        model: object,
        plainly: Any,
        in_full: Any,
        end_in_full: Callable[[Execution | None, Any, BaseException | None], Any],
        await_execute: Callable[[Execution, Any], Any],
    ) -> Any:
        """Opens the shortcut."""
        core, recorder, pb_utils = self._core, self._recorder, self._pb_utils
        core.parameters, core.request_id, core.inputs = pb_utils.parameters, pb_utils.request_id, pb_utils.inputs
        response = core.response_class = pb_utils.response_class
        core.output_tensors, core.has_error = response.output_tensors, response.has_error
        core.name, core.to_dlpack = pb_utils.tensor_class.name, pb_utils.to_dlpack
        if recorder.probe is not None:
            core.device, core.as_numpy = pb_utils.device, pb_utils.as_numpy
            core.array_class = getattr(sys.modules.get("numpy"), "ndarray", None)
            core.fingerprint, core.watch_unrecorded = recorder.probe.fingerprint, recorder.probe.watch_unrecorded
            core.watch, core.watch_recorded = recorder.probe.watch, recorder.probe.watch_recorded

        origins = recorder.origins
        core.unsampled_callers, core.sampled_callers = origins.unsampled_callers, origins.sampled_callers
        core.placements = tuple(recorder.placements[role] for role in ROLES)
        core.callees, core.call_counters = recorder.registry.answers, recorder.call_counters
        core.user_files, core.line_of = recorder.lines.relative_paths, recorder.lines.innermost
        core.origin_of, core.unrecorded_context = origins.origin_of, recorder.unrecorded_context
        core.tail_of = functools.lru_cache(maxsize=64)(lambda weight: context.tail(weight, recorder.caller_key))
        core.describe_in_full, core.without_dlpack = recorder.describe_tensor, set()
        if not isinstance(core, _NoCore):
            core.layout, recorder.describe_all = journal.layout, core.describe_all
        core.sole_output, core.missing_outputs = recorder.sole_output, recorder.missing_outputs

        ownership = core.ownership = recorder.ownership
        core.open, core.recorded, core.by_request = ownership.open, ownership.recorded, ownership.by_request
        core.by_tensor, core.by_thread, core.by_sender = ownership.by_tensor, ownership.by_thread, ownership.by_sender
        core.read, core.batch, core.threads = READ, BATCH, THREADS
        core.origin_class, core.span_class, core.execution_class = Origin, Span, Execution
        core.tensor_class, core.sender_class = pb_utils.tensor_class, pb_utils.sender_class
        core.led_caller = context.LED if recorder.caller_key == context.LED else None
        core.finish, core.decoupled = recorder.finish, recorder.decoupled

        core.end_in_full, core.await_execute, core.coroutine_class = end_in_full, await_execute, CoroutineType
        core.model, core.usable, core.attached = model, not recorder.decoupled, True
        return self.wrap("execute", "execute", plainly, in_full)

    def start_tracking(self) -> None:
        """Call once the hooks that follow ownership are in place."""
        self._core.tracking = True

    @property
    def requests(self) -> int:
        """Those that began in the core, which the recorder does not count."""
        return self._core.requests

    @property
    def has_finished(self) -> bool:
        """Whether any journal waits to be read."""
        return bool(self._core.finished)

    def times(self) -> dict[str, int]:
        """Of both ways together: the time in our hooks, and the time for which the model had a request."""
        return {
            "hooks_ns": max(0, self._core.hooks_ns + overhead.hooks_ns),
            "busy_ns": self._core.busy_ns + self._recorder.ownership.busy_ns(),
        }

    def begin(self, requests: list[Any], now: int, decided: Origin | None = None) -> Execution:
        """Executions go both ways, so only here is it known since when the model has been idle."""
        core = self._core
        idle_since_ns, core.latest, core.idle_since_ns = core.idle_since_ns, None, 0
        execution = core.latest = self._recorder.begin(requests, now, idle_since_ns, decided)
        return execution

    def end(self, execution: Execution, responses: Any, error: BaseException | None) -> None:
        if error is not None:
            self._recorder.error_lines.raised(error)
        self._recorder.end(execution, responses, None if error is None else describe(error))
        if execution is self._core.latest:
            self._core.idle_since_ns = execution.end_ns

    def note(self, kind: str, tensor: Any, start_ns: int = 0, end_ns: int = 0) -> None:
        if kind == "numpy_error":
            self.wake()
            self._recorder.keep_owner_of(tensor)
        write = self._note_taker((tensor,))
        if write is not None:
            write(self._recorder.tensor_note(kind, tensor, start_ns, end_ns))

    def note_upload(self, size: int, start_ns: int, end_ns: int) -> None:
        write = self._note_taker(())
        if write is not None:
            write(self._recorder.upload_note(size, start_ns, end_ns))

    def model_is_computing(self) -> bool:
        """Whether a request is taking the shortcut, and is not waiting for another model."""
        return self._core.request is not None and not self._core.calls_under_way

    def stop_taking_requests(self) -> None:
        self._core.usable = False

    def close(self) -> None:
        """Takes no lock, as a forked child may have inherited it held."""
        self._core.model, self._core.attached = None, False
        self._core.take()

    def wake(self) -> None:
        """Gives the request that is taking the shortcut, if any, a span. The model's threads may all ask at once."""
        with self._lock:
            request, entries, caller, start_ns = self._core.take()
            if request is None:
                return
            if entries is None:
                self.read_finished()  # A placement that looked new may be in one of those.
                self._woken = self.begin([request], start_ns, Origin(None, caller))
                return
            try:
                span = journal.read(self._recorder, entries)
                self._core.latest, self._core.idle_since_ns = span.execution, 0
                self._woken = self._recorder.adopt(span, request)
            except Exception:
                self._drop(entries)
                raise

    def wake_for(self, request: Any) -> None:
        if request is self._core.request:
            self.wake()

    def leave(self) -> Execution | None:
        """The execution of a request that could not end in the shortcut. None after a fault."""
        with self._lock:
            self.wake()
            execution, self._woken = self._woken, None
            return execution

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

    def _note_taker(self, tensors: tuple[Any, ...]) -> Callable[[Note], None] | None:
        entries = self._core.journal
        if entries is not None:
            return lambda note: self._append_entry(entries, (journal.NOTED, note))
        return self._recorder.note_taker(tensors) if self._core.request is None else None

    def _append_entry(self, entries: Journal, entry: tuple[Any, ...]) -> None:
        entries.append(entry)
        if entries is not self._core.journal or len(entries) > _MAX_ENTRIES:
            self._catch_up(entries)

    def _drop(self, entries: Journal) -> None:
        journal.discard(entries)
        self._recorder.drop("fault")

    # The core calls the rest by name. _core.pyi declares them as its Handover.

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

    def _answer_in_full(self, entries: Journal | None, call_id: str, model: str, start_ns: int, outcome: Any) -> None:
        """A call has raised or failed, or an unsampled one's outputs are somewhere new."""
        raised = isinstance(outcome, BaseException)
        if entries is not None:
            error = describe(outcome) if raised else error_message(outcome)
            self._append_entry(entries, (journal.FAILED, call_id, time_ns(), error, int(not raised)))
        elif not raised:
            self.wake()
            span, _ = self._recorder.ownership.current()
            if span is not None and span.start_ns <= start_ns:
                self._recorder.call_answered(Call("", model, span, start_ns), outcome)

    def _answer_unsampled(
        self, span: Span, model: str, start_ns: int, shared: bool, is_async: bool, response: Any
    ) -> None:
        """The call has failed, or its outputs are somewhere new."""
        call = Call("", model, span, start_ns)
        call.shared, call.is_async = shared, is_async
        self._recorder.call_answered(call, response)

    def _abandon(self, error: BaseException) -> None:
        """Left open after a fault, the request would be taken for the owner of later requests' work."""
        with self._lock:
            request, entries, _, _ = self._core.take()
            if request is None or entries is not None:  # An unsampled request is no loss.
                self._drop(entries or [None])
        faults.report_caught(error)

    def _report(self, error: BaseException) -> None:
        faults.report_caught(error)
