"""Follows one stub's source. That can take seconds, so it is done on a thread, while only that stub's spans wait."""

from __future__ import annotations

import functools
import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Collection

from tensorhop.common.journal import Identity
from tensorhop.common.model_files import ModelFiles
from tensorhop.source import flow
from tensorhop.source.flow import Answer, DataFlow, Stack
from tensorhop.source.rewrites import Rewrite
from tensorhop.source.sources import Sources

_ENTRY = os.path.join(os.path.dirname(flow.__file__), "__main__.py")
_PICKLE_VERSION = 4
_CLOSING_WAIT_S = 1.0
_MAX_REMEMBERED = 8 * flow.MAX_SITES
_following = ThreadPoolExecutor(1)


class SourceFollower:
    def __init__(self, identity: Identity, files: ModelFiles) -> None:
        self._identity = identity
        self._files = ModelFiles(files.repository, files.held)  # its own, since another thread reads them
        self._flow: DataFlow | _OtherPython | None = None
        self._watched: set[tuple[str, Stack]] = set()
        self._watching: Future[None] | None = None
        self.answer = functools.lru_cache(_MAX_REMEMBERED)(self._answer)
        self.rewrite = functools.lru_cache(_MAX_REMEMBERED)(self._rewrite)

    def is_ready_for(self, sites: Collection[tuple[str, Stack]], wait_for_it: bool) -> bool:
        """Whether these can be asked about. If not, it begins to follow them."""
        while True:
            if self._watching is not None:
                if not wait([self._watching], _CLOSING_WAIT_S if wait_for_it else 0).done:
                    if wait_for_it:
                        raise TimeoutError("The stub has ended before its source was followed.")
                    return False
                watching, self._watching = self._watching, None
                self.answer.cache_clear()
                self.rewrite.cache_clear()
                watching.result()
            if self._watched.issuperset(sites) or len(self._watched) >= flow.MAX_SITES:
                return True
            self._watched.update(sites)
            self._watching = _following.submit(self._watch, list(sites))

    def close(self) -> None:
        if isinstance(self._flow, _OtherPython):
            self._flow.close()

    def _watch(self, sites: list[tuple[str, Stack]]) -> None:
        if self._flow is None:
            identity = self._identity
            start = Sources(self._files, identity["import_folders"]), identity["model_file"], identity["has_cupy"]
            is_alike = identity["python_version"] == sys.version_info[:2]
            self._flow = DataFlow(*start) if is_alike else _OtherPython(identity["python"], start)
        self._flow.watch(sites)

    def _answer(self, origin: Stack, role: str, sink: Stack) -> Answer:
        assert self._flow is not None
        return self._flow.answer(origin, role, sink)

    def _rewrite(self, origin: Stack) -> Rewrite | None:
        assert self._flow is not None
        return self._flow.rewrite(origin)


class _OtherPython:
    """A DataFlow in the stub's own version of Python, which alone is sure to know its syntax and its instructions."""

    def __init__(self, python: str, start: tuple[Any, ...]) -> None:
        self._process = subprocess.Popen([python, "-I", "-S", _ENTRY], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._ask("start", *start)

    def __getattr__(self, method: str) -> Any:
        return functools.partial(self._ask, method)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _ask(self, *question: Any) -> Any:
        assert self._process.stdin is not None and self._process.stdout is not None
        pickle.dump(question, self._process.stdin, _PICKLE_VERSION)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)
