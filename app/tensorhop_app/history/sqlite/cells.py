"""A period as one value of a row."""

import msgspec
import numpy as np

from tensorhop_app.totals.period import Period

_Packed = tuple[tuple[str, ...], memoryview, memoryview, memoryview, memoryview]
_decode = msgspec.msgpack.Decoder(_Packed).decode


def pack(period: Period) -> bytes:
    """Uses the narrowest numbers that hold the values exactly.

    It does not compress, since a long window reads a hundred periods.
    """
    versions = period.versions.astype("<u2").tobytes() if len(period.version_names) > 1 else b""
    narrow = period.counts.astype("<f4")
    counts = narrow if np.array_equal(narrow, period.counts) else period.counts.astype("<f8")
    columns = period.numbers.astype("<i4").tobytes(), versions, counts.tobytes(), period.sums.astype("<f8").tobytes()
    return msgspec.msgpack.encode((period.version_names, *columns))


def unpack(packed: bytes) -> Period:
    names, numbers, versions, counts, sums = _decode(packed)
    return Period(
        np.frombuffer(numbers, "<i4"),
        np.frombuffer(versions, "<u2") if len(versions) else np.zeros(len(numbers) // 4, np.uint16),
        np.frombuffer(counts, "<f4" if len(counts) == len(numbers) else "<f8"),
        np.frombuffer(sums, "<f8"),
        names,
    )
