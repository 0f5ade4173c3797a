"""Patches on pb_utils' own classes, so that helper modules and vendors' code are seen with no edits.

Every hook calls Triton's method with the model's arguments and returns its result; only our own part is guarded.
"""

from __future__ import annotations

from tensorhop.hooks import bls, placement, requests
from tensorhop.triton.pb_utils import Native

_native: Native | None = None


def install() -> Native:
    global _native
    if _native is None:
        _native = Native()
        bls.install(_native)
        placement.install(_native)
        requests.install(_native)
    return _native
