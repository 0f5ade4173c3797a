"""TENSORHOP_SAMPLE as the tap takes it. sampling.c has the same numbers."""

from __future__ import annotations

WEIGHT_ONE = 1_000_000
_SAMPLE_AUTO, _SAMPLE_NONE = 1, 2


def encode_sample(fraction: float | None) -> int:
    """None is `auto`. Any fraction becomes the weight of a sampled request, in millionths."""
    return _SAMPLE_AUTO if fraction is None else round(WEIGHT_ONE / fraction) if fraction else _SAMPLE_NONE
