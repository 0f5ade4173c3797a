"""The outbox's bounds, and the reports that are relayed into it."""

import json
from typing import Any

import pytest

from tensorhop.export.relay import RECORDS_PER_REPORT, Relay
from tensorhop.recording import outbox as limits
from tensorhop.recording.outbox import MAX_BATCH_BYTES, Item, Outbox
from tests.support.fake_stub import Request, Stub


def item(size: int) -> Item:
    return Item("spans", bytes(size), set())


def test_unencoded_spans_are_bounded_by_their_parts_and_held_ones_count(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(limits, "_MAX_UNENCODED_PARTS", 9)  # Three spans of two tensors.
    stub = Stub()
    stub.execute([Request() for _ in range(5)])
    held = stub.finished()
    assert (len(held), stub.outbox.dropped) == (3, {"buffer_full": 2})
    assert stub.outbox.take_finished(held[:2]) == held[:2]
    stub.execute([Request() for _ in range(5)])
    assert (len(stub.finished()), stub.outbox.dropped) == (1, {"buffer_full": 6})


def test_batches_are_bounded_and_in_order_and_a_huge_item_goes_alone() -> None:
    outbox, half = Outbox(limit_bytes=MAX_BATCH_BYTES), MAX_BATCH_BYTES // 2
    for size in (half, half, 1, 3 * half, 2):
        outbox.put(item(size))
    taken = [([len(each.json) for each in outbox.take_batch()], outbox.is_full) for _ in range(4)]
    assert taken == [([half, half], True), ([1], True), ([3 * half], False), ([2], False)]
    assert outbox.is_empty


def relayed(outbox: Outbox, *counts: int, settled_ns: int = 7) -> Relay:
    reports = iter({"settled_ns": settled_ns, "lost": 1, "events": [0] * count} for count in counts)
    relay = Relay("event_reports", "events", lambda: next(reports, {"settled_ns": 8, "lost": 1, "events": []}))
    for _ in counts:
        relay.pass_on(outbox)
    return relay


def reports_in(outbox: Outbox) -> list[tuple[Any, ...]]:
    reports = [json.loads(each.json) for each in outbox.take_batch() if each.field == "event_reports"]
    return [(len(report["events"]), report["settled_ns"], report["lost"]) for report in reports]


def test_a_long_report_is_split_and_only_its_last_part_settles() -> None:
    outbox = Outbox(2**20)
    relayed(outbox, RECORDS_PER_REPORT + 5)
    assert reports_in(outbox) == [(RECORDS_PER_REPORT, 0, 1), (5, 7, 1)]


def test_records_that_find_the_outbox_full_are_reported_as_lost() -> None:
    outbox = Outbox(10)
    outbox.put(item(10))
    relay = relayed(outbox, 4, 2)
    assert reports_in(outbox) == []
    relay.pass_on(outbox)
    assert reports_in(outbox) == [(0, 8, 1 + 6)]


def test_empty_reports_do_not_pile_up() -> None:
    outbox = Outbox(2**20)
    relayed(outbox, 0, 0, 0)
    assert reports_in(outbox) == [(0, 7, 1)]
