"""Which of the user's lines asked for a copy, and through which library."""

from __future__ import annotations

from typing import NamedTuple

from tensorhop.common.facts import FrameFacts
from tensorhop.common.model_files import MAX_FRAMES, line_name, name_within

# These only do as they are told, so a copy in them is the user's own.
_ARRAY_LIBRARIES = ("torch", "cupy", "cupyx", "numpy", "tensorhop")


class CopySite(NamedTuple):
    frames: tuple[FrameFacts, ...] = ()  # the user's, innermost first
    line: str | None = None
    library: str | None = None  # the installed package that made the copy, if one did


def site_of(stack: list[FrameFacts], repository: str) -> CopySite:
    """`stack` has every frame, innermost first."""
    frames: list[FrameFacts] = []
    library = ""
    for frame in stack:
        name = name_within(repository, frame[0])
        if name and frame[1] <= 0:
            break
        if name:
            frames.append((name, *frame[1:]))
        elif not frames and not library:
            package = frame[0].partition("-packages/")[2].partition("/")[0].partition(".")[0]
            library = "" if package in _ARRAY_LIBRARIES else package
    return CopySite(tuple(frames[:MAX_FRAMES]), line_name(*frames[0][:2]) if frames else None, library or None)
