"""Patches on pb_utils' own classes, so that helper modules and vendors' code are seen with no edits.

Every hook calls Triton's method with the model's arguments and returns its result; only our own part is guarded.
"""

from __future__ import annotations

from tensorhop.stub.hooks import bls, placement, requests
from tensorhop.stub.hooks.patching import Hooked
from tensorhop.stub.pb_utils import PbUtils

_hooked: Hooked | None = None


def install() -> Hooked:
    global _hooked
    if _hooked is None:
        _hooked = Hooked(PbUtils())
        bls.install(_hooked)
        placement.install(_hooked)
        requests.install(_hooked)
    return _hooked
