"""The user's own files: which they are, and what they held when the model was loaded."""

from __future__ import annotations

import os
from importlib.util import decode_source

from tensorhop.common.urls import without_url_secrets

# A syntax tree takes up to some hundred times the room of its text.
MAX_FILE_BYTES = 128 * 1024
MAX_CODE_LENGTH = 200
MAX_FRAMES = 16  # of the user's, in one chain of calls
_MAX_HELD_BYTES = 2 * 2**20


def name_within(repository: str, path: str) -> str:
    """Empty for a file that is not the user's, as those of an environment unpacked in a model's folder are not."""
    name = path[len(repository) :] if path.startswith(repository) else ""
    return "" if "/lib/python" in name or "-packages/" in name else name


def line_name(file: str, number: int) -> str | None:
    return f"{file}:{number}" if file else None


class ModelFiles:
    """Files are named `model/version/file.py`, within the repository."""

    def __init__(self, repository: str, held: dict[str, bytes | None] | None = None) -> None:
        self.repository = repository
        self.held = dict(held or {})
        self._held_bytes = sum(len(content or b"") for content in self.held.values())

    def hold(self, name: str) -> bytes | None:
        """Reads a file only once, since it may be edited while the stub goes on running the old one.

        None for one that is missing or too large.
        """
        if name not in self.held:
            try:
                with open(os.path.join(self.repository, name), "rb") as file:
                    content = file.read(MAX_FILE_BYTES + 1)
            except OSError:
                content = None
            if content is not None and len(content) > min(MAX_FILE_BYTES, _MAX_HELD_BYTES - self._held_bytes):
                content = None
            self.held[name] = content
            self._held_bytes += len(content or b"")
        return self.held[name]

    def code(self, line: str) -> str:
        """Of a line with that name, as it may be shown. Empty if there is no such line."""
        name, _, number = line.rpartition(":")
        return without_url_secrets(self._text(name, int(number)).strip())[:MAX_CODE_LENGTH]

    def _text(self, name: str, number: int) -> str:
        import linecache  # A stub, which only holds files, need not wait for it.

        path, content = os.path.join(self.repository, name), self.hold(name)
        if content is None:
            linecache.checkcache(path)
            return linecache.getline(path, number)
        return "".join(decode_source(content).split("\n")[number - 1 : number])
