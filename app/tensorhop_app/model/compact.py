"""The quickest way from structs to bytes and back, for what stays in this process."""

from typing import Any

import msgspec

_pack = msgspec.msgpack.Encoder().encode


def compact(value: object) -> bytes:
    """Of a struct or a list."""
    try:
        return _pack(value)
    except OverflowError:  # JSON is slower, but has no limit on an integer.
        return msgspec.json.encode(value)


def expanded(data: bytes, kind: Any) -> Any:
    """In MessagePack, no struct or list begins as it does in JSON."""
    return msgspec.json.decode(data, type=kind) if data[:1] in b"{[" else msgspec.msgpack.decode(data, type=kind)
