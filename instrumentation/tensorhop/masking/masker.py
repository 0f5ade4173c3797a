"""Reads the fixed text of a server and its models' stubs, when they first fail, and masks their errors with it."""

from __future__ import annotations

import contextlib
import functools
import glob
import itertools
import os
import re
import struct
import time
from typing import Collection, Iterable, NamedTuple

from tensorhop.common import syntax
from tensorhop.common.facts import Raiser
from tensorhop.common.processes import all_pids, command_line, mapped_code, parent_of
from tensorhop.common.server import Server
from tensorhop.common.setting_values import keeps_error_text
from tensorhop.common.urls import without_url_secrets
from tensorhop.common.wire import MAX_ERROR_LENGTH
from tensorhop.masking import compiled_code, python_source
from tensorhop.masking.known_messages import COMMON_NAMES
from tensorhop.masking.mask import FixedText, files_named_in, mask
from tensorhop.masking.templates import Index, index_of

_MAX_READ_LENGTH = 4 * MAX_ERROR_LENGTH
_MAX_SOURCE_BYTES = 512 * 2**10
_MAX_FILES_OF_A_MODEL = 50
# Of all libraries together, and of one. PyTorch's largest has 25,000, and one that holds a compiler four times that.
_MAX_TEMPLATES, _MAX_TEMPLATES_OF_ONE = 150_000, 30_000
_REMEMBERED = 256
_MAX_FILES_AND_TYPES = 1024
# How long to trust what is known of a process, which may load more code or be replaced.
_TRUST_S = 5.0
# Kernels, compilers and drivers are large, and their callers word their errors.
_WORDLESS = re.compile(r"lib(cu(?!dart)|nv(?!infer\.)|nccl|mkl|.*blas|gfortran|dcgm|crypto|icu|LLVM|triton\.so)")
_INSTANCE_NUMBERS = re.compile(r"(_\d{1,3}){1,2}$")
OTHER = "other"


