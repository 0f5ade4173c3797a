"""The templates of the errors that a Python file can make. Its other strings may be data or secrets."""

from __future__ import annotations

import ast
import json
import re
from typing import Iterator

from tensorhop.common.wire import MAX_NAME_LENGTH
from tensorhop.masking.templates import HOLE, with_holes

_ERROR_CLASS = re.compile(r"(Error|Exception)$")
_MAX_ALTERNATIVES = 16


def templates_in(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    assigned: dict[str, list[ast.expr]] = {}
    for node in nodes:
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value is not None:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                assigned.setdefault(_name(target), []).append(node.value)
    assigned.pop("", None)
    spelled = (text for message in _messages(nodes) for text in _spellings(message, assigned))
    return {text for text in spelled if any(map(str.isalpha, text))}


def names_in(tree: ast.AST) -> set[str]:
    """Its strings, functions, attributes and modules. One is kept only where a message has a hole for a name."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.add(node.value)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.alias)):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom) and node.module:
            names.add(node.module)
        elif isinstance(node, ast.Attribute):
            names.add(node.attr)
    return {name for name in names if len(name) <= MAX_NAME_LENGTH}


def types_in(tree: ast.AST) -> set[str]:
    """The classes that it defines, and the exceptions that it names."""
    nodes = list(ast.walk(tree))
    defined = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    return defined | set(filter(_ERROR_CLASS.search, map(_name, nodes)))


def _messages(nodes: list[ast.AST]) -> Iterator[ast.expr]:
    helpers = {node.name for node in nodes if isinstance(node, ast.FunctionDef) and _makes_error_of_argument(node)}
    for node in nodes:
        yield from _error_arguments(node)
        if isinstance(node, ast.Call) and _name(node.func) in helpers - {"__init__"}:
            # A helper also takes the values that it checks, but a message has several words.
            yield from (given for given in _arguments(node) if " " in "".join(_spellings(given, {})))
        elif isinstance(node, ast.ClassDef) and any(_ERROR_CLASS.search(_name(base)) for base in node.bases):
            for inner in ast.walk(node):
                if isinstance(inner, ast.Call) and _name(inner.func) == "__init__":
                    yield from inner.args
                elif isinstance(inner, ast.Return) and inner.value is not None:
                    yield inner.value


def _error_arguments(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Assert):
        return [node.msg] if node.msg else []
    if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
        return _arguments(node.exc)
    return _arguments(node) if isinstance(node, ast.Call) and _ERROR_CLASS.search(_name(node.func)) else []


def _makes_error_of_argument(function: ast.FunctionDef) -> bool:
    parameters = {parameter.arg for parameter in function.args.args + function.args.kwonlyargs}
    return any(_name(given) in parameters for node in ast.walk(function) for given in _error_arguments(node))


def _arguments(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _name(node: ast.AST) -> str:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""


def _spellings(node: ast.expr, assigned: dict[str, list[ast.expr]]) -> list[str]:
    """Every template that the expression may stand for. Only a whole message or format is looked up by its name."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return [node.value]
    if isinstance(node, ast.JoinedStr):
        return ["".join(_spellings(part, {})[0] for part in node.values)]
    if isinstance(node, ast.IfExp):
        return _spellings(node.body, assigned) + _spellings(node.orelse, assigned)
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        lefts, rights = _spellings(node.left, {}), _spellings(node.right, {})
        return [left + right for left in lefts for right in rights][:_MAX_ALTERNATIVES]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod):
        return [with_holes(text) for text in _spellings(node.left, assigned)]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
        return [with_holes(text) for text in _spellings(node.func.value, assigned)]
    if isinstance(node, (ast.Call, ast.Dict, ast.List, ast.Tuple)):
        return [HOLE, *_spellings_within(node)]
    named = [text for value in assigned.get(_name(node), ()) for text in _spellings(value, {})]
    # One word in a variable is more likely a key or a URL than a message.
    return [text for text in named if " " in text] or [HOLE]


def _spellings_within(node: ast.Call | ast.Dict | ast.List | ast.Tuple) -> Iterator[str]:
    """How a call or a container lays out the sentences written in it is not known, unless it is as JSON."""
    if isinstance(node, ast.Dict):
        yield _as_json(node)
    parts = _arguments(node) if isinstance(node, ast.Call) else node.values if isinstance(node, ast.Dict) else node.elts
    for part in parts:
        yield from (HOLE + text.strip(HOLE) + HOLE for text in _spellings(part, {}) if " " in text.strip(HOLE + " "))


def _as_json(node: ast.expr | None) -> str:
    if isinstance(node, ast.Dict):
        pairs = (f"{_as_json(key)}: {_as_json(value)}" if key else HOLE for key, value in zip(node.keys, node.values))
        return "{" + ", ".join(pairs) + "}"
    if isinstance(node, ast.Constant) and isinstance(node.value, (int, type(None))):
        return json.dumps(node.value)
    text = _spellings(node, {})[0] if isinstance(node, (ast.Constant, ast.JoinedStr)) else HOLE
    return HOLE if text == HOLE else HOLE.join(json.dumps(text).split(json.dumps(HOLE)[1:-1]))
