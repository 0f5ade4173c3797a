"""Tells the tap how many of each model's clients' requests to sample, by their rate and by what recording costs."""

from __future__ import annotations

import time
from typing import Mapping

from tensorhop.common.auto_rate import AutoRate, RecordingCost
from tensorhop.tap.changes import changed_words
from tensorhop.tap.settings import encode_sample
from tensorhop.tap.shared import Shared
from tensorhop.tap.trees import Tree

# Microseconds of CPU, and of delay. A GPU model's thread comes to our hooks with cold caches.
_SPAN, _GPU_SPAN, _OUTPUT, _COPY = (250, 90), (900, 600), (25, 10), (50, 6)
_REMEMBERED_TREES = 8


def _cost_of(tree: Tree, usual_copies: Mapping[str, float]) -> RecordingCost:
    cpu_us = delay_us = 0.0
    for request in tree.requests:
        copies = usual_copies.get(request.model, 0)
        for (cpu, delay), count in ((_GPU_SPAN if copies else _SPAN, 1), (_OUTPUT, request.outputs), (_COPY, copies)):
            cpu_us, delay_us = cpu_us + cpu * count, delay_us + delay * count
    root = tree.requests[0]
    return RecordingCost(cpu_us, delay_us, (root.end_ns - root.arrived_ns) / 1000)


class TapSampling:
    def __init__(self, shared: Shared, fraction: float | None) -> None:
        self._shared = shared
        self._draws = shared.draws.tobytes()
        self._rates = [AutoRate(arrived) for arrived in shared.draws.tolist()]
        self._moving: set[int] = set()
        self._costs: dict[str, RecordingCost] = {}  # of a usual request, by the model that its client called
        for model in range(len(self._rates)):
            self._tell(model)
        shared.set_sample(encode_sample(fraction))

    def note(self, tree: Tree, usual_copies: Mapping[str, float]) -> None:
        """`usual_copies` are those that each model's stub has in a sampled request."""
        root = tree.requests[0]
        if root.weight:
            cost = _cost_of(tree, usual_copies)
            pairs = zip(self._costs.get(root.model, cost), cost)
            self._costs[root.model] = RecordingCost(
                *(usual + (new - usual) / _REMEMBERED_TREES for usual, new in pairs)
            )

    def adjust(self) -> None:
        draws, now_ns = self._shared.draws.tobytes(), time.monotonic_ns()
        self._moving.update(changed_words(self._draws, draws))
        self._draws = draws
        for model in list(self._moving):
            rate = self._rates[model]
            rate.cost = self._costs.get(self._shared.name_of(model), RecordingCost())
            rate.advance(self._shared.draws[model], now_ns)
            self._tell(model)
            if rate.is_at_rest:
                self._moving.remove(model)

    def _tell(self, model: int) -> None:
        self._shared.halvings[model] = self._rates[model].halvings
        self._shared.all_until[model] = self._rates[model].all_until
