"""Hands the server's latest snapshot to each service that its stubs report to, in one of their batches."""

from __future__ import annotations

import time
from typing import Any, Collection

from tensorhop.collector.stub_reporter import StubReporter
from tensorhop.common.triton_poller import Snapshot
from tensorhop.common.wire import HEARTBEAT_S


class SnapshotDelivery:
    """For one service."""

    def __init__(self, sees_everything: bool, from_the_start: bool) -> None:
        """`from_the_start` says that nothing of this server's statistics can have reached the service before."""
        self._sees_everything = sees_everything
        self._is_first = from_the_start
        self._offered: Snapshot | None = None
        self._carrier: StubReporter | None = None
        self._sent_s = self._changed_s = 0.0

    def offer(self, snapshot: Snapshot, reporters: list[StubReporter]) -> None:
        """The counters are totals, so a snapshot that has to wait is replaced by the next one, and nothing is lost."""
        now = time.monotonic()
        if any(reporter.has_served for reporter in reporters):
            self._changed_s = now
        # A batch would make a stub that is frozen look alive. Two on their way at once could swap places.
        living = [reporter for reporter in reporters if reporter.is_writing and reporter.is_heard]
        if snapshot is self._offered or not living or (self._carrier and self._carrier.is_sending_snapshot):
            return
        if self._offered is None or _content(snapshot) != _content(self._offered):
            self._changed_s = now
        self._offered, unsent = snapshot, self._carrier and self._carrier.withdraw_snapshot()
        # The service settles recent requests by the snapshots that follow them, even if those are all alike.
        if not unsent and now - self._changed_s > HEARTBEAT_S > now - self._sent_s:
            return
        is_first = self._is_first or bool(unsent and unsent["just_started"])
        self._is_first = is_first and "error" in snapshot
        sent = {**snapshot, "just_started": is_first and snapshot["just_started"]}
        if not self._sees_everything:
            own = {model for reporter in reporters for model in reporter.models_involved()}
            sent.update(models=_concerning(own, snapshot["models"]), failed={}, settings=None)
        self._carrier, self._sent_s = living[0], now
        self._carrier.carry(sent)


def _content(snapshot: Snapshot) -> Snapshot:
    return {**snapshot, "read_ns": 0}


def _concerning(own: Collection[str], models: dict[str, Any]) -> dict[str, Any]:
    """A model's own service is told of that model, its callees and their ensembles, and not of the whole server."""
    steps = {name: {step["model"] for step in model["config"]["steps"]} for name, model in models.items()}
    wanted = set(own)
    while outer := {name for name in steps.keys() - wanted if steps[name] & wanted}:
        wanted |= outer
    while inner := {step for name in wanted for step in steps.get(name, ())} - wanted:
        wanted |= inner
    return {name: model for name, model in models.items() if name in wanted}
