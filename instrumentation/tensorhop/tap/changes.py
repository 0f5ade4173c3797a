"""Finds the few words that have changed in a large table, without a step of Python for each of the others."""

from __future__ import annotations

from typing import Iterator

_WORD_BYTES, _PARTS = 8, 16


def changed_words(old: bytes, new: bytes, first: int = 0) -> Iterator[int]:
    """Their indexes, in order, counting from `first`."""
    step = -(-len(new) // (_WORD_BYTES * _PARTS)) * _WORD_BYTES
    for start in range(0, len(new), step):
        before, after = old[start : start + step], new[start : start + step]
        if before == after:
            continue
        if step == _WORD_BYTES:
            yield first + start // _WORD_BYTES
        else:
            yield from changed_words(before, after, first + start // _WORD_BYTES)
