"""Which of a batch's time was spent on one request alone, for the ways in which models go through a batch."""

import pytest

from tensorhop.collector.batch_turns import BatchCall, BatchTurns
from tensorhop.collector.intervals import without
from tensorhop.common.facts import RESPONSE_BUILT

MS = 1_000_000


def described(script, place=1):
    """A number reads that request, "R" builds a response, and a float works for so many milliseconds."""
    reads, now = [], 0
    for step in script:
        if isinstance(step, float):
            now += int(step * MS)
        else:
            reads.append((now, RESPONSE_BUILT if step == "R" else step))
    found = BatchTurns(reads, []).describe(place, now, {})
    return found["serial_ns"] / MS, [(start / MS, end / MS) for start, end in found["others"]]


@pytest.mark.parametrize(
    ("script", "serial_ms", "others"),
    [
        ([0, 5.0, "R", 1, 5.0, "R", 2, 50.0, "R"], 60, [(0, 5), (10, 60)]),
        ([0, 5.0, 1, 5.0, 2, 5.0, 40.0, "R", "R", "R"], 15, [(0, 5), (10, 15)]),
        ([0, 1, 2, 40.0, "R", "R", "R"], 0, []),
        ([0, 1, 2, 40.0, 0, "R", 1, "R", 2, "R"], 0, []),
        ([0, 1, 2, 0, 5.0, "R", 1, 5.0, "R", 2, 5.0, "R"], 15, [(0, 5), (10, 15)]),
        ([0, 40.0, "R", "R", "R"], 0, []),
    ],
    ids=["in turn", "prepared in turn", "stacked", "read again", "checked first", "reads one"],
)
def test_turns(script, serial_ms, others):
    assert described(script) == (serial_ms, others)


def test_calls_that_overlap_are_not_serial():
    for starts, serial_ns in ((0, 10, 20), 30), ((0, 1, 2), 0):
        calls = [BatchCall(start, start + 10, "inner", place, False) for place, start in enumerate(starts)]
        assert BatchTurns([], calls).describe(0, 30, {})["serial_ns"] == serial_ns


def test_without():
    assert without((10, 50), [(0, 12), (20, 30), (25, 35), (60, 70)]) == [(12, 20), (35, 50)]
    assert without((10, 50), [(0, 60)]) == []
