"""The outcome of one of the checks that `doctor` prints and `run` warns about."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    name: str
    # A problem leaves a model unrecorded. With a warning, tensorhop works but shows less.
    state: Literal["ok", "note", "warning", "problem"]
    detail: str
    remedy: str | None = None
