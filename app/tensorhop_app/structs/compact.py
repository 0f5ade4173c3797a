"""The quickest way from structs to bytes, to compare or to measure them."""

import msgspec

_pack = msgspec.msgpack.Encoder().encode


def compact(value: object) -> bytes:
    try:
        return _pack(value)
    except OverflowError:  # JSON is slower, but has no limit on an integer.
        return msgspec.json.encode(value)
