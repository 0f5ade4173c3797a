"""Whatever becomes of the collector or the service, requests go on, and what was lost is counted."""

import os
import signal

import pytest

from tensorhop.tap.shared import LOG_BYTES
from tests.support import native, tap_process
from tests.support.repository import Repository
from tests.support.service import Service
from tests.support.tap_traffic import outcome, tally
from tests.support.tapped import X, whole_traces
from tests.support.triton import Triton
from tests.support.wait import until

STEPS, Y = 40, X["X"].tolist()


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path)
    native.model(repository, "plain")
    repository.ensemble("long", ["plain"] * STEPS)
    return repository


def reporting_to(service, **more):
    return {"TENSORHOP_URL": service.url, "TENSORHOP_SAMPLE": "1", **more}


def ask(triton, times, model="plain", **options):
    assert [outcome(triton, model, **options) for _ in range(times)] == [Y] * times


def dropped(service):
    return service.get("/api/v1/status")["dropped"]


def wait_for_counts(service, **requests):
    until(lambda: tap_process.counts_in_service(service) == tally(**requests), timeout=120)


def test_when_ten_collectors_in_a_row_have_been_killed_the_tap_turns_off_under_traffic(repository):
    with Service() as service, Triton(repository, reporting_to(service), tap=True) as triton:
        ask(triton, 5)
        wait_for_counts(service, plain=5)
        (killed,) = tap_process.collectors(triton.pid)
        os.kill(killed, signal.SIGKILL)
        until(lambda: tap_process.collectors(triton.pid) not in ([], [killed]))
        ask(triton, 7, request_id="after")
        wait_for_counts(service, plain=12)
        assert len(whole_traces(service, 7, "plain", request_id="after")) == 7
        assert [tap["state"] for tap in service.get("/api/v1/status")["taps"]] == ["on"]
        shared = tap_process.shared_memory(triton)

        def gave_up():
            for collector in tap_process.collectors(triton.pid):
                os.kill(collector, signal.SIGKILL)
                until(lambda collector=collector: collector not in tap_process.children(triton.pid), interval=0.01)
            ask(triton, 2, "long")
            return "the tap is off. Its collector keeps ending." in triton.log_text()

        until(gave_up, timeout=120, interval=0)
        ask(triton, 2, "long")
        assert (tap_process.children(triton.pid), tap_process.left_open(shared)) == ({}, [])
        assert shared.header().collectors >= 10


def test_a_stopped_collector_loses_trees_but_no_counts_and_cannot_hold_up_the_exit(repository):
    """Failed requests keep their trees, and unsampled ones then overwrite them."""
    failing = {"parameters": {"fail": "response"}}
    with Service() as service, Triton(repository, reporting_to(service, TENSORHOP_SAMPLE="0"), tap=True) as triton:
        shared, sent = tap_process.shared_memory(triton), 0
        (collector,) = tap_process.collectors(triton.pid)
        os.kill(collector, signal.SIGSTOP)
        assert all("failed as asked" in outcome(triton, "plain", **failing) for _ in range(3))
        while shared.header().log_written < 1.01 * LOG_BYTES:
            ask(triton, 10, "long", request_id="a long id fills the log sooner " * 20)
            sent += 10
        assert tap_process.left_open(shared) == []
        os.kill(collector, signal.SIGCONT)
        outcome(triton, "plain", request_id="after", **failing)
        wait_for_counts(service, errors={"plain": 4}, long=sent, plain=STEPS * sent + 4)
        until(lambda: service.get("/api/v1/traces", request_id="after")["traces"], timeout=120)
        assert dropped(service)["buffer_full"] >= 3 and len(dropped(service)) == 1
        os.kill(collector, signal.SIGSTOP)
        tap_process.ask_to_stop(triton)
        assert tap_process.exit_status(triton) == 0
        until(lambda: not tap_process.collectors(triton.pid))


def test_an_absent_service_loses_trees_but_no_counts(repository):
    service = Service()
    with Triton(repository, reporting_to(service, TENSORHOP_BUFFER_MB="0.01"), tap=True) as triton:
        shared = tap_process.shared_memory(triton)
        until(lambda: "cannot reach" in triton.log_text(), timeout=60)
        ask(triton, 300)
        until(lambda: shared.header().notices_read == 300, timeout=60)
        with service:
            wait_for_counts(service, plain=300)
            lost = until(lambda: dropped(service))["buffer_full"]
            assert 0 < lost == 300 - len(whole_traces(service, 300 - lost, "plain"))
