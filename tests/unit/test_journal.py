"""The file through which a stub's facts reach the collector, when either side stops at a bad moment."""

import os

import pytest

from tensorhop.common import journal as limits
from tensorhop.common.journal import Journal
from tensorhop.common.slot import Slot


@pytest.fixture
def file():
    number = os.memfd_create("test")
    yield number
    os.close(number)


def test_a_reader_gets_the_latest_value_and_slots_do_not_mix(file):
    writer, other, reader = Slot(file, 0), Slot(file, 1), Slot(file, 0)
    assert reader.read() is None
    for value in ("long" * 5000, {"a": (1, 2.5, None)}, b"", [3]):
        writer.write(value), other.write("other")
        assert reader.read() == value and reader.read() is reader.read()


def test_a_writer_that_is_killed_midway_leaves_the_value_before_for_its_successor(file, monkeypatch):
    writer, whole = Slot(file, 0), os.pwrite
    for value in ("first" * 10, "second" * 10):
        writer.write(value)
    monkeypatch.setattr(os, "pwrite", lambda file, data, at: whole(file, data[:-5], at))
    writer.write("third" * 10)
    monkeypatch.undo()
    successor = Slot(file, 0)
    assert successor.read() == "second" * 10
    successor.write("fourth")
    assert Slot(file, 0).read() == "fourth"


def read(journal, position):
    facts = journal.facts_since(position, {"start": journal.start, "end": journal.end})
    journal.notes.write({"read": journal.end})
    return facts


def test_the_journal_is_only_as_large_as_its_backlog_and_refuses_past_its_capacity(file, monkeypatch):
    monkeypatch.setattr(limits, "CAPACITY", 1000)
    journal = Journal(file)
    for number in range(100):
        position = journal.end
        assert journal.append([("a", number, "x" * 300)]) and journal.append([("b",), ("c",)])
        assert read(journal, position) == [("a", number, "x" * 300), ("b",), ("c",)]
    position = journal.end
    assert [journal.append([("x" * 400,)]) for _ in range(3)] == [True, True, False]
    assert len(read(journal, position)) == 2
