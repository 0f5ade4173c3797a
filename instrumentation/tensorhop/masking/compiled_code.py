"""The templates of compiled code, which are the C strings among an ELF file's constants."""

from __future__ import annotations

import re
import struct
from typing import BinaryIO, Iterator

from tensorhop.masking.templates import with_holes

_HEADER = struct.Struct("<6s34xQ10xHHH")  # the format, then the section table's offset, entry size, count and names
_SECTION = struct.Struct("<I20xQQ")  # its name, offset and size
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
_MAX_CONSTANT_BYTES = 32 * 2**20
# Each read lets other threads have the interpreter.
_CHUNK_BYTES = 2**15
_MAX_STRING_BYTES = 600
_UNPRINTABLE_TO_ZERO = bytes(byte if 32 <= byte < 127 or byte == 10 else 0 for byte in range(256))
_FROM_FIRST_SPACE = re.compile(rb" [^\0]*")
# This leaves out people's and places' names.
_LOWER_CASE_WORD = re.compile(rb"(?:^| )[a-z]{2,}\b")
# A linker stores "division by zero" only as the end of "float division by zero".
_TAIL = re.compile(rb"[a-z]+ ((?:[a-z]+ ){2,5}[a-z]+)")


def templates_in(file: BinaryIO) -> Iterator[str]:
    offset, size = _constants(file)
    file.seek(offset)
    rest = b""
    for _ in range(0, min(size, _MAX_CONSTANT_BYTES), _CHUNK_BYTES):
        data = rest[-_MAX_STRING_BYTES:] + file.read(min(_CHUNK_BYTES, size)).translate(_UNPRINTABLE_TO_ZERO)
        size -= _CHUNK_BYTES
        data, _, rest = data.rpartition(b"\0")
        for found in _FROM_FIRST_SPACE.finditer(data):
            text = data[data.rfind(b"\0", 0, found.start()) + 1 : found.end()]
            if 6 <= len(text) < _MAX_STRING_BYTES and _LOWER_CASE_WORD.search(text):
                yield with_holes(text.decode())
                if tail := _TAIL.fullmatch(text):
                    yield tail[1].decode()


def _constants(file: BinaryIO) -> tuple[int, int]:
    """The offset and size of `.rodata`."""
    kind, table, entry_size, count, names_entry = _HEADER.unpack(file.read(_HEADER.size))
    if kind != _ELF_64_LITTLE_ENDIAN or names_entry >= count:
        return 0, 0
    file.seek(table)
    entries = file.read(entry_size * count)
    sections = [_SECTION.unpack_from(entries, entry_size * number) for number in range(count)]
    file.seek(sections[names_entry][1])
    names = file.read(min(sections[names_entry][2], _CHUNK_BYTES))
    return next(((offset, size) for name, offset, size in sections if names.startswith(b".rodata\0", name)), (0, 0))
