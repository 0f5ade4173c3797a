"""Where the user's own code stands, as lines named `model/version/file.py:N`."""

from __future__ import annotations

import itertools
import os
import sys
import zlib
from types import CodeType, CoroutineType, FrameType, ModuleType
from typing import Any, Dict

from tensorhop.common.facts import FrameFacts
from tensorhop.common.model_files import MAX_FRAMES, line_name, name_within

_MAX_REMEMBERED = 4096


class _Names(Dict[str, str]):
    def __init__(self, repository: str) -> None:
        self._repository = repository

    def __missing__(self, path: str) -> str:
        name = name_within(self._repository, path)
        return self.setdefault(path, name) if len(self) < _MAX_REMEMBERED else name


class Lines:
    def __init__(self, model_folder: str, version: str) -> None:
        # Spelled as in the model's own frames, which for a relative repository differs between Pythons.
        modules = [module for name, module in list(sys.modules.items()) if name.startswith(version + ".")]
        file = getattr(modules[0], "__file__", None) if modules else None
        model_folder = os.path.dirname(os.path.dirname(file)) if file else os.path.abspath(model_folder)
        self.model = os.path.basename(model_folder)
        self.repository = os.path.join(os.path.dirname(model_folder), "")
        self.name_of = _Names(self.repository).__getitem__  # empty for a file that is not the user's
        self._positions: dict[tuple[int, int], tuple[FrameFacts, CodeType]] = {}

    def current(self) -> str | None:
        return self.at(sys._getframe(1))

    def at(self, frame: FrameType | None) -> str | None:
        while frame is not None:
            name = self.name_of(frame.f_code.co_filename)
            if name:
                return line_name(name, frame.f_lineno)
            frame = frame.f_back
        return None

    def line_and_site(self) -> tuple[str | None, str]:
        """A site is alike wherever the same lines of the user's led here, so a helper does not hide its callers."""
        file, numbers, name_of = "", [], self.name_of
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if name := name_of(frame.f_code.co_filename):
                file = file or name
                numbers.append(frame.f_lineno)
                if len(numbers) == MAX_FRAMES:
                    break
            frame = frame.f_back
        return line_name(file, numbers[0]) if file else None, f"{zlib.crc32(repr(numbers).encode()):x}"

    def awaited_by(self, coroutine: Any) -> str | None:
        """The innermost line at which it is suspended."""
        line = None
        while type(coroutine) is CoroutineType and (frame := coroutine.cr_frame) is not None:
            line = line_name(self.name_of(frame.f_code.co_filename), frame.f_lineno) or line
            coroutine = coroutine.cr_await
        return line

    def frames(self) -> tuple[FrameFacts, ...]:
        """The user's, innermost first."""
        found: list[FrameFacts] = []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and len(found) < MAX_FRAMES:
            name = self.name_of(frame.f_code.co_filename)
            if name:
                found.append(self._position(name, frame))
            frame = frame.f_back
        return tuple(found)

    def loaded_files(self) -> list[str]:
        # A lazy module would load itself if it were asked in the usual way.
        modules = [module for module in list(sys.modules.values()) if issubclass(type(module), ModuleType)]
        paths = [object.__getattribute__(module, "__dict__").get("__file__") for module in modules]
        return [name for path in paths if isinstance(path, str) and (name := name_within(self.repository, path))]

    def import_folders(self) -> list[str]:
        paths = [os.path.join(os.path.normpath(path), ".") for path in sys.path if isinstance(path, str)]
        return [os.path.normpath(name) for path in paths if (name := name_within(self.repository, path))]

    def _position(self, name: str, frame: FrameType) -> FrameFacts:
        key = id(frame.f_code), frame.f_lasti
        known = self._positions.get(key)
        if known is None:
            if len(self._positions) >= _MAX_REMEMBERED:
                self._positions.clear()
            # The code is held, so that no other can get its id.
            known = self._positions[key] = position(name, frame.f_code, frame.f_lasti, frame.f_lineno), frame.f_code
        return known[0]


def position(file: str, code: CodeType, offset: int, line: int) -> FrameFacts:
    if sys.version_info < (3, 11):
        return file, line, 0, 0, 0, code.co_firstlineno, offset
    _, *known = next(itertools.islice(code.co_positions(), offset // 2, None))
    end_line, column, end_column = (-1 if number is None else number for number in known)
    return file, line, end_line, column, end_column, 0, 0
