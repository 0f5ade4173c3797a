"""Reports for one stub: reads its journal, has its spans finished, and sends them with its counts."""

from __future__ import annotations

import copy
import os
import re
import time
from typing import Any

from tensorhop.collector.cadence import Cadence
from tensorhop.collector.drafts import DraftSpan
from tensorhop.collector.fact_reader import FactReader
from tensorhop.collector.family import StubProcess
from tensorhop.collector.health import Health
from tensorhop.collector.line_sampler import LineSampler
from tensorhop.collector.line_times import LineTimes
from tensorhop.collector.links import Links
from tensorhop.collector.outbox import Item, Outbox
from tensorhop.collector.seconds import Seconds
from tensorhop.collector.sender import Parcel, Senders, to_json
from tensorhop.collector.span_encoding import encode_span
from tensorhop.collector.usage import Usage
from tensorhop.common import faults
from tensorhop.common.journal import Identity, Journal, Notes, State
from tensorhop.common.model_files import ModelFiles, line_name, name_within
from tensorhop.common.processes import is_alive, stub_arguments
from tensorhop.common.triton_poller import Snapshot
from tensorhop.common.wire import BATCH_VERSION, HEARTBEAT_S
from tensorhop.masking.masker import OTHER, Masker

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_FIRST_NOTES: Notes = {
    "read": 0,
    "sequence": 0,
    "awaits_answer": False,
    "spans_in_hand": 0,
    "dropped": {},
    "unattributed": {},
    "done": False,
}


