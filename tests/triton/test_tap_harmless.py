"""Two servers, one with the tap and one without, live the same life; clients, models and tracing cannot tell which."""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import httpx
import pytest

from tensorhop.common.server import is_alive
from tests.support import tap_process, triton_traces
from tests.support.service import Service
from tests.support.tap_traffic import (
    FLAGS,
    PARAMETERS,
    SCENARIOS,
    outcome,
    reload_under_traffic,
    tally,
    tally_of_reloads,
    write_models,
)
from tests.support.tapped import X, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until

# By mode, the levels and rates that a server goes through.
TRACING = {
    "triton": [("OFF", 1), ("TIMESTAMPS", 1), ("TENSORS", 1), ("TIMESTAMPS TENSORS", 3)],
    "opentelemetry": [("TIMESTAMPS", 1), ("TIMESTAMPS", 3)],
}
Y = X["X"].tolist()


@dataclass
class Life:
    """What happened to one server. The dictionaries are by scenario, level and rate."""

    outcomes: dict = field(default_factory=dict)
    counted: dict = field(default_factory=dict)
    left_open: dict = field(default_factory=dict)
    traces: dict = field(default_factory=dict)
    reloads: Counter = field(default_factory=Counter)
    last_answer: list | None = None
    exit_status: int | None = None
    complaints: set = field(default_factory=set)
    collector: int | None = None
    temporary_files: list = field(default_factory=list)


def set_tracing(triton, level, rate, **more):
    settings = {"trace_level": level.split(), "trace_rate": str(rate), **more}
    httpx.post(f"{triton.url}/v2/trace/setting", json=settings, trust_env=False, timeout=60).raise_for_status()


def stop_during_a_request(triton, sign):
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(outcome, triton, "lingers", request_id="last", parameters={"sign": str(sign)})
        until(sign.exists, timeout=60)
        try:
            tap_process.ask_to_stop(triton)
            until(lambda: "Signal (15) received" in triton.log_text(), timeout=60)
        finally:
            sign.unlink()
    return answer.result()


def live(folder, mode, service):
    """With the tap if there is a service for it."""
    life, temporary = Life(), folder / "tmp"
    temporary.mkdir()
    env = {"TMPDIR": temporary, **({"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1"} if service else {})}
    with triton_traces.otlp_collector() as (url, posted):
        tracing = [f"mode={mode}", f"opentelemetry,url={url}", f"triton,file={folder}/traces", "level=OFF"]
        tracing.append("triton,log-frequency=1")  # Or one trace that gRPC leaks would keep all from being written.
        flags = [*FLAGS, *(f"--trace-config={setting}" for setting in tracing)]
        with Triton(
            write_models(folder / "models"), env, flags, folder / "log", grpc=True, tap=bool(service)
        ) as triton:
            shared = service and tap_process.shared_memory(triton)

            @contextlib.contextmanager
            def counting(key):
                before = shared and tap_process.counts(shared)
                yield
                if shared:
                    life.left_open[key] = tap_process.left_open(shared)
                    life.counted[key] = tap_process.counts(shared) - before

            for level, rate in TRACING[mode]:
                set_tracing(triton, level, rate)
                for name, scenario in SCENARIOS.items():
                    with counting((name, level, rate)):
                        life.outcomes[name, level, rate] = scenario.run(triton)
            set_tracing(triton, "OFF", 1)
            with counting("reloads"):
                life.reloads = reload_under_traffic(triton)
            (life.collector,) = tap_process.collectors(triton.pid) or [None]
            life.last_answer = stop_during_a_request(triton, folder / "running")
            life.exit_status = tap_process.exit_status(triton)
            life.temporary_files = [path.name for path in temporary.iterdir()]
            life.complaints = {line.partition("] ")[2] for line in triton.log_text().splitlines() if line[:1] == "E"}
    life.traces = triton_traces.from_files(folder.glob("traces.*")) + triton_traces.from_otlp(posted)
    return life


@pytest.fixture(scope="module", params=TRACING)
def lives(request, tmp_path_factory):
    folders = [tmp_path_factory.mktemp(name) for name in ("plain", "tapped")]
    with Service() as service, ThreadPoolExecutor(2) as pool:
        plain, tapped = pool.map(live, folders, [request.param] * 2, [None, service])
        yield plain, tapped, service


@pytest.mark.parametrize("name", SCENARIOS)
def test_clients_and_models_see_the_same_and_each_request_is_counted_once(lives, name):
    plain, tapped, _ = lives
    for key in [key for key in plain.outcomes if key[0] == name]:
        assert tapped.outcomes[key] == plain.outcomes[key], key
        assert (tapped.counted[key], tapped.left_open[key]) == (SCENARIOS[name].counts, []), key


def test_each_scenario_takes_the_path_that_it_is_named_for(lives):
    plain, _, _ = lives
    seen = {name: plain.outcomes[name, "TIMESTAMPS", 1] for name in SCENARIOS}
    assert seen["successes"] == [Y, Y, [Y] * 3, [Y] * 3] and seen["the cache"] == [Y] * 3
    assert seen["cancellation"] == [Y, "StatusCode.CANCELLED"]
    assert all("timeout expired" in error for error in seen["queue timeouts"])
    assert [parameters for parameters, *_ in seen["what models see"]] == [{}, PARAMETERS, PARAMETERS]


def test_tritons_own_traces_are_the_same(lives):
    plain, tapped, _ = lives
    assert (tapped.traces - plain.traces, plain.traces - tapped.traces) == ({}, {})
    assert all(any(word in tree for tree in plain.traces) for word in ("outer", "waits", "oldest", "COMPUTE_START"))


def test_a_model_is_reloaded_and_unloaded_under_traffic(lives):
    plain, tapped, _ = lives
    for life in (plain, tapped):
        errors = set(life.reloads) - {str(Y)}
        assert life.reloads[str(Y)] and errors and all("'reloaded'" in error for error in errors)
    assert (tapped.counted["reloads"], tapped.left_open["reloads"]) == (tally_of_reloads(tapped.reloads), [])


def test_a_graceful_shutdown_answers_and_reports_the_last_request_and_leaves_nothing(lives):
    plain, tapped, service = lives
    assert (tapped.last_answer, tapped.exit_status) == (plain.last_answer, plain.exit_status) == (Y, 0)
    assert tapped.complaints == plain.complaints
    assert not is_alive(tapped.collector) and tapped.temporary_files == []
    wanted = sum(tapped.counted.values(), tally(lingers=1))
    until(lambda: tap_process.counts_in_service(service) == wanted)
    assert len(whole_traces(service, 1, "lingers", request_id="last")) == 1
    assert service.get("/api/v1/status")["dropped"] == {}
