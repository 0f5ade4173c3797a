"""Finds the journals of a server's stubs, and keeps a reporter for each until its last batch has been sent."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from tensorhop.collector.line_sampler import LineSampler
from tensorhop.collector.probe_rings import Reading
from tensorhop.collector.sender import Senders
from tensorhop.collector.server_poll import ServerPoll
from tensorhop.collector.server_reports import ServerReports
from tensorhop.collector.snapshot_delivery import SnapshotDelivery
from tensorhop.collector.stub_reporter import StubReporter
from tensorhop.collector.usage import Usage
from tensorhop.common import faults, settings
from tensorhop.common.journal import SUFFIX, Journal
from tensorhop.common.processes import is_alive, parent_of
from tensorhop.common.server import Server
from tensorhop.masking.masker import Masker

_LINK = re.compile(r"(\d+)(\.journal-\d+)")
# Of stubs that have ended, and whose last batches wait for the service.
_MAX_ENDED = 64


class Stubs:
    def __init__(self, server: Server, folder: str, senders: Senders, masker: Masker, usage: Usage) -> None:
        self._server = server
        self._folder = folder
        self._senders = senders
        self._masker = masker
        self._usage = usage
        self._is_tapped = False
        self.sampler = LineSampler()
        self._reporters: dict[str, StubReporter] = {}  # by the name of the link to each one's journal
        self._server_reports: dict[str, ServerReports] = {}  # by service
        self._deliveries: dict[str, SnapshotDelivery] = {}  # by service
        self._poll: ServerPoll | None = None
        # Every stub that was there when the statistics were first read has been found.
        self._is_past_start = False
        self._servers_url = settings.read({}).url

    def collect(self, unclaimed: list[Reading], is_tapped: bool, closing: bool) -> None:
        """`unclaimed` are the copies that no stub has taken. Where there is a tap, it places them."""
        has_counted = self._poll is not None and self._poll.has_counted
        self._is_tapped = is_tapped
        self._find_journals()
        for reporter in self._reporters.values():
            with faults.contained():
                if not reporter.has_ended:
                    reporter.collect(closing)
                    reporter.tell(self._usage.health)
        carriers = {reporter.url: reporter for reporter in self._reporters.values() if reporter.can_carry_copies}
        for url, reporter in () if is_tapped else carriers.items():
            self._server_reports.setdefault(url, ServerReports()).pass_on(unclaimed, reporter.outbox)
        with faults.contained():
            self._deliver_snapshots()
        self._is_past_start = has_counted
        ended = [name for name, reporter in self._reporters.items() if reporter.has_ended]
        for name in ended:
            if self._reporters[name].is_finished or name in ended[:-_MAX_ENDED]:
                self._remove_link(name)
                self._reporters.pop(name).close()

    def send(self) -> None:
        for reporter in self._reporters.values():
            with faults.contained():
                # Without the tap, the first batch that is due says what the processes have used.
                reporter.send(None if self._is_tapped else self._usage)

    def has_backlog(self) -> bool:
        return any(reporter.has_backlog() for reporter in self._reporters.values())

    def usual_copies(self) -> dict[str, float]:
        """For each model, the most that one of its stubs has in a sampled request."""
        reporters = sorted(self._reporters.values(), key=lambda reporter: reporter.usual_copies)
        return {reporter.model: reporter.usual_copies for reporter in reporters}

    def held_at(self, model: str, instance: str) -> dict[str, Any] | None:
        """The line at which that instance stands. Two versions' instances can have one name, and one is idle."""
        reporters = (one for one in self._reporters.values() if (one.model, one.instance) == (model, instance))
        found = [line for reporter in reporters if (line := reporter.held_at())]
        return found[0] if len(found) == 1 else None

    def _deliver_snapshots(self) -> None:
        """To every service that no tap tells of the server."""
        by_service: dict[str, list[StubReporter]] = {}
        for reporter in self._reporters.values():
            if not (reporter.has_ended or (self._is_tapped and reporter.url == self._servers_url)):
                by_service.setdefault(reporter.url, []).append(reporter)
        if not by_service:
            return
        poll = self._poll = self._poll or ServerPoll(self._server)
        for url, reporters in by_service.items():
            if url not in self._deliveries:
                from_the_start = not (self._is_past_start or any(reporter.was_taken_over for reporter in reporters))
                self._deliveries[url] = SnapshotDelivery(url == self._servers_url, from_the_start)
            poll.ask(has_news=any(reporter.has_served for reporter in reporters))
            if poll.latest is not None:
                self._deliveries[url].offer(poll.latest, reporters)

    def _find_journals(self) -> None:
        names: list[str] = []
        with contextlib.suppress(OSError):  # Something that tidies /tmp may have removed it.
            names = os.listdir(self._folder)
        for link in filter(None, map(_LINK.fullmatch, set(names) - self._reporters.keys())):
            name, pid = link[0], int(link[1])
            if not is_alive(pid) or parent_of(pid) != self._server.pid:
                self._remove_link(name)
            elif link[2] != SUFFIX:
                faults.warn_once(name, f"the stub {pid} has another release of tensorhop, so its mixin is not heard.")
            else:
                with faults.contained():
                    self._open(name, pid)

    def _open(self, name: str, pid: int) -> None:
        try:
            file = os.open(os.path.join(self._folder, name), os.O_RDWR)
        except OSError as error:
            if is_alive(pid):
                faults.warn_once(name, f"the journal of the stub {pid} cannot be read: {error.strerror}.")
            return
        self._reporters[name] = StubReporter(pid, Journal(file), self._senders, self._masker, self.sampler)

    def _remove_link(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(self._folder, name))
