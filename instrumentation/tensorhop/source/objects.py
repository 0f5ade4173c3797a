"""Names, attributes and indexes: where Python looks a value up, and where it puts one."""

from __future__ import annotations

import ast
import os
from typing import Any

from tensorhop.source import names
from tensorhop.source.containers import WHOLE
from tensorhop.source.loops import Loops
from tensorhop.source.marks import EVERY, combined, doubted, steering
from tensorhop.source.sources import Sources
from tensorhop.source.standard import key_of
from tensorhop.source.values import (
    DICT,
    LIST,
    MISSING,
    NONE,
    NUMBER,
    OBJECT,
    OPAQUE,
    SCOPE,
    UNREAD,
    Arguments,
    Cell,
    Class,
    Constant,
    Function,
    Library,
    Named,
    Partial,
    Scope,
    Super,
    Value,
    any_of,
    as_a_part,
    cells,
    excused_in_all,
    on_terms,
    one,
    present,
)
from tensorhop.source.watch import Watch

STAR = "*"  # the field of a module that has those which it imports everything from


class Objects(Loops):
    def __init__(self, sources: Sources, watch: Watch) -> None:
        super().__init__(watch)
        self.sources = sources
        self.scope = Scope(self.new(SCOPE), None, "")

    def module(self, file: str) -> Scope | None:
        raise NotImplementedError

    def look_up(self, name: str) -> Value:
        scope: Scope | None = self.scope
        while scope is not None:
            found = self._in_scope(scope, name) if scope is self.scope or not scope.is_class else {}
            if found:
                return found
            scope = scope.parent
        return one(Library(f"builtins.{name}"))

    def _in_scope(self, scope: Scope, name: str) -> Value:
        fields = self.content(scope.cell).fields
        found = present(fields.get(name, {}))
        if any(isinstance(thing, Named) and thing.name for thing in found):
            return any_of(on_terms(self._imported(thing), *terms) for thing, terms in found.items())
        for source in fields.get(STAR, ()) if not found else ():
            inner = self.module(source.file) if isinstance(source, Named) else None
            found = found or (self._in_scope(inner, name) if inner else {})
        return found

    def _imported(self, thing: Any) -> Value:
        if not (isinstance(thing, Named) and thing.name):
            return one(thing)
        self.spend(10)
        folder, file = os.path.split(thing.file)
        inner = self.sources.find(thing.name, folder) if file == "__init__.py" else None
        scope = self.module(thing.file)
        # A package's `from . import part` names the part's file, not itself.
        named_here = scope is not None and thing not in self.content(scope.cell).fields.get(thing.name, {})
        found = self._in_scope(scope, thing.name) if scope and named_here else {}
        return found or one(Named(inner) if inner else UNREAD)

    def bind(self, node: ast.AST, name: str, value: Value, scope: Scope | None = None) -> None:
        scope = scope or self.scope
        self.store(node, one(scope.outer_names.get(name, scope).cell), name, value)

    def attribute(self, node: ast.AST, value: Value, name: str) -> Value:
        found = [on_terms(self._attribute(node, thing, name), *terms) for thing, terms in value.items()]
        return any_of(found) or self.opaque()

    def _attribute(self, node: ast.AST, thing: Any, name: str) -> Value:
        found = self.written(node, thing, name)
        if not found and name in names.OPAQUE_ATTRIBUTES:
            return self.anything()
        if found or not isinstance(thing, Cell):
            return found
        if name == "__class__" and thing.cls is not None:
            return one(thing.cls)
        if name in names.LAYOUT_ATTRIBUTES and thing.kind != OBJECT:
            self.measure(node, f".{name}", [one(thing)])
            return one(self.new(OPAQUE if name in ("device", "dtype") else NUMBER))
        if thing.kind == OBJECT:
            # It is a library's base class that has it, or it was set under a name that the source does not show.
            unnamed = [item for key, item in self.content(thing).fields.items() if not isinstance(key, str)]
            own = self.new(OPAQUE, combined([self.content(thing).own, doubted(self.marks(*unnamed))]))
            own.lasting = thing.lasting
            self.store(node, one(thing), name, one(own))
            return one(own)
        marks = self.operate(node, f".{name}", [one(thing)])
        part = self.view(node, {} if self.copies(node) else as_a_part(one(thing)), marks if self.copies(node) else None)
        part.lasting, part.key = thing.lasting, name
        return one(part)

    def written(self, node: ast.AST, thing: Any, name: str) -> Value:
        """An attribute that the source or a library's name accounts for; otherwise nothing."""
        if isinstance(thing, Library):
            return one(thing if thing is UNREAD else Library(f"{thing.name}.{name}"))
        if isinstance(thing, Named):
            return self._imported(Named(thing.file, name))
        if isinstance(thing, Class):
            return self._from_class(node, thing.order, name, None, thing)
        if isinstance(thing, Super):
            order = thing.instance.cls.order if isinstance(thing.instance, Cell) and thing.instance.cls else []
            order = order if thing.after in order else thing.after.order
            return self._from_class(node, order[order.index(thing.after) + 1 :], name, thing.instance, order[0])
        if not isinstance(thing, Cell) or thing.kind not in (OBJECT, OPAQUE):
            return {}
        if thing.caught:
            return self.any_download()
        own = self.content(thing).fields.get(name, one(MISSING))
        self.may_call(one(thing), "__getattribute__")
        if MISSING not in own or thing.cls is None:
            return present(own)
        inherited = self._from_class(node, thing.cls.order, name, thing, thing.cls)
        # Python looks for special methods in the class alone.
        if not (inherited or name.startswith("__")):
            self.may_call(one(thing), "__getattr__")
        return any_of([present(own), on_terms(inherited, *own[MISSING])])

    def may_call(self, value: Value, *methods: str) -> None:
        """Python may call these special methods of the value, or with none named any of them. They are not followed."""
        for thing in value:
            cls = thing.cls if isinstance(thing, Cell) else None
            if cls and cls.implicit and not (methods and cls.implicit.isdisjoint(methods)):
                self.lose_sight()

    def _from_class(self, node: ast.AST, order: list[Class], name: str, instance: Any, cls: Class) -> Value:
        found = next(filter(None, (present(self.content(each.cell).fields.get(name, {})) for each in order)), {})
        self.may_call(found, "__get__")
        bound = []
        for thing, terms in found.items():
            value, binding = one(thing), thing.binding if isinstance(thing, Function) else "staticmethod"
            if binding == "classmethod" or (instance is not None and binding != "staticmethod"):
                value = one(Partial(value, Arguments([one(cls if binding == "classmethod" else instance)], {})))
            if binding == "property" and instance is not None:
                value = self.call(node, value, Arguments([], {}))
            bound.append(on_terms(value, *terms))
        return any_of(bound)

    def special(self, node: ast.AST, value: Value, name: str) -> Value:
        """A method such as __getitem__, where the user wrote one."""
        return any_of(self.written(node, cell, name) for cell in cells(value, OBJECT))

    def anything(self) -> Value:
        self.lose_sight()
        return one(UNREAD)

    def set_attribute(self, node: ast.AST, target: Value, name: Any, value: Value) -> None:
        holders: Value = {}
        for thing, terms in target.items():
            order = thing.cls.order if isinstance(thing, Cell) and thing.cls else []
            found = any_of(self.content(cls.cell).fields.get(name, {}) for cls in order)
            self.may_call(found, "__set__")
            self.may_call(one(thing), "__setattr__")
            setter = next((item.setter for item in found if isinstance(item, Function)), None)
            scope = self.module(thing.file) if isinstance(thing, Named) else None
            if setter is not None:
                self.call(node, one(setter), Arguments([one(thing), value], {}))
            elif isinstance(thing, (Class, Cell)) or scope:
                holders[scope.cell if scope else thing.cell if isinstance(thing, Class) else thing] = terms
            elif self.marks(value):
                self.lose_sight()
        self.store(node, holders, name, value)
        if not isinstance(name, str) and self.marks(value):
            self.lose_sight()

    def index(self, node: ast.AST, value: Value, key: Any, choosers: list[Value]) -> Value:
        found = []
        arrays: Value = {}
        for thing, terms in value.items():
            kind = thing.kind if isinstance(thing, Cell) else None
            if kind == OBJECT and (method := self.special(node, one(thing), "__getitem__")):
                found.append(on_terms(self.call(node, method, Arguments(choosers[:1] or [self.opaque()], {})), *terms))
            elif kind in (LIST, DICT) or (kind == OBJECT and self.exactly(one(thing))):
                found.append(on_terms(self._from_container(node, thing, key, choosers), *terms))
            elif not isinstance(thing, Constant) or thing.value is not None:
                arrays[thing] = terms
        if arrays:
            marks = self.operate(node, "index", [arrays], choosers)
            if self.copies(node) or len(cells(arrays, NUMBER)) == len(arrays):
                return one(self.new(OPAQUE if self.copies(node) else NUMBER, marks))
            base = arrays if key is WHOLE else as_a_part(arrays)
            part = self.view(node, base, {o: m for o, m in marks.items() if o in self.marks(*choosers)})
            part.partial, part.key = key is not WHOLE and key not in NONE, key
            found.append(on_terms(one(part), excused_in_all(arrays)))
        return any_of(found) or self.opaque()

    def _from_container(self, node: ast.AST, cell: Cell, key: Any, choosers: list[Value]) -> Value:
        items = self.exactly(one(cell)) if cell.kind != DICT else None
        if key is WHOLE or (isinstance(key, tuple) and key[:1] == (slice,) and cell.kind != DICT):
            bounds = [None] * 3 if key is WHOLE else [getattr(bound, "value", ...) for bound in key[1:]]
            if (
                items is not None
                and key is not WHOLE
                and all(b is None or type(b) is int for b in bounds)
                and bounds[2] != 0
            ):
                return self.sequence(items[slice(*bounds)])
            found = self.several(self.each(node, one(cell)) if key is WHOLE else self.pick(one(cell)))
        else:
            found = self.item(cells(self.sequence(items))[0] if items else cell, key)
            if MISSING in found and cell.task:  # a defaultdict
                found = any_of([present(found), on_terms(self.call(node, cell.task, Arguments([], {})), EVERY)])
                self.store(node, one(cell), key, found)
            found = present(found) or self.opaque()
        chosen_by = steering(self.marks(*choosers))
        if not chosen_by:
            return found
        self.use(node, "chooses", choosers)
        if len(cells(found, OPAQUE, NUMBER)) + sum(isinstance(thing, Constant) for thing in found) < len(found):
            return any_of([on_terms(found, EVERY), on_terms(self.opaque(chosen_by), EVERY)])
        return one(self.view(node, found, chosen_by))

    def set_index(self, node: ast.AST, target: Value, key: Any, choosers: list[Value], value: Value) -> None:
        if method := self.special(node, target, "__setitem__"):
            self.call(node, method, Arguments([*(choosers[:1] or [self.opaque()]), value], {}))
            return
        containers = {cell: target[cell] for cell in cells(target, LIST, DICT)}
        if key is WHOLE and containers:
            self.change(list(containers), lambda cell, old: old._replace(fields={}, length=0))
            self.extend(node, containers, value)
        elif containers:
            self.store(node, containers, key, value, self.marks(*choosers))
        arrays = {thing: terms for thing, terms in target.items() if thing not in containers}
        if cells(arrays):
            self.use(node, "assigned", [arrays])
            marks = self.operate(node, "assigned", [value], choosers)
            self.write(node, arrays, marks, None if key is WHOLE else key, key is WHOLE or bool(cells(value, OPAQUE)))
        elif UNREAD in arrays:
            self.lose_sight()

    def by_name(self, node: ast.AST, builtin: str, arguments: Arguments) -> Value | None:
        """getattr and setattr."""
        if len(arguments.positional) < 2:
            return None
        target, name, *rest = arguments.positional
        known = [thing.value for thing in name if isinstance(thing, Constant) and thing.kind is str]
        if builtin == "setattr":
            self.set_attribute(node, target, known[0] if len(known) == len(name) == 1 else key_of(name), any_of(rest))
            return self.opaque()
        if len(known) == len(name):
            return any_of(
                [*(self.attribute(node, target, each) for each in known), *(on_terms(r, EVERY) for r in rest)]
            )
        if all(isinstance(thing, Library) for thing in target):
            return self.attribute(node, target, "<by name>")
        return one(UNREAD) if not self.marks(target) else self.anything()
