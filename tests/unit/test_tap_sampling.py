"""The budget of the tap's `auto`, by a clock that the test sets."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from tensorhop import tap
from tests.support.machine import missing

SECOND = 10**9
BUDGET_US, SPAN_US, COPY_US = 10_000, 250, 50


class Traffic:
    def __init__(self, library, spans, copies):
        self._library, self._spans, self._now = library, spans, 100 * SECOND
        library.begin(ctypes.c_uint64(copies))

    def send(self, per_second, seconds):
        """The weights of the requests that were sampled."""
        weights = []
        for _ in range(per_second * seconds):
            self._now += SECOND // per_second
            weights.append(self._library.request(ctypes.c_uint64(self._now), ctypes.c_uint64(self._spans)))
        return [weight for weight in weights if weight]

    def pause(self, seconds):
        self._now += seconds * SECOND


@pytest.fixture
def traffic(tmp_path):
    if not shutil.which("cc"):
        missing("The tap needs a C compiler.")
    sources = [Path(__file__).with_name("tap_sampling.c"), Path(tap.__file__).with_name("sampling.c")]
    subprocess.run(["cc", "-shared", "-fPIC", *sources, "-o", tmp_path / "sampling.so"], check=True)
    return lambda spans, copies=0: Traffic(ctypes.CDLL(str(tmp_path / "sampling.so")), spans, copies)


def test_cheap_traffic_is_recorded_in_full_for_good(traffic):
    assert traffic(spans=1).send(30, 300) == [1] * 9000


def test_a_short_test_is_recorded_in_full_though_it_is_over_the_budget(traffic):
    assert traffic(spans=5).send(40, 5) == [1] * 200


@pytest.mark.parametrize(("spans", "copies"), [(5, 0), (1, 20)])
def test_lasting_traffic_is_held_to_the_budget_and_its_weights_add_up(traffic, spans, copies):
    model = traffic(spans, copies)
    model.send(40, 30)
    weights = model.send(40, 300)
    assert BUDGET_US / 2 < len(weights) * spans * (SPAN_US + copies * COPY_US) / 300 < BUDGET_US
    assert sum(weights) == pytest.approx(40 * 300, rel=0.1)


def test_about_one_request_a_second_is_recorded_whatever_it_costs(traffic):
    model = traffic(spans=1000)
    model.send(40, 10)
    assert 300 <= len(model.send(40, 300)) <= 600


def test_bursts_are_held_to_the_budget_from_their_start(traffic):
    model = traffic(spans=5)
    model.send(160, 10)
    recorded = 0
    for _ in range(50):
        model.pause(20)
        recorded += len(model.send(160, 2))
    # Each burst may spend one second's budget before it is known for one.
    assert recorded * 5 * SPAN_US < 50 * 3 * BUDGET_US


def test_a_few_requests_after_heavy_traffic_are_all_recorded(traffic):
    model = traffic(spans=5)
    model.send(160, 10)
    model.pause(60)
    assert model.send(5, 10) == [1] * 50
