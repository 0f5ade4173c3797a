"""Reads config.pbtxt, which is in Protocol Buffers' text format. It needs no schema, so every field is a list."""

from __future__ import annotations

import re
from typing import Any, Dict, Iterator, List, NamedTuple

Message = Dict[str, List[Any]]  # Each value is a Message, or the text of a string, a number or a name.

_TOKEN = re.compile(rb"""#[^\n]*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|[-+.\w]+|\S""")
_ESCAPE = re.compile(rb"\\(?:([0-7]{1,3})|[xX]([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_CONTROLS = dict(zip(b"abfnrtv", b"\a\b\f\n\r\t\v"))
_MAX_NESTING = 100


class Step(NamedTuple):
    model: str
    version: str
    inputs: dict[str, str]
    outputs: dict[str, str]


def read_config(path: str) -> Message:
    """Raises OSError. Of a file that Triton would refuse, it gives what can be made out."""
    with open(path, "rb") as file:
        return parse(file.read())


def parse(text: bytes) -> Message:
    return _message(_tokens(text), _MAX_NESTING)


def last(message: Message, field: str, default: Any = "") -> Any:
    return message.get(field, [default])[-1]


def messages(message: Message, *fields: str) -> list[Message]:
    """Those at the end of this path of fields."""
    found = [message]
    for field in fields:
        found = [inner for outer in found for inner in outer.get(field, ()) if isinstance(inner, dict)]
    return found


def ensemble_steps(config: Message) -> list[Step]:
    def names(step: Message, field: str) -> dict[str, str]:
        return {last(entry, "key"): last(entry, "value") for entry in messages(step, field)}

    return [
        Step(
            last(step, "model_name"),
            last(step, "model_version", "0"),
            names(step, "input_map"),
            names(step, "output_map"),
        )
        for step in messages(config, "ensemble_scheduling", "step")
    ]


def scalars(text: bytes) -> Iterator[tuple[str, int, int]]:
    """Each `name: value` as its path of names, its start and its end."""
    tokens = [token for token in _TOKEN.finditer(text) if token[0][:1] != b"#"]
    path: list[str] = []
    name = ""
    for token, following, value in zip(tokens, tokens[1:], [*tokens[2:], tokens[-1]] if tokens else ()):
        word = token[0].decode(errors="replace")
        if word in "{<":
            path.append(name)
        elif word in "}>":
            name = path.pop() if path else ""
        elif word.isidentifier() and following[0] in b":[{<":
            name = word
            if following[0] == b":" and value[0] not in b"[{<":
                yield ".".join([*path, name]), token.start(), value.end()


def _tokens(text: bytes) -> Iterator[tuple[bool, str]]:
    """Each says whether it is a string. Strings that follow each other are one, even in the middle of a character."""
    pieces: list[bytes] = []
    for token in [*_TOKEN.findall(text), b"}"]:
        if token[:1] in b"\"'" and len(token) > 1:
            pieces.append(_ESCAPE.sub(_unescaped, token[1:-1]))
        elif not token.startswith(b"#"):
            if pieces:
                yield True, b"".join(pieces).decode(errors="surrogateescape")
                pieces = []
            if token.isascii():
                yield False, token.decode()


def _unescaped(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, short, long, other = escape.groups()
    if short or long:
        return chr(min(int(short or long, 16), 0x10FFFF)).encode(errors="replace")
    number = int(octal, 8) if octal else int(hexadecimal, 16) if hexadecimal else _CONTROLS.get(other[0], other[0])
    return bytes([number % 256])


def _message(tokens: Iterator[tuple[bool, str]], depth: int) -> Message:
    message: Message = {}
    values: list[Any] | None = None  # of the field whose name came last, until it has its value or its list
    in_list = False
    for is_string, token in tokens:
        symbol = "" if is_string else token
        if symbol in ("}", ">") or not depth:
            break
        if symbol in ("[", "]"):
            in_list = symbol == "["
        elif symbol in (":", ",", ";"):
            continue
        elif values is None:
            values = message.setdefault(token, [])
            continue
        else:
            values.append(_message(tokens, depth - 1) if symbol in ("{", "<") else token)
        if not in_list:
            values = None
    return {field: values for field, values in message.items() if values}
