"""Follows a loop, turn by turn, until a turn shows nothing new."""

from __future__ import annotations

import ast
import functools
from typing import Callable, Iterable

from tensorhop.source.containers import Containers
from tensorhop.source.state import EACH, RARELY, State
from tensorhop.source.values import Cell, Value
from tensorhop.source.watch import Watch

_MAX_TURNS = 8
# Loops over a few known items are taken item by item, up to this many with those around them.
_MAX_UNROLLED = 12


class Loops(Containers):
    def __init__(self, watch: Watch) -> None:
        super().__init__(watch)
        self.requests: Cell | None = None  # execute's argument
        self.breaks: list[State] = []
        self.continues: list[State] = []
        self.endless = self.state  # after the last turn that was followed of the last loop
        self._unrolled = 1

    def are_requests(self, values: Iterable[Value]) -> bool:
        return any(self.requests in value for value in values)

    def iterate(
        self,
        node: ast.AST,
        iterable: Value,
        turn: Callable[[Value], object],
        by_request: bool = False,
        otherwise: Callable[[], object] = lambda: None,
    ) -> None:
        items = self.exactly(iterable)
        if items is None or len(items) * self._unrolled > _MAX_UNROLLED:
            self.repeat(lambda: turn(self.each(node, iterable)), lambda: None, by_request, otherwise)
            return
        unrolled, breaks = self._unrolled, []
        self._unrolled *= max(1, len(items))
        for item in items:
            breaks += self._turn(functools.partial(turn, item))
        self._unrolled = unrolled
        otherwise()
        if breaks:
            self.meet([self.state, *breaks])

    def repeat(
        self,
        turn: Callable[[], object],
        goes_on: Callable[[], bool | None],
        by_request: bool = False,
        otherwise: Callable[[], object] = lambda: None,
    ) -> None:
        """If each turn is another request's, what one downloads is no round trip when the next uploads it."""
        outer_facts, outer_loop, start = self.facts, self.loop, self.fork()
        self.facts, self.loop = set(), object()
        exits: list[State] = []
        breaks: list[State] = []
        first_turn = self.watch.turns + 1
        for count in range(_MAX_TURNS + 1):
            known, verdict = len(self.facts), goes_on()
            if verdict is not True:
                exits.append(self.fork())
            if verdict is False or self.state.dead:
                break
            if count == _MAX_TURNS:
                for state in exits + breaks:
                    state.lost |= state.happened
                for place in self.watch.arriving:
                    self.watch.may_arrive(place, self.state.happened)
                break
            if by_request:
                self.stale.update(range(first_turn, self.watch.turns + 1))
                self.state.happened, self.state.tested, self.state.lost = start.happened, start.tested, start.lost
            breaks += self._turn(turn)
            if count and len(self.facts) == known:
                if goes_on() is not True:
                    exits.append(self.state)
                break
        self.endless = self.state
        outer_facts |= self.facts
        self.facts, self.loop = outer_facts, outer_loop
        self.meet(reversed(exits), RARELY)
        otherwise()
        self.meet([self.state, *reversed(breaks)], EACH)

    def _turn(self, turn: Callable[[], object]) -> list[State]:
        """Returns the states in which it broke off."""
        outer = self.breaks, self.continues
        self.breaks, self.continues = [], []
        tested = self.state.tested
        if not self.state.dead:
            turn()
        if self.continues:
            self.meet([self.state, *self.continues])
        self.state.tested = tested
        breaks, (self.breaks, self.continues) = self.breaks, outer
        return breaks

    def leave(self, to: list[State]) -> None:
        """The path goes on elsewhere, and not at the next statement."""
        to.append(self.state)
        self.state = self.fork()
        self.state.dead = True
