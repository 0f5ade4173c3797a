"""From a recorder over fake pb_utils classes, through a real journal, to the batches that a fake transport gets."""

import json
import os
import threading

import pytest

from tensorhop.collector import sender, stub_reporter
from tensorhop.collector.line_sampler import LineSampler
from tensorhop.collector.stub_reporter import StubReporter
from tensorhop.collector.transport import DELIVERED, REFUSED, RETRY
from tensorhop.common import faults, journal
from tensorhop.masking.masker import Masker
from tensorhop.stub import publisher
from tests.support.fake_stub import Request, Response, Stub, Tensor
from tests.support.wait import until


class FakeTransport:
    """Gives batches that hold spans the `outcomes` in turn, and after those delivers them."""

    def __init__(self, *outcomes):
        self.outcomes = list(outcomes)
        self.batches = []
        self.answering = threading.Event()
        self.answering.set()

    def post(self, body):
        self.batches.append(batch := json.loads(body))
        self.answering.wait()
        return self.outcomes.pop(0) if batch["spans"] and self.outcomes else DELIVERED

    def to(self, url, token):
        return sender.Sender(self)

    def request_ids(self):
        return [span["request_id"] for batch in self.batches for span in batch["spans"]]

    def counters(self):
        return self.batches[-1]["counters"]


class Reported(Stub):
    """Its facts are published and collected only when a test says so."""

    def __init__(self, folder, transport, buffer_bytes=2**22, led=False, **options):
        super().__init__(**options)
        identity = {"process": {"model": "m", "led": led}, "url": "", "token": "", "buffer_bytes": buffer_bytes}
        identity |= {"has_gpu": False, "working_folder": "/", "repository": "/repository/", "files": {}}
        self.publisher = publisher.Publisher(self.recorder, identity, str(folder), dict)
        (self._link,) = folder.iterdir()
        self.replace_collector(transport)

    def replace_collector(self, transport):
        self.reporter = StubReporter(
            os.getpid(), journal.Journal(os.open(self._link, os.O_RDWR)), transport, Masker(os.getpid()), LineSampler()
        )

    def serve(self, request_ids, **options):
        self.execute([Request(request_id) for request_id in request_ids], **options)

    def tick(self, last=False):
        self.publisher.publish(last)
        self.reporter.collect(closing=False)
        self.reporter.send()

    def close(self):
        self.tick(last=True)
        until(lambda: self.reporter.send() or self.reporter.is_finished, interval=0.005)


@pytest.fixture(autouse=True)
def quick_and_forgiving(monkeypatch):
    monkeypatch.setattr(sender, "FIRST_BACKOFF_S", 0.005)
    monkeypatch.setattr(faults, "count", 0)
    monkeypatch.setattr(faults, "_strict", False)


def test_closing_sends_all_that_is_left_and_says_that_it_is_the_last(tmp_path):
    stub = Reported(tmp_path, transport := FakeTransport())
    stub.serve("ab")
    stub.tick()
    stub.serve("c", error="no good")
    stub.close()
    *earlier, last = transport.batches
    assert transport.request_ids() == ["a", "b", "c"]
    assert last["last"] and not any(batch["last"] for batch in earlier)
    assert [batch["sequence"] for batch in transport.batches] == list(range(1, len(earlier) + 2))
    assert [last["counters"][name] for name in ("requests", "errors", "faults")] == [3, 1, 0]


def test_a_batch_is_tried_again_under_the_same_number(tmp_path):
    stub = Reported(tmp_path, transport := FakeTransport(RETRY, RETRY))
    stub.serve("a")
    stub.close()
    assert [batch["sequence"] for batch in transport.batches if batch["spans"]] == [1, 1, 1]


def test_a_refused_batch_is_counted_and_not_tried_again(tmp_path):
    stub = Reported(tmp_path, transport := FakeTransport(REFUSED))
    stub.serve("ab")
    stub.tick()
    stub.close()
    assert (transport.counters()["dropped"], transport.request_ids()) == ({"refused": 2}, ["a", "b"])


