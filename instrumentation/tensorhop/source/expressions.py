"""Evaluates expressions, and assigns to targets."""

from __future__ import annotations

import ast
import functools
from typing import Any, Callable

from tensorhop.source import standard
from tensorhop.source.containers import WHOLE
from tensorhop.source.marks import EVERY, doubted
from tensorhop.source.objects import Objects
from tensorhop.source.values import (
    DICT,
    LIST,
    NONE,
    NUMBER,
    OBJECT,
    OPAQUE,
    SCOPE,
    Arguments,
    Cell,
    Class,
    Constant,
    Function,
    Method,
    Scope,
    Super,
    Value,
    any_of,
    cells,
    constant,
    excused_in_all,
    on_terms,
    one,
    sole,
)

_FOLDED: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: lambda a, b: bool(a == b),
    ast.NotEq: lambda a, b: bool(a != b),
    ast.Is: lambda a, b: type(a) is type(b) and bool(a == b),
    ast.IsNot: lambda a, b: type(a) is not type(b) or bool(a != b),
}


class Expressions(Objects):
    yielded: Value = NONE
    unused: ast.AST | None = None  # the expression of the statement that is running, if its result is dropped
    awaited: ast.AST | None = None
    looked_at = 0  # the origins that the last condition depends on

    def function(self, node: Any) -> Function:
        raise NotImplementedError

    def evaluate(self, node: ast.AST) -> Value:
        value = self.owner(node)
        self.may_call(value)  # Whatever is done with it next may be its operator, its length or its iteration.
        return value

    def owner(self, node: ast.AST) -> Value:
        """Evaluates an expression of which only an attribute is wanted."""
        self.spend()
        evaluate: Callable[[Any], Value] | None = getattr(self, f"_{type(node).__name__}", None)
        return evaluate(node) if evaluate else self.anything()

    def test(self, node: ast.AST) -> bool | None:
        """None unless a condition has only one outcome. It carries no data into its branches."""
        self.measured = 0
        value = self.evaluate(node)
        self.looked_at = self.measured | sum(self.marks({cell: value[cell] for cell in cells(value, OPAQUE, NUMBER)}))
        return self._truth(node, value)

    def _truth(self, node: ast.AST, value: Value) -> bool | None:
        arrays = {cell: value[cell] for cell in cells(value, OPAQUE, NUMBER)}
        self.use(node, "test", [arrays])
        outcomes = {bool(thing.value) if isinstance(thing, Constant) else None for thing in value}
        # Another thread can change anything at any time.
        outcome = (
            outcomes.pop() if len(outcomes) == 1 and (not self.place.thread or isinstance(node, ast.Constant)) else None
        )
        self.facts.add((self.place, node, outcome))
        return outcome

    def branch(self, outcome: bool | None, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        before, skips = self.state.tested, len(self.continues)
        self.state.tested, self.looked_at = before | self.looked_at, 0
        result = self.either([then, otherwise] if outcome is None else [then if outcome else otherwise])
        if len(self.continues) == skips:  # After a continue, the rest of the turn is under the condition too.
            self.state.tested = before
        return result

    def assign(self, target: Any, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.bind(target, target.id, value)
        elif isinstance(target, ast.Attribute):
            self.set_attribute(target, self.owner(target.value), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self.set_index(target, self.evaluate(target.value), *self.subscript(target.slice), value)
        else:
            self._unpack(target, value)

    def _unpack(self, target: Any, value: Value) -> None:
        star = next((n for n, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        count, columns = len(target.elts), []
        for thing, terms in value.items():
            items = self.exactly(one(thing))
            if items is not None and star is not None and len(items) >= count - 1:
                end = len(items) - (count - 1 - star)
                items = [*items[:star], self.sequence(items[star:end]), *items[end:]]
            elif items is None and isinstance(thing, Cell):
                take = self.pick if thing.kind == LIST else functools.partial(self.each, target)
                items = [self.several(take(one(thing))) if n == star else take(one(thing)) for n in range(count)]
            if items is not None and len(items) == count:
                columns.append([on_terms(item, *terms) for item in items])
        for position, part in enumerate(target.elts):
            item = any_of(column[position] for column in columns) or self.opaque()
            self.assign(part.value if position == star else part, item)

    def subscript(self, node: Any) -> tuple[Any, list[Value]]:
        """A key that is the same for the same index, and the values in the index."""
        node = node.value if type(node).__name__ == "Index" else node  # as Python 3.8 has it
        if isinstance(node, ast.Slice):
            bounds = [self.evaluate(bound) if bound else NONE for bound in (node.lower, node.upper, node.step)]
            whole = node.lower is None and node.upper is None and sole(bounds[2]) in (*NONE, *constant(-1))
            key = WHOLE if whole else (slice, *map(standard.key_of, bounds))
            if node.lower is None and node.step is None:
                self.use(node, "length", bounds[1:2])
                return key, []  # Its end gives no more than a length.
            return key, bounds
        if isinstance(node, ast.Tuple) or type(node).__name__ == "ExtSlice":
            parts = [self.subscript(part) for part in getattr(node, "elts", None) or node.dims]
            keys = tuple(key for key, _ in parts)
            whole = all(key is WHOLE or key in (*NONE, *constant(...)) for key in keys)
            return WHOLE if whole else keys, [value for _, values in parts for value in values]
        value = self.evaluate(node)
        return WHOLE if sole(value) in constant(...) else standard.key_of(value), [value]

    def loop_over(self, node: Any, turn: Callable[[], object], otherwise: Callable[[], object] = lambda: None) -> None:
        """`node` is a for statement, or a clause of a comprehension."""
        iterable = self.evaluate(node.iter)
        if method := self.special(node.iter, iterable, "__iter__"):
            iterable = self.call(node.iter, method, Arguments([], {}), detached=True)
        named = [self.look_up(part.id) for part in ast.walk(node.iter) if isinstance(part, ast.Name)]

        def with_item(item: Value) -> None:
            self.assign(node.target, item)
            turn()

        self.iterate(node.iter, iterable, with_item, self.are_requests(named), otherwise)

    def _Constant(self, node: ast.Constant) -> Value:
        return constant(node.value)

    def _Name(self, node: ast.Name) -> Value:
        return self.look_up(node.id)

    def _Attribute(self, node: ast.Attribute) -> Value:
        return self.attribute(node, self.owner(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> Value:
        return self.index(node, self.evaluate(node.value), *self.subscript(node.slice))

    def _Lambda(self, node: ast.Lambda) -> Value:
        return one(self.function(node))

    def _Await(self, node: ast.Await) -> Value:
        self.awaited = node.value
        return self.evaluate(node.value)

    def _NamedExpr(self, node: ast.NamedExpr) -> Value:
        value, scope = self.evaluate(node.value), self.scope
        while scope.is_comprehension and scope.parent:
            scope = scope.parent
        self.bind(node, node.target.id, value, scope)
        return value

    def _Yield(self, node: ast.Yield) -> Value:
        self.append(node, self.yielded, self.evaluate(node.value) if node.value else NONE)
        return NONE if node is self.unused else self.anything()

    def _YieldFrom(self, node: ast.YieldFrom) -> Value:
        self.extend(node, self.yielded, self.evaluate(node.value))
        return self.any_download()

    def _Tuple(self, node: ast.Tuple | ast.List | ast.Set) -> Value:
        if not any(isinstance(part, ast.Starred) for part in node.elts):
            return self.sequence([self.evaluate(part) for part in node.elts])
        result = self.sequence([])
        for part in node.elts:
            if isinstance(part, ast.Starred):
                self.extend(node, result, self.evaluate(part.value))
            else:
                self.append(node, result, self.evaluate(part))
        return result

    _List = _Set = _Tuple

    def _Dict(self, node: ast.Dict) -> Value:
        result = one(self.new(DICT))
        for key, item in zip(node.keys, node.values):
            if key is None:
                standard.METHODS[DICT, "update"](self, node, Arguments([result, self.evaluate(item)], {}))
            else:
                self._store_pair(key, item, result)
        return result

    def _store_pair(self, key: ast.expr, item: ast.expr, target: Value) -> None:
        name = self.evaluate(key)
        self.store(item, target, standard.key_of(name), self.evaluate(item), self.marks(name))

    def _ListComp(self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp) -> Value:
        result = self.sequence([])
        self._comprehend(node.generators, lambda: self.append(node, result, self.evaluate(node.elt)))
        return result

    _SetComp = _GeneratorExp = _ListComp

    def _DictComp(self, node: ast.DictComp) -> Value:
        result = one(self.new(DICT))
        self._comprehend(node.generators, lambda: self._store_pair(node.key, node.value, result))
        return result

    def _comprehend(self, clauses: list[ast.comprehension], add: Callable[[], None]) -> None:
        def run(parts: list[Any]) -> Value:
            if not parts:
                add()
            elif isinstance(parts[0], ast.comprehension):
                self.loop_over(parts[0], lambda: run(parts[1:]))
            else:
                self.branch(self.test(parts[0]), lambda: run(parts[1:]), lambda: NONE)
            return NONE

        outer = self.scope
        inner = self.scope = Scope(self.new(SCOPE), outer, outer.file, outer.function)
        inner.is_comprehension, inner.first_argument = True, outer.first_argument
        run([part for clause in clauses for part in (clause, *clause.ifs)])
        self.close(inner, outer)

    def close(self, inner: Scope, outer: Scope) -> None:
        self.scope = outer
        if not inner.captured:
            self.state.contents.pop(inner.cell, None)

    def _IfExp(self, node: ast.IfExp) -> Value:
        return self.branch(self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse))

    def _BoolOp(self, node: ast.BoolOp, start: int = 0) -> Value:
        first = self.evaluate(node.values[start])
        if start == len(node.values) - 1:
            return first
        outcome = self._truth(node.values[start], first)
        stops = outcome if outcome is None or isinstance(node.op, ast.Or) else not outcome
        self.measured |= sum(self.marks(first))
        return self.branch(stops, lambda: first, lambda: self._BoolOp(node, start + 1))

    def _UnaryOp(self, node: ast.UnaryOp) -> Value:
        value = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not) and (outcome := self._truth(node.operand, value)) is not None:
            return constant(not outcome)
        if isinstance(node.op, ast.USub) and isinstance(sole(value), Constant) and sole(value).kind in (int, float):
            return constant(-sole(value).value)
        return self.computed(node, type(node.op).__name__, [value])

    def _BinOp(self, node: ast.BinOp) -> Value:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        if all(len(cells(side, LIST)) == len(side) for side in (left, right)) and isinstance(node.op, ast.Add):
            return standard.FUNCTIONS["itertools.chain"](self, node, Arguments([left, right], {})) or NONE
        if cells(left, LIST) and isinstance(node.op, ast.Mult) and not cells(right, OPAQUE):
            return self.several(self.each(node, left))
        return self.computed(node, type(node.op).__name__, [left, right])

    def _Compare(self, node: ast.Compare) -> Value:
        operands = [self.evaluate(part) for part in (node.left, *node.comparators)]
        operator, (left, right) = type(node.ops[0]), map(sole, operands[:2])
        if len(operands) == 2 and operator in _FOLDED and isinstance(right, Constant):
            if isinstance(left, Constant):
                return constant(_FOLDED[operator](left.value, right.value))
            exists = isinstance(left, (Function, Class)) or (
                isinstance(left, Cell) and left.kind in (LIST, DICT, OBJECT)
            )
            if right.value is None and exists:
                return constant(operator in (ast.IsNot, ast.NotEq))
        if operator in (ast.Is, ast.IsNot) or (operator in (ast.In, ast.NotIn) and cells(operands[1], DICT)):
            return one(self.new(NUMBER, self.marks(operands[0]) if operator in (ast.In, ast.NotIn) else None))
        return self.computed(node, operator.__name__, operands)

    def computed(self, node: ast.AST, name: str, operands: list[Value]) -> Value:
        marks = self.operate(node, name, operands)
        if any(cells(operand, OBJECT) for operand in operands):
            marks = doubted(marks)  # The user's own operator may use any of its parts, or none.
        plain = all(isinstance(t, Constant) or t in cells(operand, NUMBER) for operand in operands for t in operand)
        return one(self.new(NUMBER if plain else OPAQUE, marks))

    def _JoinedStr(self, node: ast.JoinedStr) -> Value:
        parts = [self.evaluate(part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values]
        plain = all(
            getattr(part, "format_spec", None) is None and getattr(part, "conversion", -1) < 0 for part in node.values
        )
        if plain and all(isinstance(sole(part), Constant) for part in parts):
            return constant("".join(str(sole(part).value) for part in parts)[:1000])
        return self.computed(node, "format", parts)

    def _Call(self, node: ast.Call) -> Value:
        awaited = self.awaited
        if isinstance(node.func, ast.Attribute):
            callee = self._method(node.func, self.owner(node.func.value))
        else:
            callee = self.evaluate(node.func)
        unused, arguments = self.unused, self._arguments(node)
        self.awaited, self.unused = awaited, unused
        return self.call(node, callee, arguments)

    def _method(self, node: ast.Attribute, receiver: Value) -> Value:
        found = []
        unwritten: dict[str, Value] = {}
        for thing, terms in receiver.items():
            written = self.written(node, thing, node.attr)
            found.append(on_terms(written, *terms))
            if not written and (thing not in NONE or len(receiver) == 1):
                # A library's base class works on the instance itself.
                given = thing.instance if isinstance(thing, Super) else thing
                self.may_call(one(given))
                kind = given.kind if isinstance(given, Cell) and given.kind != NUMBER else OPAQUE
                unwritten.setdefault(kind, {})[given] = terms
        found += [on_terms(one(Method(things, node.attr)), excused_in_all(things)) for things in unwritten.values()]
        return any_of(found)

    def _arguments(self, node: ast.Call) -> Arguments:
        positional: list[Value] = []
        keywords: dict[str, Value] = {}
        spread: list[Value] = []
        for part in node.args:
            value = self.evaluate(part.value if isinstance(part, ast.Starred) else part)
            items = self.exactly(value) if isinstance(part, ast.Starred) else [value]
            if items is None or spread:
                spread += [self.each(node, value)] if items is None else items
            else:
                positional += items
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            named, unnamed = ({keyword.arg: value}, None) if keyword.arg else self.keywords_in(value)
            keywords.update(named)
            spread += filter(None, [unnamed])
        return Arguments(positional, keywords, any_of(on_terms(value, EVERY) for value in spread) or None)
