"""Runs statements along every path that they can take."""

from __future__ import annotations

import ast
import functools
import os
from typing import Any, Callable

from tensorhop.source import names
from tensorhop.source.expressions import Expressions
from tensorhop.source.marks import doubted
from tensorhop.source.objects import STAR
from tensorhop.source.sources import FUNCTIONS, Sources
from tensorhop.source.state import RARELY, State
from tensorhop.source.values import (
    LIST,
    NONE,
    OBJECT,
    OPAQUE,
    UNREAD,
    Arguments,
    Class,
    Function,
    Library,
    Named,
    Partial,
    Scope,
    Value,
    cells,
    one,
)
from tensorhop.source.watch import Watch

_BINDINGS = {"staticmethod": "staticmethod", "classmethod": "classmethod", "property": "property"}
_BINDINGS["cached_property"] = "property"


def _called_name(node: ast.expr) -> str:
    called = getattr(node, "func", None)
    return str(getattr(called, "attr", None) or getattr(called, "id", ""))


class Statements(Expressions):
    def __init__(self, sources: Sources, watch: Watch) -> None:
        super().__init__(sources, watch)
        self.returns: list[State] = []
        self.raises: list[State] = []
        self._catching = False  # whether an exception raised now would come to code of the user's
        self.functions: dict[ast.AST, Function] = {}
        self.packages: set[str] = set()  # the libraries that the code imports
        self._yields: dict[ast.AST, bool] = {}

    def run(self, body: list[Any]) -> Value:
        for statement in body:
            if self.state.dead:
                break
            self.spend()
            run: Callable[[Any], object] | None = getattr(self, f"_{type(statement).__name__}", None)
            if run is None:
                self.lose_sight()
            else:
                run(statement)
            if self._catching and self.state.happened:
                self.raises.append(self.fork())  # The next statement may fail, however deep it is.
        return NONE

    def function(self, node: Any) -> Function:
        given, scope = node.args, self.scope
        positional = [*given.posonlyargs, *given.args]
        pairs = [*zip(reversed(positional), reversed(given.defaults)), *zip(given.kwonlyargs, given.kw_defaults)]
        defaults = {argument.arg: self.evaluate(default) for argument, default in pairs if default}
        around: Scope | None = scope
        while around is not None:
            around.captured, around = True, around.parent
        if node not in self._yields:
            self._yields[node] = self._has_yield(node)
        function = self.functions[node] = Function(node, scope, defaults, self._yields[node])
        return function

    def _has_yield(self, function: ast.AST) -> bool:
        waiting = list(ast.iter_child_nodes(function))
        while waiting:
            node = waiting.pop()
            if isinstance(node, (ast.Yield, ast.YieldFrom)):
                return True
            if not isinstance(node, FUNCTIONS):
                waiting += ast.iter_child_nodes(node)
        return False

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        function = self.function(node)
        value = one(function)
        for decorator in reversed(node.decorator_list):
            name = getattr(decorator, "attr", None) or getattr(decorator, "id", "")
            if name == "setter":
                for getter in self.look_up(node.name):
                    if isinstance(getter, Function):
                        getter.setter = function
                return
            if name in _BINDINGS:
                for thing in value:
                    if isinstance(thing, Function):
                        thing.binding = _BINDINGS[name]
            else:
                value = self._decorated(decorator, value)
        self.bind(node, node.name, value)

    _AsyncFunctionDef = _FunctionDef

    def _decorated(self, node: ast.expr, value: Value) -> Value:
        """A library's decorator is taken to leave the arguments and the result as they are."""
        decorator = self.evaluate(node)
        if any(isinstance(thing, (Function, Class, Partial)) for thing in decorator) or cells(decorator, OBJECT):
            return self.call(node, decorator, Arguments([value], {}))
        return value

    def _ClassDef(self, node: ast.ClassDef) -> None:
        bases = [thing for base in node.bases for thing in self.evaluate(base) if isinstance(thing, Class)]
        outer, cell = self.scope, self.new(OBJECT)
        self.scope = Scope(cell, outer, outer.file)
        self.scope.is_class = True
        self.run(node.body)
        self.scope = outer
        members = [getattr(part.target, "id", "") for part in node.body if isinstance(part, ast.AnnAssign)]
        cls = Class(cell, bases, members)
        methods = [
            name for name, value in self.content(cell).fields.items() if any(isinstance(t, Function) for t in value)
        ]
        special = {name for name in methods if name.startswith("__") and name.endswith("__")}
        if any(isinstance(thing, Class) for keyword in node.keywords for thing in self.evaluate(keyword.value)):
            special |= {"__getattribute__", "__setattr__"}  # The user's metaclass can change anything.
        cls.implicit = frozenset(special - names.PLAIN_SPECIAL_METHODS).union(*(base.implicit for base in bases))
        for part in node.body:
            if part in self.functions:
                self.functions[part].owner = cls
        value = one(cls)
        for decorator in reversed(node.decorator_list):
            value = self._decorated(decorator, value)
        self.bind(node, node.name, value)

    def _Import(self, node: ast.Import) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self.bind(node, alias.asname or name, one(self._module_called(name)))

    def _ImportFrom(self, node: ast.ImportFrom) -> None:
        if node.level:
            file = self.sources.find(node.module or "", os.path.normpath(self.scope.file + "/.." * node.level))
            module = Named(file) if file else UNREAD
        else:
            module = self._module_called(node.module or "")
        for alias in node.names:
            if alias.name == STAR:
                value = {**self.content(self.scope.cell).fields.get(STAR, {}), **one(module)}
            elif isinstance(module, Named):
                value = one(Named(module.file, alias.name))
            else:
                value = self.written(node, module, alias.name)
            self.bind(node, alias.asname or alias.name, value)

    def _module_called(self, name: str) -> Named | Library:
        self.spend(10)
        file = self.sources.find(name)
        if file is None:
            self.packages.add(name.partition(".")[0])
        return Named(file) if file else Library(name.replace("c_python_backend_utils", "triton_python_backend_utils"))

    def _Global(self, node: ast.Global | ast.Nonlocal) -> None:
        for name in node.names:
            scope = self.scope.parent
            while (
                scope and scope.parent and (isinstance(node, ast.Global) or name not in self.content(scope.cell).fields)
            ):
                scope = scope.parent
            self.scope.outer_names[name] = scope or self.scope

    _Nonlocal = _Global

    def _Pass(self, node: ast.AST) -> None:
        pass

    _TypeAlias = _Pass

    def _Expr(self, node: ast.Expr) -> None:
        self.unused = node.value.value if isinstance(node.value, ast.Await) else node.value
        self.evaluate(node.value)

    def _Assert(self, node: ast.Assert) -> None:
        self.test(node.test)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            self.assign(node.target, self.evaluate(node.value))

    def _AugAssign(self, node: ast.AugAssign) -> None:
        old, more = self.evaluate(node.target), self.evaluate(node.value)
        if cells(old, LIST) and isinstance(node.op, ast.Add):
            self.extend(node, old, more)
            return
        arrays = {cell: old[cell] for cell in cells(old, OPAQUE)}
        self.use(node, "in place", [arrays])
        if len(arrays) == len(old) == 1:
            self.write(node, arrays, self.operate(node, "in place", [more]))
            return
        result = self.computed(node, type(node.op).__name__, [old, more])
        self.write(node, arrays, doubted(self.marks(more)))
        self.assign(node.target, result)

    def _Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if isinstance(target, ast.Subscript):
                self.remove(self.evaluate(target.value), self.subscript(target.slice)[0])

    def _Return(self, node: ast.Return) -> None:
        result = self.evaluate(node.value) if node.value else NONE
        self.state.result = result
        self.leave(self.returns)

    def _Raise(self, node: ast.Raise) -> None:
        if node.exc is not None:
            self.evaluate(node.exc)
        self.leave(self.raises)

    def _Break(self, node: ast.Break) -> None:
        self.leave(self.breaks)

    def _Continue(self, node: ast.Continue) -> None:
        self.leave(self.continues)

    def _If(self, node: ast.If) -> None:
        self.branch(self.test(node.test), lambda: self.run(node.body), lambda: self.run(node.orelse))

    def _For(self, node: ast.For) -> None:
        self.loop_over(node, lambda: self.run(node.body), lambda: self.run(node.orelse))

    _AsyncFor = _For

    def _While(self, node: ast.While) -> None:
        self.repeat(lambda: self.run(node.body), lambda: self.test(node.test), False, lambda: self.run(node.orelse))

    def _With(self, node: ast.With) -> None:
        managers = []
        for item in node.items:
            value = self.evaluate(item.context_expr)
            managers.append((item.context_expr, value))
            if method := self.special(item.context_expr, value, "__enter__"):
                value = self.call(item.context_expr, method, Arguments([], {}), detached=True)
            elif cells(value, LIST):  # what a contextmanager yielded
                value = self.pick(value)
            if item.optional_vars is not None:
                self.assign(item.optional_vars, value)
        if any(_called_name(item.context_expr) == "suppress" for item in node.items):
            failing = self._attempt(node.body)
            self.meet([self.state, *failing], RARELY)
        else:
            self.run(node.body)
        for expression, value in reversed(managers):
            if method := self.special(expression, value, "__exit__"):
                self.call(expression, method, Arguments([], {}, NONE), detached=True)

    _AsyncWith = _With

    def _Try(self, node: ast.Try) -> None:
        exits = (self.returns, self.breaks, self.continues)
        counts = [len(states) for states in exits]
        failing = self._attempt(node.body)
        self.run(node.orelse)
        ends = [self.state]
        for handler in node.handlers:
            self.meet(failing)
            if handler.name:
                error = self.new(OPAQUE)
                error.caught = True
                self.bind(handler, handler.name, one(error))
            self.run(handler.body)
            ends.append(self.state)
        if node.finalbody:
            for states, count in zip(exits, counts):
                states[count:] = [self._after(node.finalbody, state) for state in states[count:]]
        self.meet(ends, RARELY)
        self.run(node.finalbody)

    _TryStar = _Try

    def _attempt(self, body: list[ast.stmt]) -> list[State]:
        """Runs it, and returns the states in which it may have failed."""
        outer, catching = self.raises, self._catching
        self.raises, self._catching = [self.fork()], True
        for statement in body:
            self.run([statement])
            if not self.state.happened:
                self.raises.append(self.fork())
        failing, self.raises, self._catching = self.raises, outer, catching
        if catching:
            outer += failing  # The handlers here may not take it.
        return failing

    def _after(self, body: list[ast.stmt], state: State) -> State:
        result, self.state = state.result, state
        self.run(body)
        self.state.result = result
        return self.state

    def _Match(self, node: Any) -> None:
        subject = self.evaluate(node.subject)

        def run(case: Any) -> Value:
            for part in ast.walk(case.pattern):
                name = getattr(part, "name", None) or getattr(part, "rest", None)
                if name:
                    self.bind(
                        part, name, subject if part is case.pattern else self.opaque(doubted(self.marks(subject)))
                    )
            if case.guard is not None:
                self.test(case.guard)
            return self.run(case.body)

        last = node.cases[-1]
        always = type(last.pattern).__name__ == "MatchAs" and last.pattern.pattern is None and last.guard is None
        self.either([*(functools.partial(run, case) for case in node.cases), *[lambda: NONE] * (not always)])
