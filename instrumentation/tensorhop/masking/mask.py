"""Decides which stretches of a message are fixed. Each other stretch becomes an ellipsis."""

from __future__ import annotations

import builtins
import re
from typing import Callable, Iterator, NamedTuple, Sequence

from tensorhop.masking.known_messages import KNOWN, ONNX_KNOWN, ONNX_WRAPPERS, WRAPPERS, Found
from tensorhop.masking.templates import HOLE, Index, Placement, Range, placements, words_of

MASK = "…"
# A frame as the Python backend lists it, and as Python does.
_FRAME = re.compile(
    r"(?:\n\nAt:)?\n  (?P<listed>[^\n]{1,400}?\.py)\(\d{1,6}\): ([\w<>]+)(?=\n)"
    r'|\n *File "(?P<printed>[^\n"]{1,400}\.py)", line \d{1,6}, in ([\w<>]+)(?=\n)'
)
_TYPE = re.compile(r"(?<![\w.])(?:((?:[a-z_]\w*\.)*[a-z_]\w*)\.)?([A-Za-z_]\w*)(?:: |\(['\"]|:?$)", re.MULTILINE)
_BUILT_IN_TYPES = {name for name, kind in vars(builtins).items() if isinstance(kind, type) and name[0].isupper()}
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
    libraries: Sequence[Index]
    is_type: Callable[[str], bool]  # of an exception that was seen, or that the code names
    is_name: Callable[[str], bool]  # of a model, a tensor, a type or anything else that the code or a config spells
    runs_onnx: bool = False
    is_refusal: bool = False  # Triton refused a client, so no model had a hand in the message.


class _Candidate(NamedTuple):
    pieces: list[Range]
    kind: str  # "wrapper", "known", "frame", "type", "source" or "library"
    template: str = ""
    library: int = -1
    found: Found | None = None
    is_onnx: bool = False


def files_named_in(message: str) -> list[str]:
    return [frame["listed"] or frame["printed"] for frame in _FRAME.finditer(message)]


def mask(message: str, fixed: FixedText, is_cut: bool = False) -> str:
    """`is_cut` says that the message may have lost its end."""
    kept: dict[int, tuple[int, _Candidate]] = {}  # each piece's end and owner, by its start
    taken = bytearray(len(message))
    doubtful: list[Range] = []
    # From where the code's own words have begun, all else may be a value that reads like another message.
    in_hole = False
    for candidate in sorted(_candidates(message, fixed, is_cut), key=_leftmost_longest):
        if any(1 in taken[start:end] for start, end in candidate.pieces):
            continue
        start = candidate.pieces[0][0]
        end_before, before = kept[max(at for at in kept if at < start)] if 1 in taken[:start] else (0, None)
        if _is_fixed(candidate, before, message, end_before, fixed, in_hole):
            is_vouched_for = not in_hole and (fixed.is_refusal or (candidate.is_onnx and fixed.runs_onnx))
            is_vouched_for |= candidate.kind == "type" and _is_named_by_backend(before, message, start, fixed, in_hole)
            if candidate.found and not is_vouched_for:
                doubtful += candidate.found.doubtful(message, fixed.is_name)
            in_hole |= candidate.kind in ("source", "library") or candidate.template in _BUILT_IN_TYPES
            for start, end in candidate.pieces:
                kept[start], taken[start:end] = (end, candidate), b"\1" * (end - start)
    parts, position = [], 0
    for start, (end, _) in sorted(kept.items()):
        parts.append(_masked(message[position:start]))
        for first, last in sorted(hole for hole in doubtful if start <= hole[0] < hole[1] <= end):
            parts += [message[start:first], MASK]
            start = last
        parts.append(message[start:end])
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
    for kind, others, onnx in (("wrapper", WRAPPERS, ONNX_WRAPPERS), ("known", KNOWN, ONNX_KNOWN)):
        for messages in (others, onnx):
            for found in messages.found_in(message):
                yield _Candidate([found.span], kind, found=found, is_onnx=messages is onnx)
    for named in _TYPE.finditer(message):
        module = Found(named.span(), [("name", named.span(1))] if named[1] else [])
        yield _Candidate([named.span()], "type", named[2], found=module)
    for frame in _FRAME.finditer(message):
        if (frame["listed"] or frame["printed"]) in fixed.sources:
            function = frame.span(2 if frame["listed"] else 4)
            yield _Candidate([frame.span()], "frame", found=Found(frame.span(), [("name", function)]))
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


def _is_named_by_backend(before: _Candidate | None, message: str, start: int, fixed: FixedText, in_hole: bool) -> bool:
    """The Python backend puts an exception's type first, whatever it is called."""
    if in_hole or before is None or before.found is None or before.found.span[1] + 1 != start:
        return False
    return message.endswith("', message: ", 0, start) and not before.found.doubtful(message, fixed.is_name)


def _is_fixed(
    candidate: _Candidate, before: _Candidate | None, message: str, end_before: int, fixed: FixedText, in_hole: bool
) -> bool:
    """A value can hold a few words of some template by chance, so a short one counts only where a message begins."""
    (start, _), (_, end) = candidate.pieces[0], candidate.pieces[-1]
    gap = message[end_before:start]
    begins = bool(_SEPARATOR.fullmatch(gap))
    if candidate.kind == "type":
        if _is_named_by_backend(before, message, start, fixed, in_hole) and message.endswith(": ", 0, end):
            return True
        is_type = candidate.template in _BUILT_IN_TYPES or fixed.is_type(candidate.template)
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
