"""The data that one node has on the host, and which of it an upload or an outgoing tensor comes from."""

import math
import re

from tensorhop_app.analysis.trace import SCALAR_BYTES, Copy, Download, Hop, Part
from tensorhop_app.wire import Tensor

# Bounds the search, so that a span of many calls costs linear time.
_RECENT = 64
_ELEMENT_SIZES = (1, 2, 4, 8)
_LONG_LIVED = r"(?:self\.\w+|[A-Z][A-Z0-9_]+)"
_UPLOADS_LONG_LIVED = re.compile(
    rf"(?:array|tensor|from_numpy)\(\s*{_LONG_LIVED}\s*[,)]|\b{_LONG_LIVED}\.(?:cuda|to)\("
)


class Data(Part):
    flow: int
    bytes: int | None
    tensor: Tensor | None = None
    download: Download | None = None  # what it is, or was computed from
    host_hops: tuple[Hop, ...] = ()
    cpu_step: bool = False  # computed by a model that did no GPU work
    uploaded: bool = False


def is_scalar(size: int | None) -> bool:
    return size is not None and size <= SCALAR_BYTES


def is_constant(copy: Copy, code: str, data_varied: bool, host: list[Data]) -> bool:
    """Whether an upload is the same on every request, and so owes nothing to this one."""
    repeat = copy.measured.repeat if copy.measured else None
    if copy.source is not None or repeat is False:
        return False
    # When clients repeat a request, as load generators do, everything repeats. Then only the code can tell.
    return bool((repeat and (data_varied or not host)) or _UPLOADS_LONG_LIVED.search(code))


def source_of_upload(copy: Copy, host: list[Data]) -> Data | None:
    """For an upload that is no known tensor. Data from the client is the likelier source where its size fits."""
    recent = host[: -_RECENT - 1 : -1]
    fresh = [data for data in recent if not data.uploaded]
    changes = copy.measured is None or copy.measured.repeat is False
    for data in fresh:
        if data.bytes == copy.bytes and data.download and (changes or not data.download.delivered):
            return data
    for data in fresh:
        if data.tensor and copy.bytes in [math.prod(data.tensor.shape) * size for size in _ELEMENT_SIZES]:
            return data
    return _largest([data for data in fresh if data.download and not data.download.delivered])


def source_of_tensor(tensor: Tensor, candidates: list[Data]) -> Data | None:
    """For an outgoing tensor that is not simply one that came in: one like it, or else the largest download."""
    recent = candidates[: -_RECENT - 1 : -1]
    return like(tensor, candidates) or _largest([data for data in recent if data.download])


def _largest(downloads: list[Data]) -> Data | None:
    """Of several that host code may have combined, the one that costs the most."""
    return max(downloads, key=lambda data: data.bytes or 0, default=None)


def like(tensor: Tensor, candidates: list[Data]) -> Data | None:
    for data in candidates[: -_RECENT - 1 : -1]:
        if data.bytes == tensor.bytes and (data.tensor is None or data.tensor.shape == tensor.shape):
            return data
    return None
