"""Reads the fixed text of a server and its models' stubs, when they first fail, and masks their errors with it."""

from __future__ import annotations

import ast
import contextlib
import functools
import glob
import itertools
import os
import re
import struct
import time
from typing import Iterable

from tensorhop.common.facts import Raiser
from tensorhop.common.processes import all_pids, command_line, mapped_code, parent_of
from tensorhop.common.setting_values import keeps_error_text
from tensorhop.common.urls import without_url_secrets
from tensorhop.common.wire import MAX_ERROR_LENGTH
from tensorhop.masking import compiled_code, python_source
from tensorhop.masking.mask import FixedText, files_named_in, mask
from tensorhop.masking.templates import Index, index_of

_MAX_READ_LENGTH = 4 * MAX_ERROR_LENGTH
_MAX_SOURCE_BYTES = 512 * 2**10
_MAX_FILES_OF_A_MODEL = 50
_MAX_TEMPLATES = 100_000  # of all libraries together
_REMEMBERED = 256
_MAX_FILES_AND_TYPES = 1024
# How long to trust what is known of a process, which may load more code or be replaced.
_TRUST_S = 5.0
# Kernels and drivers are large, and their callers word their errors.
_WORDLESS = re.compile(r"lib(cu(?!dart)|nv(?!infer\.)|nccl|mkl|.*blas|gfortran|dcgm|crypto|icu|LLVM)")


class Masker:
    """For one thread."""

    def __init__(self, server_pid: int) -> None:
        self._server_pid = server_pid
        self._keeps_all = keeps_error_text(os.environ)
        self._stubs: dict[str, dict[str, int]] = {}
        self._libraries: dict[str, Index] = {}
        self._files: set[str] = set()
        self._types: set[str] = set()
        self._room = _MAX_TEMPLATES
        self._code: dict[str, tuple[list[str], list[str]]] = {}
        self._masked: dict[object, str] = {}
        self._expires = 0.0

    def learn(self, raisers: Iterable[Raiser]) -> None:
        """Of exceptions that a stub has seen. One model's error becomes its callers', so they are kept for all."""
        for file, type_name in raisers:
            if len(self._files) + len(self._types) < _MAX_FILES_AND_TYPES:
                self._files.add(file)
                self._types.add(type_name)

    def mask(self, message: str, models: Iterable[str]) -> str:
        """`models` may have written part of the message."""
        if self._keeps_all:
            return message[:MAX_ERROR_LENGTH]
        if time.monotonic() >= self._expires:
            self._stubs, self._code, self._masked = _stubs_of(self._server_pid), {}, {}
            self._expires = time.monotonic() + _TRUST_S
        if len(self._masked) >= _REMEMBERED:
            self._masked = {}
        names = sorted(self._stubs.keys() & set(models))
        is_cut = len(message) >= MAX_ERROR_LENGTH or len(message.encode(errors="replace")) >= MAX_ERROR_LENGTH
        message = message[:_MAX_READ_LENGTH]
        key = (message, *names, len(self._files), len(self._types))
        if key not in self._masked:
            code = [self._code_of(name) for name in ("", *names)]
            paths = {*self._files, *files_named_in(message), *(path for sources, _ in code for path in sources)}
            sources = {path: index for path in sorted(paths) if (index := _source(path)) is not None}
            libraries = [self._library(path) for path in dict.fromkeys(path for _, used in code for path in used)]
            masked = mask(message, FixedText(sources, libraries, self._types), is_cut)
            # A URL can be fixed text and still hold a secret.
            self._masked[key] = without_url_secrets(masked)[:MAX_ERROR_LENGTH]
        return self._masked[key]

    def _code_of(self, model: str) -> tuple[list[str], list[str]]:
        """The Python files and the libraries of a model's stub, or of the server for no name."""
        if model not in self._code:
            stubs = self._stubs.get(model, {})
            sources = [path for file in stubs for path in _python_files_beside(file)]
            pids = stubs.values() if model else [self._server_pid]
            self._code[model] = sources, [path for pid in pids for path in _libraries_of(pid)]
        return self._code[model]

    def _library(self, path: str) -> Index:
        if path not in self._libraries:
            templates: list[str] = []
            with contextlib.suppress(OSError, ValueError, struct.error), open(path, "rb") as file:
                templates = list(itertools.islice(compiled_code.templates_in(file), self._room))
            self._room -= len(templates)
            self._libraries[path] = index_of(templates)
        return self._libraries[path]


def _stubs_of(server_pid: int) -> dict[str, dict[str, int]]:
    """For each model of the Python backend, its versions' files, each with the process of one instance."""
    stubs: dict[str, dict[str, int]] = {}
    for pid in all_pids():
        words = command_line(pid) if parent_of(pid) == server_pid else []
        if len(words) > 2 and words[1].count("/") > 1:
            file = os.path.join(f"/proc/{server_pid}/cwd", words[1])
            # A Python-based backend, such as vLLM, has its code in the folder that the last argument names.
            file = file if os.path.isfile(file) else os.path.join(words[-2], "model.py")
            stubs.setdefault(words[1].split("/")[-3], {})[file] = pid
    return stubs


def _python_files_beside(file: str) -> list[str]:
    folder = glob.escape(os.path.dirname(file))
    found = (path for depth in ("*.py", "*/*.py") for path in glob.iglob(os.path.join(folder, depth)))
    return [file, *itertools.islice(found, _MAX_FILES_OF_A_MODEL)]


def _libraries_of(pid: int) -> list[str]:
    return [path for path in mapped_code(pid) if os.path.isfile(path) and not _WORDLESS.match(os.path.basename(path))]


def _source(path: str) -> Index | None:
    """None if there is no such file."""
    try:
        return _parsed(path, os.stat(path).st_mtime_ns) if os.path.isfile(path) else None
    except OSError:
        return None


@functools.lru_cache(maxsize=1024)
def _parsed(path: str, _modified_ns: int) -> Index:
    with open(path, "rb") as file:
        source = file.read(_MAX_SOURCE_BYTES)
    try:
        return index_of(sorted(python_source.templates_in(ast.parse(source))))
    except (SyntaxError, ValueError, RecursionError):
        return {}
