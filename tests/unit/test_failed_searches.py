"""A search that finds nothing says why the request may have run all the same."""

from contextlib import closing

import pytest

from tensorhop_app.history import keeper, trace_queue
from tests.support.batches import Stub, span
from tests.support.fleet import DAY_S, Running
from tests.support.hub import Scope, Store, TraceFilter
from tests.support.tap_batches import Tapped, served


@pytest.fixture
def service(monkeypatch):
    monkeypatch.setattr(keeper, "RECENT_SPANS", 1)
    with closing(Running(lambda: Store(None, DAY_S, 2**20))) as running:
        yield running


def search(service, request_id, **scope):
    """True if it is found, or else the causes."""
    answer = service.hub.traces(Scope(**scope), TraceFilter(request_id=request_id))
    return bool(answer["traces"]) or [problem["cause"] for problem in answer["problems"]]


def test_each_request_is_found_or_counted_as_not_stored(service, monkeypatch):
    monkeypatch.setattr(trace_queue, "MAX_QUEUED_BYTES", 20_000)
    stub, ids = Stub("model"), [f"r{number}" for number in range(100)]
    with service.store._flush_lock:
        service.send(stub, *(span(0, 1, request_id=one) for one in ids), span(0, 1, request_id="bad", error="no"))
        service.hub.tick()
    service.wait()
    outcomes = [search(service, one) for one in ids]
    assert 0 < outcomes.count(True) < 100 and search(service, "bad") is True
    dropped = service.hub.status(Scope())["dropped"]
    assert outcomes.count(["not_stored"]) == dropped["store"] == 100 - outcomes.count(True)
    service.wait(120)
    service.send(stub)
    assert search(service, ids[-1], window=60) == []


def test_requests_that_made_room_for_newer_ones(service):
    stub = Stub("model")
    service.serve(stub, 1, request_id="old")
    service.wait(300)
    service.send(stub)
    assert (search(service, "old"), search(service, "never sent")) == (True, [])
    service.serve(stub, 3000)
    for _ in range(20):
        service.wait()
    service.send(stub)
    assert (search(service, "old"), search(service, "old", window=60)) == (["expired"], [])


def test_requests_that_were_not_recorded(service):
    service.serve(Stub("model"), 1, weight=10)
    service.wait()
    assert search(service, "one of the other nine") == ["sampled"]


@pytest.mark.parametrize(("refused", "causes"), [(1, ["unread_id"]), (0, [])])
def test_a_request_that_was_refused_before_its_id_was_read(refused, causes):
    tap = Tapped(model={})
    tap.send([served("model", 0, 1)])
    tap.send(rises={"models": {"typo": {"requests": 1, "errors": 1, "refused": refused}}})
    assert search(tap, "asked-for-typo") == causes
