"""What is known at one point of the program, and what remains of that where paths meet."""

from __future__ import annotations

from typing import Callable, Tuple

from tensorhop.source.marks import EVERY, combined, doubted
from tensorhop.source.values import MISSING, NONE, OBJECT, SCOPE, Cell, Content, Terms, Value, any_of, on_terms, one

# How a second path counts beside the first. EITHER: one of them is taken, so what only one carries is in doubt.
# EACH: they are ways out of a loop. RARELY: it is an error's path, or that of a loop which ended early.
EITHER, EACH, RARELY = range(3)
_ABSENT = one(MISSING)
_Prepare = Callable[[Value, Value], Tuple[Value, Value]]


class State:
    def __init__(self) -> None:
        self.contents: dict[Cell, Content] = {}
        self.result: Value = NONE
        self.history = 1
        self.dead = False
        # Sets of origins: those that have run, that the open conditions looked at, and that were lost sight of.
        self.happened = self.tested = self.lost = 0

    def fork(self, stretch: int) -> State:
        twin = State()
        vars(twin).update(vars(self), contents=self.contents.copy(), history=self.history | stretch)
        return twin

    def absorb(self, other: State, how: int, on_its_own: Callable[[Value, State], Value]) -> None:
        """The probe has seen each origin run, so a path on which one did not says nothing against it."""
        ours, theirs = Terms(other.happened & ~self.happened), Terms(self.happened & ~other.happened)
        if how != EITHER:
            ours, theirs = Terms(EVERY), Terms(EVERY, self.happened if how == RARELY else 0)

        def apart(first: Value, second: Value) -> tuple[Value, Value]:
            return (first, second) if first is second else (on_its_own(first, self), on_its_own(second, other))

        # Whether an item is added often depends on the data itself, and then some of it is.
        tested = self.tested | other.tested
        changed = {}
        for cell in {**self.contents, **other.contents}:
            first, second = self.contents.get(cell, cell.initial), other.contents.get(cell, cell.initial)
            if first is second or not cell.exists_after(other.history):
                continue
            if cell.exists_after(self.history):
                second = joined(first, second, ours, theirs, 0 if cell.kind in (SCOPE, OBJECT) else tested, apart)
            changed[cell] = second
        self.result = _joined_value(*apart(self.result, other.result), ours, theirs, 0)
        self.contents.update(changed)
        self.history |= other.history
        self.happened |= other.happened
        self.tested = tested
        self.lost |= other.lost


def joined(
    first: Content, second: Content, ours: Terms, theirs: Terms, excused: int = 0, apart: _Prepare = lambda *both: both
) -> Content:
    own = first.own
    if own is not second.own:
        sides = doubted(first.own, ours.doubted), doubted(second.own, theirs.doubted)
        lacking = [
            ~(sum(origin for origin, mark in marks.items() if mark.sure) | terms.excused | excused)
            for marks, terms in zip(sides, (ours, theirs))
        ]
        own = doubted(combined(sides, together=False), lacking[0] | lacking[1])
    fields = {
        key: _joined_value(
            *apart(first.fields.get(key, _ABSENT), second.fields.get(key, _ABSENT)), ours, theirs, excused
        )
        for key in {**first.fields, **second.fields}
    }
    return Content(own, fields, first.length if first.length == second.length else None)


def _joined_value(first: Value, second: Value, ours: Terms, theirs: Terms, excused: int) -> Value:
    if first is second:
        return first
    if theirs.doubted:
        second = {thing: terms for thing, terms in second.items() if thing not in first}
    first = on_terms(first, ours.excused | excused, ours.doubted)
    return any_of([first, on_terms(second, theirs.excused | excused, theirs.doubted)])
