"""The service's CPU time for a span of a tap's live traffic, beside an earlier commit that gets the same batches."""

import json
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.load import chain, chain_client, cpu_seconds, spread
from benchmarks.release import environment_of
from tests.support.generated import Generated, send_to_all, write_shared
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.triton import Triton

EARLIER = "5c4cd6f"
_TURN_S, _DELIVERY_S = 10.0, 1.5


def run(rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        print("A BLS chain of three models")
        _compare(chain(Path(scratch, "chain"), mixin=True), lambda one: chain_client(one.port).send_for(1), rounds)
        print("Eight seeded pipelines with branches, loops and failures")
        write_shared(models := Repository(Path(scratch, "seeded")))
        pipelines = [Generated(models, seed) for seed in range(8)]
        _compare(models, lambda triton: send_to_all(triton, pipelines, 5), rounds)


def _pass_on(relay: Service, services: list[Service]) -> None:
    """Until the relay stops."""
    with relay.http.stream("GET", "/api/v1/record?seconds=3600") as response:
        for batch in filter(None, (json.loads(line).get("batch") for line in response.iter_lines())):
            for service in services:
                service.http.post("/api/v1/events", json=batch).raise_for_status()


def _compare(models: Repository, send: Callable[[Triton], object], rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
        sides = {EARLIER: environment_of(EARLIER, scratch), "this tree": {}}
        services = [running.enter_context(Service(env=env, data_dir=Path(scratch, n))) for n, env in sides.items()]
        relay = running.enter_context(Service())
        passing = threading.Thread(target=_pass_on, args=(relay, services))
        passing.start()
        running.callback(passing.join)
        running.callback(relay.stop)
        env = {"TENSORHOP_URL": relay.url, "TENSORHOP_SAMPLE": "1", "TENSORHOP_AUTO": "1"}
        triton = running.enter_context(Triton(models, env, tap=True))
        # The first turn uses up the earlier store's allowance for a burst.
        _, *turns = (_turn(services, lambda: send(triton)) for _ in range(1 + rounds))
    for name, costs_us in zip(sides, zip(*turns, strict=True), strict=True):
        print(f"  {name}: {spread(costs_us, ',.0f')} µs of CPU a span")
    print(f"  ratio: {spread([now / then for then, now in turns], '.2f')}")


def _turn(services: list[Service], send: Callable[[], object]) -> list[float]:
    spans = [service.metric("tensorhop_request_seconds_count") for service in services]
    used, deadline = [cpu_seconds(service.pid) for service in services], time.monotonic() + _TURN_S
    while time.monotonic() < deadline:
        send()
    time.sleep(_DELIVERY_S)
    return [
        1e6 * (cpu_seconds(service.pid) - seconds) / (service.metric("tensorhop_request_seconds_count") - before)
        for service, seconds, before in zip(services, used, spans, strict=True)
    ]
