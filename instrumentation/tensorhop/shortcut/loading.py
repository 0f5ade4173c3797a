"""Finds the shortcut's compiled core. Without one, every request goes to the recorder."""

from __future__ import annotations

import sys
from typing import Any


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
