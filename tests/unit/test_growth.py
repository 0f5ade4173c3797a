"""Which courses of a stub's memory count as growth."""

import math

import pytest

from tensorhop_app.structs.machine import HealthReading, HeldMemory
from tensorhop_app.witnesses.health import HealthWatch
from tests.support.tap_batches import Tapped

# MiB, after so many requests
GROWING = {
    "steadily": lambda n: 100 + n,
    "slowly_after_a_warm_up": lambda n: 100 + 900 * (n > 0) + n / 20,
    "in_steps": lambda n: 100 + 8 * (n // 50),
}
LEVEL = {
    "flat": lambda n: 100,
    "warm_up": lambda n: 100 + 900 * (n > 0),
    "one_large_request": lambda n: 100 + 900 * (n > 1950),
    "full_cache": lambda n: 100 + min(n, 1700),
    "cache_of_random_keys": lambda n: 100 + 500 * (1 - math.exp(-n / 400)),
    "collected_now_and_then": lambda n: 100 + n % 301,
}


def growths(course):
    watch = HealthWatch()
    for second in range(101):
        process = HeldMemory(1, "m", "m_0", private_bytes=int(course(20 * second) * 2**20))
        watch.read(HealthReading((process,), free_bytes=2**30), second * 10**9)
        watch.served("m", 20)
    return watch.now().growths


@pytest.mark.parametrize("name", GROWING)
def test_growth_and_its_rate(name):
    course, (growth,) = GROWING[name], growths(GROWING[name])
    each = (growth.to_bytes - growth.from_bytes) / growth.requests / 2**20
    assert each == pytest.approx((course(2000) - course(1000)) / 1000, rel=0.1)
    assert growth.requests == 20 * growth.seconds


@pytest.mark.parametrize("name", LEVEL)
def test_no_growth(name):
    assert growths(LEVEL[name]) == ()


@pytest.mark.parametrize(
    ("course", "pause_s", "free_gib", "severity"),
    [
        (lambda n: n / 2, 0, 1, "warning"),
        (lambda n: n / 2, 0, 64, "info"),
        (lambda n: n / 2, 600, 1, "warning"),
        (lambda n: 600 * (1 - math.exp(-n / 1000)), 0, 1, "info"),
    ],
    ids=["soon_full", "just_begun_and_far_from_full", "has_grown_for_hours", "slowing"],
)
def test_growth_is_a_warning_only_if_it_keeps_its_pace_and_the_limit_is_near(course, pause_s, free_gib, severity):
    tapped = Tapped(m={"backend": "python"})
    for step in range(20):
        process = {"pid": 2, "model": "m", "instance": "m_0", "private_bytes": int((100 + course(20 * step)) * 2**20)}
        tapped.wait(pause_s)
        health = {"processes": [process], "free_bytes": free_gib * 2**30}
        tapped.send(rises={"models": {"m": {"requests": 20}}}, health=health)
    assert [found["severity"] for found in tapped.findings("memory_growth")] == [severity]
    assert tapped.verdict()["level"] == severity and "memory" in tapped.verdict()["text"]
