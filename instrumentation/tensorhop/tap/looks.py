"""What looks.c counted in a request's tensors, as fields of those tensors in a batch. The counts go no further."""

from __future__ import annotations

import math
import re
from typing import Any, Iterator, NamedTuple, Sequence

# In the order of Triton's numbers for them.
DTYPES = "UNKNOWN BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FP16 FP32 FP64 BYTES BF16".split()  # noqa: SIM905
_ZEROS_FIRST, _FILL_PROBES = 2, 128  # as looks.c
_MAX_CHANNELS = 4  # of an image, whose mask is not one of padding
_TOKEN_DTYPES = ("INT16", "INT32", "INT64", "UINT16", "UINT32", "UINT64")
_MASK = re.compile("mask", re.IGNORECASE)
_OF_A_SEQUENCE = re.compile("att|pad|seq|token|input|src|text|audio|frame", re.IGNORECASE)
_NOT_OF_AN_INPUT = re.compile("max|min|out|new|gen|penalty|target|prefix|prompt|window|hop|chunk|stride", re.IGNORECASE)
_LENGTH = re.compile("len(gth)?s?(?![a-z])", re.IGNORECASE)
_SLACK = 0.1  # of a share that is taken from _FILL_PROBES places


class Look(NamedTuple):
    floats: int  # that were read
    partly: int  # Not all were.
    nans: int
    above: int  # infinities, by their sign
    below: int
    mask: int  # unless 0, every row is ones and then zeros, or the other way round
    rows: int  # of the mask, that were read
    zeros: int
    fewest_zeros: int  # in a row
    most_zeros: int
    filled: int  # of _FILL_PROBES elements, those that equal the last of their row
    lengths: int  # the sum of the elements, if its name has "len"
    longest: int


class Looked(NamedTuple):
    fields: dict[str, Any]  # the tensor as it is sent, which this adds to
    look: Look


class _Padding(NamedTuple):
    share: float
    spare: float  # the share that even the longest row does not need


def add_non_finite(fields: dict[str, Any], look: Look | None) -> None:
    """It can be called again for each tensor of a stream that `fields` stands for."""
    if look is None and "values" in fields:
        fields["partly"] = True
    if look is None or not fields["dtype"].startswith(("FP", "BF")):
        return
    # Minus infinity among other values is how a score is ruled out.
    by_design = _MASK.search(fields["name"]) or not (look.above or look.below == look.floats > 1)
    infinite = "masked" if by_design else "infinite"
    values = "nan" if look.nans else infinite if look.above or look.below else "finite"
    fields["values"] = max(values, fields.get("values", values), key=("finite", "masked", "infinite", "nan").index)
    if look.nans or look.above or look.below:
        fields["non_finite"] = fields.get("non_finite", 0) + look.nans + look.above + look.below
    if look.partly:
        fields["partly"] = True


def add_padding(inputs: Sequence[Looked]) -> None:
    """A tensor is padded only if a mask or a length goes with it. Zeros alone may be sparse data or a dark image."""
    for guide in sorted(inputs, key=lambda one: not _MASK.search(one.fields["name"])) if len(inputs) > 1 else ():
        if "padded_by" not in guide.fields:
            for fields, padding in _padded_by(guide, [other for other in inputs if other is not guide]):
                if "padded_by" not in fields:
                    fields.update(padded_by=guide.fields["name"], padding=padding.share, spare=padding.spare)


def _padded_by(guide: Looked, others: list[Looked]) -> Iterator[tuple[dict[str, Any], _Padding]]:
    for other in others if guide.look.mask or guide.look.lengths else ():
        padding = _by_mask(guide, other) if guide.look.mask else _by_lengths(guide, other)
        if padding is not None:
            yield other.fields, padding
            # The mask itself and the token types have no filling to show, but are padded with the tokens.
            masks = (one.fields for one in (guide, *others) if one.look.mask)
            yield from ((fields, padding) for fields in masks if fields["shape"] == other.fields["shape"])


def _by_mask(mask: Looked, other: Looked) -> _Padding | None:
    name, shape, look = mask.fields["name"], list(mask.fields["shape"]), mask.look
    length, own = shape[-1], list(other.fields["shape"])
    if own[: len(shape)] != shape or (_MASK.search(other.fields["name"]) if _MASK.search(name) else other.look.mask):
        return None
    padding = _Padding(look.zeros / look.rows / length, look.fewest_zeros / length)
    is_inverted = "pad" in name.lower() and (look.mask == _ZEROS_FIRST or not padding.share or padding.spare == 1)
    if is_inverted:  # as PyTorch's key_padding_mask
        padding = _Padding(1 - padding.share, 1 - look.most_zeros / length) if padding.share else padding
    are_tokens = own == shape and other.fields["dtype"] in _TOKEN_DTYPES
    are_states = (len(own), len(shape)) == (3, 2) and own[2] > _MAX_CHANNELS
    if _MASK.search(name):
        return padding if are_tokens or _OF_A_SEQUENCE.search(name) or are_states else None
    is_filled = look.mask != _ZEROS_FIRST and abs(other.look.filled / _FILL_PROBES - padding.share) <= _SLACK
    return padding if are_tokens and is_filled and 0 < padding.share < 1 else None


def _by_lengths(lengths: Looked, other: Looked) -> _Padding | None:
    name, rows, shape = lengths.fields["name"], math.prod(lengths.fields["shape"]), list(other.fields["shape"])
    if not _LENGTH.search(name) or _NOT_OF_AN_INPUT.search(name) or not shape or (rows > 1 and shape[0] != rows):
        return None
    length = max(shape[1:] or shape)
    if length < max(2, lengths.look.longest) or other.look.lengths:
        return None
    padding = _Padding(1 - lengths.look.lengths / rows / length, 1 - lengths.look.longest / length)
    return padding if other.look.filled / _FILL_PROBES >= padding.share - _SLACK and not other.look.mask else None
