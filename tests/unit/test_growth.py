"""Which courses of a stub's memory count as growth."""

import math

import pytest

from tensorhop_app.structs.wire import HealthReading, HeldMemory
from tensorhop_app.witnesses.health import HealthWatch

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
