"""Lists, tuples, dicts and the parts of arrays, with positions and constant keys kept apart."""

from __future__ import annotations

import ast
from typing import Any, Sequence

from tensorhop.source.machine import Machine
from tensorhop.source.marks import EVERY, Marks
from tensorhop.source.values import (
    DICT,
    LIST,
    MISSING,
    NUMBER,
    OBJECT,
    REST,
    Cell,
    Constant,
    Content,
    Value,
    any_of,
    as_a_part,
    cells,
    on_terms,
    one,
    present,
    sole,
)

WHOLE = "[:]"  # the key of an index that takes all of an array
_BAG = "bag"  # holds a list's items of unknown position: the newest, and the bag from before it


class Containers(Machine):
    def sequence(self, items: Sequence[Value]) -> Value:
        return one(self.new(LIST, fields=dict(enumerate(items)), length=len(items)))

    def several(self, item: Value) -> Value:
        """A list of unknown length."""
        return one(self.new(LIST, fields={REST: self._bag(item, None)}))

    def _bag(self, item: Value, before: Value | None) -> Value:
        return one(self.new(_BAG, fields={"item": item, "before": before or {}}))

    def items(self, cell: Cell) -> list[Value]:
        """All that a list or a dict may hold."""
        fields = self.content(cell).fields
        found = [present(value) for key, value in fields.items() if key != REST]
        waiting, seen = [fields.get(REST, {})], set()
        while waiting:
            bags = waiting.pop()
            for bag in cells(bags):
                self.spend()
                if (bag, bags[bag].doubted) not in seen:
                    seen.add((bag, bags[bag].doubted))
                    found.append(on_terms(bag.initial.fields["item"], doubted=bags[bag].doubted))
                    waiting.append(on_terms(bag.initial.fields["before"], doubted=bags[bag].doubted))
        return [value for value in found if value]

    def exactly(self, value: Value) -> list[Value] | None:
        """What iterating gives, if its number is known."""
        found = [(self._exactly(cell), value[cell]) for cell in cells(value)]
        lengths = {None if items is None else len(items) for items, _ in found}
        if len(lengths) != 1 or None in lengths or len(found) < sum(not isinstance(t, Constant) for t in value):
            return None
        columns = zip(*([on_terms(item, *terms) for item in items or ()] for items, terms in found))
        return [any_of(column) for column in columns]

    def _exactly(self, cell: Cell) -> list[Value] | None:
        _, fields, length = self.content(cell)
        if cell.kind == LIST and length is not None:
            return [fields[position] for position in range(length)]
        if cell.kind == DICT and self.has_known_keys(cell):
            return [one(key) for key in fields]
        if cell.kind == OBJECT and cell.cls and cell.cls.members and set(fields) >= set(cell.cls.members):
            return [fields[name] for name in cell.cls.members]
        return None

    def has_known_keys(self, cell: Cell) -> bool:
        return all(isinstance(key, Constant) and MISSING not in item for key, item in self.content(cell).fields.items())

    def each(self, node: ast.AST, value: Value) -> Value:
        """An item of a loop, which sooner or later is every one of them."""
        found = []
        for thing, terms in value.items():
            kind = thing.kind if isinstance(thing, Cell) else None
            if kind == LIST:
                # An item that was added on a condition may not be there.
                unsure = sum(origin for origin, mark in self.marks(one(thing)).items() if not mark.sure)
                found += [on_terms(item, EVERY, terms.doubted | unsure) for item in self.items(thing)]
            elif kind == DICT:
                found.append(on_terms(self.opaque(self.content(thing).own), *terms))
            elif kind == NUMBER:
                found.append(on_terms(one(self.new(NUMBER, self.marks(one(thing)))), *terms))
            elif kind is not None:
                self.use(node, "iterate", [one(thing)])
                row = self.view(node, as_a_part(one(thing)), self.marks(as_a_part(one(thing))))
                row.partial, row.key = True, object()
                found.append(on_terms(one(row), *terms))
        excused = EVERY if len(value) == 1 else 0
        return on_terms(any_of(found), excused) or self.opaque()

    def pick(self, value: Value) -> Value:
        """One item of a list or dict, and it is not known which."""
        found = (on_terms(_unexcused(item), *value[cell]) for cell in cells(value) for item in self.items(cell))
        return any_of(found) or self.opaque()

    def item(self, cell: Cell, key: Any) -> Value:
        """Of a list or a dict. It holds MISSING if the key may not be there."""
        _, fields, length = self.content(cell)
        if cell.kind == LIST:
            position = _position(key, length)
            if position in fields and MISSING not in fields[position]:
                return fields[position]
            return self.pick(one(cell))
        if not isinstance(key, Constant):
            return fields[key] if key in fields else any_of([self.pick(one(cell)), one(MISSING)])
        maybe = [_unexcused(item) for other, item in fields.items() if not isinstance(other, Constant)]
        return any_of([fields.get(key, one(MISSING)), *maybe])

    def store(self, node: ast.AST, target: Value, key: Any, item: Value, key_marks: Marks | None = None) -> None:
        """Into a list, a dict or, by its name, an attribute."""

        def changed(cell: Cell, old: Content) -> Content:
            if cell.kind != LIST:
                return old._replace(own={**old.own, **(key_marks or {})}, fields={**old.fields, key: item})
            position = _position(key, old.length)
            if position in old.fields:
                return old._replace(fields={**old.fields, position: item})
            # It took the place of one of the others.
            return Content(old.own, {REST: self._bag(item, self._bag_of(cell, EVERY))})

        self._stored(node, target, item)
        self.change(cells(target), changed)

    def remove(self, target: Value, key: Any) -> None:
        def changed(_: Cell, old: Content) -> Content:
            doubts = 0 if isinstance(key, Constant) else EVERY
            return old._replace(fields={k: on_terms(v, doubted=doubts) for k, v in old.fields.items() if k != key})

        self.change(cells(target, DICT), changed)
        self.shuffle(target, removes=True)

    def keywords_in(self, value: Value) -> tuple[dict[str, Value], Value | None]:
        """What ** gives: by name, or else as one value that stands for any of them."""
        keys = self.exactly(value) if cells(value, DICT) and len(value) == 1 else None
        if keys is not None:
            return {str(sole(key).value): self.item(sole(value), sole(key)) for key in keys}, None
        return {}, self.opaque(self.marks(value)) if value else None

    def append(self, node: ast.AST, target: Value, item: Value, counted: bool = True) -> None:
        def changed(cell: Cell, old: Content) -> Content:
            # In a loop that the list is older than, it is not known how often this happens.
            if counted and old.length is not None and cell.loop is self.loop:
                return Content(old.own, {**old.fields, old.length: item}, old.length + 1)
            return Content(old.own, {**old.fields, REST: self._bag(item, old.fields.get(REST))})

        self._stored(node, target, item)
        self.change(cells(target, LIST), changed)

    def extend(self, node: ast.AST, target: Value, more: Value) -> None:
        items = self.exactly(more)
        for item in [self.each(node, more)] if items is None else items:
            self.append(node, target, item, counted=items is not None)

    def shuffle(self, target: Value, removes: bool = False) -> None:
        """Positions are no longer known; and if it `removes`, nor is which items are left."""
        doubts = EVERY if removes else 0
        self.change(cells(target, LIST), lambda cell, old: Content(old.own, {REST: self._bag_of(cell, doubts)}))

    def _bag_of(self, cell: Cell, doubts: int) -> Value:
        doubts |= sum(origin for origin, mark in self.marks(one(cell)).items() if not mark.sure)
        bag: Value = {}
        for item in self.items(cell):
            bag = self._bag(on_terms(item, doubted=doubts), bag)
        return bag

    def _stored(self, node: ast.AST, target: Value, item: Value) -> None:
        marks = self.marks(item)
        self.learn(self.place.at(node), marks, frozenset(thing for thing in item if isinstance(thing, Constant)))
        if any(cell.lasting for cell in cells(target)):
            self.use(node, "kept", [], marks)


def _position(key: Any, length: int | None) -> int | None:
    if not isinstance(key, Constant) or key.kind is not int:
        return None
    return int(key.value) if key.value >= 0 else None if length is None else int(length + key.value)


def _unexcused(item: Value) -> Value:
    """That a loop goes through all of the alternatives says nothing of the one that is picked."""
    return {thing: terms._replace(excused=0) if terms.excused < 0 else terms for thing, terms in item.items()}
