"""The templates of the errors that a Python file can make. Its other strings may be data or secrets."""

from __future__ import annotations

import ast
import re
from typing import Iterator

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
    named = [text for value in assigned.get(_name(node), ()) for text in _spellings(value, {})]
    # One word in a variable is more likely a key or a URL than a message.
    return [text for text in named if " " in text] or [HOLE]
