"""Tells the tap how many of each model's clients' requests to sample, by their rate and by what recording costs."""

from __future__ import annotations

import time
from typing import Mapping

from tensorhop.common.auto_rate import AutoRate
from tensorhop.tap.changes import changed_words
from tensorhop.tap.settings import encode_sample
from tensorhop.tap.shared import Shared
from tensorhop.tap.trees import Tree

# CPU time: what recording takes in the stubs and the collector together.
_SPAN_US, _GPU_SPAN_US, _OUTPUT_US, _COPY_US = 250, 650, 25, 50
_REMEMBERED_TREES = 8


def _cost_us(outputs: int, copies: float) -> float:
    return (_GPU_SPAN_US if copies else _SPAN_US) + _OUTPUT_US * outputs + _COPY_US * copies


class TapSampling:
    def __init__(self, shared: Shared, fraction: float | None) -> None:
        self._shared = shared
        self._draws = shared.draws.tobytes()
        self._rates = [AutoRate(arrived) for arrived in shared.draws.tolist()]
        self._moving: set[int] = set()
        self._cost_us: dict[str, float] = {}  # of one sampled request, by the model that its client called
        for model in range(len(self._rates)):
            self._tell(model)
        shared.set_sample(encode_sample(fraction))

    def note(self, tree: Tree, usual_copies: Mapping[str, float]) -> None:
        """`usual_copies` are those that each model's stub has in a sampled request."""
        root = tree.requests[0]
        if root.weight:
            cost_us = sum(_cost_us(request.outputs, usual_copies.get(request.model, 0)) for request in tree.requests)
            usual_us = self._cost_us.get(root.model, cost_us)
            self._cost_us[root.model] = usual_us + (cost_us - usual_us) / _REMEMBERED_TREES

    def adjust(self) -> None:
        draws, now_ns = self._shared.draws.tobytes(), time.monotonic_ns()
        self._moving.update(changed_words(self._draws, draws))
        self._draws = draws
        for model in list(self._moving):
            rate = self._rates[model]
            rate.cost_us = self._cost_us.get(self._shared.name_of(model), 0.0)
            rate.advance(self._shared.draws[model], now_ns)
            self._tell(model)
            if rate.is_at_rest:
                self._moving.remove(model)

    def _tell(self, model: int) -> None:
        self._shared.halvings[model] = self._rates[model].halvings
        self._shared.all_until[model] = self._rates[model].all_until
