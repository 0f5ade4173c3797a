"""Marks: what a value owes to each download, or to each tensor that was read."""

from __future__ import annotations

import ast
from typing import Dict, Iterable, NamedTuple

_MAX_STEPS = 24
# Each origin of data is one bit, so a set of them is an int.
EVERY = -1


class Mark(NamedTuple):
    turn: int  # tells one run of the origin's line from the next
    sure: bool = True
    steers: bool = False  # the origin only chose among other data
    gathered: bool = False  # several runs of the origin's line went into it
    steps: tuple[ast.AST, ...] = ()

    @property
    def rank(self) -> tuple[bool, bool]:
        return self.sure, not self.steers


Marks = Dict[int, Mark]


def combined(parts: Iterable[Marks], together: bool = True) -> Marks:
    """Of a value that is made of all of these; or, unless `together`, that is one of them."""
    whole: Marks = {}
    for marks in parts:
        for origin, mark in marks.items():
            other = whole.get(origin)
            whole[origin] = mark if other is None or other is mark else _both(other, mark, together)
    return whole


def doubted(marks: Marks, origins: int = EVERY) -> Marks:
    if not origins:
        return marks
    return {origin: mark._replace(sure=False) if origin & origins else mark for origin, mark in marks.items()}


def steering(marks: Marks) -> Marks:
    return {origin: mark._replace(steers=True) for origin, mark in marks.items()}


def passing(marks: Marks, node: ast.AST) -> Marks:
    return {origin: mark._replace(steps=_extended(mark.steps, (node,))) for origin, mark in marks.items()}


def _both(first: Mark, second: Mark, together: bool) -> Mark:
    if first.rank != second.rank:
        return max(first, second, key=lambda mark: mark.rank)
    gathered = first.gathered or second.gathered or (together and first.turn != second.turn)
    steps = _extended(first.steps, second.steps)
    return first._replace(turn=max(first.turn, second.turn), gathered=gathered, steps=steps)


def _extended(steps: tuple[ast.AST, ...], more: tuple[ast.AST, ...]) -> tuple[ast.AST, ...]:
    return (*steps, *(step for step in more if step not in steps))[:_MAX_STEPS]
