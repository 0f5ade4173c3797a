"""Lines of the user's own code, named `model/version/file.py:N`."""

from __future__ import annotations

import os
import sys
from types import CodeType, FrameType
from typing import Tuple

from tensorhop.urls import without_url_secrets

_MAX_FILES = 4096
_MAX_CODE_LENGTH = 200
_MAX_FRAMES = 16

# The user's frames, innermost first: each one's file, line, code and instruction.
Frames = Tuple[Tuple[str, int, CodeType, int], ...]


def line_name(file: str, number: int) -> str | None:
    return f"{file}:{number}" if file else None


class Lines:
    def __init__(self, model_folder: str, version: str) -> None:
        # Spelled as in the model's own frames, which for a relative repository differs between Pythons.
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(version + ".")]
        file = getattr(modules[0], "__file__", None) if modules else None
        model_folder = os.path.dirname(os.path.dirname(file)) if file else os.path.abspath(model_folder)
        self.model = os.path.basename(model_folder)
        self.repository = os.path.join(os.path.dirname(model_folder), "")
        self.relative_paths: dict[str, str] = {}  # empty for a file that is not the user's

    def current(self) -> str | None:
        return line_name(*self.innermost(sys._getframe(1)))

    def innermost(self, frame: FrameType | None) -> tuple[str, int]:
        """The nearest file and line in the model repository, from `frame` up. frames.c applies the same rule."""
        while frame is not None:
            relative = self.relative(frame.f_code.co_filename)
            if relative:
                return relative, frame.f_lineno
            frame = frame.f_back
        return "", 0

    def frames(self) -> Frames:
        found = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            code = frame.f_code
            relative = self.relative(code.co_filename)
            if relative:
                found.append((relative, frame.f_lineno, code, frame.f_lasti))
            frame = frame.f_back
        return tuple(found[:_MAX_FRAMES])

    def code(self, line: str) -> str:
        import linecache

        file, _, number = line.rpartition(":")
        return without_url_secrets(linecache.getline(self.repository + file, int(number)).strip())[:_MAX_CODE_LENGTH]

    def relative(self, path: str) -> str:
        """Empty for a file that is not the user's."""
        if path in self.relative_paths:
            return self.relative_paths[path]
        relative = path[len(self.repository) :] if path.startswith(self.repository) else ""
        if "/lib/python" in relative or "-packages/" in relative:
            relative = ""
        if len(self.relative_paths) < _MAX_FILES:
            self.relative_paths[path] = relative
        return relative
