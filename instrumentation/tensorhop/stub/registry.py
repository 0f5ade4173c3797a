"""Which models of this server are instrumented, and so will hide our trace context from their own code.

An added parameter can break any other model (vLLM reads them all as sampling options), so in doubt none is sent.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import time
import zlib
from typing import Any, NamedTuple

from tensorhop.common import pbtxt
from tensorhop.common.processes import is_alive
from tensorhop.common.server import Server

# Shorter than a stub takes to start, so an answer cannot outlive the load of a different model.
_TRUST_S = 0.1
_MAX_CACHED = 1000
_MAX_NESTING = 8


class Callee(NamedTuple):
    spans: int  # how many a call gives; 0 when it takes no context
    cached: bool  # Triton may answer without running it


UNKNOWN = Callee(0, False)
_VIA_TAP = Callee(1, False)


class Registry:
    def __init__(self, server: Server, folder: str, model_folder: str, led: bool = False) -> None:
        self.never_changes = server.never_reloads  # A callee that takes a context then always will.
        self._led = led
        self._server = server
        self._folder = folder
        self._model_folder = model_folder
        self._own_file: str | None = None
        self._answers: dict[tuple[str, int], tuple[float, Callee]] = {}  # by model and version, with when each expires
        self._ensembles: dict[str, list[tuple[str, int]]] = {}

    def register(self, model: str, version: int, config: dict[str, Any]) -> None:
        if self._led:
            return
        folder = self._model_folder
        served = config.get("version_policy", {}).get("specific", {}).get("versions") or os.listdir(folder)
        code = os.path.join(folder, str(version), config.get("default_model_filename") or "model.py")
        entry = {
            "model": model,
            "version": version,
            "latest": version >= max((int(name) for name in served if str(name).isdigit()), default=version),
            "cached": bool(config.get("response_cache", {}).get("enable")),
            "stamps": {path: _stamp(path) for path in (folder, os.path.join(folder, "config.pbtxt"), code)},
        }
        path = os.path.join(self._folder, f"{model_key(model)}-{os.getpid()}.json")
        with contextlib.suppress(OSError):
            with open(path + ".new", "w") as file:
                json.dump(entry, file)
            os.rename(path + ".new", path)
            self._own_file = path

    def unregister(self) -> None:
        if self._own_file is not None:
            with contextlib.suppress(OSError):
                os.unlink(self._own_file)

    def callee(self, model: str, version: int) -> Callee:
        if self._led:  # The tap takes the context out again, so it can go with any call.
            return _VIA_TAP
        now = time.monotonic()
        expires, answer = self._answers.get((model, version), (0.0, UNKNOWN))
        if now >= expires:
            if len(self._answers) >= _MAX_CACHED:
                self._answers.clear()
                self._ensembles.clear()
            try:
                answer = self._look_up(model, version, _MAX_NESTING)
            except (OSError, ValueError):
                answer = UNKNOWN
            trust = math.inf if answer.spans and self.never_changes else _TRUST_S
            self._answers[model, version] = (now + trust, answer)
        return answer

    def _look_up(self, model: str, version: int, depth: int) -> Callee:
        if depth == 0:
            return UNKNOWN
        prefix = model_key(model) + "-"
        for name in os.listdir(self._folder):
            if name.startswith(prefix) and name.endswith(".json") and is_alive(int(name[len(prefix) : -5])):
                with open(os.path.join(self._folder, name)) as file:
                    entry = json.load(file)
                if entry["model"] == model and self._serves(entry, version):
                    return Callee(1, entry["cached"])
        steps = [self._look_up(name, number, depth - 1) for name, number in self._steps(model)]
        if not steps or not all(step.spans for step in steps):
            return UNKNOWN
        return Callee(sum(step.spans for step in steps), any(step.cached for step in steps))

    def _serves(self, entry: dict[str, Any], version: int) -> bool:
        # A changed file may be on its way into the server, with or without the mixin.
        unchanged = self.never_changes or all(_stamp(path) == at for path, at in entry["stamps"].items())
        return bool(unchanged and (entry["latest"] if version == -1 else entry["version"] == version))

    def _steps(self, model: str) -> list[tuple[str, int]]:
        """An ensemble has no stub to register it, so its config is read, where that must be what was loaded."""
        if model not in self._ensembles:
            steps = pbtxt.ensemble_steps(self._server.loaded_config(model))
            self._ensembles[model] = [(step.model, int(step.version)) for step in steps]
        return self._ensembles[model]


def model_key(model: str) -> str:
    return f"{zlib.crc32(model.encode(errors='replace')):08x}"


def _stamp(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns
    except OSError:
        return 0
