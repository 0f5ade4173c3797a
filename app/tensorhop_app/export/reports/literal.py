"""Keeps the users' text as text. Names and error messages come from clients, and can hold anything."""

import re

# They reorder the rest of the line, so that a figure beside the name reads backwards.
_DIRECTIONS = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"
_DIRECTION = re.compile(f"[{_DIRECTIONS}]")
_UNPRINTABLE = re.compile(f"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff{_DIRECTIONS}]")


def line(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def lines(text: str, *names: str | None) -> list[str]:
    """Of a text that has line breaks of its own. Those within `names` are not among them."""
    for name in filter(None, names):
        text = text.replace(name, line(name))
    return [line(each.expandtabs(4)) for each in text.split("\n")]


def one_way(text: str) -> str:
    """For HTML, in which a line break does no harm."""
    return _DIRECTION.sub("?", text)
