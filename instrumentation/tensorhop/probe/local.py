"""The probe inside this stub: starts it once CUDA is in use, and holds spans until their copies are known."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections import deque
from typing import TYPE_CHECKING, Any, Callable

from tensorhop.probe import cuda, frames, locate, states, timing
from tensorhop.probe.attribution import Attribution
from tensorhop.ring.reader import Ring
from tensorhop.spans.copies import CopyRecord
from tensorhop.spans.span import Execution, Origin, Span, no_request
from tensorhop.spans.transparent import transparent

if TYPE_CHECKING:
    from tensorhop.code.positions import Frame

_MAX_EXECUTIONS = 20_000
_MAX_HOLD_NS = 5_000_000_000
_REMEMBERED_SPANS = 4


class LocalProbe:
    def __init__(self, repository: str, wanted: bool, defers_timing: bool = False) -> None:
        self.gpu_name: str | None = None
        self.is_on = False  # as of the last reading
        self._ring: Ring[CopyRecord] | None = None
        self._library = locate.load()
        self._obstacle = states.NOT_BUILT if self._library is None else None
        self._makes_way = False
        self._lost = 0
        self._lossy_until_ns = 0
        self._starting = threading.Lock()
        self._unsettled: list[CopyRecord] = []
        # New executions and starts of unrecorded runs. Journals are read late, so these are in no order.
        self._arrivals: deque[Execution | int] = deque(maxlen=_MAX_EXECUTIONS)
        self._executions: deque[Execution] = deque(maxlen=_MAX_EXECUTIONS)
        self._latest: Execution | None = None
        self._open_and_recorded: list[Span] = []
        self._resting = ctypes.c_int()
        self._defers_timing = False
        self._usual_copies = 0.0
        self.attribution = Attribution(self._file_name)
        if self._library is None:
            return
        if not wanted or locate.foreign_injection():
            self._obstacle = states.TAKEN if wanted else states.SWITCHED_OFF
            self._library.tensorhop_probe_stop()
            return
        self._resting = ctypes.c_int.in_dll(self._library, "tensorhop_probe_resting")
        # Loading weights is no reason to begin timing.
        self._resting.value = self._defers_timing = defers_timing
        if defers_timing:
            self._library.tensorhop_probe_defer_timing()
        else:
            self._library.tensorhop_probe_want_timing()
        frames.enable_lines(self._library, repository)
        # Called with the GIL held: giving it up for a few microseconds could cost the model a whole time slice.
        prototype = ctypes.PYFUNCTYPE(ctypes.c_uint64, ctypes.c_uint64, ctypes.c_uint64)
        self._fingerprint = prototype(("tensorhop_probe_fingerprint", self._library))
        self._make_way_for_torch_profiler()

    @property
    def state(self) -> states.State:
        if self.gpu_name is None:
            return states.WAITING
        return self._obstacle or (states.of_ring(self._ring.header()) if self._ring else states.WAITING)

    @property
    def lost(self) -> int:
        return self._lost

    def fingerprint(self, address: int, size: int) -> int:
        return int(self._fingerprint(address, size)) if self._ring else 0

    def stack(self, number: int) -> tuple[tuple[Frame, ...], str | None]:
        return frames.stack_numbered(self._library, number) if self._library else ((), None)

    def watch(self, execution: Execution) -> None:
        """As it begins. Unsampled ones too: their copies must not be taken for a neighbour's."""
        self._arrivals.append(execution)
        spans = self._open_and_recorded + execution.spans
        self._open_and_recorded = [span for span in spans if span.weight and not span.end_ns]
        self._resting.value = not self._open_and_recorded

    def watch_recorded(self) -> None:
        """A recorded request begins, whose execution comes later, to `watch_late`."""
        self._resting.value = False

    def watch_late(self, execution: Execution) -> None:
        self._arrivals.append(execution)

    def watch_unrecorded(self, since_ns: int) -> None:
        """Copies from then until the next execution are those of requests that were not sampled."""
        self._arrivals.append(since_ns)
        self._resting.value = True

    def start_if_cuda_in_use(self) -> None:
        with self._starting:
            self.gpu_name = self.gpu_name or cuda.gpu_in_use()
            self._make_way_for_torch_profiler()
            if self._ring or self._obstacle or self._library is None:
                return
            if self.gpu_name:
                locate.suggest_packages(self._library)  # initialize may have added to sys.path.
            address = self._library.tensorhop_probe_start() if self.gpu_name else self._library.tensorhop_probe_ring()
            if address:
                self._ring = locate.ring_at(address)
                self._ring.claim()

    def settle(
        self, spans: list[Span], now: int, closing: bool, give_way: Callable[[], None]
    ) -> tuple[list[Span], list[Span]]:
        """Gives finished spans their copies. Returns those that are whole, and those that must wait.

        Every execution that began before `now` must be watched already.
        """
        self._line_up(now)
        self.start_if_cuda_in_use()
        header = self._ring.header() if self._ring else None
        self.is_on = header is not None and states.of_ring(header) is states.ON
        if self._ring is None or header is None or not self.is_on:
            for span in spans:
                span.probed = self.gpu_name is None and not span.touches_gpu()
            self._forget(now)
            return spans, []

        self._unsettled += self._ring.read()
        lost = header.lost + self._ring.overwritten
        if lost != self._lost:
            self._lost, self._lossy_until_ns = lost, now
        horizon = now if closing else max(min(header.settled_ns, now), now - _MAX_HOLD_NS)
        due = sorted((record for record in self._unsettled if record.asked_ns < horizon), key=lambda r: r.asked_ns)
        self._unsettled = [record for record in self._unsettled if record.asked_ns >= horizon]
        self.attribution.place(due, list(self._executions))

        whole, waiting = [], []
        for span in spans:
            released_ns = span.released_ns()
            if released_ns >= horizon and not closing:
                waiting.append(span)
                continue
            settled = header.settled_ns > (span.end_ns if closing else released_ns)
            # A partial trace was not recorded from its start, so its first copies may have been passed over.
            span.probed = (
                settled and bool(span.weight) and span.start_ns > max(header.on_since_ns, self._lossy_until_ns)
            )
            give_way()
            self.attribution.finish(span)
            if span.probed:
                self._learn_from(span)
            whole.append(span)
        self._ring.tell_usual_records(round(self._usual_copies))
        self._forget(horizon)
        return whole, waiting

    def close(self) -> None:
        """The probe must not read frames while the interpreter shuts down."""
        if self._library is not None:
            self._library.tensorhop_probe_set_frames(None, None)

    def _learn_from(self, span: Span) -> None:
        self._usual_copies += (len(span.records) - self._usual_copies) / _REMEMBERED_SPANS
        if self._defers_timing and self._library and timing.are_worth_timing(record for record, _ in span.records):
            self._defers_timing = False
            self._library.tensorhop_probe_want_timing()

    def _make_way_for_torch_profiler(self) -> None:
        """While we hold CUPTI, torch.profiler would be refused it and lose its GPU events."""
        profiler: Any = sys.modules.get("torch.autograd.profiler")
        prepare: Any = getattr(profiler, "_prepare_profiler", None)
        library = self._library
        if prepare is None or library is None or self._makes_way:
            return

        def stop_and_prepare(*args: Any, **kwargs: Any) -> Any:
            self._obstacle = self._obstacle or states.DISPLACED
            library.tensorhop_probe_stop()
            return prepare(*args, **kwargs)

        self._makes_way, profiler._prepare_profiler = True, transparent(stop_and_prepare)

    def _line_up(self, before_ns: int) -> None:
        """Tells each execution when the next began."""
        arrivals = [self._arrivals.popleft() for _ in range(len(self._arrivals))]
        executions = [_unrecorded_run(given) if isinstance(given, int) else given for given in arrivals]
        for execution in sorted(executions, key=lambda execution: (execution.start_ns, execution.size)):
            if execution.start_ns >= before_ns:
                self._arrivals.append(execution)  # One before it may be in a journal that is still unread.
                continue
            previous, self._latest = self._latest, execution
            if previous is not None:
                previous.next_start_ns = execution.start_ns
                if previous.size == 0 and previous.spans:
                    previous.end_ns = previous.spans[0].end_ns = execution.start_ns - 1
            self._executions.append(execution)

    def _forget(self, before_ns: int) -> None:
        executions = self._executions
        # The newest stays, as its outputs may yet be copied. One that is still streaming goes to the back.
        for _ in range(len(executions) - 1):
            if not 0 < executions[0].next_start_ns < before_ns:
                break
            execution = executions.popleft()
            if any(span.end_ns == 0 or span.end_ns >= before_ns for span in execution.spans):
                executions.append(execution)
            elif execution.end_ns:
                execution.spans = []  # Breaks the cycle, so that nothing waits for the garbage collector.

    def _file_name(self, number: int) -> str | None:
        name: str | None = self._library.tensorhop_probe_file(number) if self._library else None
        return name


def _unrecorded_run(start_ns: int) -> Execution:
    run = Execution(start_ns, 0, 0)
    run.spans.append(Span(no_request, run, 0, Origin(None, "")))
    return run
