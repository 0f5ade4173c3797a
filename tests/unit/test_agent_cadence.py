"""When the collector posts, under the tap."""

import pytest

from tensorhop.collector.cadence import Cadence

TICKS_PER_SECOND = 4


@pytest.fixture(autouse=True)
def once_a_second(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tensorhop.collector.cadence.STEADY_S", 1.0)


def posts(cadence: Cadence, from_s: int, to_s: int, has_news: bool) -> list[float]:
    times = (tick / TICKS_PER_SECOND for tick in range(from_s * TICKS_PER_SECOND, to_s * TICKS_PER_SECOND))
    return [at_s for at_s in times if cadence.is_due(at_s, has_news)]


def test_a_burst_goes_out_at_once_and_steady_traffic_once_a_second() -> None:
    cadence = Cadence()
    assert posts(cadence, 100, 101, True) == [100, 100.25, 100.5, 100.75]
    posts(cadence, 101, 103, True)
    assert posts(cadence, 103, 107, True) == [103, 104, 105, 106]


def test_without_news_it_is_due_once_a_second_and_recovers_its_burst() -> None:
    cadence = Cadence()
    posts(cadence, 100, 110, True)
    assert posts(cadence, 110, 115, False) == [110, 111, 112, 113, 114]
    assert len(posts(cadence, 115, 116, True)) == TICKS_PER_SECOND
