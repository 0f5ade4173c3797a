"""Decides which stretches of a message are fixed. Each other stretch becomes an ellipsis."""

from __future__ import annotations

import builtins
import re
from typing import Collection, Iterator, NamedTuple, Sequence

from tensorhop.masking.known_messages import KNOWN, WRAPPER
from tensorhop.masking.templates import HOLE, Index, Placement, Range, placements, words_of

MASK = "…"
# A frame as the Python backend lists it, and as Python does.
_FRAME = re.compile(
    r"(?:\n\nAt:)?\n  (?P<listed>[^\n]{1,400}?\.py)\(\d+\): [\w<>]+(?=\n)"
    r'|\n *File "(?P<printed>[^\n"]{1,400}\.py)", line \d+, in [\w<>]+(?=\n)'
)
_TYPE = re.compile(r"(?<![\w.])(?:[a-z_]\w*\.)*([A-Za-z_]\w*)(?:: |\(['\"]|:?$)", re.MULTILINE)
_BUILT_IN_TYPES = {name for name, kind in vars(builtins).items() if isinstance(kind, type) and name[0].isupper()}
_ERROR_TYPE = re.compile(r"[A-Z][A-Za-z]*(Error|Exception)")
# In scripts without spaces, each character counts as a word.
_WORD = re.compile(r"[A-Za-z]+|[^\W\d_]")
_SEPARATOR = re.compile(r"[\s:;,.]{0,4}")
_CLOSING = re.compile(r"['\"]?\)?\s*")
_QUOTED_VALUE = re.compile(r""" *b?(['"]).*\1 *""")
_ONE_VALUE = re.compile(r"\S*|[-+\d\s.,x()\[\]{}]*")
_OPEN_QUOTE = re.compile(r"""(?<!\w)b?(['"])(?:(?!\1(?!\w)).)*$""", re.DOTALL)
_CERTAIN_WORDS, _CERTAIN_LENGTH = 4, 20


class FixedText(NamedTuple):
    """What is known of the code that may have written a message."""

    sources: dict[str, Index]  # by the Python file's path
    libraries: Sequence[Index] = ()
    types: Collection[str] = ()  # the names of exceptions that were seen


class _Candidate(NamedTuple):
    pieces: list[Range]
    kind: str  # "wrapper", "known", "frame", "type", "source" or "library"
    template: str = ""
    library: int = -1


def files_named_in(message: str) -> list[str]:
    return [frame["listed"] or frame["printed"] for frame in _FRAME.finditer(message)]


def mask(message: str, fixed: FixedText, is_cut: bool = False) -> str:
    """`is_cut` says that the message may have lost its end."""
    kept: dict[int, tuple[int, _Candidate]] = {}  # each piece's end and owner, by its start
    taken = bytearray(len(message))
    for candidate in sorted(_candidates(message, fixed, is_cut), key=_leftmost_longest):
        if any(1 in taken[start:end] for start, end in candidate.pieces):
            continue
        start = candidate.pieces[0][0]
        end_before, before = kept[max(at for at in kept if at < start)] if 1 in taken[:start] else (0, None)
        if _is_fixed(candidate, before, message, end_before, fixed):
            for start, end in candidate.pieces:
                kept[start], taken[start:end] = (end, candidate), b"\1" * (end - start)
    parts, position = [], 0
    for start, (end, _) in sorted(kept.items()):
        parts += [_masked(message[position:start]), message[start:end]]
        position = end
    return "".join([*parts, _masked(message[position:])])


def _leftmost_longest(candidate: _Candidate) -> tuple[int, bool, int, str]:
    length = sum(end - start for start, end in candidate.pieces)
    return candidate.pieces[0][0], candidate.kind == "library", -length, candidate.template


def _masked(gap: str) -> str:
    if _SEPARATOR.fullmatch(gap) or _CLOSING.fullmatch(gap):
        return gap
    before = next((text for text in (": ", ", ", " ", "\n") if gap.startswith(text)), "")
    return before + MASK + gap[-1] * (gap[-1] in " \n")


