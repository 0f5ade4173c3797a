"""On a GPU host, holds a stub's spans until their copies are known, and it is known where their data came from."""

from __future__ import annotations

import functools
import time
from collections import deque

from tensorhop.collector.copy_sites import CopySite, site_of
from tensorhop.collector.drafts import DraftExecute, DraftSpan
from tensorhop.collector.linker import Linker, Linking
from tensorhop.collector.links import Links
from tensorhop.collector.source_follower import SourceFollower
from tensorhop.collector.stub_attribution import StubAttribution
from tensorhop.common import faults
from tensorhop.common.journal import Identity, State
from tensorhop.common.model_files import ModelFiles
from tensorhop.probe import states
from tensorhop.probe.copies import CopyRecord
from tensorhop.probe.ring import Ring

_MAX_EXECUTES = 20_000
_MAX_HOLD_NS = 5_000_000_000
_REMEMBERED_SPANS = 4


class StubCopies:
    def __init__(self, pid: int, identity: Identity, files: ModelFiles, unattributed: dict[str, list[int]]) -> None:
        self.usual = 0.0  # copies in a sampled request
        self.lost = 0
        self.attribution = StubAttribution(functools.lru_cache(maxsize=None)(self._site), unattributed)
        self._pid = pid
        self._repository = identity["repository"]
        self._follower = SourceFollower(identity, files)
        self._linker = Linker(self._follower)
        self._ring: Ring | None = None
        self._distrusted_until_ns = 0
        self._unsettled: list[CopyRecord] = []
        self._executes: deque[DraftExecute] = deque(maxlen=_MAX_EXECUTES)
        self._latest: DraftExecute | None = None
        self._awaiting_copies: list[DraftSpan] = []
        self._awaiting_links: deque[tuple[DraftSpan, Linking | None]] = deque()

    @property
    def waiting(self) -> int:
        return len(self._awaiting_copies) + len(self._awaiting_links)

    def began(self, span: DraftSpan) -> None:
        execute, previous = span.execute, self._latest
        execute.spans.append(span)
        if len(execute.spans) > 1:
            return
        self._executes.append(execute)
        # A request that began earlier is told of only once it has a sampled neighbour.
        if previous is None or previous.start_ns <= execute.start_ns:
            self._latest = execute
            if previous is not None:
                previous.next_start_ns = execute.start_ns
                if previous.size == 0:
                    previous.spans[0].end_ns = execute.start_ns - 1

    def rested(self, at_ns: int) -> None:
        """Copies from then until the next execute are those of requests that were not sampled."""
        self.began(DraftSpan(DraftExecute(at_ns, 0, 0), 0))

    def distrust_until(self, at_ns: int) -> None:
        """A span that began before then may lack a copy, or have another's."""
        self._distrusted_until_ns = max(self._distrusted_until_ns, at_ns)

    def finish(self, ended: list[DraftSpan], state: State, closing: bool) -> list[tuple[DraftSpan, Links | None]]:
        """Takes the spans that have ended, and returns those of any time that are whole."""
        for span in self._settle(ended, state, closing):
            linking = None
            with faults.contained():  # A span is worth sending without its links.
                linking = self._linker.prepare(span)
            self._awaiting_links.append((span, linking))
        finished: list[tuple[DraftSpan, Links | None]] = []
        while self._awaiting_links:
            span, linking = self._awaiting_links[0]
            links = None
            with faults.contained():
                if linking is not None and not self._follower.is_ready_for(linking.sites, closing):
                    break
                links = linking and self._linker.link(span, linking)
            finished.append((self._awaiting_links.popleft()[0], links))
        return finished

    def close(self) -> None:
        self._follower.close()
        if self._ring is not None:
            self._ring.close()

    def _settle(self, ended: list[DraftSpan], state: State, closing: bool) -> list[DraftSpan]:
        spans, now = self._awaiting_copies + ended, state["at_ns"]
        settled_ns = self._read_ring() if state["process"]["probe"] == states.ON else None
        if settled_ns is None:
            for span in spans:
                span.probed = state["process"]["gpu"] is None and not span.touches_gpu()
            self._awaiting_copies = []
            self._forget(now)
            return spans
        horizon = now if closing else max(min(settled_ns, now), now - _MAX_HOLD_NS)
        due = sorted((copy for copy in self._unsettled if copy.asked_ns < horizon), key=lambda copy: copy.asked_ns)
        self._unsettled = [copy for copy in self._unsettled if copy.asked_ns >= horizon]
        self.attribution.place(due, list(self._executes), horizon)
        whole, self._awaiting_copies = [], []
        for span in spans:
            released_ns = span.released_ns()
            if released_ns >= horizon and not closing:
                self._awaiting_copies.append(span)
                continue
            settled = settled_ns > (span.end_ns if closing else released_ns)
            trusted = span.start_ns > self._distrusted_until_ns
            # A partial trace was not recorded from its start, so its first copies may have been passed over.
            span.probed = settled and trusted and bool(span.weight)
            self.attribution.finish(span)
            if span.probed:
                self.usual += (len(span.placed) - self.usual) / _REMEMBERED_SPANS
            whole.append(span)
        self._forget(horizon)
        return whole

    def _read_ring(self) -> int | None:
        """Returns the time before which all copies are known, or None if the probe is not on."""
        if self._ring is None:
            self._ring = Ring.of_process(self._pid)
            if self._ring is None:
                return None
            header = self._ring.header()
            self.lost = self._ring.lost() if header.read else 0
        settled_ns = self._ring.settled_ns()
        self._unsettled += self._ring.read()
        if self._ring.lost() != self.lost:
            self.lost = self._ring.lost()
            self.distrust_until(time.time_ns())
        return settled_ns if states.of_ring(self._ring.header()) is states.ON else None

    def _site(self, number: int) -> CopySite:
        return site_of(self._ring.stack(number) if self._ring else [], self._repository)

    def _forget(self, before_ns: int) -> None:
        """The newest stays, as its outputs may yet be copied, and so does one that is still streaming."""

        def is_needed(execute: DraftExecute) -> bool:
            has_follower = execute is not self._latest and execute.next_start_ns < before_ns
            return not has_follower or any(not 0 < span.end_ns < before_ns for span in execute.spans)

        self._executes = deque(filter(is_needed, self._executes), _MAX_EXECUTES)
