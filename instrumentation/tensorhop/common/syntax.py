"""Parses Python for the collector, several of whose threads read source."""

from __future__ import annotations

import ast
import threading

# CPython 3.11 counts a tree's depth in one place for all threads, and raises SystemError if two build one at once.
_parsing = threading.Lock()


def parse(source: str | bytes, name: str = "<unknown>") -> ast.Module:
    with _parsing:
        return ast.parse(source, name)
