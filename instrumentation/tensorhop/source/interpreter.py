"""Follows a model from its import through its requests, into each function of the user's that it calls."""

from __future__ import annotations

import ast
import functools
import os
from typing import Any

from tensorhop.source import names, standard
from tensorhop.source.library import call_library
from tensorhop.source.marks import EVERY, doubted, passing
from tensorhop.source.sources import Sources
from tensorhop.source.state import State
from tensorhop.source.statements import Statements
from tensorhop.source.values import (
    DICT,
    NONE,
    OBJECT,
    SCOPE,
    UNREAD,
    Arguments,
    Cell,
    Class,
    Function,
    Library,
    Method,
    Named,
    Partial,
    Scope,
    Super,
    Value,
    any_of,
    cells,
    constant,
    on_terms,
    one,
    sole,
)
from tensorhop.source.watch import Place, Watch

_MAX_DEPTH = 24
_MAX_RECURSION = 2
_NO_ARGUMENTS = Arguments([], {})


class Interpreter(Statements):
    def __init__(self, sources: Sources, watch: Watch) -> None:
        super().__init__(sources, watch)
        self._modules: dict[str, Scope | None] = {}
        self._running: list[ast.AST] = []

    def serve(self, file: str) -> None:
        """Does what Triton does with the model in `file`."""
        root = ast.Pass()
        model = self.call(root, self.attribute(root, one(Named(file)), "TritonPythonModel"), _NO_ARGUMENTS)
        self.call(root, self.special(root, model, "initialize"), Arguments([self.opaque()], {}))
        self.in_request = True

        def execute() -> None:
            requests = self.several(self.opaque())
            self.requests = sole(requests)
            self.call(_TRITON, self.special(root, model, "execute"), Arguments([requests], {}))

        self.repeat(execute, lambda: None, by_request=True)
        # What was seen to run and has not been reached, such as a worker's loop, is followed as a thread of its own.
        for function in self._functions_around([site.nodes[0] for site in self.watch.unmet()]):
            self.place = Place(None, None)
            self.place.thread, self.state.dead = self.place, False
            self._enter(_TRITON, function, self._guessed(function, self.opaque()), False)

    def module(self, file: str) -> Scope | None:
        """Runs a module when it is first needed, but as if it had been imported before anything else."""
        if file not in self._modules:
            source = self.sources.file(file)
            if source is None and os.path.basename(file) != "__init__.py":
                return None
            outer = self.state, self.scope, self.place, self.in_request, self.loop
            self.state, self.place, self.in_request, self.loop = State(), Place(None, None), False, None
            self.scope = self._modules[file] = Scope(self.new(SCOPE), None, file)
            self.scope.captured = True
            self.bind(_TRITON, "__name__", constant(file))
            self.run(source.tree.body if source else [])
            for cell, content in self.state.contents.items():
                cell.initial, cell.history = content, 1
            self.state, self.scope, self.place, self.in_request, self.loop = outer
        return self._modules[file]

    def call(self, node: ast.AST, callee: Value, arguments: Arguments, detached: bool = False) -> Value:
        unused, awaited = node is self.unused and not detached, node is self.awaited
        # Of `try: import a` and `except: import b`, the first is the one that the GPU runs.
        if len(callee) > 1 and all(
            isinstance(thing, Library) and terms.excused == EVERY for thing, terms in callee.items()
        ):
            callee = one(next(iter(callee)))
        things = [thing for thing in callee if thing not in NONE]

        def call_one(thing: Any) -> Value:
            return on_terms(self._call(node, thing, arguments, detached, unused, awaited), *callee[thing])

        return self.either([functools.partial(call_one, thing) for thing in things]) if things else self.opaque()

    def _call(self, node: ast.AST, thing: Any, given: Arguments, detached: bool, unused: bool, awaited: bool) -> Value:
        self.spend()
        if isinstance(thing, Partial):
            first, self.unused, self.awaited = thing.arguments, node if unused else None, node if awaited else None
            spread = any_of(filter(None, (first.spread, given.spread))) or None
            both = Arguments([*first.positional, *given.positional], {**first.keywords, **given.keywords}, spread)
            return self.call(node, thing.function, both, detached)
        if isinstance(thing, Function):
            later = thing.yields or (isinstance(thing.node, ast.AsyncFunctionDef) and not awaited)
            return self._enter(node, thing, given, detached or later)
        if isinstance(thing, Class):
            return self._instantiate(node, thing, given)
        if isinstance(thing, Method):
            kind = next((cell.kind for cell in cells(thing.receiver)), "")
            model = standard.METHODS.get((kind, thing.name)) or standard.METHODS.get((standard.ANY, thing.name))
            name, given = f".{thing.name}", given.after(thing.receiver)
        elif isinstance(thing, Library) and thing is not UNREAD:
            name, model = thing.name, standard.FUNCTIONS.get(thing.name)
            if name in names.OPAQUE_FUNCTIONS:
                return self.anything()
            result = self._builtin(node, name.partition("builtins.")[2], given)
            if result is not None:
                return result
        elif thing is UNREAD:
            self.lose_sight()
            self.use(node, "unread", given.all())
            return any_of(
                [self.opaque(doubted(self.operate(node, "unread", given.all()))), *self._called_unseen(node, given)]
            )
        else:
            method = self.special(node, one(thing), "__call__") or self._forward(node, thing, given)
            if method:
                return self.call(node, method, given, detached)
            name, model, given = ".__call__", None, given.after(one(thing))
        result = model(self, node, given) if model else None
        if result is not None:
            return result
        unseen = self._called_unseen(node, given)
        result = call_library(self, node, name, given, unused)
        # The library may have been given the data only to pass it to the user's code, which uploads it.
        return self.opaque(passing(self.marks(result, *unseen), node)) if unseen else result

    def _forward(self, node: ast.AST, module: Any, given: Arguments) -> Value:
        """A network can be large, and is of no interest unless it copies or is given data from the host."""
        matters = self.watch.seen_inside(self.place.at(node)) or self.marks(one(module), *given.all())
        return self.special(node, one(module), "forward") if matters else {}

    def _called_unseen(self, node: ast.AST, given: Arguments) -> list[Value]:
        """Runs the user's functions that a library was seen to call here, as nn.Sequential calls its layers."""
        passed = [sole(thing.function) if isinstance(thing, Partial) else thing for v in given.all() for thing in v]
        results: list[Value] = []
        inside = self.watch.seen_inside(self.place.at(node)) if self.in_request or self.place.thread else []
        for function in self._functions_around(inside):
            if function not in passed:
                arguments = self._guessed(function, self.opaque(self.marks(*given.all(), *results)))
                results.append(self._enter(node, function, arguments, False))
        return results

    def _functions_around(self, nodes: list[ast.AST]) -> list[Function]:
        definitions = dict.fromkeys(self.sources.file_of(node).function_of(node) for node in nodes)
        for node in nodes:
            self.module(self.sources.file_of(node).name)
        return [self.functions[definition] for definition in definitions if definition in self.functions]

    def _guessed(self, function: Function, each: Value) -> Arguments:
        """For a call that the source does not show."""
        if function.owner is None or function.binding == "staticmethod":
            return Arguments([], {}, each)
        return Arguments([any_of(map(one, function.owner.instances)) or self.opaque()], {}, each)

    def _builtin(self, node: ast.AST, name: str, given: Arguments) -> Value | None:
        if name in names.OPAQUE_BUILTINS or (name == "type" and len(given.positional) > 1):
            return self.anything()
        if name == "type" and (cls := getattr(sole(given.get(0)), "cls", None)):
            return one(cls)
        if name in ("getattr", "setattr"):
            return self.by_name(node, name, given)
        owner = self.scope.function.owner if self.scope.function else None
        if name == "super" and owner is not None:
            return {Super(owner, thing): terms for thing, terms in self.scope.first_argument.items()}
        return None

    def _instantiate(self, node: ast.AST, cls: Class, given: Arguments) -> Value:
        instance = self.new(OBJECT)
        instance.cls = cls
        for each in cls.order:
            each.instances = [*each.instances[-3:], instance]
        if method := self.special(node, one(instance), "__init__"):
            self.call(node, method, given)
            return one(instance)
        # A dataclass, a named tuple, or a class whose base is a library's.
        fields = {**dict(zip(cls.members, given.positional)), **given.keywords}
        for name in cls.members:
            default = self.written(node, cls, name)
            # Each instance gets its own from a default_factory.
            fields.setdefault(name, given.spread or (self.opaque() if cells(default) or not default else default))
        instance.initial = instance.initial._replace(
            own=self.marks(*given.positional[len(cls.members) :]), fields=fields
        )
        self.call(node, self.special(node, one(instance), "__post_init__"), _NO_ARGUMENTS)
        return one(instance)

    def _enter(self, node: ast.AST, function: Function, given: Arguments, detached: bool) -> Value:
        if len(self._running) >= _MAX_DEPTH or self._running.count(function.node) >= _MAX_RECURSION:
            if len(self._running) >= _MAX_DEPTH:
                self.lose_sight()
            self.use(node, "recursion", given.all())
            return self.opaque(doubted(self.marks(*given.all())))
        outer, scope = (self.place, self.returns, self.yielded, self.unused, self.awaited), self.scope
        self.place = self.place if node is _TRITON else self.place.at(node)
        self.place.detached |= detached
        inner = self.scope = Scope(self.new(SCOPE), function.scope, function.scope.file, function)
        inner.first_argument = given.get(0) or {}
        self.returns, self.yielded = [], self.sequence([])
        self._running.append(function.node)
        self._bind_parameters(function, given)
        if isinstance(function.node, ast.Lambda):
            result = self.evaluate(function.node.body)
        else:
            result = self.run(function.node.body)
        self._running.pop()
        self.state.result = result
        if function.yields and self.state.dead and not self.returns:
            self.state = self.fork(self.endless)  # Its reader stops, though it would go on.
        if self.returns:
            self.meet([*self.returns, self.state])
        result = self.yielded if function.yields else self.state.result
        self.close(inner, scope)
        self.place, self.returns, self.yielded, self.unused, self.awaited = outer
        return result

    def _bind_parameters(self, function: Function, given: Arguments) -> None:
        node, declared = function.node, function.node.args
        positional = [argument.arg for argument in (*declared.posonlyargs, *declared.args)]
        keywords, values = dict(given.keywords), dict(zip(positional, given.positional))
        for name in (*positional, *(argument.arg for argument in declared.kwonlyargs)):
            if name not in values:
                # It is not known which of those that were spread goes where.
                spread = {thing: terms._replace(excused=0) for thing, terms in (given.spread or {}).items()}
                default = on_terms(function.defaults.get(name, {}), EVERY if spread else 0)
                values[name] = keywords.pop(name, {}) or any_of([spread, default]) or self.opaque()
        if declared.vararg:
            values[declared.vararg.arg] = self.sequence(given.positional[len(positional) :])
            if given.spread:
                self.append(node, values[declared.vararg.arg], given.spread, counted=False)
        if declared.kwarg:
            fields: dict[Any, Value] = {sole(constant(name)): value for name, value in keywords.items()}
            values[declared.kwarg.arg] = one(
                self.new(DICT, fields={**fields, **({...: given.spread} if given.spread else {})})
            )
        cell: Cell = self.scope.cell
        cell.initial = cell.initial._replace(fields=values)


_TRITON = ast.Pass()  # stands for the caller of execute, which has no frame
