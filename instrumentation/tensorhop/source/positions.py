"""From the frames of a running model to the nodes of its syntax trees."""

from __future__ import annotations

import ast
import dis
import sys
from types import CodeType
from typing import Any, Iterator, NamedTuple, Sequence

from tensorhop.common import syntax
from tensorhop.common.model_files import MAX_FRAMES
from tensorhop.source.sources import FUNCTIONS, SourceFile, Sources

_HAS_COLUMNS = sys.version_info >= (3, 11)
# Those that run in a frame of their own.
_COMPREHENSIONS = (ast.GeneratorExp,) + ((ast.ListComp, ast.SetComp, ast.DictComp) * (sys.version_info < (3, 12)))


class Frame(NamedTuple):
    """Where one frame stands. Python has columns from 3.11; before that, the last two tell its instruction."""

    file: str
    line: int
    end_line: int = 0
    column: int = 0
    end_column: int = 0
    first_line: int = 0
    offset: int = 0


class Site(NamedTuple):
    """An expression, and before it the calls that led there. Unless `whole`, the outermost are not known."""

    nodes: tuple[ast.AST, ...]
    whole: bool


class Positions:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._by_end: dict[SourceFile, dict[tuple[Any, Any], list[Any]]] = {}
        self._twins: dict[SourceFile, list[tuple[CodeType, CodeType]]] = {}

    def site(self, stack: Sequence[Frame]) -> Site | None:
        """`stack` has the innermost frame first."""
        nodes: list[ast.AST] = []
        in_comprehension = False
        for frame in stack:
            file = self._sources.file(frame.file)
            node = (self._by_columns if _HAS_COLUMNS else self._by_offset)(file, frame) if file else None
            if file is None or node is None:
                break
            if not in_comprehension:
                nodes.append(node.value if isinstance(node, ast.Await) else node)
            elif file.function_of(node) is not file.function_of(nodes[-1]):
                break  # A generator expression that is read elsewhere.
            in_comprehension = _in_comprehension(file, node)
        else:
            return Site(tuple(reversed(nodes)), len(stack) < MAX_FRAMES and not in_comprehension) if nodes else None
        return Site(tuple(reversed(nodes)), False) if nodes else None

    def _by_columns(self, file: SourceFile, frame: Frame) -> ast.AST | None:
        if file not in self._by_end:
            self._by_end[file] = {}
            for node in file.parents:
                if isinstance(node, (ast.expr, ast.stmt)):
                    self._by_end[file].setdefault((node.end_lineno, node.end_col_offset), []).append(node)
        ending = self._by_end[file].get((frame.end_line, frame.end_column), [])
        exact = [node for node in ending if (node.lineno, node.col_offset) == (frame.line, frame.column)]
        # In a chain of methods over several lines, a call is said to start at its method's name.
        chained = [node for node in ending if isinstance(node, ast.Call) and node.func.end_lineno == frame.line]
        return next(reversed(exact or chained), None)

    def _by_offset(self, file: SourceFile, frame: Frame) -> ast.AST | None:
        """Compiles the file again with a line number for each node, and finds the same instruction there."""
        if file not in self._twins:
            plain = compile(file.tree, file.name, "exec", dont_inherit=True)
            self._twins[file] = list(_side_by_side(plain, _numbered(file)))
        numbers = set()
        for plain, numbered in self._twins[file]:
            if plain.co_firstlineno != frame.first_line or _line_at(plain, frame.offset) != frame.line:
                continue
            ours, theirs = (_offsets(code, plain.co_code[frame.offset :][:1]) for code in (plain, numbered))
            if len(ours) == len(theirs) and frame.offset in ours:
                numbers.add(_line_at(numbered, theirs[ours.index(frame.offset)]))
        found = [node for number, node in enumerate(ast.walk(file.tree), 1) if number in numbers]
        found = found if len(found) == 1 else [node for node in found if isinstance(node, ast.Call)]
        return found[0] if len(found) == 1 else None


def _in_comprehension(file: SourceFile, node: ast.AST) -> bool:
    passed = {node}
    for above in file.ancestors(node):
        if isinstance(above, FUNCTIONS):
            break
        if isinstance(above, _COMPREHENSIONS) and above.generators[0].iter not in passed:
            return True
        passed.add(above)
    return False


def _numbered(file: SourceFile) -> CodeType:
    tree = syntax.parse(file.text)
    nodes: list[Any] = list(ast.walk(tree))
    for number, node in enumerate(nodes, 1):
        node.lineno = node.end_lineno = number
    for node in nodes:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node.func.lineno = node.func.end_lineno = node.lineno  # Python 3.10 gives a call its method's line.
    return compile(tree, file.name, "exec", dont_inherit=True)


def _side_by_side(plain: CodeType, numbered: CodeType) -> Iterator[tuple[CodeType, CodeType]]:
    yield plain, numbered
    ours, theirs = ([item for item in code.co_consts if isinstance(item, CodeType)] for code in (plain, numbered))
    for pair in zip(ours, theirs) if len(ours) == len(theirs) else ():
        yield from _side_by_side(*pair)


def _offsets(code: CodeType, opcode: bytes) -> list[int]:
    return [offset for offset in range(0, len(code.co_code), 2) if code.co_code[offset : offset + 1] == opcode]


def _line_at(code: CodeType, offset: int) -> int | None:
    return next((line for start, line in reversed(list(dis.findlinestarts(code))) if start <= offset), None)
