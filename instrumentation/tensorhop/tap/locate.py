"""Finds the tap, and says how to load it into a server."""

from __future__ import annotations

import os
import sys
from typing import Mapping

from tensorhop.common import settings

_LIBRARY = "libtensorhop_tap.so"


def library_path() -> str | None:
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), _LIBRARY)
    return path if os.path.isfile(path) else None


def preloaded(environment: Mapping[str, str], path: str | None = None) -> dict[str, str]:
    """`environment` with the tap, after whatever the user preloads: a sanitizer or an allocator must come first."""
    path, added = path or library_path(), {"TENSORHOP_TAP_PYTHON": sys.executable}
    if path is None or not settings.tap_wanted(environment):
        return dict(environment)
    if " " in path:  # LD_PRELOAD splits at spaces, and the search path does not.
        folder, path = os.path.split(path)
        added["LD_LIBRARY_PATH"] = ":".join(filter(None, (environment.get("LD_LIBRARY_PATH"), folder)))
    users = environment.get("LD_PRELOAD", "")
    added["LD_PRELOAD"] = users if _LIBRARY in users else ":".join(filter(None, (users, path)))
    return {**environment, **added}
