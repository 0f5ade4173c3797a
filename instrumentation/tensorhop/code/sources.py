"""The model's own files, each read and parsed once, within bounds."""

from __future__ import annotations

import ast
import os
from importlib.util import decode_source
from typing import Iterable, Iterator

# Parsing holds the GIL, and a tree takes up to some hundred times the room of its text.
MAX_FILE_BYTES = 128 * 1024
MAX_PARSED_BYTES = 256 * 1024
_MAX_HELD_BYTES = 2 * 2**20
MAX_CODE_LENGTH = 200

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class SourceFile:
    def __init__(self, name: str, text: str) -> None:
        self.name = name  # within the repository
        self.text = text
        self.lines = text.split("\n")
        self.tree = ast.parse(text, name)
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
        return self.lines[number - 1].strip()[:MAX_CODE_LENGTH]


class Sources:
    """`folders` are where `import` looks, within `repository`."""

    def __init__(self, repository: str, folders: Iterable[str]) -> None:
        self._repository = repository
        self.folders = list(folders)
        self._held: dict[str, bytes | None] = {}
        self._files: dict[str, SourceFile | None] = {}
        self._held_bytes = self._parsed_bytes = 0

    def hold(self, name: str) -> bytes | None:
        """Reads a file now, since the one on disk may be edited while the process goes on running the old one."""
        if name not in self._held:
            try:
                with open(os.path.join(self._repository, name), "rb") as file:
                    content = file.read(MAX_FILE_BYTES + 1)
            except OSError:
                content = None
            if content is not None and len(content) > min(MAX_FILE_BYTES, _MAX_HELD_BYTES - self._held_bytes):
                content = None
            self._held[name] = content
            self._held_bytes += len(content or b"")
        return self._held[name]

    def file(self, name: str) -> SourceFile | None:
        """None for one that is missing, too large or not Python."""
        if name not in self._files:
            self._files[name], content = None, self.hold(name)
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
            full = os.path.join(self._repository, path)
            if module and os.path.isfile(full + ".py"):
                return path + ".py"
            if os.path.isdir(full) and any(name.endswith(".py") for name in os.listdir(full)):
                return os.path.join(path, "__init__.py")
        return None
