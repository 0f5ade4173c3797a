"""The tap's look at a tensor's values, against NumPy."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from tensorhop.stub.looks import Looks
from tensorhop.tap.looks import Look, Looked, add_non_finite, add_padding

RANDOM, REQUESTS = np.random.default_rng(0), itertools.count(1)
LOOKS = Looks.create(SimpleNamespace(as_numpy=lambda array: array))


def looked_at(**arrays):
    fields = {
        name: {"name": name, "shape": array.shape, "dtype": array.dtype.name.upper().replace("FLOAT", "FP")}
        for name, array in arrays.items()
    }
    described = [(name, fields[name]["dtype"], array.shape, array.nbytes, (1, 0)) for name, array in arrays.items()]
    *_, looks = LOOKS.at(f"{next(REQUESTS):x}", [*map(np.ascontiguousarray, arrays.values())], described)
    inputs = [Looked(fields[name], Look(*counts)) for name, counts in looks.items()]
    for one in inputs:
        add_non_finite(*one)
    add_padding(inputs)
    return fields


def mask(lengths, width):
    return (np.arange(width) < np.array(lengths)[:, None]).astype(np.int64)


def tokens(lengths, width):
    return np.where(mask(lengths, width), RANDOM.integers(5, 30_000, (len(lengths), width)), 1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 3, 1025, 9999])
def test_counts_are_numpys(dtype, size):
    limits = np.finfo(dtype)
    values = RANDOM.choice(np.array([np.nan, np.inf, -np.inf, limits.max, limits.min, limits.tiny, 0], dtype), size)
    assert looked_at(X=values)["X"].get("non_finite", 0) == (~np.isfinite(values)).sum()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [("X", [1, 2], "finite"), ("X", [1, -np.inf], "masked"), ("X", [-np.inf] * 2, "infinite"), ("X", [], "finite"),
     ("X", [1, np.inf], "infinite"), ("MASK", [0, np.inf], "masked"), ("MASK", [0, np.nan], "nan")],
)  # fmt: skip
def test_which_infinities_are_meant(name, values, expected):
    assert looked_at(**{name: np.array(values, "f")})[name]["values"] == expected


@pytest.mark.parametrize("place", [0, 123_456, -1])
def test_a_large_tensor_is_read_in_part_and_every_part_in_time(place):
    values = np.ones(300_000, "f")
    values[place] = np.nan
    seen = [looked_at(X=values)["X"] for _ in range(100)]
    partly = [one["values"] for one in seen if one.get("partly")]
    assert len(partly) >= 90 and set(partly) == {"finite", "nan"}


LENGTHS, SHARE = [20, 7, 33], 1 - 60 / 3 / 512
IDS, MASK = tokens(LENGTHS, 512), mask(LENGTHS, 512)
FRAMES = (RANDOM.random((3, 512, 80)) * MASK[:, :, None]).astype("f")
IMAGE = (RANDOM.integers(0, 255, (64, 64, 3)) * (np.arange(64) < 8)[:, None]).astype(np.uint8)
SPARSE = (RANDOM.random((3, 512)) < 0.02).astype(np.int64)
PADDED = {
    "named": {"X": IDS, "attention_mask": MASK, "token_type_ids": MASK * 0},
    "all_of_one_token": {"X": MASK, "attention_mask": MASK},
    "unnamed": {"X": IDS, "INPUT1": MASK},
    "on_the_left": {"X": IDS[:, ::-1], "attention_mask": MASK[:, ::-1]},
    "inverted": {"X": FRAMES, "key_padding_mask": MASK == 0},
    "hidden_states": {"X": FRAMES + 1, "MASK": MASK.astype("f")},
    "lengths": {"X": IDS, "input_lengths": np.array(LENGTHS, np.int32)[:, None]},
    "frames_and_lengths": {"X": FRAMES, "LEN": np.array(LENGTHS)},
    "frames_last": {"X": FRAMES.transpose(0, 2, 1), "length": np.array(LENGTHS)},
}
NOT_PADDED = {
    "zeros_alone": {"X": IDS, "scale": np.ones(1, "f")},
    "sparse": {"X": SPARSE * 7, "mask": SPARSE},
    "dark_image": {"X": IMAGE, "size": np.array([8, 8])},
    "inpainting": {"X": IMAGE, "mask": mask([8] * 64, 64)},
    "token_types": {"X": tokens([512] * 3, 512), "token_type_ids": 1 - MASK},
    "another_length": {"X": tokens([512], 512), "length": np.array([20])},
    "a_limit": {"X": IDS[:1], "max_length": np.array([30])},
}


@pytest.mark.parametrize("case", PADDED)
def test_padding(case):
    found = looked_at(**PADDED[case])["X"]
    assert (found["padding"], found["spare"]) == pytest.approx((SHARE, 1 - 33 / 512))


@pytest.mark.parametrize("case", NOT_PADDED)
def test_what_is_no_padding(case):
    assert not any(fields.get("padding") for fields in looked_at(**NOT_PADDED[case]).values())
