"""The model's own files, each read and parsed once, within bounds."""

from __future__ import annotations

import ast
import os
from importlib.util import decode_source
from typing import Iterable, Iterator

from tensorhop.common import syntax
from tensorhop.common.model_files import MAX_CODE_LENGTH, ModelFiles
from tensorhop.common.urls import without_url_secrets

MAX_PARSED_BYTES = 256 * 1024

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        self.name = name  # within the repository
        self.text = text
        self.lines = text.split("\n")
        self.tree = syntax.parse(text, name)
        self.parents = {child: node for node in ast.walk(self.tree) for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def function_of(self, node: ast.AST) -> ast.AST | None:
        return next((above for above in self.ancestors(node) if isinstance(above, FUNCTIONS)), None)

    def statement_of(self, node: ast.AST) -> ast.AST | None:
        return next((above for above in (node, *self.ancestors(node)) if isinstance(above, ast.stmt)), None)

    def code(self, number: int) -> str:
        return without_url_secrets(self.lines[number - 1].strip())[:MAX_CODE_LENGTH]


class Sources:
    """`folders` are where `import` looks, within the repository."""

    def __init__(self, files: ModelFiles, folders: Iterable[str]) -> None:
        self._held = files
        self.folders = list(folders)
        self._files: dict[str, SourceFile | None] = {}
        self._parsed_bytes = 0

    def file(self, name: str) -> SourceFile | None:
        """None for one that is missing, too large or not Python."""
        if name not in self._files:
            self._files[name], content = None, self._held.hold(name)
            if content is not None and self._parsed_bytes + len(content) <= MAX_PARSED_BYTES:
                self._parsed_bytes += len(content)
                try:
                    self._files[name] = SourceFile(name, decode_source(content))
                except (SyntaxError, ValueError, RecursionError, MemoryError):
                    pass
        return self._files[name]

    def file_of(self, node: ast.AST) -> SourceFile:
        return next(file for file in self._files.values() if file and node in file.parents)

    def find(self, module: str, folder: str | None = None) -> str | None:
        """The file of a module or package of the user's, which for a folder without __init__.py does not exist."""
        for base in self.folders if folder is None else [folder]:
            path = os.path.join(base, *filter(None, module.split(".")))
            full = os.path.join(self._held.repository, path)
            if module and os.path.isfile(full + ".py"):
                return path + ".py"
            if os.path.isdir(full) and any(name.endswith(".py") for name in os.listdir(full)):
                return os.path.join(path, "__init__.py")
        return None
