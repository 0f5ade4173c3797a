"""The latency benchmark's chain under the tap alone, whose cost takes many rounds to tell from the noise."""

from benchmarks.latency import measure
from benchmarks.shapes import SHAPES


def run(rounds: int) -> None:
    measure(SHAPES["chain"], rounds, ("tap and mixin, auto", "tap and mixin, every request", "mixin alone, auto"))
