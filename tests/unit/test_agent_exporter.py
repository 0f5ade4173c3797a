"""The exporter's threads, between a recorder over fake pb_utils classes and a fake transport."""

import json
import sys
import threading
from collections.abc import Iterator
from typing import Any

import pytest

from tensorhop import faults
from tensorhop.export import exporter as timing
from tensorhop.export.exporter import Exporter
from tensorhop.export.relay import Relay
from tensorhop.export.transport import DELIVERED, REFUSED, RETRY
from tensorhop.shortcut.handover import Shortcut
from tests.support.fake_stub import Request, Stub
from tests.support.wait import until


class FakeTransport:
    """Gives batches that hold spans the `outcomes` in turn, and after those delivers them."""

    def __init__(self, *outcomes: str) -> None:
        self.outcomes = list(outcomes)
        self.batches: list[dict[str, Any]] = []
        self.answering = threading.Event()
        self.answering.set()

    def post(self, body: bytes) -> str:
        self.batches.append(batch := json.loads(body))
        self.answering.wait()
        return self.outcomes.pop(0) if batch["spans"] and self.outcomes else DELIVERED

    def close(self) -> None:
        pass

    def request_ids(self) -> list[str]:
        return [span["request_id"] for batch in self.batches for span in batch["spans"]]


@pytest.fixture(autouse=True)
def quick_and_forgiving(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    monkeypatch.setattr(timing, "TICK_S", 0.005)
    monkeypatch.setattr(timing, "FLUSH_DEADLINE_S", 60)
    monkeypatch.setattr(faults, "count", 0)
    monkeypatch.setattr(faults, "_strict", False)
    before = set(sys._current_frames())
    yield
    until(lambda: set(sys._current_frames()) <= before)


def started(stub: Stub, transport: Any, request_ids: str, **options: Any) -> Exporter:
    stub.execute([Request(request_id) for request_id in request_ids])
    shortcut = Shortcut(stub.pb_utils, wanted=False)
    shortcut.attach(stub.recorder)
    exporter = Exporter(stub.recorder, shortcut, stub.outbox, transport, lambda: {"model": "m"}, **options)
    exporter.start()
    return exporter


def test_closing_sends_all_that_is_left_and_says_that_it_is_the_last() -> None:
    stub, transport = Stub(), FakeTransport()
    exporter = started(stub, transport, "ab")
    stub.execute([Request("c")], error="no good")
    exporter.close()
    *earlier, last = transport.batches
    assert transport.request_ids() == ["a", "b", "c"]
    assert last["last"] and not any(batch["last"] for batch in earlier)
    assert [batch["sequence"] for batch in transport.batches] == list(range(1, len(earlier) + 2))
    assert [last["counters"][name] for name in ("requests", "errors", "faults")] == [3, 1, 0]


def test_a_batch_is_tried_again_under_the_same_number() -> None:
    transport = FakeTransport(RETRY, RETRY)
    exporter = started(Stub(), transport, "a")
    until(lambda: len(transport.request_ids()) == 3)
    exporter.close()
    numbers = [batch["sequence"] for batch in transport.batches if batch["spans"]]
    assert numbers == numbers[:1] * 3


def test_a_refused_batch_is_counted_and_not_tried_again() -> None:
    stub, transport = Stub(), FakeTransport(REFUSED)
    # An idle sender could wake between the two spans, and send them in two batches.
    transport.answering.clear()
    exporter = started(stub, transport, "")
    until(lambda: transport.batches)
    stub.execute([Request("a"), Request("b")])
    until(lambda: len(stub.outbox._encoded) == 2)
    transport.answering.set()
    until(lambda: stub.outbox.dropped)
    exporter.close()
    assert transport.batches[-1]["counters"]["dropped"] == {"refused": len(transport.request_ids())} == {"refused": 2}


def test_a_service_that_hangs_costs_counted_spans_and_cannot_hold_up_closing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(timing, "FLUSH_DEADLINE_S", 0.05)
    stub, transport = Stub(buffer_bytes=1), FakeTransport()
    transport.answering.clear()
    exporter = started(stub, transport, "")
    try:
        until(lambda: transport.batches)
        stub.execute([Request(request_id) for request_id in "abcd"])
        until(lambda: stub.outbox.dropped == {"buffer_full": 3})
        closing = threading.Thread(target=exporter.close)
        closing.start()
        until(lambda: not closing.is_alive())
    finally:
        transport.answering.set()
    until(lambda: transport.request_ids() == ["a"])


def test_a_span_that_cannot_be_encoded_is_lost_alone() -> None:
    stub, transport = Stub(), FakeTransport()
    stub.execute([Request("a"), Request("b")])
    broken, whole = stub.finished()
    broken.tensors.append(None)
    stub.outbox.add(broken)
    stub.outbox.add(whole)
    started(stub, transport, "").close()
    counters = transport.batches[-1]["counters"]
    assert (transport.request_ids(), counters["dropped"], counters["faults"]) == (["b"], {"fault": 1}, 1)


def test_a_span_is_sent_even_if_it_cannot_be_linked() -> None:
    transport = FakeTransport()
    started(Stub(), transport, "a", link=lambda _: 1 / 0).close()
    assert (transport.request_ids(), transport.batches[-1]["counters"]["faults"]) == (["a"], 1)


def test_its_threads_are_not_listed_even_after_code_on_them_has_asked_for_the_current_one() -> None:
    before, transport = threading.enumerate(), FakeTransport()
    exporter = started(Stub(), transport, "a", link=lambda _: threading.current_thread() and None)
    try:
        until(transport.request_ids)
        until(lambda: set(threading.enumerate()) <= set(before))
    finally:
        exporter.close()


def test_each_relays_reports_go_into_its_own_field() -> None:
    def relay(field: str, record: int) -> Relay:
        reports = [{"settled_ns": 1, "lost": 0, "records": [record]}]
        return Relay(field, "records", lambda: reports.pop() if reports else None)

    transport = FakeTransport()
    started(Stub(), transport, "", relays=[relay("server_reports", 1), relay("event_reports", 2)]).close()
    for field, record in (("server_reports", 1), ("event_reports", 2)):
        assert [report["records"] for batch in transport.batches for report in batch.get(field, ())] == [[record]]


class NeverDue:
    asked = 0

    def is_due(self, now_s: float, has_news: bool) -> bool:
        self.asked += 1
        return False


@pytest.mark.parametrize(
    ("stub", "error", "waits"),
    [(Stub, None, True), (lambda: Stub(sample=0), "no good", False), (lambda: Stub(buffer_bytes=400), None, False)],
    ids=["sampled", "partial", "crowded"],
)
def test_a_span_waits_for_the_cadence_unless_it_is_partial_or_room_is_short(
    monkeypatch: pytest.MonkeyPatch, stub: Any, error: str | None, waits: bool
) -> None:
    monkeypatch.setattr(timing, "STEADY_S", 600)
    stub, transport, cadence = stub(), FakeTransport(), NeverDue()
    exporter = started(stub, transport, "", cadence=cadence)
    try:
        until(lambda: exporter._collected._cond._waiters)  # The sender has sent its first batch, and is asleep.
        stub.execute([Request("a")], error=error)
        ticks = cadence.asked
        until(lambda: cadence.asked > ticks + 3 if waits else transport.request_ids())
        assert transport.request_ids() == ([] if waits else ["a"])
    finally:
        exporter.close()
    assert transport.request_ids() == ["a"]
