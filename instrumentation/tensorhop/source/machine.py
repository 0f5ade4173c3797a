"""The objects of one analysis: making, reading and changing them, on the paths that the program can take."""

from __future__ import annotations

import ast
import functools
import itertools
from typing import Any, Callable, Iterable, Sequence

from tensorhop.source.marks import EVERY, Mark, Marks, combined, doubted, passing, steering
from tensorhop.source.state import EITHER, State, joined
from tensorhop.source.values import (
    LIST,
    NONE,
    NUMBER,
    OPAQUE,
    PLAIN,
    SCOPE,
    Arguments,
    Cell,
    Constant,
    Content,
    Method,
    Partial,
    Terms,
    Value,
    cells,
    on_terms,
    one,
    present,
)
from tensorhop.source.watch import ORIGIN, UPLOAD, Place, Use, Watch

MAX_STEPS = 200_000


class TooLarge(Exception):
    pass


class Machine:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.state = State()
        self.place = Place(None, None)  # the call that is running
        self.in_request = False
        self.loop: object = None
        self.steps = 0
        self.measured = 0  # the origins whose layout the present condition has looked at
        self.facts: set[object] = set()  # a loop is followed until a turn adds none
        self.stale: set[int] = set()  # the turns of other requests
        self._stretches = itertools.count(1)
        self.files = self.opaque()  # all that is on disk

    def call(self, node: ast.AST, callee: Value, arguments: Arguments, detached: bool = False) -> Value:
        raise NotImplementedError

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise TooLarge

    def lose_sight(self) -> None:
        """For code that cannot be followed: whatever is on the host by now may reach anything after it."""
        self.state.lost |= self.state.happened
        self.watch.lost |= self.state.happened

    def any_download(self) -> Value:
        """For a value whose source cannot be followed: it may hold whatever is on the host by now."""
        happened = (origin for origin in self.watch.origins.values() if origin & self.state.happened)
        return self.opaque({origin: Mark(self.watch.turns, sure=False) for origin in happened})

    def fork(self, state: State | None = None) -> State:
        state = state or self.state
        self.spend(1 + len(state.contents) // 64 + state.history.bit_length() // 4096)
        twin = state.fork(1 << next(self._stretches))
        state.history |= 1 << next(self._stretches)  # What it makes from now on is not the twin's.
        return twin

    def meet(self, states: Iterable[State], how: int = EITHER) -> None:
        """Goes on from where these paths meet."""
        live = [state for state in states if not state.dead]
        self.state = self.fork(live[0] if live else None)
        self.state.dead = not live
        for other in live[1:]:
            self.spend(1 + len(other.contents) // 8)
            self.state.absorb(other, how, self._on_its_own)
        self.state.history |= 1 << next(self._stretches)

    def _on_its_own(self, value: Value, state: State) -> Value:
        """An alternative is excused by others on its own path, and not by those of a path that it meets later."""
        if not state.happened or (len(value) == 1 and not any(terms.excused for terms in value.values())):
            return value
        self.state, current = state, self.state
        marks, self.state = self.marks(present(value)), current
        lacking = state.happened & ~sum(origin for origin, mark in marks.items() if mark.sure)
        unsure = sum(marks) & lacking
        return {thing: Terms(terms.excused & ~lacking, terms.doubted | unsure) for thing, terms in value.items()}

    def either(self, branches: Sequence[Callable[[], Value]]) -> Value:
        if len(branches) == 1:
            return branches[0]()
        start, ends = self.state, []
        for branch in branches:
            self.state = self.fork(start)
            result = branch()
            self.state.result = result
            ends.append(self.state)
        self.meet(ends)
        return self.state.result

    def new(self, kind: str, own: Marks | None = None, fields: Any = None, length: int | None = None) -> Cell:
        content = Content(own or {}, fields or {}, length)
        return Cell(kind, content, self.state.history, not self.in_request, self.loop)

    def opaque(self, marks: Marks | None = None) -> Value:
        return one(self.new(OPAQUE, marks))

    def view(self, node: ast.AST, base: Value, marks: Marks | None = None) -> Cell:
        cell = self.new(OPAQUE, marks)
        cell.base, cell.node = base, node
        cell.wraps = bool(base) and all(getattr(thing, "wraps", False) for thing in base)
        return cell

    def content(self, cell: Cell) -> Content:
        return self.state.contents.get(cell, cell.initial)

    def marks(self, *values: Value) -> Marks:
        """Of these values and all that they hold."""
        if not self.watch.origins:
            return {}
        seen: dict[Any, Marks] = {}
        return combined([self._of_value(value, seen, None) for value in values])

    def _of_value(self, value: Value, seen: dict[Any, Marks], part: Cell | None) -> Marks:
        self.spend(len(value))
        found = [(doubted(self._of_thing(thing, seen, part), terms.doubted), thing) for thing, terms in value.items()]
        if len(found) == 1:
            return found[0][0]
        lacking = 0
        for marks, thing in found:
            if thing not in NONE:  # No array is made of None, so that is not the alternative which is used.
                lacking |= ~(sum(origin for origin, mark in marks.items() if mark.sure) | value[thing].excused)
        return doubted(combined([marks for marks, _ in found], together=False), lacking)

    def _of_thing(self, thing: Any, seen: dict[Any, Marks], part: Cell | None) -> Marks:
        """`part` is the view through which an array is read, if that shows only some of it."""
        if isinstance(thing, (Method, Partial)):
            held = [thing.receiver] if isinstance(thing, Method) else thing.arguments.all()
            return combined([self._of_value(value, seen, None) for value in held])
        if not isinstance(thing, Cell) or thing.kind == SCOPE:
            return {}
        if (thing, part) not in seen:
            seen[thing, part] = {}
            own, fields, _ = self.content(thing)
            found = [{origin: mark for origin, mark in own.items() if mark.turn not in self.stale}]
            if thing.base is not None and thing.node is not None:
                inner = thing if thing.partial else part and _SOME_PART
                found.append(passing(self._of_value(thing.base, seen, inner), thing.node))
            if part is not None and thing.kind == OPAQUE and part.key in fields:
                found = [doubted(marks) for marks in found]  # That part has been written over.
            parts = {key: self._of_value(value, seen, None) for key, value in fields.items()}
            # Which part is read does not matter if the array was blank, and all that was put into it is marked.
            lacking = functools.reduce(
                lambda some, marks: some | ~sum(marks), parts.values(), 0 if thing.blank else EVERY
            )
            for key, marks in parts.items():
                if part is None or key == part.key:
                    found.append(marks)
                elif not (isinstance(key, Constant) and isinstance(part.key, Constant) and _apart(key, part.key)):
                    found.append(doubted(marks, lacking))
            seen[thing, part] = combined(found)
        return seen[thing, part]

    def operate(self, node: ast.AST, name: str, data: Sequence[Value], choosers: Sequence[Value] = ()) -> Marks:
        """The marks of what an operation makes of `data`. `choosers` only pick from it."""
        place = self.place.at(node)
        marks = passing(combined([self.marks(*data), steering(self.marks(*choosers))]), node)
        if self.state.dead or not (self.in_request or place.thread):
            return marks
        self.use(node, name, [*data, *choosers], marks)
        if self.watch.roles(place):
            if name == "index" and UPLOAD in self.watch.roles(place):
                marks = passing(self.marks(*choosers), node)  # The array is on the GPU, so it is the index that goes.
            self.learn(place, marks)
            marks = self.watch.cross(place, marks, self.state.lost)
            origin = self.watch.origins.get(place, 0)
            self.state.happened |= origin
            self.watch.operations[place] = name
            given = self.owners(data[0]) if data else set()
            self.watch.aliases.setdefault(origin, set()).update(given)
            if any(cell.partial for cell in given):
                self.watch.strided.add(place)
        return marks

    def copies(self, node: ast.AST) -> bool:
        """Whether the operation was seen to make a copy, so that its result shares nothing with its operands."""
        return not (self.place.at(node).roles or set()).isdisjoint((ORIGIN, UPLOAD))

    def use(self, node: ast.AST, name: str, operands: Sequence[Value], marks: Marks | None = None) -> None:
        for origin in self.marks(*operands) if marks is None else marks:
            kinds = tuple(self._operand(operand, origin, 2) for operand in operands)
            self.watch.uses.setdefault(origin, {})[Use(self.place.at(node), name, kinds)] = None

    def measure(self, node: ast.AST, name: str, operands: Sequence[Value]) -> None:
        """A use that takes only a shape, a length or a type."""
        marks = self.marks(*operands)
        self.measured |= sum(marks)
        self.use(node, name, operands, marks)

    def _operand(self, value: Value, origin: int, depth: int) -> str:
        kinds = set()
        for thing in value:
            if isinstance(thing, Constant) or (isinstance(thing, Cell) and thing.kind == NUMBER):
                kinds.add("plain")
            elif isinstance(thing, Cell) and thing.wraps:
                kinds.add("wrapped")
            elif isinstance(thing, Cell) and thing.kind == LIST and depth:
                kinds |= {self._operand(item, origin, depth - 1) for item in self.items(thing)} or {"plain"}
            else:
                mark = self.marks(one(thing)).get(origin) if thing in cells(value, OPAQUE) else None
                kinds.add("moved" if mark and mark.sure and not mark.steers else "other")
        return kinds.pop() if len(kinds) == 1 else "other"

    def items(self, cell: Cell) -> list[Value]:
        raise NotImplementedError

    def learn(self, where: object, marks: Marks, *more: object) -> None:
        self.facts.add((where, *more, frozenset((origin, mark[1:4]) for origin, mark in marks.items())))

    def owners(self, value: Value) -> set[Cell]:
        """These cells, and those whose memory they may share."""
        found, waiting = set(), cells(value)
        while waiting:
            self.spend()
            cell = waiting.pop()
            if cell not in found:
                found.add(cell)
                waiting += cells(cell.base or {})
        return found

    def change(self, targets: Sequence[Cell], changed: Callable[[Cell, Content], Content]) -> None:
        """Changes whichever of `targets` is meant. Where several exist at once, each may have stayed as it was."""
        for cell in targets:
            self.spend(len(targets))
            old = self.content(cell)
            new = changed(cell, old)
            rivals = (other for other in targets if other is not cell)
            if any(cell.exists_after(other.history) or other.exists_after(cell.history) for other in rivals):
                new = joined(old, new, PLAIN, PLAIN)
            self.state.contents[cell] = new

    def write(self, node: ast.AST, target: Value, marks: Marks, key: Any = None, replaces: bool = False) -> None:
        """Writes into an array, or with a `key` into that part of it, and so into those that it is a view of."""
        self.learn(self.place.at(node), marks)
        self.watch.changed |= self.owners(target)
        self._write(node, target, marks, key, replaces, set())

    def _write(self, node: ast.AST, target: Value, marks: Marks, key: Any, replaces: bool, done: set[Cell]) -> None:
        def changed(cell: Cell, old: Content) -> Content:
            if key is None:
                whole = replaces and cell.kind == OPAQUE
                new = Content(marks, {}) if whole else old._replace(own=combined([old.own, marks]))
            else:
                kept = self.marks(old.fields[key]) if key in old.fields and not replaces else {}
                # Part by part, a loop can write over all that was there.
                refills = replaces and cell.loop is not self.loop and not isinstance(key, Constant)
                own = doubted(old.own, ~sum(marks)) if refills else old.own
                new = Content(own, {**old.fields, key: self.opaque(combined([kept, marks]))})
            return joined(old, new, PLAIN, PLAIN) if target[cell].doubted else new

        targets = [cell for cell in cells(target) if cell not in done and cell.kind != NUMBER]
        done.update(targets)
        self.change(targets, changed)
        for cell in targets:
            if cell.lasting:
                self.use(node, "kept", [], marks)
            if cell.base is not None:
                in_base = cell.key if cell.partial and key is None else None if key is None else object()
                base = on_terms(cell.base, doubted=EVERY if len(targets) > 1 or target[cell].doubted else 0)
                self._write(node, base, marks, in_base, replaces, done)


_SOME_PART = Cell(OPAQUE, Content({}, {}), 1, False, None)


def _apart(first: Constant, second: Constant) -> bool:
    """Two indexes from the same end, or two names."""
    if first.kind is int and second.kind is int:
        return bool((first.value < 0) == (second.value < 0))
    return first.kind is second.kind
