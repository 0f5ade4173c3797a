"""Pieces of GitHub's Markdown in which any text stays text."""

import re
from collections.abc import Iterable, Sequence

from tensorhop_app.export.reports import literal

# What our sentences mark as code; and words that would become a link, a mention, an issue's number or an emoji,
# which a backslash does not prevent.
_CODE = re.compile(r"`([^`]+)`|(?<!\S)(\S*(?:@|://|www\.|#\d|GH-\d|:(?!\d\d:)[\w+-]+:)\S*)", re.IGNORECASE)
_SPECIAL = re.compile(r"[\\`*\[\]<>~&$#]|(?<![^\W_])_|_(?![^\W_])")
_OPENS_A_BLOCK = re.compile(r"^(\d*)([-+=.)])(?=[-= ]|$)")


def code(text: str) -> str:
    text = literal.line(text)
    ticks = _ticks(text, 1)
    space = " " * (len(ticks) > 1)
    return f"{ticks}{space}{text}{space}{ticks}" if text.strip() else ""


def prose(text: str) -> str:
    text, done = literal.line(text).strip(), 0
    parts: list[str] = []
    for match in _CODE.finditer(text):
        between = _SPECIAL.sub(r"\\\g<0>", text[done : match.start()])
        # The backticks of two spans that touch would run together, and open neither.
        parts += [between or " " * bool(parts), code(match[1] or match[2]) or " "]
        done = match.end()
    return _OPENS_A_BLOCK.sub(r"\1\\\2", "".join([*parts, _SPECIAL.sub(r"\\\g<0>", text[done:])]).strip())


def block(lines: Sequence[str]) -> str:
    fence = _ticks("\n".join(lines), 3)
    return "\n".join([fence + "text", *map(literal.line, lines), fence])


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column holds names."""
    # A table is cut into cells before code is looked for, so a bar needs its backslash there too.
    cells = [[cell.replace("|", r"\|") for cell in (code(name), *map(prose, rest))] for name, *rest in rows]
    lines = ["| " + " | ".join(row) + " |" for row in (headings, ["---"] * len(headings), *cells)]
    return "\n".join(lines) if cells else ""


def document(parts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, parts))


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
