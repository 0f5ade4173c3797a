"""The rule `regression`, each case beside one that must stay silent."""

import random
from collections.abc import Callable
from typing import Any

import pytest

from tests.support.batches import Stub, call, copy, span
from tests.support.fleet import Running
from tests.support.hub import Scope

Spans = Callable[[], dict[str, Any]]
CHANCE = random.Random(5)


@pytest.fixture
def service() -> Running:
    CHANCE.seed(5)
    return Running(lambda: None)


def run(service: Running, make: Spans, count: int = 60, server: str = "a:1", **process: str) -> Stub:
    stub = Stub("model", server, **process)
    service.send(stub, *(make() for _ in range(count)))
    service.wait(2)
    return stub


def taking(*ms: float) -> Spans:
    return lambda: span(0, CHANCE.choice(ms))


def failing(share: float, in_a_call: bool = False) -> Spans:
    def make() -> dict[str, Any]:
        error = "no" if CHANCE.random() < share else None
        return span(
            0, 2, error=error, calls=[call("callee", 0, 1, expected_spans=0, error=error if in_a_call else None)]
        )

    return make


def copying(size: int) -> Spans:
    return lambda: span(0, 2, copies=[copy("h2d", size, 1)], probed=True)


def calling(ms: float) -> Spans:
    return lambda: span(0, ms + 1, calls=[call("callee", 0.5, 0.5 + ms, expected_spans=0)])


@pytest.mark.parametrize(
    ("before", "after", "count", "measure"),
    [
        (taking(2), taking(18), 30, "time_ns"),
        (taking(2), taking(18), 29, None),
        (taking(18), taking(2), 60, None),
        (taking(10), taking(13), 60, None),
        (taking(0.1), taking(0.4), 60, None),
        (taking(2, 2, 20), taking(2, 20, 20), 60, None),
        (calling(2), calling(18), 60, None),
        (copying(1000), copying(2**20), 60, "host_bytes"),
        (copying(1000), copying(9000), 60, None),
        (taking(2), copying(2**20), 60, None),
        (failing(0), failing(0.3), 60, "error_share"),
        (failing(0.2), failing(0.3), 60, None),
        (failing(0), failing(0.3, in_a_call=True), 60, None),
        (failing(1, in_a_call=True), failing(1), 60, None),
        (failing(0.2, in_a_call=True), failing(1), 60, "error_share"),
    ],
)
def test_what_counts_as_worse(service: Running, before: Spans, after: Spans, count: int, measure: str | None) -> None:
    run(service, before)
    run(service, after, count, version="2")
    assert [found["regression"]["measure"] for found in service.findings("regression")] == [measure] * bool(measure)


@pytest.mark.parametrize(("edit", "change"), [({"code_digest": "2"}, "source"), ({"config_digest": "m2"}, "config")])
def test_it_names_the_edit_the_server_the_time_and_the_amount(
    service: Running, edit: dict[str, str], change: str
) -> None:
    digests = {"code_digest": "1", "config_digest": "m1"}
    for server in ("a:1", "b:1"):
        run(service, taking(2), server=server, **digests)
    since_s = service.now_s
    run(service, taking(18), server="b:1", **digests | edit)
    [finding] = service.findings("regression")
    assert finding["summary"].startswith(
        f"model version 1 takes 18 ms a request in its own work, up from 2 ms, on b:1, since its {change} was edited ("
    )
    assert (finding["first_seen"], finding["regression"]["change"]) == (since_s, change)
    assert service.hub.findings(Scope())["verdict"]["level"] == "warning"
    assert service.findings("regression", source="a:1") == service.findings("regression", until=since_s) == []


@pytest.mark.parametrize(("slow_server_ms", "new_ms", "fires"), [(20, 20, False), (2, 7, True)])
def test_a_server_is_compared_with_itself(service: Running, slow_server_ms: float, new_ms: float, fires: bool) -> None:
    run(service, taking(22 - slow_server_ms), 600, "other:1")
    run(service, taking(slow_server_ms), 40)
    run(service, taking(new_ms), version="2")
    assert bool(service.findings("regression")) == fires


def test_replicas_that_begin_together_with_different_configs_have_not_changed(service: Running) -> None:
    run(service, taking(2), config_digest="m1")
    run(service, taking(18), server="b:1", config_digest="m2")
    assert service.findings("regression") == []


@pytest.mark.parametrize(("third_ms", "state", "version"), [(18, "active", "3"), (2, "resolved", "2")])
def test_only_a_better_version_resolves_it(service: Running, third_ms: float, state: str, version: str) -> None:
    run(service, taking(2))
    second = run(service, taking(18), version="2")
    service.send(second, last=True)
    run(service, taking(third_ms), version="3")
    [finding] = service.findings("regression")
    assert (finding["state"], finding["regression"]["version"]) == (state, version)


@pytest.mark.parametrize(("slow_for_s", "fires"), [(60, True), (15, False)])
def test_a_model_that_gets_slower_by_itself(service: Running, slow_for_s: int, fires: bool) -> None:
    stub = Stub("model")

    def serve(seconds: int, ms: float) -> None:
        for _ in range(seconds // 5):
            service.serve(stub, 20, ms)
            service.wait(5)

    serve(120, 2)
    since_s = service.now_s
    serve(slow_for_s + 30 * fires, 18)
    found = service.findings("regression")
    assert [(f["severity"], f["state"], f["first_seen"]) for f in found] == [("info", "active", since_s)] * fires
    serve(60, 2)
    assert [finding["state"] for finding in service.findings("regression")] == ["resolved"] * fires
    kinds = [change["kind"] for change in service.hub.timeline(Scope())["changes"]]
    assert kinds == ["load", *["shift", "recovery"] * fires]
