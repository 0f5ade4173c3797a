"""The quickest way from structs to bytes and back, for what stays in this process."""

from typing import Any

import msgspec

_pack = msgspec.msgpack.Encoder().encode_into
# Room for most traces, since the encoder would otherwise grow its buffer a dozen times.
_FIRST_BYTES = 8192


def compact(value: object) -> bytes:
    """Of a struct or a list."""
    try:
        _pack(value, buffer := bytearray(_FIRST_BYTES))
        return bytes(buffer)
    except OverflowError:  # JSON is slower, but has no limit on an integer.
        return msgspec.json.encode(value)


def expanded(data: bytes, kind: Any) -> Any:
    """In MessagePack, no struct or list begins as it does in JSON."""
    return msgspec.json.decode(data, type=kind) if data[:1] in b"{[" else msgspec.msgpack.decode(data, type=kind)
