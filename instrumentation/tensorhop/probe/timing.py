"""Which stubs put off timing their copies, and until when. timing.c says why that is worth doing."""

from __future__ import annotations

from typing import Any, Iterable

from tensorhop.common.wire import SCALAR_BYTES
from tensorhop.probe.copies import DIRECTIONS, CopyRecord

# A smaller transfer takes a few microseconds.
_LARGE_BYTES = 64 * 1024
_TOKEN_TYPES = {"INT32", "INT64", "UINT32", "UINT64", "BOOL"}


def is_language_model(config: dict[str, Any]) -> bool:
    """Such a model launches hundreds of kernels for each few bytes that it copies. BYTES alone may be an image."""
    inputs = [tensor["dtype"] for tensor in config["inputs"] if not _is_setting(tensor)]
    outputs = [tensor["dtype"] for tensor in config["outputs"] if not _is_setting(tensor)]
    takes_tokens = bool(inputs) and _TOKEN_TYPES.issuperset(inputs)
    return takes_tokens or (bool(inputs) and (_TOKEN_TYPES | {"BYTES"}).issuperset(inputs + outputs))


def _is_setting(tensor: dict[str, Any]) -> bool:
    """Such as a temperature."""
    return bool(tensor["dtype"] != "BYTES" and all(size == 1 for size in tensor["dims"]))


def are_worth_timing(records: Iterable[CopyRecord]) -> bool:
    """Whether one request's copies hold a large one to or from the host, or what may be a round trip."""
    downloaded = False
    for record in records:
        direction = DIRECTIONS[record.direction]
        if direction in ("h2d", "d2h") and record.bytes > SCALAR_BYTES:
            if record.bytes >= _LARGE_BYTES or (downloaded and direction == "h2d"):
                return True
            downloaded |= direction == "d2h"
    return False