def _candidates(message: str, fixed: FixedText, is_cut: bool) -> Iterator[_Candidate]:
    for kind, pattern in (("wrapper", WRAPPER), ("known", KNOWN), ("type", _TYPE)):
        yield from (_Candidate([found.span()], kind) for found in pattern.finditer(message))
    for frame in _FRAME.finditer(message):
        if (frame["listed"] or frame["printed"]) in fixed.sources:
            yield _Candidate([frame.span()], "frame")
    words = words_of(message)
    for index in fixed.sources.values():
        yield from (_Candidate(p.pieces, "source", p.template) for p in placements(index, words, message, is_cut))
    for number, index in enumerate(fixed.libraries):
        for placed in placements(index, words, message, is_cut):
            if not _splits_a_word(placed, message):
                yield _Candidate(placed.pieces, "library", placed.template, number)


def _splits_a_word(placed: Placement, message: str) -> bool:
    edges = (placed.pieces[0][0], placed.pieces[-1][1])
    return any(0 < edge < len(message) and message[edge - 1 : edge + 1].isalpha() for edge in edges)


def _is_fixed(
    candidate: _Candidate, before: _Candidate | None, message: str, end_before: int, fixed: FixedText
) -> bool:
    """A value can hold a few words of some template by chance, so a short one counts only where a message begins."""
    (start, _), (_, end) = candidate.pieces[0], candidate.pieces[-1]
    gap = message[end_before:start]
    begins = bool(_SEPARATOR.fullmatch(gap))
    if candidate.kind == "type":
        name = next(_TYPE.finditer(message, start))[1]
        # The Python backend puts an exception's type first, whatever it is called.
        if message.endswith("', message: ", 0, start) and message.endswith(": ", 0, end):
            return True
        is_type = name in _BUILT_IN_TYPES or name in fixed.types or bool(_ERROR_TYPE.fullmatch(name))
        return is_type and (begins or gap.endswith("\n"))
    # The quote that opens a value is the first of the gap, or the last of the piece before it.
    opened = _OPEN_QUOTE.search(message[max(0, end_before - 1) : start + 1]) and not _QUOTED_VALUE.fullmatch(gap)
    quoted = bool(opened) and (not begins or (before is not None and before.kind == "library" and not gap))
    if candidate.kind in ("wrapper", "known", "frame"):
        return candidate.kind == "frame" or begins or (not quoted and (candidate.kind == "known" or gap.endswith(": ")))
    texts = [message[first:last] for first, last in candidate.pieces]
    words = sum(len(_WORD.findall(text)) for text in texts)
    is_long = any(len(text) >= _CERTAIN_LENGTH and len(_WORD.findall(text)) >= _CERTAIN_WORDS for text in texts)
    follows_value = candidate.template.startswith(HOLE)
    if candidate.kind == "source":
        ends = (begins and candidate.template.endswith(HOLE)) or message[end : end + 1] in ("", "\n", "'", '"')
        fits = begins or follows_value or gap in ("'", '"')
        return is_long or (fits and (ends or words > 1)) or words >= _CERTAIN_WORDS
    if quoted:
        return False
    # C++ joins a message from separate strings, with one value after each.
    continues = before is not None and (before.library == candidate.library or before.kind == "known")
    after_one_value = bool(_ONE_VALUE.fullmatch(gap.strip()) or _QUOTED_VALUE.fullmatch(gap))
    fits = begins or (after_one_value and (follows_value or continues))
    opens_message = before is None or before.kind in ("type", "wrapper")
    ends = HOLE in candidate.template or message[end : end + 1] in ("", "\n", ":") or texts[-1][-1] in " :=(['"
    return is_long or (fits and ends and words >= (2 if continues or (begins and opens_message) else 3))
