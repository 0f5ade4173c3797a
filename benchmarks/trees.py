"""Spans a second of the service's CPU time from a live BLS chain, as a tap's trees and from mixins alone."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.load import Sender, chain, chain_client, cpu_seconds, spread
from tests.support.service import Service
from tests.support.triton import Triton

_MODELS = 3
_TURN_S, _DELIVERY_S = 5.0, 1.5


def _turn(service: Service, client: Sender) -> tuple[int, float]:
    """The spans sent, and the CPU seconds that they took."""
    used = cpu_seconds(service.pid)
    spans = _MODELS * len(client.send_for(_TURN_S))
    time.sleep(_DELIVERY_S)
    return spans, cpu_seconds(service.pid) - used


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        models, sides = chain(Path(scratch, "models"), mixin=True), {}
        for name, tap in (("mixins alone", False), ("tap and mixins", True)):
            service = running.enter_context(Service(data_dir=Path(scratch, name)))
            env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"}
            sides[name] = service, chain_client(running.enter_context(Triton(models, env, tap=tap)).port)
        # The first turn uses up the store's allowance for a burst.
        turns = [{name: _turn(*side) for name, side in sides.items()} for _ in range(1 + rounds)]
        rates = {name: [turn[name][0] / turn[name][1] for turn in turns[1:]] for name in sides}
        for name, (service, _) in sides.items():
            analysed = service.metric("tensorhop_request_seconds_count") / sum(turn[name][0] for turn in turns)
            print(f"  {name}: {spread(rates[name], ',.0f')} spans a second of CPU; analysed {analysed:.1%}")
    print(f"  ratio: {spread([tapped / alone for alone, tapped in zip(*rates.values(), strict=True)], '.2f')}")
