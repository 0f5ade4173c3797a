"""Gives the samples of one stub to its requests: which lines each request's time went to."""

from __future__ import annotations

from bisect import bisect_left
from typing import Any, Collection, Iterable

from tensorhop.collector.drafts import DraftSpan
from tensorhop.collector.line_sampler import LineSampler, Sample
from tensorhop.collector.stack_reader import Place, Stacks
from tensorhop.collector.unwaited_calls import UnwaitedCalls
from tensorhop.common.journal import State
from tensorhop.common.model_files import ModelFiles
from tensorhop.common.wire import MAX_LINES, MAX_NAME_LENGTH, MAX_WEIGHT

_KEPT_NS = 2_000_000_000  # A request's first fact can be this late.


def _responsible(stacks: Stacks, own_thread: int, resting: Collection[Any], awaiting: str | None) -> list[Place]:
    """The request's own thread, unless that is waiting for others. Then those that work, or else those that wait."""
    stacks = {thread: place for thread, place in stacks.items() if (thread, place.line) not in resting}
    own = stacks.pop(own_thread, None)
    if own is not None and not own.is_parked:
        return [own]
    others = list(stacks.values())
    return (
        [place for place in others if place.is_running]
        or [place for place in others if not place.is_parked]
        or ([own] if own is not None else [])
        or ([Place(awaiting, None, False, True, False)] if awaiting else others)
    )


def _awaited_at(at_ns: int, span: DraftSpan) -> str | None:
    """The line that was seen nearest to that time. None while it waits for a call, whose time is its callee's."""
    awaited = span.execute.awaited
    calls = [call for call in span.calls.values() if call.waits != [(call.end_ns, call.end_ns)]]
    if not awaited or any(call.fields["start_ns"] <= at_ns <= call.end_ns for call in calls):
        return None
    place = bisect_left(awaited, (at_ns,))
    _, line = min(awaited[max(0, place - 1) : place + 1], key=lambda seen: abs(seen[0] - at_ns))
    return None if any(call.fields["line"] == line for call in calls) else line


class LineTimes:
    def __init__(self, pid: int, sampler: LineSampler, files: ModelFiles) -> None:
        self._pid, self._sampler, self._code_of = pid, sampler, files.code
        self._unwaited = UnwaitedCalls(files)
        self._codes: dict[str, str] = {}
        self._earlier_stacks: Stacks = {}

    def give_to(self, spans: Iterable[DraftSpan], still_open: Iterable[DraftSpan], state: State) -> None:
        stub = self._sampler.stub(self._pid)
        samples, resting = list(stub.samples) if stub else [], set(state["threads"].get("resting", ()))
        for span in spans:
            during = samples[bisect_left(samples, (span.start_ns,)) : bisect_left(samples, (span.end_ns,))]
            self._unwaited.mark(span, during, resting)
            if during and span.weight:
                # A request that is shorter than the time between samples stands for others that got none.
                planned = sum(sample.stands_for_ns for sample in during) / (span.end_ns - span.start_ns)
                span.fields["lines"] = self._lines_of(span, during, resting, 1 / planned)
                span.fields["lines_weight"] = round(min(planned, MAX_WEIGHT), 2) if planned > len(during) else None
        wanted_from_ns = min([state["at_ns"] - _KEPT_NS, *(span.start_ns for span in still_open)])
        while stub and stub.samples and stub.samples[0].at_ns < wanted_from_ns:
            stub.samples.popleft()

    def held_at(self, state: State) -> dict[str, Any] | None:
        """Where a request that has long been open stands now. A thread that keeps moving is another's."""
        stub = self._sampler.stub(self._pid)
        if stub is None:
            return None
        stacks, earlier = self._sampler.stacks_now(stub), self._earlier_stacks
        self._earlier_stacks, main, threads = stacks, stub.reader.main_thread, state["threads"]
        still = {thread: place for thread, place in stacks.items() if thread == main or earlier.get(thread) == place}
        for candidates in still, stacks:
            for place in _responsible(candidates, main, set(threads.get("resting", ())), threads.get("awaiting")):
                return {**self.cited(place.line, place.call), "running": place.is_running}
        return None

    def _lines_of(
        self, span: DraftSpan, samples: list[Sample], resting: Collection[Any], scale: float
    ) -> list[dict[str, Any]]:
        """`scale` makes the samples add up to the request's time. On a busy machine they come later than planned."""
        times: dict[tuple[str, str | None], list[int]] = {}
        for at_ns, planned_ns, stacks in samples:
            places = _responsible(stacks, span.thread, resting, _awaited_at(at_ns, span))
            each_ns = int(planned_ns * scale / (len(places) or 1))
            for place in places:
                if not place.is_calling:
                    times.setdefault((place.line, place.call), [0, 0])[place.is_running] += each_ns
        largest = sorted(times.items(), key=lambda item: -sum(item[1]))[:MAX_LINES]
        return [{**self.cited(*where), "cpu_ns": cpu_ns, "wait_ns": wait_ns} for where, (wait_ns, cpu_ns) in largest]

    def cited(self, line: str, call: str | None = None) -> dict[str, Any]:
        if line not in self._codes:
            self._codes[line] = self._code_of(line)
        return {"line": line, "code": self._codes[line], "call": call and call[:MAX_NAME_LENGTH]}
