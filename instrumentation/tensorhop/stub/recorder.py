"""Writes down the requests of the one model instance in this stub, as facts for its journal."""

from __future__ import annotations

import threading
from time import time_ns
from typing import Any
from weakref import ref

from tensorhop.common import facts
from tensorhop.common.facts import Fact, TensorFacts
from tensorhop.common.ids import new_id
from tensorhop.common.wire import GAVE_UP
from tensorhop.stub.cancellation import WORTH_ASKING_NS, ask_before_returning
from tensorhop.stub.counts import Counts
from tensorhop.stub.error_lines import ErrorLines
from tensorhop.stub.kept_outputs import KeptOutputs
from tensorhop.stub.lines import Lines
from tensorhop.stub.looks import Looks
from tensorhop.stub.neighbours import Neighbours
from tensorhop.stub.origins import UNNAMED, Origins
from tensorhop.stub.overhead import charge
from tensorhop.stub.ownership import Ownership
from tensorhop.stub.patch import Patch
from tensorhop.stub.pb_utils import FINAL, PbUtils, error_message, text_of
from tensorhop.stub.placements import Placements
from tensorhop.stub.probe_control import ProbeControl
from tensorhop.stub.profiling import Profiling
from tensorhop.stub.rest import Rest
from tensorhop.stub.sampler import Sampler
from tensorhop.stub.tensors import Describer
from tensorhop.stub.tracebacks import describe
from tensorhop.stub.tracked import Origin, TrackedExecute, TrackedRequest, UntrackedStream

# A model that fails on every request must not record every request.
PARTIALS_PER_SECOND = 50
# They are taken ten times a second, so this many wait only if the thread that takes them cannot run.
MAX_WAITING_FACTS = 50_000


