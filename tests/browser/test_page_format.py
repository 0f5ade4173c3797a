"""The browser writes amounts as the service does."""

import random

import pytest

from tensorhop_app import units
from tests.browser.amounts import AMOUNTS

_IN_THE_BROWSER = {"size": "bytes"}
_FORMAT = "async ([name, values]) => values.map((await import('/static/js/core/format.js'))[name])"


@pytest.mark.parametrize("name", AMOUNTS)
def test_the_browser_agrees_on_the_table_and_on_random_amounts(open_tab, recorded, name):
    chance = random.Random(0)
    values = [round(chance.random(), chance.randint(1, 6)) * 10 ** chance.randint(-3, 11) for _ in range(2000)]
    values += [1 - chance.random() / 10 ** chance.randint(2, 6) for _ in range(200)]
    expected = [*AMOUNTS[name], *((value, getattr(units, name)(value)) for value in values)]
    values = [value for value, _ in expected]
    shown = open_tab(recorded.url).visit("/status").evaluate(_FORMAT, [_IN_THE_BROWSER.get(name, name), values])
    assert list(zip(values, shown, strict=True)) == expected
