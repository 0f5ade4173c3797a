"""The outbox's bounds, and the reports of tritonserver's copies that go into it."""

import json
from typing import Any

from tensorhop.collector.outbox import Item, Outbox
from tensorhop.collector.probe_rings import Reading
from tensorhop.collector.sender import MAX_BATCH_BYTES
from tensorhop.collector.server_reports import COPIES_PER_REPORT, ServerReports
from tensorhop.probe import states
from tensorhop.probe.copies import CopyRecord


def item(size: int) -> Item:
    return Item("spans", bytes(size), 1)


def test_batches_are_bounded_and_in_order_and_a_huge_item_goes_alone() -> None:
    outbox, half = Outbox(limit_bytes=MAX_BATCH_BYTES), MAX_BATCH_BYTES // 2
    for size in (half, half, 1, 3 * half, 2):
        outbox.put(item(size))
    taken = [([len(each.json) for each in outbox.take_batch()], outbox.is_full) for _ in range(4)]
    assert taken == [([half, half], True), ([1], True), ([3 * half], False), ([2], False)]
    assert outbox.is_empty


def passed_on(outbox: Outbox, *counts: int, reports: ServerReports | None = None) -> ServerReports:
    reports, copy = reports or ServerReports(), CopyRecord(*[0] * len(CopyRecord._fields))
    for count in counts:
        reports.pass_on([Reading(None, states.ON, 7, [copy] * count, 1)], outbox)
    return reports


def reports_in(outbox: Outbox) -> list[tuple[Any, ...]]:
    reports = [json.loads(each.json) for each in outbox.take_batch() if each.field == "server_reports"]
    return [(len(report["copies"]), report["settled_ns"], report["lost"]) for report in reports]


def test_a_long_report_is_split_and_only_its_last_part_settles() -> None:
    outbox = Outbox(2**20)
    passed_on(outbox, COPIES_PER_REPORT + 5)
    assert reports_in(outbox) == [(COPIES_PER_REPORT, 0, 1), (5, 7, 1)]


def test_records_that_find_the_outbox_full_are_reported_as_lost() -> None:
    outbox = Outbox(10)
    outbox.put(item(10))
    reports = passed_on(outbox, 4, 2)
    assert reports_in(outbox) == []
    passed_on(outbox, 0, reports=reports)
    assert reports_in(outbox) == [(0, 7, 1 + 6)]


def test_empty_reports_do_not_pile_up() -> None:
    outbox = Outbox(2**20)
    passed_on(outbox, 0, 0, 0)
    assert reports_in(outbox) == [(0, 7, 1)]
