"""The ring and its forwarder, from C to Python, with kinds of record that are not the probe's."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tensorhop import ring
from tensorhop.probe.copies import COPIES
from tensorhop.ring.forwarder import Forwarder
from tensorhop.ring.reader import Kind
from tensorhop.triton.server import Server
from tests.support.machine import missing

EVENTS = Kind("events", magic=0x31545645, capacity=16, layout="=2Q", make=tuple)
TICKS = Kind("ticks", magic=0x314B4954, capacity=5, layout="=H", make=min)


@pytest.fixture(scope="module")
def program(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if not shutil.which("cc"):
        missing("The ring's writer needs a C compiler.")
    path = tmp_path_factory.mktemp("ring") / "two_rings"
    sources = [Path(__file__).with_name("two_rings.c"), Path(ring.__file__).with_name("writer.c")]
    subprocess.run(["cc", *sources, "-o", path, "-pthread"], check=True)
    return path


class Writer:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        self.process = process
        self.append("e", 0)
        self.folder = Path(Server().make_folder())
        self.forwarders: list[Forwarder] = []

    def append(self, kind: str, count: int) -> None:
        self.process.stdin.write(f"{kind} {count}\n".encode())
        assert self.process.stdout.readline() == b"done\n"

    def forwarder(self, *kinds: Kind[Any]) -> Forwarder:
        self.forwarders.append(Forwarder(self.process.pid, str(self.folder), kinds))
        return self.forwarders[-1]


@pytest.fixture
def writer(program: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Writer]:
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        monkeypatch.setattr(os, "getppid", lambda: process.pid)
        yield (writer := Writer(process))
        for forwarder in writer.forwarders:
            forwarder.close()


def read(forwarder: Forwarder, kind: Kind[Any]) -> list[tuple[list[Any], int]]:
    return [(reading.records, reading.lost) for reading in forwarder.read(kind)]


def test_one_forwarder_reads_each_kind_apart_and_each_record_once(writer: Writer) -> None:
    forwarder = writer.forwarder(EVENTS, TICKS, COPIES)
    writer.append("e", 3)
    writer.append("t", 2)
    assert read(forwarder, EVENTS) == [([(1, 1), (2, 4), (3, 9)], 0)]
    assert (read(forwarder, TICKS), read(forwarder, COPIES)) == ([([1, 2], 0)], [])
    writer.append("t", 4)
    assert (read(forwarder, EVENTS), read(forwarder, TICKS)) == ([([], 0)], [([3, 4, 5, 6], 0)])


def test_a_full_ring_keeps_the_newest_and_counts_the_rest(writer: Writer) -> None:
    writer.append("t", 23)
    # The oldest that it holds is lost too, since the writer may be in the middle of replacing it.
    assert read(writer.forwarder(TICKS), TICKS) == [([20, 21, 22, 23], 19)]


def test_the_next_forwarder_goes_on_where_the_last_one_stopped(writer: Writer) -> None:
    first = writer.forwarder(TICKS)
    writer.append("t", 2)
    first.read(TICKS)
    first.close()
    writer.append("t", 1)
    assert read(writer.forwarder(TICKS), TICKS) == [([3], 0)]


def test_only_one_process_forwards_at_a_time(writer: Writer) -> None:
    code = (
        "from tensorhop.probe.copies import COPIES; from tensorhop.ring.forwarder import Forwarder;"
        f"print(Forwarder(0, {str(writer.folder)!r}, [COPIES]).read(COPIES))"
    )
    forwarder = writer.forwarder(TICKS)
    forwarder.read(TICKS)
    assert subprocess.check_output([sys.executable, "-c", code]) == b"None\n"
    forwarder.close()
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"


def test_a_ring_of_another_layout_is_left_alone(writer: Writer) -> None:
    newer = Kind("ticks", magic=TICKS.magic + 1, capacity=5, layout="=H", make=min)
    writer.append("t", 2)
    assert read(writer.forwarder(newer), newer) == []


def test_a_writer_removes_its_rings_and_folder_when_it_ends(writer: Writer) -> None:
    assert sorted(path.suffix for path in writer.folder.iterdir()) == [".events", ".ticks"]
    writer.process.communicate()
    assert not writer.folder.exists()


def test_the_forwarder_removes_the_rings_of_a_writer_that_was_killed(writer: Writer) -> None:
    writer.process.kill()
    writer.process.wait()
    assert read(writer.forwarder(EVENTS, TICKS), TICKS) == []
    assert [path.name for path in writer.folder.iterdir()] == ["forwarder.lock"]
