"""The way from an origin to an upload, as the lines and names that a reader would follow."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple, Sequence

from tensorhop.source import names
from tensorhop.source.positions import Frame, Site
from tensorhop.source.sources import Sources

_MAX_CALLS = 6


class Way(NamedTuple):
    path: tuple[tuple[str, str | None], ...]  # each line, and its text if the file could be parsed
    start: str | None  # the two ends, as the innermost function that holds both has them
    end: str | None
    variable: str | None
    calls: tuple[str, ...]  # the work on the host


def describe(
    sources: Sources,
    origin: Sequence[Frame],
    sink: Sequence[Frame],
    sites: Sequence[Site | None],
    steps: Sequence[ast.AST],
) -> Way:
    """The stacks have their innermost frame first, and `sites` are theirs."""
    site, last_step = sites[0], sites[1] and sites[1].nodes[-1]
    shared = 0
    while shared < min(len(origin), len(sink)) - 1 and origin[-1 - shared] == sink[-1 - shared]:
        shared += 1
    leaving, returning = origin[: len(origin) - shared], sink[: len(sink) - shared]
    # Work inside a helper that uploads comes after the call of that helper.
    last = [frame[:2] for frame in reversed(returning)]
    passed = [(_depth(sources, step, last), 0, (sources.file_of(step).name, _line_of(step))) for step in steps]
    ordered = [*(step for step in passed if step[2] not in last), *((n, 1, line) for n, line in enumerate(last))]
    lines = [*(frame[:2] for frame in leaving), *(step[2] for step in sorted(ordered, key=lambda step: step[:2]))]
    path = []
    for name, number in dict.fromkeys(lines):
        file = sources.file(name)
        path.append((f"{name}:{number}", file.code(number) if file and number <= len(file.lines) else None))
    start, end = (f"{frames[-1].file}:{frames[-1].line}" if frames else None for frames in (leaving, returning))
    ends = [node for node in reversed(site.nodes) if any(_line_of(node) == f.line for f in leaving)] if site else []
    variable = next(filter(None, (_variable(sources, node) for node in reversed(ends))), None)
    calls = [_callee(step) for step in steps if isinstance(step, ast.Call) and step is not last_step]
    work = [call for call in dict.fromkeys(calls) if call and call.rpartition(".")[2] not in names.ONLY_MOVES]
    return Way(tuple(path), start, end, variable, tuple(work[:_MAX_CALLS]))


def _depth(sources: Sources, step: ast.AST, calls: list[tuple[str, int]]) -> int:
    file = sources.file_of(step)
    function: Any = file.function_of(step)
    lines = range(function.lineno, function.end_lineno + 1) if function else ()
    return next((depth for depth, (name, line) in enumerate(calls) if name == file.name and line in lines), 0)


def _line_of(node: Any) -> int:
    """As Python gives it: a method call's line is that of the method's name."""
    method = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
    return int(node.func.end_lineno if method else node.lineno)


def _variable(sources: Sources, node: Any) -> str | None:
    """What the downloaded value is assigned to, or else what was downloaded."""
    below = node
    for above in sources.file_of(node).ancestors(node):
        targets = getattr(above, "targets", None) or [getattr(above, "target", None)]
        if isinstance(above, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and (name := _dotted(targets[0])):
            return name
        chained = isinstance(above, (ast.Attribute, ast.Subscript, ast.Await)) and above.value is below
        moves = isinstance(above, ast.Call) and above.func is below and getattr(below, "attr", "") not in ("to", "cuda")
        if isinstance(above, ast.comprehension) and above.iter is below:
            return _dotted(above.target)
        if not (chained or moves or (isinstance(above, (ast.ListComp, ast.DictComp)) and isinstance(below, ast.expr))):
            break
        below = above
    while isinstance(node, ast.Call) and getattr(node.func, "attr", "") in names.ONLY_MOVES and not _is_given(node):
        node = node.func.value  # type: ignore[attr-defined]
    return _dotted(node.args[0] if isinstance(node, ast.Call) and len(node.args) == 1 else node)


def _is_given(call: ast.Call) -> bool:
    """Whether the array is an argument, as in `cp.asnumpy(x)`, and not the receiver."""
    return bool(call.args) and getattr(call.func, "attr", "") != "to"


def _dotted(node: Any) -> str | None:
    if isinstance(node, ast.Attribute):
        owner = _dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        owner = _dotted(node.value)
        return owner and f"{owner}[{node.slice.value!r:.40}]"
    return node.id if isinstance(node, ast.Name) else None


def _callee(call: ast.Call) -> str | None:
    return _dotted(call.func) or (f".{call.func.attr}" if isinstance(call.func, ast.Attribute) else None)
