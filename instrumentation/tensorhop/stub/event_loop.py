"""During recorded async calls, tells when an event loop runs code, and which of them it did not wait for."""

from __future__ import annotations

import sys
from time import time_ns
from typing import Any
from weakref import WeakSet

from tensorhop.common import facts, faults
from tensorhop.stub.recorder import Recorder
from tensorhop.stub.tracked import TrackedCall


def call_began(recorder: Recorder, call: TrackedCall, loop: Any) -> None:
    """A loop that is not asyncio's own has no selector, and its calls are taken to be waited for."""
    selector = getattr(loop, "_selector", None)
    if selector is not None:
        if "select" not in vars(selector):
            selector.select = _Watch(recorder, selector, call.start_ns)
        if isinstance(selector.select, _Watch):
            selector.select.open.add(call)


def call_ended(call: TrackedCall, loop: Any) -> None:
    watch = getattr(getattr(loop, "_selector", None), "select", None)
    if isinstance(watch, _Watch) and call in watch.open:
        watch.ended(call)


def _waits() -> dict[Any, Any]:
    """Each task that waits for something other than a task, and what for."""
    asyncio = sys.modules["asyncio"]
    waits = ((task, task._fut_waiter) for task in asyncio.all_tasks())
    return {task: future for task, future in waits if future is not None and not isinstance(future, asyncio.Task)}


class _Watch:
    """Stands in for a selector's `select`, in which a loop begins each of its rounds, and does all of its waiting."""

    def __init__(self, recorder: Recorder, selector: Any, running_since_ns: int) -> None:
        self.open: set[TrackedCall] = set()
        self._recorder, self._selector, self._select = recorder, selector, selector.select
        self._round_began_ns = running_since_ns
        self._just_ended: list[TrackedCall] = []
        self._waited_for: WeakSet[Any] = WeakSet()  # when the first of those ended

    def __call__(self, timeout: float | None = None) -> Any:
        try:
            self._note_round()
            if self._just_ended and timeout != 0:
                self._note_unawaited()
            if not (self.open or self._just_ended) and vars(self._selector).get("select") is self:
                del self._selector.select
        except Exception:
            faults.report()
        events = self._select(timeout)
        self._round_began_ns = time_ns()
        return events

    def ended(self, call: TrackedCall) -> None:
        self._note_round()  # The loop may stop before its next.
        self.open.remove(call)
        if not self._just_ended:
            self._waited_for = WeakSet(_waits().values())
        if len(self._just_ended) < facts.MAX_CALLS:
            self._just_ended.append(call)

    def _note_round(self) -> None:
        now = time_ns()
        if now - self._round_began_ns >= facts.BRIEF_NS:
            for execute_ns in {call.owner.execute.start_ns for call in self.open}:
                self._recorder.write((facts.LOOP_RAN, execute_ns, self._round_began_ns, now))

    def _note_unawaited(self) -> None:
        """A call's end has set nothing off if the loop goes on waiting, and only for what it waited for before."""
        ended, self._just_ended, waits = self._just_ended, [], _waits()
        if not waits or any(future not in self._waited_for for future in waits.values()):
            return
        if any(call.start_ns >= ended[0].end_ns for call in self.open):
            return
        lines = list({line for task in waits if (line := self._recorder.lines.awaited_by(task.get_coro()))})
        for call in ended:
            if not call.owner.execute.end_ns:
                self._recorder.write((facts.UNAWAITED, call.owner.id, call.id, lines))
