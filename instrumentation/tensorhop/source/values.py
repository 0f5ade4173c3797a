"""What the analysis has in place of Python's objects."""

from __future__ import annotations

import ast
import functools
from typing import Any, Dict, Iterable, NamedTuple

from tensorhop.source.marks import EVERY, Marks


class Terms(NamedTuple):
    """On which a value is one thing rather than another. Each field is a set of origins."""

    excused: int = 0  # this alternative may lack them, and the others' marks are still sure
    doubted: int = 0


PLAIN = Terms()
# The things that an expression may be. Never changed once made.
Value = Dict[Any, Terms]


class Constant(NamedTuple):
    value: Any
    kind: type  # or 1 would be True


class Library(NamedTuple):
    """A module that is not the user's, or something in it, by its full name."""

    name: str


class Named(NamedTuple):
    """A user's module, or with a `name` something in it that has not been needed yet."""

    file: str
    name: str = ""


MISSING = Library("")  # on some path, a name, key or position has nothing
UNREAD = Library("?")  # code of the user's that could not be parsed
NONE: Value = {Constant(None, type(None)): PLAIN}

# A cell's kind. What a library returns is OPAQUE: mostly arrays, but any other object too.
OPAQUE, NUMBER, LIST, DICT, OBJECT, SCOPE = "opaque", "number", "list", "dict", "object", "scope"
REST = "..."  # the field of a list that has the items whose position is not known


class Content(NamedTuple):
    own: Marks
    fields: dict[Any, Value]
    length: int | None = None


class Cell:
    """An object that can change. A state holds its content only where that is no longer the initial one."""

    base: Value | None = None  # whose memory it shares
    partial = False  # it is only a part of its base
    key: Any = None  # which part
    in_some_parts = 0  # the origins that a part of it may lack, since a library made it of other data too
    blank = False  # an array that was made with no data in it
    wraps = False  # it is one of Triton's tensors, requests or responses
    caught = False  # it is an exception in a handler
    node: ast.AST | None = None
    cls: Class | None = None
    task: Any = None  # what a Thread is to run

    def __init__(self, kind: str, initial: Content, history: int, lasting: bool, loop: object) -> None:
        self.kind = kind
        self.initial = initial
        self.history = history  # the stretches of code that led to it; the highest bit is its own
        self.lasting = lasting  # made outside any request
        self.loop = loop

    def exists_after(self, history: int) -> bool:
        return bool(history >> (self.history.bit_length() - 1) & 1)


class Scope:
    def __init__(self, cell: Cell, parent: Scope | None, file: str, function: Function | None = None) -> None:
        self.cell = cell
        self.parent = parent
        self.file = file
        self.function = function
        self.outer_names: dict[str, Scope] = {}  # by global and nonlocal
        self.captured = False
        self.is_class = self.is_comprehension = False
        self.first_argument: Value = {}


class Function:
    owner: Class | None = None
    binding = ""  # "staticmethod", "classmethod" or "property"
    setter: Function | None = None

    def __init__(self, node: Any, scope: Scope, defaults: dict[str, Value], yields: bool) -> None:
        self.node = node
        self.scope = scope
        self.defaults = defaults
        self.yields = yields


class Class:
    implicit: frozenset[str] = frozenset()  # its and its bases' special methods that are not followed

    def __init__(self, cell: Cell, bases: list[Class], members: list[str]) -> None:
        self.cell = cell
        self.order: list[Class] = list(dict.fromkeys([self, *(cls for base in bases for cls in base.order)]))
        self.members: list[str] = list(dict.fromkeys([*(name for base in bases for name in base.members), *members]))
        self.instances: list[Cell] = []


class Arguments(NamedTuple):
    positional: list[Value]
    keywords: dict[str, Value]
    spread: Value | None = None  # any of those given by a * or ** that could not be taken apart

    def after(self, *first: Value) -> Arguments:
        return self._replace(positional=[*first, *self.positional])

    def all(self) -> list[Value]:
        return [*self.positional, *self.keywords.values(), *filter(None, [self.spread])]

    def get(self, position: int, keyword: str = "") -> Value | None:
        return self.positional[position] if position < len(self.positional) else self.keywords.get(keyword)


class Partial:
    """A bound method, or what functools.partial makes."""

    def __init__(self, function: Value, arguments: Arguments) -> None:
        self.function = function
        self.arguments = arguments


class Method:
    """One that the user did not write."""

    def __init__(self, receiver: Value, name: str) -> None:
        self.receiver = receiver
        self.name = name


class Super(NamedTuple):
    after: Class
    instance: Any


def one(thing: Any) -> Value:
    return {thing: PLAIN}


def constant(value: Any) -> Value:
    return one(Constant(value, type(value)))


def sole(value: Value | None) -> Any:
    return next(iter(value)) if value and len(value) == 1 else None


def cells(value: Value, *kinds: str) -> list[Cell]:
    return [thing for thing in value if isinstance(thing, Cell) and (not kinds or thing.kind in kinds)]


def on_terms(value: Value, excused: int = 0, doubted: int = 0) -> Value:
    if not (excused or doubted):
        return value
    return {thing: Terms(terms.excused | excused, terms.doubted | doubted) for thing, terms in value.items()}


def as_a_part(value: Value) -> Value:
    return any_of(
        on_terms({thing: terms}, doubted=getattr(thing, "in_some_parts", 0)) for thing, terms in value.items()
    )


def any_of(values: Iterable[Value]) -> Value:
    result: Value = {}
    for value in values:
        for thing, terms in value.items():
            other = result.get(thing, terms)
            excused = terms.excused & other.excused
            # Among a loop's items, which excuse each other, it is enough to be sure once.
            result[thing] = Terms(
                excused, terms.doubted & other.doubted if excused < 0 else terms.doubted | other.doubted
            )
    return result


def excused_in_all(value: Value) -> int:
    return functools.reduce(lambda both, terms: both & terms.excused, value.values(), EVERY)


def present(value: Value) -> Value:
    return {thing: terms for thing, terms in value.items() if thing is not MISSING}
