"""Which stubs put off timing their copies, and until when."""

import pytest

from tensorhop.probe.copies import DIRECTIONS, CopyRecord
from tensorhop.probe.timing import are_worth_timing, is_language_model

TOKENS, TEXT, TEMPERATURE = ("INT64", [-1]), ("BYTES", [1]), ("FP32", [1])
PIXELS, FLOATS = ("UINT8", [-1, -1, 3]), ("FP16", [-1])


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        ([TOKENS, TOKENS], [FLOATS], True),
        ([TEXT, TEMPERATURE], [TEXT], True),
        ([TEXT], [PIXELS], False),
        ([TEXT, PIXELS], [TEXT], False),
        ([FLOATS], [TOKENS], False),
        ([TEMPERATURE], [TOKENS], False),
        ([], [], False),
    ],
)
def test_a_language_model_takes_tokens_or_takes_and_gives_text(inputs, outputs, expected):
    declared = [[{"dtype": dtype, "dims": dims} for dtype, dims in side] for side in (inputs, outputs)]
    assert is_language_model(dict(zip(("inputs", "outputs"), declared, strict=True))) is expected


@pytest.mark.parametrize(
    ("copies", "expected"),
    [
        ([("h2d", 65535), ("d2d", 2**20), ("d2h", 65535)], False),
        ([("h2d", 65536)], True),
        ([("d2h", 65536)], True),
        ([("d2h", 16), ("h2d", 64)], False),
        ([("d2h", 64), ("h2d", 16)], False),
        ([("d2h", 17), ("h2d", 17)], True),
    ],
)
def test_a_large_host_copy_or_a_possible_round_trip_is_worth_timing(copies, expected):
    blank = CopyRecord(*[0] * len(CopyRecord._fields))
    records = [blank._replace(direction=DIRECTIONS.index(direction), bytes=size) for direction, size in copies]
    assert are_worth_timing(records) is expected
