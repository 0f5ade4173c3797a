"""Calls into code that is not the user's, above all that of array libraries."""

from __future__ import annotations

import ast

from tensorhop.source import names
from tensorhop.source.containers import Containers
from tensorhop.source.marks import EVERY, Marks, combined, doubted
from tensorhop.source.values import (
    DICT,
    LIST,
    NUMBER,
    OBJECT,
    OPAQUE,
    Arguments,
    Function,
    Partial,
    Value,
    any_of,
    cells,
    on_terms,
    one,
)

_NUMBERS = ("builtins.int", "builtins.float", "builtins.bool", "builtins.len", ".item", ".tolist", ".size", ".numel")


def call_library(machine: Containers, node: ast.AST, name: str, arguments: Arguments, discarded: bool) -> Value:
    """`name` is a function's in full, or `.method`, whose receiver is then the first argument."""
    package, last = name.partition(".")[0], name.rpartition(".")[2]
    keywords = dict(arguments.keywords)
    out = keywords.pop("out", None) or keywords.pop("dst", None)
    given = arguments._replace(keywords={k: v for k, v in keywords.items() if k not in names.LAYOUT_KEYWORDS}).all()
    kind = NUMBER if name in _NUMBERS else OPAQUE
    counts = last in ("range", "arange") and len(given) == 1
    like = last.endswith("_like") and last != "full_like"
    if (
        last in names.LAYOUT_CALLS
        or name == "builtins.type"
        or counts
        or like
        or (not package and last in names.BLS_CALLS)
    ):
        machine.measure(node, name, given)
        made = machine.new(NUMBER if last == "range" else kind, machine.operate(node, name, []))
        made.blank = last in names.MAKES_BLANK
        return one(made)
    if given and _writes(package, last, discarded):
        return _write_into_first(machine, node, name, given)

    shares = package != "builtins" and not (package and last in ("float", "int", "bool", "type"))
    data, choosers = given, []
    if (shares and last in names.FIRST_ARGUMENT_ONLY and name not in names.WRAPS) or last in names.SHAPES_FIRST:
        data = given[:1]
        machine.use(node, "argument", given[1:])
    elif last in names.FIRST_ARGUMENT_UNUSED:
        data = given[1:]
        machine.use(node, "argument", given[:1])
    elif last in names.PICKS_FROM_FIRST:
        data, choosers = given[:1], given[1:]
    before = machine.marks(*data)
    read = [on_terms(machine.files, doubted=EVERY)] if last in names.READS_FILES else []
    marks = machine.operate(node, name, [*data, *read, *_called_back(machine, node, given)], choosers)
    if out is not None:
        machine.use(node, "out", [out], marks)
        machine.write(node, out, marks, replaces=True)
        return out
    _side_effects(machine, node, package, last, given, marks, discarded)

    if (
        package in names.KEEP_APART
        or name in ("builtins.max", "builtins.min")
        or any(cells(value, DICT, OBJECT) for value in data)
    ):
        marks = doubted(marks, _only_in_part(machine, data) & sum(before))
    result = machine.new(kind, marks)
    result.wraps = name in names.WRAPS
    if machine.copies(node):
        for origin in before:
            machine.watch.aliases.setdefault(origin, set()).add(result)
    elif shares and data and last in names.FIRST_ARGUMENT_ONLY and not package and cells(data[0], OBJECT):
        return data[0]  # as a module's to() and eval() do
    elif shares and data and last in names.SHARES_MEMORY and not cells(data[0], LIST):
        result = machine.view(node, data[-1])
        result.wraps |= name in names.WRAPS
    elif shares and data and last in names.MAY_SHARE_MEMORY:
        result = machine.view(node, on_terms(data[0], doubted=EVERY), marks)
    elif package and package not in names.ARRAY_LIBRARIES:
        # An object that is made of others may go on using them, as ImageDraw.Draw(image) does.
        held = any_of({cell: value[cell] for cell in cells(value, OPAQUE) if not cell.lasting} for value in data)
        result = machine.view(node, on_terms(held, doubted=EVERY), marks)
    if before:
        result.in_some_parts |= _side_by_side(machine, package, last, data)
    return one(result)


def _side_by_side(machine: Containers, package: str, last: str, data: list[Value]) -> int:
    """The origins that a part of the result may lack: the function may have laid its arguments side by side."""
    if last in names.LAYS_SIDE_BY_SIDE or (package and package not in names.ARRAY_LIBRARIES):
        return _only_in_part(machine, data)
    if package or not data:
        return 0
    # A method of a library's object, such as a tokenizer. One of the data itself is an array's.
    return _only_in_part(machine, data[1:]) & ~sum(machine.marks(data[0]))


def _only_in_part(machine: Containers, values: list[Value], depth: int = 3) -> int:
    """The origins that some of these lack. A function that only rearranges them may give back just that part."""
    lacking = 0
    for value in values:
        holders = cells(value, LIST, DICT, OBJECT) if depth else []
        lacking |= (
            _only_in_part(machine, [item for cell in holders for item in machine.items(cell)], depth - 1)
            if holders
            else 0
        )
        if cells(value, OPAQUE):
            lacking |= ~sum(machine.marks(value))
    return lacking


def _writes(package: str, last: str, discarded: bool) -> bool:
    if last.endswith("_") and not last.endswith("__"):
        return last not in names.SHARES_MEMORY
    return last in names.FUNCTIONS_THAT_WRITE if package else discarded and last in names.METHODS_THAT_WRITE


def _write_into_first(machine: Containers, node: ast.AST, name: str, given: list[Value]) -> Value:
    target, *rest = given
    machine.use(node, name, [target])
    masked = name.endswith("copyto") and len(rest) > 1
    replaces = name.rpartition(".")[2] in names.OVERWRITES and not masked
    machine.write(node, target, machine.operate(node, name, rest), replaces=replaces)
    return target


def _called_back(machine: Containers, node: ast.AST, given: list[Value]) -> list[Value]:
    """A function of the user's that a library is given is taken to be called on its other arguments."""
    functions = [value for value in given if any(isinstance(thing, (Function, Partial)) for thing in value)]
    if not functions:
        return []
    rest = machine.opaque(machine.marks(*(value for value in given if value not in functions)))
    return [machine.call(node, function, Arguments([], {}, rest), detached=True) for function in functions]


def _side_effects(
    machine: Containers, node: ast.AST, package: str, last: str, given: list[Value], marks: Marks, discarded: bool
) -> None:
    stores = not package and last in names.METHODS_THAT_WRITE and last != "add"  # An array's add() makes a new one.
    if (
        not marks
        or last in names.KEEPS_NOTHING
        or (last in names.ONLY_MOVES and not stores)
        or last.startswith(("post_process", "assert"))
    ):
        return
    if last in names.WRITES_FILES:
        machine.write(node, machine.files, doubted(marks))
        if last not in ("write", "dump", "save"):
            return
    if discarded and last != "__call__":
        # It is called for its effect, which may be on any of its arguments.
        changed = given
    else:
        # An object that outlives the request, such as a tracker, may remember what it is shown.
        lasting = not package and last != "__call__" and any(cell.lasting for cell in cells(given[0]))
        changed = given[:1] if lasting or stores else []
    for value in changed:
        others = combined([machine.marks(other) for other in given if other is not value])
        targets = {cell: value[cell] for cell in cells(value, OPAQUE, OBJECT, DICT, LIST)}
        if others:
            machine.write(node, targets, doubted(others))
            for cell in cells(targets, LIST):
                machine.append(node, one(cell), machine.opaque(doubted(others)), counted=False)
