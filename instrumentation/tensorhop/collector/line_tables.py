"""Reads a code object's table of lines. The collector's own Python cannot be asked, since a stub's may be another."""

from __future__ import annotations

import struct
from typing import Iterator, Tuple

# For each stretch of instructions: the offset of its first byte, and how far its line is from the one before.
_Stretches = Iterator[Tuple[int, int]]


def line_at(offset: int, table: bytes, first_line: int, python_minor: int) -> int:
    stretches = _locations if python_minor >= 11 else _ranges if python_minor == 10 else _increments
    line = first_line
    for start, change in stretches(table):
        if start > offset:
            break
        line += change
    return line


def _increments(table: bytes) -> _Stretches:
    start = 0
    for distance, change in struct.iter_unpack("Bb", table):
        start += distance
        yield start, change


def _ranges(table: bytes) -> _Stretches:
    start = 0
    for length, change in struct.iter_unpack("Bb", table):
        yield start, 0 if change == -128 else change
        start += length


def _locations(table: bytes) -> _Stretches:
    """As CPython's InternalDocs/code_objects.md has it. Only the first byte of an entry has its top bit set."""
    start = 0
    for place, byte in enumerate(table):
        if byte & 128:
            form = byte >> 3 & 15
            yield start, _signed_at(table, place + 1) if form in (13, 14) else form - 10 if form in (11, 12) else 0
            start += 2 * (byte % 8 + 1)


def _signed_at(table: bytes, place: int) -> int:
    number = shift = 0
    for byte in table[place : place + 6]:
        number, shift = number | (byte & 63) << shift, shift + 6
        if not byte & 64:
            break
    return -(number >> 1) if number & 1 else number >> 1
