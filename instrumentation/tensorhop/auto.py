"""Runs as a stub's Python starts, from tensorhop_auto.pth. Under TENSORHOP_AUTO it instruments the model."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from tensorhop.common import faults
from tensorhop.common.processes import command_line
from tensorhop.common.server import has_gpu
from tensorhop.mixin import instrument
from tensorhop.stub.tracebacks import with_clean_traceback
from tensorhop.stub.transparent import hide_our_frames


class _ModelFinder:
    def __init__(self, names: set[str]) -> None:
        self._names = names

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in self._names else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            del loader.exec_module
            try:
                execute(module)
            except BaseException as error:
                with_clean_traceback(error)
                hide_our_frames()
                raise
            model = getattr(module, "TritonPythonModel", None)
            if isinstance(model, type):
                instrument(model)

        loader.exec_module = exec_module
        return spec


def _attach_probe() -> None:
    """It must be in place before CUDA starts, which a model's imports can bring about."""
    from tensorhop.common import settings
    from tensorhop.probe import locate

    if settings.probe_wanted(os.environ):
        locate.attach()


def _mentions_us(model_file: str) -> bool:
    try:
        with open(model_file, "rb") as file:
            return b"tensorhop" in file.read()
    except OSError:
        return False


def install() -> None:
    try:
        arguments = command_line(os.getpid())
        if len(arguments) < 2 or any(isinstance(finder, _ModelFinder) for finder in sys.meta_path):
            return
        instruments_all = os.environ.get("TENSORHOP_AUTO", "") not in ("", "0")
        if has_gpu() and (instruments_all or _mentions_us(arguments[1])):
            _attach_probe()
        if not instruments_all:
            return
        # The stub imports <model>/<version>/<file>.py as "<version>.<file>", and a Python-based backend as "model".
        folder, file = os.path.split(arguments[1])
        names = {f"{os.path.basename(folder)}.{os.path.splitext(file)[0]}"}
        if arguments[9:10] not in ([], [""], ["DEFAULT"]):
            names.add("model")
        sys.meta_path.insert(0, _ModelFinder(names))
    except Exception:
        faults.report()
