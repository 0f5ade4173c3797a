"""A server that is asked for more than it can do, and for more than the tap has room for."""

import contextlib
import json
import selectors
import socket
import time
from collections.abc import Callable, Iterator

import numpy as np
import pytest

from tensorhop.tap.shared import MAX_OUTPUTS, NODES, RequestSlot, Shared
from tests.support import native, tap_process
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tap_traffic import outcome
from tests.support.tapped import X, grpc_inputs, grpc_stream, nodes, stream
from tests.support.triton import Triton
from tests.support.wait import until

Running = tuple[Triton, Service, Shared]
FAN, CLIENTS = 200, 170
NARROW_US = 20_000


@pytest.fixture(scope="module")
def running(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Running]:
    repository = Repository(tmp_path_factory.mktemp("models"))
    native.model(repository, "plain")
    native.model(repository, "narrow", delay=NARROW_US)
    repository.ensemble("overloaded", ["plain", "narrow"])
    native.model(repository, "endless", stream=MAX_OUTPUTS + 1, fail="response")
    native.model(repository, "steady")
    native.model(repository, "hangs", stream=1, final="never")
    # No step runs until those of all clients are waiting.
    native.model(repository, "gathers", batch=FAN * CLIENTS, batch_wait=600_000_000)
    outputs = {f"Y{number}": "FP32" for number in range(FAN)}
    step = 'model_name: "gathers" model_version: -1 input_map { key: "X" value: "X" }'
    steps = " ".join(f'step {{ {step} output_map {{ key: "Y" value: "{name}" }} }}' for name in outputs)
    fan = f"max_batch_size: 1 ensemble_scheduling {{ {steps} }}\n"
    repository._config("fan", 'platform: "ensemble"\n', None, outputs, fan, 1)
    with Service() as service:
        env = {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "0"}
        with Triton(repository, env, grpc=True, tap=True) as triton:
            yield triton, service, tap_process.shared_memory(triton)


def ask_at_once(
    triton: Triton, model: str, shape: list[int], clients: int, sent: Callable[[], object] = int
) -> list[int]:
    """Each client's latency in ns. They are bare sockets, which add next to nothing on an idle machine."""
    body = json.dumps({"inputs": [{"name": "X", "datatype": "FP32", "shape": shape, "data": [1]}]})
    request = f"POST /v2/models/{model}/infer HTTP/1.1\r\nHost: triton\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    latencies: list[int] = []
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as waiting:
        for own in [stack.enter_context(socket.create_connection(("127.0.0.1", triton.port))) for _ in range(clients)]:
            waiting.register(own, selectors.EVENT_READ, (own, time.monotonic_ns()))
            own.sendall(request.encode())
        sent()
        while len(latencies) < clients:
            ready = waiting.select(120)
            assert ready
            for own, sent_ns in (key.data for key, _ in ready):
                latencies.append(time.monotonic_ns() - sent_ns)
                waiting.unregister(own)
                assert own.recv(65536).startswith(b"HTTP/1.1 200")
    return latencies


def test_under_overload_it_reports_the_latency_that_clients_see(running: Running) -> None:
    """A client that is held up sees more than Triton took. So the truth lies between that and the least it can be."""
    triton, service, shared = running
    moments_ns = [time.monotonic_ns()]

    def note_that_all_have_arrived() -> None:
        until(lambda: tap_process.counts(shared)["plain", "requests"] == 200, interval=0.005)
        moments_ns.append(time.monotonic_ns())

    most = ask_at_once(triton, "overloaded", [1], 200, note_that_all_have_arrived)
    least = 1000 * NARROW_US * np.arange(1, 201) - np.ptp(moments_ns)
    until(lambda: tap_process.counts_in_service(service)["overloaded", "requests"] == 200, timeout=60)
    (summary,) = [row for row in service.get("/api/v1/summary")["models"] if row["model"] == "overloaded"]
    for reported in (nodes(service)["overloaded"]["latency_ns"], summary["latency_ns"]):
        for rank in (50, 99):
            assert 0.9 * np.percentile(least, rank) <= reported[f"p{rank}"] <= 1.1 * np.percentile(most, rank)
    assert nodes(service)["narrow"]["queue_ns"] > 0.8 * np.mean(least)


def test_requests_that_it_has_no_room_for_are_answered_and_counted_as_dropped(running: Running) -> None:
    triton, service, shared = running
    before = tap_process.counts(shared)
    ask_at_once(triton, "fan", [1, 1], CLIENTS)
    assert tap_process.left_open(shared) == []
    counted, lost = (tap_process.counts(shared) - before).total(), shared.header().untracked
    assert 0.9 * NODES < counted <= NODES and counted + lost == CLIENTS * (FAN + 1)
    until(lambda: service.get("/api/v1/status")["dropped"].get("tap_full") == lost, timeout=60)


def test_a_stream_with_too_many_outputs_is_truncated_and_still_counted(running: Running) -> None:
    triton, service, _ = running
    assert len(stream(triton, "endless")) == MAX_OUTPUTS + 2
    (row,) = until(lambda: service.get("/api/v1/traces", model="endless")["traces"], timeout=60)
    (span,) = service.get(f"/api/v1/traces/{row['id']}")["spans"]
    assert (span["truncated"], span["responses"]) == (True, MAX_OUTPUTS + 1)


def test_unknown_names_cannot_use_up_the_table_of_models(running: Running) -> None:
    triton, _, shared = running
    before = tap_process.counts(shared)
    assert all("unknown model" in outcome(triton, f"absent{number}", X) for number in range(70))
    errors = {name: n for (name, kind), n in (tap_process.counts(shared) - before).items() if kind == "errors"}
    assert errors == {**{f"absent{number}": 1 for number in range(64)}, "other": 6}


def test_a_slow_request_keeps_its_tree_though_none_is_sampled(running: Running) -> None:
    triton, service, _ = running
    for _ in range(5):
        triton.infer("steady", X)
    until(lambda: tap_process.counts_in_service(service)["steady", "requests"] == 5, timeout=60)
    usual_us = nodes(service)["steady"]["latency_ns"]["p99"] // 1000
    triton.infer("steady", X, "slow", parameters={"delay": int(10 * usual_us) + 20_000})
    (row,) = until(lambda: service.get("/api/v1/traces", request_id="slow")["traces"], timeout=60)
    assert (row["model"], row["partial"]) == ("steady", True)


def test_a_request_that_its_backend_abandons_is_counted_as_failed_after_five_minutes(running: Running) -> None:
    triton, _, shared = running
    with grpc_stream(triton, cancel=True) as (client, answers):
        client.async_stream_infer("hangs", grpc_inputs(X["X"]))
        answers.get(timeout=60)
        ((index, node),) = until(lambda: [found for found in shared.nodes() if not found[1].factories])
        assert tap_process.counts(shared)["hangs", "requests"] == 0
        last_active = index * len(RequestSlot._fields) + RequestSlot._fields.index("active_ns")
        shared._nodes[last_active] = (node.active_ns - 300 * 10**9) % 2**64
        assert tap_process.left_open(shared) == []
    assert tap_process.counts(shared)["hangs", "errors"] == 1
