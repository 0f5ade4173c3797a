"""Changes to parts of lines, placed by the syntax tree and spelled with the file's own imports."""

from __future__ import annotations

import ast
from collections import Counter
from typing import Any, NamedTuple

from tensorhop.common.model_files import MAX_CODE_LENGTH
from tensorhop.common.urls import without_url_secrets
from tensorhop.source.sources import SourceFile

_NEEDS_NO_BRACKETS = (ast.Name, ast.Call, ast.Attribute, ast.Subscript)


class Refused(Exception):
    """No change can be given that is sure to work."""


class Splice(NamedTuple):
    """`text` replaces `code[start:end]`, where `code` is the line less its indent. Without a line, it is appended."""

    file: str
    line: int | None
    code: str
    start: int
    end: int
    text: str


class Editor:
    def __init__(self, file: SourceFile) -> None:
        self.file = file
        self._splices: list[Splice] = []

    def name(self, package: str, member: str) -> str:
        """How this file can say package.member, with an import added if it has none."""
        imports = [node for node in self.file.parents if isinstance(node, (ast.Import, ast.ImportFrom))]
        bound = Counter((alias.asname or alias.name) for node in imports for alias in node.names)
        bound.update(filter(None, map(_bound_by, self.file.parents)))
        for node in imports:
            for alias in node.names if self.file.parents[node] is self.file.tree else ():
                local = alias.asname or alias.name
                if bound[local] == 1 and isinstance(node, ast.Import) and alias.name == package:
                    return f"{local}.{member}"
                if bound[local] == 1 and (getattr(node, "module", None), alias.name) == (package, member):
                    return local
        if any(_bound_by(node) == package for node in self.file.parents):
            raise Refused
        self._splices.append(Splice(self.file.name, None, "", 0, 0, f"import {package}"))
        return f"{package}.{member}"

    def replace(self, node: Any, text: str) -> None:
        self._splice(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset, text)

    def surround(self, node: Any, before: str, after: str) -> None:
        self._splice(node.lineno, node.col_offset, node.lineno, node.col_offset, before)
        self._splice(node.end_lineno, node.end_col_offset, node.end_lineno, node.end_col_offset, after)

    def drop_method(self, call: Any, instead: str = "") -> None:
        """`x.cpu()` becomes `x`."""
        line, name = call.func.end_lineno, call.func.attr.encode()
        start = call.func.end_col_offset - len(name) - 1
        if start < 0 or self.file.lines[line - 1].encode()[start : start + 1] != b".":
            raise Refused
        self._splice(line, start, call.end_lineno, call.end_col_offset, instead)

    def method_to_function(self, call: Any, function: str, then: str = "") -> None:
        """`x.method()` becomes `function(x)`."""
        self._splice(call.lineno, call.col_offset, call.lineno, call.col_offset, f"{function}(")
        self.drop_method(call, f"){then}")

    def unwrap(self, call: Any) -> None:
        """`function(x)` becomes `x`."""
        if len(call.args) != 1 or call.keywords:
            raise Refused
        inner = call.args[0]
        if isinstance(call.args[0], _NEEDS_NO_BRACKETS) and call.lineno == call.end_lineno:
            self._splice(call.lineno, call.col_offset, inner.lineno, inner.col_offset, "")
            self._splice(inner.end_lineno, inner.end_col_offset, call.end_lineno, call.end_col_offset, "")
        else:
            self.replace(call.func, "")

    def _splice(self, line: int, start: int, end_line: int, end: int, text: str) -> None:
        whole = self.file.lines[line - 1]
        code, indent = whole.strip(), len(whole) - len(whole.lstrip())
        if line != end_line or len(code) > MAX_CODE_LENGTH or "\\" in self.file.lines[line - 2][-1:] + code[-1:]:
            raise Refused
        if without_url_secrets(code) != code:  # An edit quotes its line whole.
            raise Refused
        # The tree counts bytes.
        start, end = (len(whole.encode()[:offset].decode()) - indent for offset in (start, end))
        if text or start != end:
            self._splices.append(Splice(self.file.name, line, code, start, end, text))

    def splices(self) -> list[Splice]:
        """A line that would be left as `x = x` goes altogether."""
        splices = list(dict.fromkeys(self._splices))
        for block in (getattr(node, part, None) for node in self.file.parents for part in ("body", "orelse")):
            idle = [each for each in block if self._is_idle(each, splices)] if isinstance(block, list) else []
            for statement in idle:
                code, text = self.file.code(statement.lineno), "pass" * (len(idle) == len(block or ()))
                splices = [splice for splice in splices if splice.line != statement.lineno]
                splices.append(Splice(self.file.name, statement.lineno, code, 0, len(code), text))
        return splices

    def _is_idle(self, statement: ast.stmt, splices: list[Splice]) -> bool:
        own = [splice for splice in splices if splice.line == statement.lineno]
        if not (own and isinstance(statement, ast.Assign) and statement.lineno == statement.end_lineno):
            return False
        code = own[0].code
        for splice in sorted(own, key=lambda splice: (splice.start, splice.end), reverse=True):
            code = code[: splice.start] + splice.text + code[splice.end :]
        left, _, right = code.partition("#")[0].partition("=")
        return left.strip() == right.strip()


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return node.id
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return node.name
    return node.arg if isinstance(node, ast.arg) else None