class _Source(NamedTuple):
    templates: Index
    names: Collection[str] = ()
    types: Collection[str] = ()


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
        self._models: set[str] = set()  # all that the server has ever been known to have
        self._sought: set[str] = set()  # among the stubs, since those were last listed
        self._repositories: list[str] = []
        self._written: dict[str, set[str]] = {}
        self._expires = 0.0

    def learn(self, raisers: Iterable[Raiser]) -> None:
        """Of exceptions that a stub has seen. One model's error becomes its callers', so they are kept for all."""
        for file, type_name in raisers:
            if len(self._files) + len(self._types) < _MAX_FILES_AND_TYPES:
                self._files.add(file)
                self._types.add(type_name)

    def learn_models(self, names: Iterable[str]) -> None:
        """Of the server. Those in a repository on disk, and those with a stub, are found without being told."""
        self._models.update(names)

    def mask_name(self, name: str, callers: Iterable[str]) -> str:
        """The name of a BLS call's model or tensor as it may be sent. One that nobody knows can be a client's text."""
        if self._keeps_all or name in self._models:
            return name
        callers = list(callers)
        self._refresh(callers)
        is_listed = (
            name.strip(".") and "/" not in name and any(os.path.isdir(f"{r}/{name}") for r in self._repositories)
        )
        if is_listed or name in self._stubs:
            self._models.add(name)
        return name if name in self._models or any(name in self._written_in(caller) for caller in callers) else OTHER

    def mask(self, message: str, models: Collection[str], names: Collection[str] = (), is_refusal: bool = False) -> str:
        """`models` may have written part of the message, unless it `is_refusal`: Triton's answer to a client.

        `names` are those that are sent with the request anyway, such as its id.
        """
        if self._keeps_all:
            return message[:MAX_ERROR_LENGTH]
        self._refresh(models)
        if len(self._masked) >= _REMEMBERED:
            self._masked = {}
        is_cut = len(message) >= MAX_ERROR_LENGTH or len(message.encode(errors="replace")) >= MAX_ERROR_LENGTH
        message = message[:_MAX_READ_LENGTH]
        names = frozenset(name for name in names if name and name in message)
        key = (message, frozenset(models), names, is_refusal, len(self._files), len(self._types))
        if key not in self._masked:
            masked = mask(message, self._fixed_text(message, models, names)._replace(is_refusal=is_refusal), is_cut)
            # A URL can be fixed text and still hold a secret.
            self._masked[key] = without_url_secrets(masked)[:MAX_ERROR_LENGTH]
        return self._masked[key]

    def _refresh(self, models: Iterable[str]) -> None:
        """A model that has just been loaded is looked for at once."""
        is_stale = time.monotonic() >= self._expires
        if is_stale:
            self._sought, self._code, self._written, self._masked = set(), {}, {}, {}
            self._expires = time.monotonic() + _TRUST_S
            self._repositories = Server(self._server_pid).repositories()
        if is_stale or set(models) - self._sought - self._stubs.keys():
            self._stubs = _stubs_of(self._server_pid)
        self._sought.update(models)

    def _fixed_text(self, message: str, models: Collection[str], names: Collection[str]) -> FixedText:
        code = [self._code_of(name) for name in ("", *sorted(self._stubs.keys() & set(models)))]
        paths = {*self._files, *files_named_in(message), *(path for sources, _ in code for path in sources)}
        sources = {path: source for path in sorted(paths) if (source := _source(path)) is not None}
        libraries = list(dict.fromkeys(path for _, used in code for path in used))
        quoted_types = [name for name in names if name[0].isupper()]
        types = [quoted_types, self._types, ["TritonModelException"], *(source.types for source in sources.values())]
        known = [names, models, COMMON_NAMES, *types, *(source.names for source in sources.values())]

        def is_name(name: str) -> bool:
            if any(name in some for some in known):
                return True
            # An instance is named after its model or its group.
            spellings = {name, _INSTANCE_NUMBERS.sub("", name)}
            return any(text in models or self.mask_name(text, models) == text for text in spellings)

        return FixedText(
            {path: source.templates for path, source in sources.items()},
            [self._library(path) for path in libraries],
            lambda name: any(name in some for some in types),
            is_name,
            runs_onnx=any("onnxruntime" in os.path.basename(path) for _, used in code[1:] or code for path in used),
        )

    def _written_in(self, model: str) -> set[str]:
        """The names in a model's Python files and configs."""
        if model not in self._written:
            files = [path for file in self._stubs.get(model, ()) for path in _python_files_beside(file)]
            names = self._written[model] = {
                name for source in filter(None, map(_source, files)) for name in source.names
            }
            folders = {os.path.dirname(os.path.dirname(file)) for file in self._stubs.get(model, ())}
            for folder in folders | {os.path.join(repository, model) for repository in self._repositories}:
                for pattern in ("config.pbtxt", "configs/*.pbtxt"):
                    names.update(*map(_config_names, glob.glob(os.path.join(glob.escape(folder), pattern))))
        return self._written[model]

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
                room = min(self._room, _MAX_TEMPLATES_OF_ONE)
                templates = list(itertools.islice(compiled_code.templates_in(file), room))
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


def _config_names(path: str) -> set[str]:
    try:
        with open(path, errors="replace") as file:
            return names_in(file.read(_MAX_SOURCE_BYTES))
    except OSError:
        return set()


def names_in(text: str) -> set[str]:
    """A string can hold a list of names, so each counts whole and word by word."""
    return {*(quoted for _, quoted in re.findall(r"""(['"])(.*?)\1""", text)), *re.findall(r"[\w.-]+", text)}


def _source(path: str) -> _Source | None:
    """None if there is no such file."""
    try:
        return _parsed(path, os.stat(path).st_mtime_ns) if os.path.isfile(path) else None
    except (OSError, ValueError):
        return None


@functools.lru_cache(maxsize=1024)
def _parsed(path: str, _modified_ns: int) -> _Source:
    with open(path, "rb") as file:
        source = file.read(_MAX_SOURCE_BYTES)
    try:
        tree = syntax.parse(source)
        templates = index_of(sorted(python_source.templates_in(tree)))
        return _Source(templates, python_source.names_in(tree), python_source.types_in(tree))
    except (SyntaxError, ValueError, RecursionError):
        return _Source({})