def test_a_service_that_hangs_costs_counted_spans(tmp_path):
    stub = Reported(tmp_path, transport := FakeTransport(), buffer_bytes=1)
    transport.answering.clear()
    stub.tick()
    stub.serve("abcd")
    stub.tick()
    transport.answering.set()
    stub.close()
    assert (transport.counters()["dropped"], transport.request_ids()) == ({"buffer_full": 3}, ["a"])


def test_a_collector_that_does_not_read_costs_counted_spans_and_none_is_sent_in_part(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "CAPACITY", 2000)
    stub = Reported(tmp_path, transport := FakeTransport(), decoupled=True)
    requests = [Request("cut")]
    execute = stub.recorder.begin(requests)
    (cut,) = execute.requests
    stub.tick()
    for _ in range(20):
        stub.recorder.responded(cut, Response(Tensor("Y")), 1)
        stub.serve("a", error="no good")
        stub.publisher.publish(False)
    stub.tick()
    stub.recorder.finish(cut, None, 2)
    stub.serve("z", error="no good")
    stub.close()
    sent, counters = transport.request_ids(), transport.counters()
    assert set(sent) == {"a", "z"} and counters["requests"] == 22
    assert counters["dropped"] == {"buffer_full": 22 - len(sent)} and len(sent) < 20


def test_a_replacement_counts_what_was_in_hand_and_uses_no_number_for_two_batches_with_spans(tmp_path):
    stub = Reported(tmp_path, hanging := FakeTransport())
    hanging.answering.clear()
    stub.serve("a")
    stub.tick()
    stub.serve("bc")
    requests = [Request("open")]
    execute = stub.recorder.begin(requests)
    stub.tick()
    stub.replace_collector(transport := FakeTransport())
    stub.recorder.end(execute, [Response(Tensor("Y"))], None)
    stub.serve("d")
    stub.close()
    hanging.answering.set()
    assert [(batch["sequence"], len(batch["spans"])) for batch in transport.batches] == [(1, 0), (2, 1)]
    assert (transport.counters()["requests"], transport.counters()["dropped"]) == (5, {"collector_ended": 4})


def test_a_span_that_cannot_be_read_or_encoded_is_lost_alone(tmp_path, monkeypatch):
    stub, encode = Reported(tmp_path, transport := FakeTransport()), stub_reporter.encode_span
    monkeypatch.setattr(
        stub_reporter, "encode_span", lambda span, *rest: 1 / (span.fields["request_id"] != "b") and encode(span, *rest)
    )
    stub.serve("abc")
    first = next(at for at, fact in enumerate(stub.recorder.facts) if fact[0] == "responded")
    stub.recorder.facts[first] = stub.recorder.facts[first][:2]
    stub.close()
    assert (transport.request_ids(), transport.counters()["dropped"], faults.count) == (["c"], {"fault": 2}, 2)


def test_the_stubs_thread_is_not_listed_even_after_code_on_it_has_asked_for_the_current_one(tmp_path):
    before, asked = set(threading.enumerate()), threading.Event()
    running = publisher.Publisher(
        Stub().recorder, {}, str(tmp_path), lambda: (threading.current_thread(), asked.set(), {})[-1]
    )
    asked.clear()
    running.start()
    assert asked.wait(60)
    until(lambda: set(threading.enumerate()) <= before)
    running.close(lambda _: True, deadline=0)


@pytest.mark.parametrize(
    ("options", "error", "waits"),
    [({}, None, True), ({"sample": 0}, "no good", False), ({"buffer_bytes": 400}, None, False)],
    ids=["sampled", "partial", "crowded"],
)
def test_a_span_waits_for_the_cadence_unless_it_is_partial_or_room_is_short(
    tmp_path, monkeypatch, options, error, waits
):
    monkeypatch.setattr(stub_reporter.Cadence, "is_due", lambda *_: False)
    stub = Reported(tmp_path, transport := FakeTransport(), led=True, **options)
    stub.serve("a", error=error)
    stub.tick()
    assert stub.reporter.outbox.is_empty != waits
    stub.close()
    assert transport.request_ids() == ["a"]
