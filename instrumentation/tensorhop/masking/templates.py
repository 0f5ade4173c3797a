"""A template is a message as code spells it: fixed text, with a hole wherever a value is filled in."""

from __future__ import annotations

import re
from typing import Dict, Iterable, Iterator, List, NamedTuple, Tuple

HOLE = "\0"
# C's and Python's `%` conversions, and the fields of `str.format` and of C++'s fmt.
_FIELD = re.compile(r"%(?:\(\w+\))?[-+#0-9.*]*(?:hh|ll|[hlzjt])?[A-Za-z]|\{[\w.\[\]]*(?:[!:][^{}]*)?\}")
_WHOLE_WORD = re.compile(r"(?<![\w\0])\w+(?![\w\0])", re.ASCII)
# Templates by their longest word, so that a message is compared with only a few of a library's thousands.
Index = Dict[str, List[str]]
Range = Tuple[int, int]


class Placement(NamedTuple):
    """Where a template's fixed pieces stand in a message."""

    pieces: list[Range]
    template: str


def with_holes(format_string: str) -> str:
    return _FIELD.sub(HOLE, format_string.replace("%%", "\1")).replace("\1", "%")


def index_of(templates: Iterable[str]) -> Index:
    index: Index = {}
    for template in templates:
        index.setdefault(max(_WHOLE_WORD.findall(template), key=len, default=""), []).append(template)
    return index


def words_of(message: str) -> set[str]:
    """The keys under which an index may hold the message's templates."""
    return {"", *_WHOLE_WORD.findall(message)}


def placements(index: Index, words: set[str], message: str, is_cut: bool) -> Iterator[Placement]:
    """A message that was cut off may lack a template's last pieces."""
    for word in words & index.keys():
        for template in index[word]:
            pieces = [piece for piece in template.split(HOLE) if piece]
            longest = pieces.index(max(pieces, key=len))
            start = message.find(pieces[longest])
            while start >= 0:
                before = _pieces_before(pieces[:longest], message, start)
                after = _pieces_from(pieces[longest:], message, start)
                if len(before) == longest and (is_cut or len(before) + len(after) == len(pieces)):
                    yield Placement(before + after, template)
                start = message.find(pieces[longest], after[0][1])
            if is_cut and longest and pieces[longest] not in message and pieces[0] in message:
                yield Placement(_pieces_from(pieces, message, 0), template)


def _pieces_before(pieces: list[str], message: str, end: int) -> list[Range]:
    found: list[Range] = []
    for piece in reversed(pieces):
        end = message.rfind(piece, 0, end)
        if end < 0:
            break
        found.insert(0, (end, end + len(piece)))
    return found


def _pieces_from(pieces: list[str], message: str, start: int) -> list[Range]:
    found: list[Range] = []
    for piece in pieces:
        start = message.find(piece, start)
        if start < 0:
            break
        found.append((start, start + len(piece)))
        start += len(piece)
    return found
