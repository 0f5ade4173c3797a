"""Reports for the tap: its trees, how far its counts have risen, and what is loaded and open.

One batch is on its way at a time, and what it holds is noted before it goes. So a collector that replaces this one
sends that batch's counts again under the same number, and goes on from there: no request is missed or counted twice.
"""

from __future__ import annotations

import socket
import time
from typing import Any, Mapping

from tensorhop.collector.cadence import Cadence
from tensorhop.collector.config_lines import config_lines
from tensorhop.collector.counter_increases import CounterIncreases
from tensorhop.collector.failed_loads import FailedLoads
from tensorhop.collector.finished_trees import FinishedTrees, HeldAt
from tensorhop.collector.loaded_models import LoadedModels
from tensorhop.collector.occupancy import Occupancy
from tensorhop.collector.outbox import Item, Outbox
from tensorhop.collector.probe_rings import Reading
from tensorhop.collector.seconds import Seconds
from tensorhop.collector.sender import Parcel, Senders, to_json
from tensorhop.collector.tap_sampling import TapSampling
from tensorhop.collector.usage import Usage
from tensorhop.common import faults, settings
from tensorhop.common.ids import new_id
from tensorhop.common.server import Server
from tensorhop.common.slot import Slot
from tensorhop.common.wire import HEARTBEAT_S, RELEASE, TAP_BATCH_VERSION
from tensorhop.masking.masker import Masker, names_in
from tensorhop.tap.shared import Shared
from tensorhop.tap.trees import Tree, tree_to_wire

_POLL_S = 1.0
_BUFFER_FACTOR = 8  # TENSORHOP_BUFFER_MB is one instance's, and this is a whole server's
_MAX_TREE_BYTES = 6_000_000
_REMEDY = "Only Python models are seen, as without the tap. TENSORHOP_TAP=0 silences this."


