"""The budget of `auto` under the tap, which hears of the rate only at each tick of a clock that the test sets."""

import random

import pytest

from tensorhop.common.auto_rate import AutoRate, RecordingCost

SECOND, TICK = 10**9, 200_000_000
BUDGET_US, SPAN_US, SPAN_DELAY_US = 10_000, 250, 100


class Traffic:
    def __init__(self, spans, latency_us=1e6):
        self._rate, self._arrived, self._random = AutoRate(), 0, random.Random(1)
        self._rate.cost = RecordingCost(spans * SPAN_US, spans * SPAN_DELAY_US, latency_us)
        self._now = self._ticked = 100 * SECOND

    def send(self, per_second, seconds):
        """The weights of the requests that were sampled."""
        weights = []
        for _ in range(per_second * seconds):
            self._pass(SECOND // per_second)
            weights.append(1 if self._arrived < self._rate.all_until else 2**self._rate.halvings)
            self._arrived += 1
        return [weight for weight in weights if self._random.random() * weight < 1]

    def pause(self, seconds):
        self._pass(seconds * SECOND)

    def _pass(self, nanoseconds):
        self._now += nanoseconds
        while self._ticked + TICK <= self._now:
            self._ticked += TICK
            self._rate.advance(self._arrived, self._ticked)


def test_cheap_traffic_is_recorded_in_full_for_good():
    assert Traffic(spans=1).send(30, 300) == [1] * 9000


def test_a_short_test_is_recorded_in_full_though_it_is_over_the_budget():
    assert Traffic(spans=5).send(40, 5) == [1] * 200


def test_a_sudden_flood_is_thinned_within_a_tick():
    model = Traffic(spans=1)
    model.pause(5)
    weights = model.send(10_000, 3)
    assert len(weights) < 1400 and sum(weights) == pytest.approx(30_000, rel=0.2)


def test_lasting_traffic_is_held_to_the_budget_and_its_weights_add_up():
    model = Traffic(spans=5)
    model.send(40, 30)
    weights = model.send(40, 300)
    assert BUDGET_US / 2 < len(weights) * 5 * SPAN_US / 300 < BUDGET_US
    assert sum(weights) == pytest.approx(40 * 300, rel=0.1)


def test_about_one_request_a_second_is_recorded_whatever_it_costs():
    model = Traffic(spans=1000, latency_us=1e8)
    model.send(40, 10)
    assert 300 <= len(model.send(40, 300)) <= 600


def test_bursts_are_held_to_the_budget_from_their_start():
    model = Traffic(spans=5)
    model.send(160, 10)
    recorded = 0
    for _ in range(50):
        model.pause(20)
        recorded += len(model.send(160, 2))
    assert recorded * 5 * SPAN_US < 50 * 22 * BUDGET_US / 2


@pytest.mark.parametrize(("latency_us", "weight"), [(70_000, 1), (30_000, 2), (16_000, 4), (8000, 8), (500, 8)])
def test_light_traffic_is_delayed_by_at_most_a_hundredth_of_its_time_or_else_one_in_eight(latency_us, weight):
    model = Traffic(spans=6, latency_us=latency_us)
    assert model.send(4, 40) == [1] * 160
    model.send(4, 5)
    assert set(model.send(4, 300)) == {weight}


def test_requests_that_come_one_at_a_time_are_all_recorded():
    model = Traffic(spans=6, latency_us=500)
    model.send(50, 10)
    for _ in range(100):
        model.pause(3)
        assert model.send(1, 1) == [1]


def test_a_few_requests_after_heavy_traffic_are_all_recorded():
    model = Traffic(spans=5)
    model.send(160, 10)
    model.pause(60)
    assert model.send(5, 10) == [1] * 50


def test_one_request_a_second_is_recorded_whatever_it_costs():
    model = Traffic(spans=100, latency_us=500)
    model.send(10, 10)
    model.send(1, 2)
    assert model.send(1, 50) == [1] * 50
