"""Finds the shortcut's compiled core. Without one, every request goes to the recorder."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from tensorhop.shortcut._core import Core


class _NoCore:
    request = journal = None
    requests = idle_since_ns = 0

    def take(self) -> tuple[None, None]:
        return None, None


def compiled() -> Any:
    """The extension module, or None."""
    # It relies on the GIL, and on the layout of objects in a usual build.
    if sys.abiflags:
        return None
    try:
        from tensorhop.shortcut import _core
    except ImportError:
        return None
    return _core


def new_core(wanted: bool) -> Core:
    module = compiled() if wanted else None
    if module is None:
        return cast("Core", _NoCore())
    core: Core = module.Core()
    core.next_id = int.from_bytes(os.urandom(8), "big") >> 1
    return core


def hook_of(core: Core, name: str, in_full: Any) -> Any:
    """The core's hook on the method of that name, which leaves to `in_full` what it does not take."""
    if isinstance(core, _NoCore):
        return in_full
    doc = in_full.__doc__
    return core.as_method(name, doc if isinstance(doc, str) and doc.replace("\n", "").isprintable() else None)