class TapReporter:
    def __init__(
        self,
        memory_file: int,
        connection: socket.socket,
        server: Server,
        senders: Senders,
        masker: Masker,
        usage: Usage,
        held_at: HeldAt,
    ) -> None:
        chosen, shared = settings.read({}), Shared(memory_file)
        self._shared, self._salt = shared, shared.header().salt
        self._masker, self._usage = masker, usage
        self._sampling = TapSampling(shared, chosen.sample)
        shared.set_looks(settings.tensor_checks_wanted())
        self._notes = Slot(memory_file, 0)
        notes = self._notes.read() or {}
        self._increases = CounterIncreases(shared, notes.get("increases"))
        self._models = LoadedModels(connection, notes.get("executions", {}))
        self._trees = FinishedTrees(shared, self._increases, held_at)
        self._server, self._occupancy = server, Occupancy(shared)
        self._failed = FailedLoads(shared, server, lambda text: masker.mask(text, ()))
        self._config_lines: dict[str, tuple[dict[str, Any], object]] = {}  # each with the config that it is of
        self._sender = senders.to(chosen.url, chosen.token)
        self._outbox = Outbox(_BUFFER_FACTOR * chosen.buffer_bytes)
        self._identity = {
            "id": notes.get("id") or new_id(),
            "server": server.name,
            "pid": server.pid,
            "release": RELEASE,
            "sample": "auto" if chosen.sample is None else str(chosen.sample),
        }
        self._sequence: int = notes.get("sequence", 0)
        self._head: bytes | None = notes.get("head")  # of the batch that is on its way
        self._parcel = self._head and Parcel(self._head, {}, 0)
        self._seconds = Seconds(notes.get("seconds", ()))
        self._cadence, self._log_written = Cadence(), 0
        self._is_due = self._sent_last = self._has_changed = False
        self._next_poll = self._next_heartbeat = 0.0
        self._next_statistics = 0.0
        self._sent_open: object = None
        self._sent_failed: dict[str, str] = {}
        self._start_ns, self._start_cpu_ns = time.monotonic_ns(), time.process_time_ns()
        # Of the trees that it took since its last note, it is known only that each had a span.
        lost = notes.get("spans_in_hand", 0) + shared.header().notices_read - notes.get("notices_read", 0)
        if lost:
            self._increases.drop("collector_ended", lost)
        if self._parcel:
            self._sender.send(self._parcel)

    @property
    def is_on(self) -> bool:
        return bool(self._shared.header().on)

    def has_backlog(self) -> bool:
        return (self._outbox.is_crowded or len(self._seconds.waiting) > 1) and not self._sender.is_failing

    def collect(self, readings: list[Reading], usual_copies: Mapping[str, float], closing: bool) -> None:
        pressing = closing
        for tree in self._trees.take(readings, closing):
            self._sampling.note(tree, usual_copies)
            self._hold(tree)
            # The service does not keep a mixin's partial span waiting long for its tree.
            pressing |= not tree.requests[0].weight and any(request.error for request in tree.requests)
        self._sampling.adjust()
        self._failed.read(self._models.configs.described)
        if closing and not self._models.has_answered:
            self._failed.tell_terminal()
        if closing:
            self._trees.open, self._trees.open_count = [], 0
        elif time.monotonic() >= self._next_poll:
            self._poll()
        log_written = self._shared.header().log_written
        has_news = log_written != self._log_written or not self._outbox.is_empty or self._models.configs.changed
        self._has_changed |= has_news
        if self._seconds.has_one_ended() and not closing:
            self._increases.read()
            if increases := self._increases.take():
                self._seconds.keep(increases)
                pressing = self._has_changed = True
        if self._cadence.is_due(time.monotonic(), has_news) or pressing or self._outbox.is_crowded:
            self._log_written, self._is_due = log_written, True
            self._increases.read()
            self._occupancy.read()

    def send(self, closing: bool) -> None:
        parcel = self._parcel
        if parcel and parcel.is_done:
            if parcel.was_refused and parcel.spans:
                self._increases.drop("refused", parcel.spans)
            self._parcel, self._head, self._has_changed = None, None, True
        parcel = self._next_parcel(closing) if not self._parcel and self._is_due and not self._sent_last else None
        self._parcel = self._parcel or parcel
        if parcel or self._has_changed:
            self._take_notes()
        if parcel:
            self._sender.send(parcel)

    def _poll(self) -> None:
        began = time.monotonic()
        self._next_poll = began + (_POLL_S if self._models.configs.described else 0)
        self._trees.look_at_open()
        self._usage.health.waiting = self._trees.waiting
        if began >= self._next_statistics:
            self._models.poll(self._increases.add_batches)
            self._masker.learn_models(self._models.configs.described)
            # With thousands of models this is real work for the server, which must not do it all the time.
            self._next_statistics = began + min(HEARTBEAT_S * 2, 100 * self._models.statistics_s)

    def _hold(self, tree: Tree) -> None:
        if not self._outbox.is_full and any(request.error for request in tree.requests):
            self._mask_errors(tree)
        encoded = b"" if self._outbox.is_full else to_json(tree_to_wire(tree, self._salt))
        if not 0 < len(encoded) <= _MAX_TREE_BYTES:
            return self._increases.drop("trace_limit" if encoded else "buffer_full", len(tree.requests))
        known = self._models.configs.described
        for model in {request.model for request in tree.requests if request.version} - known.keys():
            self._models.configs.read(model)
        self._outbox.put(Item("trees", encoded, len(tree.requests), {request.model for request in tree.requests}))

    def _mask_errors(self, tree: Tree) -> None:
        """The innermost first, since a caller may quote what is kept of its callee's error."""
        failed = [request for request in tree.requests if request.error]
        is_refusal = tree.whole and not any(request.executions or request.caller for request in failed)
        models, names = set(), {request.request_id for request in tree.requests}
        for request in reversed(failed):
            config = self._models.configs.described.get(request.model, {})
            names.update(tensor["name"] for side in ("inputs", "outputs") for tensor in config.get(side, ()))
            models.add(request.model)
            request.error = self._masker.mask(request.error or "", models, names, is_refusal)
            names |= names_in(request.error)

    def _next_parcel(self, closing: bool) -> Parcel | None:
        items, waiting = self._outbox.take_batch(), self._seconds.waiting
        is_current = not waiting
        made_ns, increases = (time.time_ns(), self._increases.take()) if is_current else waiting.pop(0)
        configs, trees = self._models.configs, self._trees
        self._is_due = not self._outbox.is_empty or bool(waiting) or (closing and not is_current)
        self._sent_last = closing and not self._is_due
        lists_all = configs.changed or time.monotonic() >= self._next_heartbeat
        has_changed = trees.open != self._sent_open or self._failed.reasons != self._sent_failed
        if not (
            items
            or increases
            or closing
            or lists_all
            or has_changed
            or self._occupancy.has_news
            or self._usage.health.deaths.has_news
        ):
            return None
        if lists_all:
            configs.changed, self._next_heartbeat = False, time.monotonic() + HEARTBEAT_S
        self._sequence += 1
        self._sent_open, self._sent_failed = trees.open, self._failed.reasons
        wanted = {*(model for item in items for model in item.mentioned), *increases.get("models", ())}
        head = {
            "version": TAP_BATCH_VERSION,
            "sequence": self._sequence,
            "made_ns": made_ns,
            "last": self._sent_last,
            "tap": self._describe(),
            "rises": increases,
            "lists_all": lists_all,
            "configs": {name: config for name, config in configs.described.items() if lists_all or name in wanted},
            "config_lines": self._lines_of_configs() if lists_all else {},
            **({} if waiting else {"occupancy": self._occupancy.take()}),
            "failed": self._failed.reasons,
            "open": trees.open,
            "open_count": trees.open_count,
            "usage": self._usage.take() if self.is_on and not waiting else None,
            "health": self._usage.health.take() if self.is_on and not waiting else None,
        }
        self._head = to_json(head)
        return Parcel(self._head, {"trees": [item.json for item in items]}, sum(item.spans for item in items))

    def _lines_of_configs(self) -> dict[str, object]:
        known, self._config_lines = self._config_lines, {}
        for model, config in self._models.configs.described.items():
            if model in known and known[model][0] is config:
                self._config_lines[model] = known[model]
            elif not config["steps"]:
                self._config_lines[model] = config, config_lines(self._server, model, config)
        return {model: lines for model, (_, lines) in self._config_lines.items()}

    def _take_notes(self) -> None:
        in_flight, self._has_changed = self._parcel.spans if self._parcel else 0, False
        notes = {
            "id": self._identity["id"],
            "sequence": self._sequence,
            "head": self._head,
            "increases": self._increases.notes(),
            "seconds": self._seconds.waiting,
            "executions": self._models.executions,
            "notices_read": self._shared.header().notices_read,
            "spans_in_hand": in_flight + self._outbox.spans + self._trees.waiting_spans(),
        }
        self._notes.write(notes)

    def _describe(self) -> dict[str, Any]:
        off = {"state": "off", "reason": self._shared.reason(), "remedy": _REMEDY}
        return {
            **self._identity,
            "state": {"state": "on"} if self.is_on else off,
            "probe": self._trees.probe,
            "lost_copies": self._trees.lost_copies,
            "faults": faults.count,
            "overhead": {
                "background_ns": time.process_time_ns() - self._start_cpu_ns,
                "age_ns": time.monotonic_ns() - self._start_ns,
            },
        }