class StubReporter:
    def __init__(self, pid: int, journal: Journal, senders: Senders, masker: Masker, sampler: LineSampler) -> None:
        identity: Identity = journal.identity.read()
        self._pid, self._journal, self._process = pid, journal, identity["process"]
        self.model: str = self._process["model"]
        self.instance: str = self._process.get("instance", "")
        self._region = arguments.region if (arguments := stub_arguments(pid)) else ""
        self._masker, self._repository = masker, identity["repository"]
        self._unnamed_calls: dict[str, int] = {}  # by callee, those that were made while it was no known name
        self.url = identity["url"]
        self.outbox = Outbox(identity["buffer_bytes"])
        self.is_led: bool = self._process["led"]
        self.has_ended = self.has_served = self.is_writing = False  # The last two hold for the latest tick.
        self._state: State = journal.state.read()
        self._written_notes: Notes | None = journal.notes.read()
        self._notes: Notes = copy.deepcopy(self._written_notes or _FIRST_NOTES)
        self.was_taken_over = self._written_notes is not None
        self._drop("collector_ended", self._notes["spans_in_hand"])
        self._files = ModelFiles(os.path.join(identity["working_folder"], identity["repository"]), identity["files"])
        self._line_times = LineTimes(pid, sampler, self._files)
        self._copies = None
        if identity["has_gpu"]:
            from tensorhop.collector.stub_copies import StubCopies  # A host without a GPU never loads the analysis.

            self._copies = StubCopies(pid, identity, self._files, self._notes["unattributed"])
        self._reader = FactReader(self._drop, self._copies, is_replacement=self.was_taken_over)
        self._sender = senders.to(identity["url"], identity["token"])
        # Without the tap every tick's news is sent, since the service joins spans by waiting for them.
        self._cadence = Cadence() if self.is_led else None
        self._seconds = Seconds()
        self._parcel: Parcel | None = None
        self._snapshot: Snapshot | None = None  # for the next batch
        self.is_sending_snapshot = False
        self._is_due = self._sent_last = self._was_answered = False
        self._sent: tuple[Any, ...] = (None, 0)  # the counters and the time of the state in the latest batch
        self._next_heartbeat = 0.0
        self._cpu_ns = 0

    @property
    def can_carry_copies(self) -> bool:
        return self._copies is not None and not self.has_ended

    @property
    def usual_copies(self) -> float:
        return self._copies.usual if self._copies else 0.0

    @property
    def is_finished(self) -> bool:
        return self._sent_last and self._parcel is None

    @property
    def is_heard(self) -> bool:
        """Whether its service takes its batches, which that may not do for a model with a token of its own."""
        return self._was_answered and not self._sender.is_failing

    def has_backlog(self) -> bool:
        is_pressed = self.outbox.is_crowded or self.has_ended or (self.is_sending_snapshot and not self.outbox.is_empty)
        is_pressed |= len(self._seconds.waiting) > 1
        return is_pressed and not (self._sender.is_failing or self.is_finished)

    def models_involved(self) -> list[str]:
        return [self.model, *self._state["counters"]["calls"]]

    def held_at(self) -> dict[str, Any] | None:
        return self._line_times.held_at(self._state)

    def tell(self, health: Health) -> None:
        """What only the stub's journal shows of its memory and of its death."""
        line, callee = self._state["kept"] or (None, "")
        health.kept[self._pid] = {**self._line_times.cited(line), "call": self._callee(callee)} if line else None
        if self.has_ended and not self._state["last"]:
            frames = _FRAME.findall(self._journal.last_words().rpartition("Fatal Python error")[2])
            lines = (line_name(name_within(self._repository, path), number) for path, number in frames)
            line = next(filter(None, lines), None)
            stub = StubProcess(self.model, self.instance, self._region, [])
            health.deaths.note(self._pid, stub, self._line_times.cited(line) if line else None)

    def carry(self, snapshot: Snapshot) -> None:
        self._snapshot, self._is_due = snapshot, True

    def withdraw_snapshot(self) -> Snapshot | None:
        """The one that has not left yet, if there is one."""
        snapshot, self._snapshot = self._snapshot, None
        return snapshot

    def collect(self, closing: bool) -> None:
        if self.has_ended:
            return
        began_ns, previous = time.thread_time_ns(), self._state
        state = self._state = self._journal.state.read()
        if state is previous and not is_alive(self._pid):
            closing, state = True, self._journal.state.read()
        closing = self.has_ended = closing or state["last"]
        self._state, read, self._notes["read"] = state, self._notes["read"], state["end"]
        spans = self._reader.read(self._journal.facts_since(read, state))
        self._line_times.give_to(spans, self._reader.open_spans(), state)
        finished: list[tuple[DraftSpan, Links | None]] = [(span, None) for span in spans]
        if self._copies is not None:
            finished = self._copies.finish(spans, state, closing)
        for span, links in finished:
            self._hold(span, links)
        self.has_served = state["counters"] != previous["counters"] and not closing
        self._note_second(closing)
        self.is_writing = state["at_ns"] != previous["at_ns"] and not closing
        has_news = state["counters"] != previous["counters"] or not self.outbox.is_empty
        # A tree that was not sampled does not wait long for a partial span.
        pressing = closing or self.outbox.is_crowded or not all(span.weight for span, _ in finished)
        self._is_due |= self._cadence is None or self._cadence.is_due(time.monotonic(), has_news) or pressing
        self._cpu_ns += time.thread_time_ns() - began_ns

    def send(self, usage: Usage | None = None) -> None:
        parcel, notes = self._parcel, self._notes
        if parcel is not None and parcel.is_done:
            self._drop("refused", parcel.spans * parcel.was_refused)
            self._parcel, notes["awaits_answer"] = None, False
            self.is_sending_snapshot, self._was_answered = False, True
        parcel = self._next_parcel(usage) if self._parcel is None and self._is_due and not self._sent_last else None
        self._parcel = self._parcel or parcel
        in_flight = self._parcel.spans if self._parcel else 0
        notes["spans_in_hand"] = in_flight + self.outbox.spans + (self._copies.waiting if self._copies else 0)
        notes["done"] = self.has_ended and (self.is_finished or self._sender.is_failing)
        if notes != self._written_notes:  # before the batch goes, so that its number is never used for another
            self._written_notes = copy.deepcopy(notes)
            self._journal.notes.write(self._written_notes)
        if parcel is not None:
            self._sender.send(parcel)

    def close(self) -> None:
        if self._parcel is not None:
            self._parcel.is_done = True  # so it is not tried again
        self.is_sending_snapshot = False
        if self._copies is not None:
            self._copies.close()
        os.close(self._journal.file)

    def _note_second(self, closing: bool) -> None:
        """Counters only rise, so those that wait can be dropped. A tap that leads the stub counts for it."""
        seconds = self._seconds
        if closing:
            seconds.waiting.clear()
        elif not self.is_led and seconds.has_one_ended():
            counters = self._counters()
            if counters != (seconds.waiting[-1][1] if seconds.waiting else self._sent[0]):
                seconds.keep(counters)

    def _drop(self, reason: str, spans: int = 1) -> None:
        if spans:
            self._notes["dropped"][reason] = self._notes["dropped"].get(reason, 0) + spans

    def _hold(self, span: DraftSpan, links: Links | None) -> None:
        reason = "buffer_full"
        if not self.outbox.is_full:
            reason = "fault"
            with faults.contained():
                self._mask_callees(span)
                self._mask_errors(span)
                return self.outbox.put(encode_span(span, links))
        self._drop(reason)

    def _mask_callees(self, span: DraftSpan) -> None:
        calls, batch = span.calls.values(), span.execute.batch
        self._masker.learn_models(call.fields["model"] for call in calls if call.responses and not call.error)
        for call in calls:
            call.fields["model"] = self._callee(call.fields["model"])
        received = {tensor.name for tensor in span.tensors if not tensor.outgoing}
        for tensor in span.tensors:
            # A name that its callee did not take can be a client's text too.
            if tensor.call is not None and tensor.call.error and tensor.name not in received:
                tensor.name = self._masker.mask_name(tensor.name, [self.model, tensor.call.fields["model"]])
        if batch is not None:
            batch.calls = [call._replace(model=self._callee(call.model)) for call in batch.calls]

    def _callee(self, name: str) -> str:
        return self._masker.mask_name(name, [self.model])

    def _calls(self) -> dict[str, int]:
        """No count may fall, so calls that were counted as `other` stay there when their model is loaded later."""
        calls, unnamed = self._state["counters"]["calls"], self._unnamed_calls
        unnamed.update({name: count for name, count in calls.items() if self._callee(name) == OTHER})
        named = {name: count - unnamed.get(name, 0) for name, count in calls.items()}
        return {name: count for name, count in {**named, OTHER: sum(unnamed.values())}.items() if count}

    def _mask_errors(self, span: DraftSpan) -> None:
        failed = [call for call in span.calls.values() if call.error]
        models = [self.model, *(call.fields["model"] for call in failed)]
        self._masker.learn(span.raisers)
        names = [span.fields.get("request_id") or ""]
        span.error = span.error and self._masker.mask(span.error, models, names)
        for call in failed:
            call.error = self._masker.mask(call.error or "", models, names)

    def _next_parcel(self, usage: Usage | None) -> Parcel | None:
        notes, state = self._notes, self._state
        # An earlier collector's batch may or may not have arrived. Its number is used again, with nothing to lose.
        is_repeat = notes["awaits_answer"]
        # A snapshot goes without spans, so that they are not lost with it if the service refuses some model's config.
        snapshot = None if is_repeat else self.withdraw_snapshot()
        self.is_sending_snapshot = snapshot is not None
        items = [] if is_repeat or snapshot else self.outbox.take_batch()
        self._is_due = is_repeat or not self.outbox.is_empty or (self.has_ended and snapshot is not None)
        last = self._sent_last = self.has_ended and not self._is_due
        waiting = self._seconds.waiting
        made_ns, counters = waiting.pop(0) if waiting else (time.time_ns(), self._counters())
        self._is_due |= bool(waiting)
        # A stub that has stopped writing is frozen or dead, and must be seen to fall silent.
        has_heartbeat = time.monotonic() >= self._next_heartbeat and state["at_ns"] != self._sent[1]
        if not (items or snapshot or is_repeat or last or has_heartbeat or counters != self._sent[0]):
            return None
        self._sent, self._next_heartbeat = (
            (None if is_repeat else counters, state["at_ns"]),
            time.monotonic() + HEARTBEAT_S,
        )
        notes["sequence"] += not is_repeat
        notes["awaits_answer"] = True
        of_server: dict[str, Any] = {"snapshot": snapshot}
        if usage is not None and not (is_repeat or waiting):
            of_server.update(usage=usage.take(), health=usage.health.take())
        return self._parcel_of(items, made_ns, counters, last and state["last"], of_server)

    def _counters(self) -> dict[str, Any]:
        own, notes = self._state["counters"], self._notes
        dropped = {
            reason: own["dropped"].get(reason, 0) + notes["dropped"].get(reason, 0) for reason in notes["dropped"]
        }
        return {
            **own,
            "calls": self._calls(),
            "dropped": {**own["dropped"], **dropped},
            "lost_copies": self._copies.lost if self._copies else 0,
            "unattributed_copies": {direction: totals[0] for direction, totals in notes["unattributed"].items()},
            "unattributed_bytes": {direction: totals[1] for direction, totals in notes["unattributed"].items()},
        }

    def _parcel_of(
        self, items: list[Item], made_ns: int, counters: dict[str, Any], last: bool, of_server: dict[str, Any]
    ) -> Parcel:
        changing = self._state["process"]
        overhead = {**changing["overhead"], "background_ns": changing["overhead"]["background_ns"] + self._cpu_ns}
        head: dict[str, Any] = {
            "version": BATCH_VERSION,
            "sequence": self._notes["sequence"],
            "made_ns": made_ns,
            "last": last,
            "process": {**self._process, **changing, "overhead": overhead, "sends_snapshots": not self.is_led},
            "counters": counters,
            **({"counters_lag": True} if counters != self._counters() else {}),
            "code": {line: self._files.code(line) for line in {line for item in items for line in item.mentioned}},
            **{field: value for field, value in of_server.items() if value is not None},
        }
        lists: dict[str, list[bytes]] = {"spans": [], "server_reports": []}
        for item in items:
            lists[item.field].append(item.json)
            for field, key, value in item.cited:
                head.setdefault(field, {})[key] = value
        return Parcel(to_json(head), lists, len(lists["spans"]))