class Recorder:
    def __init__(
        self,
        config: dict[str, Any],
        pb_utils: PbUtils,
        rest: Rest,
        sampler: Sampler | None,
        ownership: Ownership,
        lines: Lines,
        probe: ProbeControl | None,
        traced: bool,
        profiling: Profiling | None = None,
        looks: Looks | None = None,
    ) -> None:
        """Without a `sampler` the tap leads: it decides what is recorded, and sees all requests' tensors itself."""
        self.led = sampler is None
        self.rest = rest
        self.tensor_patches: list[Patch] = []  # lifted while it is at rest
        self.decoupled: bool = config["decoupled"]
        self.ownership = ownership
        self.lines = lines
        self.probe = probe
        self.profiling = profiling
        self.facts: list[Fact] = []
        self.write = self.facts.append
        self.counts = Counts(rest)
        self.recorded: set[TrackedRequest] = set()  # of those that are open
        self.kept_outputs = KeptOutputs(pb_utils.as_numpy)
        self.error_lines = ErrorLines(lines)
        self.describe = Describer(pb_utils, probe.fingerprint if probe else None).describe
        self.placements = Placements(pb_utils.device) if probe and not self.led else None
        self.untracked = rest.untracked
        self.untracked_stream = UntrackedStream()
        # Only what is seen from its start tells whose work a thread or task is doing later.
        self._streams_outlive_execute = False
        self._untracked_busy_ns = self._tracked_requests = self._sampled_requests = self._sampled_ns = 0
        self._tracked_late: TrackedExecute | None = None
        # Reentrant, since the garbage collector can run the model's code at any point.
        self._tracking_late = threading.RLock()
        self.pb_utils = pb_utils
        self._looks = looks
        self._origin_of = Origins(pb_utils, sampler, traced).origin_of
        self._neighbours = Neighbours(probe, ownership, self.recorded, self.write) if probe else None
        self._output_names = {output["name"] for output in config["outputs"]}
        self._latest: TrackedExecute | None = None
        self._idle_since_ns = self._partials_second = self._partials = 0

    def begin(self, requests: list[Any]) -> TrackedExecute | None:
        now = time_ns()
        self.rest.requests += len(requests)
        origin = self._origin_of(requests[0], now)
        if origin is UNNAMED:  # and so is the rest of its batch
            needs_tracking = self._streams_outlive_execute
        else:
            needs_tracking = origin[0] is not None or self.decoupled or len(requests) != 1
            if self.placements is not None and not needs_tracking:
                needs_tracking = self.placements.is_new("input", origin[1], self.pb_utils.inputs(requests[0]))
        if not needs_tracking:
            neighbours = self._neighbours
            if neighbours is not None and not neighbours.resting:
                neighbours.execute_began(now)
            if origin is UNNAMED and not self.ownership.open and (neighbours is None or neighbours.resting):
                self._rest()
            self.untracked.append((requests[:], now, origin))  # The model may reorder its list.
            return None
        execute = self._track(requests, now, [origin, *(self._origin_of(request, now) for request in requests[1:])])
        if self._neighbours is not None:
            self._neighbours.execute_began(now)
        if self.ownership.tracking:
            self.ownership.enter(execute.requests)
        charge(now)
        return execute

    def busy_ns(self) -> int:
        """For how long any request has been open, or 0 if that is not known.

        Those at rest are not timed, so the sampled ones stand for them. Others that were tracked are not typical.
        """
        untimed = self.rest.requests - self._tracked_requests if self.led else 0
        if untimed <= 0:
            return self.ownership.busy_ns() + self._untracked_busy_ns
        sampled = self._sampled_requests
        return sampled and self.ownership.busy_ns() + untimed * self._sampled_ns // sampled

    def is_executing_alone(self) -> bool:
        """Whether just the latest execute's requests are open, and no other can arrive for now."""
        latest = self._latest
        if latest is None or latest.end_ns or latest.is_async or self.decoupled:
            return False
        return len(self.ownership.open) == latest.size

    def track_late(self) -> None:
        """For the untracked execute, if there is one. The model's threads may all ask at once."""
        with self._tracking_late:
            try:
                requests, start_ns, origin = self.untracked.pop()
            except IndexError:
                return
            execute = self._tracked_late = self._track(requests, start_ns, [origin] * len(requests))
            if self.decoupled:
                tracked, stream, self.untracked_stream = execute.requests[0], self.untracked_stream, UntrackedStream()
                tracked.responses = stream.responses
                tracked.first_response_ns, tracked.last_response_ns = stream.first_response_ns, stream.last_response_ns
                sender = stream.sender and stream.sender()
                if sender is not None:
                    self.ownership.sender_taken(tracked, sender)

    def take_tracked_late(self) -> TrackedExecute | None:
        """None after a fault, or for a stream that has ended."""
        with self._tracking_late:
            self.track_late()
            execute, self._tracked_late = self._tracked_late, None
        return execute

    def let_overlap(self, execute: TrackedExecute | None) -> TrackedExecute | None:
        """A decoupled model's execute has returned a coroutine, which the next execute does not wait for."""
        self._streams_outlive_execute = True
        return execute or self.take_tracked_late()

    def sent_untracked(self, response: Any, flags: int, now: int) -> bool:
        """False if no stream is untracked, or if it now has to be tracked."""
        with self._tracking_late:
            if not (self.untracked and self.decoupled):
                return False
            if response is not None:
                if response.has_error():
                    self.track_late()
                    return False
                stream = self.untracked_stream
                stream.responses += 1
                stream.first_response_ns, stream.last_response_ns = stream.first_response_ns or now, now
            if flags & FINAL:
                self._untracked_busy_ns += now - self.untracked.pop()[1]
                self.untracked_stream = UntrackedStream()
            return True

    def end(self, execute: TrackedExecute | None, responses: Any, raised: BaseException | None) -> None:
        now = time_ns()
        if execute is None:
            try:
                requests, start_ns, origin = self.untracked[0]
                if type(responses) is list and len(responses) == len(requests) and not self.decoupled:
                    response_class = self.pb_utils.response_class
                    for response in responses:
                        if type(response) is not response_class or response.has_error():
                            break
                    else:
                        if self.led or self._is_unremarkable(responses[0], origin, now - start_ns):
                            self._untracked_busy_ns += now - self.untracked.pop()[1]
                            self._idle_since_ns = now
                            return
            except IndexError:
                pass  # It has been tracked meanwhile, or is a stream that has ended.
            execute = self.take_tracked_late()
            if execute is None:
                self._idle_since_ns = now
                return
        batch = execute.requests
        try:
            if not (self.led or self.decoupled) and type(responses) is list:
                ask_before_returning(execute)
            self._end(execute, batch, responses, raised, now)
        except Exception:
            self._discard(batch)
            raise
        execute.requests, execute.end_ns = [], now
        if self.decoupled and self.ownership.open:
            self._streams_outlive_execute = True
        if execute is self._latest:
            self._idle_since_ns = now
        charge(now)

    def responded(self, tracked: TrackedRequest, response: Any, at_ns: int, sent_ns: int = 0) -> None:
        tracked.responses += 1
        if response.has_error() and not tracked.cancelled:
            tracked.error = error_message(response)
        if tracked.weight is None and self.placements is None:
            return
        tensors = response.output_tensors()
        self.keep_if_placed_anew(tracked, "output", tracked.origin[1], tensors)
        if tracked.weight is None:
            return
        if len(self.facts) >= MAX_WAITING_FACTS:
            tracked.truncated = True
            return
        outputs = self.describe_all(tensors, False)
        self.write((facts.RESPONDED, tracked.id, at_ns, sent_ns, outputs))
        if self._looks is not None and tracked.weight:
            self.write(self._looks.at(tracked.id, tensors, outputs, (tracked.responses - 1) * len(tensors)))
        if not (self.decoupled or tracked.error):
            absent, request = self._output_names.difference([output[0] for output in outputs]), tracked.request()
            if absent and request is not None:
                tracked.missing = sorted(absent & request.requested_output_names())
            if (tracked.missing or not outputs) and request is not None:  # Its result may lie in an input.
                self.write((facts.LEFT, tracked.id, self.describe_all(self.pb_utils.inputs(request), False)))

    def cancelled(self, tracked: TrackedRequest) -> None:
        """Nobody reads an error that follows, so this says how the request ends. A stream that has answered is fine."""
        if not (tracked.cancelled or tracked.error is not None or tracked.ended):
            tracked.cancelled = True
            tracked.error = None if tracked.responses else GAVE_UP

    def finish(self, tracked: TrackedRequest, error: str | None, now: int) -> None:
        if not self.ownership.closed(tracked, now):
            return
        if tracked.weight:
            self._sampled_requests += 1
            self._sampled_ns += (now - tracked.execute.start_ns) // tracked.execute.size
        if tracked.rescheduled:
            next(self.counts.rescheduled)
        if tracked.cancelled:
            next(self.counts.cancelled)
        elif error:
            tracked.error = error
        error, line, raisers = tracked.error, None, None
        if error is not None:
            next(self.counts.errors)
            line, raisers = self.error_lines.origin_of(error)
            self.keep(tracked)
        if tracked.id:
            self._forget(tracked, now)
            outcome = {
                "error": error,
                "error_line": line,
                "raisers": raisers,
                "responses": tracked.responses,
                "first_response_ns": tracked.first_response_ns,
                "missing": tracked.missing,
                "cancelled": tracked.cancelled,
                "rescheduled": tracked.rescheduled,
                "truncated": tracked.truncated,
                "thread": threading.get_ident(),
            }
            self.write((facts.ENDED, tracked.id, tracked.weight is not None, now, outcome))

    def finish_abandoned(self, closing: bool) -> None:
        """A decoupled model may drop a request's sender without ever sending the final flag."""
        for tracked in list(self.ownership.open):
            held = tracked.request() is not None or any(sender() is not None for sender in tracked.senders or ())
            if closing or (tracked.execute.end_ns and not held):
                self.finish(tracked, None, max(tracked.last_response_ns, tracked.execute.end_ns) or time_ns())

    def keep(self, tracked: TrackedRequest) -> None:
        """Records the rest of an unsampled request as a partial trace."""
        if tracked.weight is not None or tracked.passed_over:
            return
        second = time_ns() // 1_000_000_000
        self._partials = self._partials + 1 if second == self._partials_second else 1
        self._partials_second = second
        if self._partials <= PARTIALS_PER_SECOND:
            self._record(tracked, 0.0)
        else:
            tracked.passed_over = True
            self.counts.drop("partial_limit")

    def keep_if_placed_anew(self, tracked: TrackedRequest, role: str, peer: str, tensors: list[Any]) -> None:
        if self.placements is not None and self.placements.is_new(role, peer, tensors, remember=True):
            self.keep(tracked)

    def describe_all(self, tensors: list[Any], incoming: bool) -> list[TensorFacts]:
        return [self.describe(tensor, incoming) for tensor in tensors]

    def note(self, kind: str, tensor: Any, start_ns: int = 0, end_ns: int = 0) -> None:
        """Something that the model's code did with a tensor. With an `end_ns`, a helper copied it."""
        if kind == "numpy_error":
            self.track_late()
        tracked, _ = self.ownership.current((tensor,))
        if tracked is not None and kind == "numpy_error":
            self.keep(tracked)
        if not _takes_note(tracked):
            return
        if self.probe is None and not end_ns:  # With no GPU, only the name is of use.
            self._note(tracked, kind, (tensor.name(), "", (), 0, facts.ON_CPU, 0, 0, None), 0, 0)
        else:
            described = self.describe(tensor, kind in facts.BUILDS, False)
            self._note(tracked, kind, described, start_ns or time_ns(), end_ns)

    def note_upload(self, size: int, start_ns: int, end_ns: int) -> None:
        """A helper's upload of an array, which has no name."""
        tracked, _ = self.ownership.current()
        if _takes_note(tracked):
            self._note(tracked, "to_cupy", ("", "", (), size, facts.ON_CPU, 0, 0, None), start_ns, end_ns)

    def _note(self, tracked: Any, kind: str, tensor: TensorFacts, start_ns: int, end_ns: int) -> None:
        tracked.notes += 1
        self.write((facts.NOTED, tracked.id, kind, tensor, start_ns, end_ns, self.lines.frames() if start_ns else ()))

    def _rest(self) -> None:
        self.rest.holds = True
        self.ownership.stop_tracking()
        for patch in self.tensor_patches:
            patch.lift()

    def _wake(self) -> None:
        self.rest.holds = False
        for patch in self.tensor_patches:
            patch.lay()

    def _is_unremarkable(self, response: Any, origin: Origin, spent_ns: int) -> bool:
        """Of an untracked request, where no tap sees its cancellation or its outputs."""
        return spent_ns < WORTH_ASKING_NS and not (
            self.placements and self.placements.is_new("output", origin[1], response.output_tensors())
        )

    def _track(self, requests: list[Any], now: int, origins: list[Origin]) -> TrackedExecute:
        idle_since_ns = 0 if self.rest.holds else self._idle_since_ns  # which at rest only the tap knows
        execute = self._latest = TrackedExecute(now, idle_since_ns, len(requests))
        self._idle_since_ns, batch = 0, execute.requests
        self._tracked_requests += len(requests)
        try:
            if self.rest.holds:
                self._wake()
            if not self.ownership.tracking and (len(requests) > 1 or self.decoupled):
                self.ownership.start_tracking()
            for request, origin in zip(requests, origins):
                tracked = TrackedRequest(ref(request), execute, len(batch), origin)
                batch.append(tracked)
                self.ownership.opened(tracked, request)
                if origin[0] is not None:
                    self._record(tracked, origin[0])
                    if execute.size > 1 and execute.reads is None:
                        execute.thread, execute.reads, execute.calls = threading.get_ident(), [], []
                if self.placements is not None:
                    self.keep_if_placed_anew(tracked, "input", origin[1], self.pb_utils.inputs(request))
        except Exception:
            self._discard(batch)
            raise
        return execute

    def _record(self, tracked: TrackedRequest, weight: float) -> None:
        if len(self.facts) >= MAX_WAITING_FACTS:
            tracked.passed_over = True
            return self.counts.drop("buffer_full")
        tracked.weight, tracked.id = weight, tracked.id or new_id()
        request, request_id, tensors = tracked.request(), "", []
        if request is not None:
            request_id, tensors = text_of(self.pb_utils.request_id, request), self.pb_utils.inputs(request)
        execute, inputs = tracked.execute, self.describe_all(tensors, True)
        where = execute.start_ns, execute.idle_since_ns, execute.size, tracked.index
        self.write((facts.BEGAN, tracked.id, *where, weight, tracked.origin[2:], request_id, inputs))
        if self._looks is not None and weight:
            self.write(self._looks.at(tracked.id, tensors, inputs))
        self.recorded.add(tracked)
        if weight and self.profiling is not None:
            self.profiling.opened(tracked)
        if tracked.ended:  # Asked second, since another thread may close it at any point.
            self._forget(tracked, time_ns())

    def _forget(self, tracked: TrackedRequest, now: int) -> None:
        self.recorded.discard(tracked)
        if self.profiling is not None:
            self.profiling.closed(tracked, now)

    def _end(self, execute: TrackedExecute, batch: list[TrackedRequest], responses: Any, raised: Any, now: int) -> None:
        if execute.reads is not None:
            calls = [
                (c.start_ns, c.end_ns or c.start_ns, c.model, c.owner.index, c.shared, c.site)
                for c in execute.calls or ()
            ]
            self.write((facts.RETURNED, execute.start_ns, execute.reads, calls))
            execute.reads = execute.calls = None
        if raised is not None:
            self.error_lines.raised(raised)
            error: str | None = describe(raised)
        else:
            error = None if responses is None else self._refusal(responses, len(batch))
        for tracked in batch:
            response = responses[tracked.index] if error is None and responses is not None else None
            if response is not None:
                self.responded(tracked, response, now)
            if response is not None or error is not None or tracked.rescheduled or not self.decoupled:
                self.finish(tracked, error, now)

    def _discard(self, batch: list[TrackedRequest]) -> None:
        """Left open after a fault, these would be taken for the owners of later requests' work."""
        for tracked in batch:
            if self.ownership.closed(tracked, time_ns()):
                self._forget(tracked, time_ns())
                self.counts.drop("fault")
                self.write((facts.ENDED, tracked.id, False, tracked.execute.start_ns))

    def _refusal(self, responses: Any, requests: int) -> str | None:
        """Triton fails the whole batch for these."""
        if self.decoupled:
            return "execute returned a value in a decoupled model."
        if not isinstance(responses, list) or len(responses) != requests:
            return "execute did not return a list of one response for each request."
        for response in responses:
            if response is not None and not isinstance(response, self.pb_utils.response_class):
                return f"execute returned a {type(response).__name__} in place of a response."
        return None


def _takes_note(tracked: TrackedRequest | None) -> bool:
    return tracked is not None and tracked.weight is not None and tracked.notes < facts.MAX_NOTES
