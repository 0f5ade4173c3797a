"""A stub's journal: the file in memory through which its facts reach the collector.

Neither side ever waits for the other. The stub appends facts, and then says in its `state` how far they go. The
collector says in its `notes` how far it has read, and keeps there what a collector that replaces it will need.
"""

from __future__ import annotations

import marshal
import os
import struct
from typing import Any, TypedDict

from tensorhop.common.facts import Fact
from tensorhop.common.slot import MARSHAL_VERSION, Slot

# In the server's folder, PID.journal-N is a link to the file. N changes with the layout of anything in a journal, since
# a packed environment can hold another release than the collector is.
SUFFIX = ".journal-1"
CAPACITY = 4 * 2**20
_LAST_WORDS_AT = 2**29
_LENGTH = struct.Struct("=I")


class Identity(TypedDict):
    """What never changes in a stub."""

    process: dict[str, Any]  # the batch's field of that name, as far as it is known at the start
    url: str
    token: str
    buffer_bytes: int
    has_gpu: bool
    python: str  # the stub's own interpreter, and its version
    python_version: tuple[int, int]
    has_cupy: bool
    repository: str  # spelled as in the model's frames
    working_folder: str
    model_file: str  # This and the next two are within the repository.
    import_folders: list[str]
    files: dict[str, bytes | None]


class State(TypedDict):
    at_ns: int  # All facts up to this time have been written.
    start: int  # The facts in the file are those from this position to the next, of all that were ever written.
    end: int
    counters: dict[str, Any]  # as in a batch
    process: dict[str, Any]  # the rest of the batch's field
    threads: dict[str, Any]  # what stub/profiling.py knows of the model's threads, if profiling is on
    kept: tuple[str, str] | None  # the line and the callee of a BLS call whose outputs the code keeps
    last: bool


class Notes(TypedDict):
    read: int
    sequence: int
    awaits_answer: bool  # The batch with that number is not known to have arrived.
    spans_in_hand: int  # read, and neither delivered nor counted as dropped
    dropped: dict[str, int]
    unattributed: dict[str, list[int]]
    done: bool  # The last batch has been delivered, or the service is known to be away.


class Journal:
    def __init__(self, file: int) -> None:
        self.file = file
        self.identity, self.state, self.notes = Slot(file, 0), Slot(file, 1), Slot(file, 2)
        self.start = self.end = 0  # the writer's

    def append(self, facts: list[Fact]) -> bool:
        """False if there is no room, because the collector is not reading."""
        data, notes = marshal.dumps(facts, MARSHAL_VERSION), self.notes.read()
        data = _LENGTH.pack(len(data)) + data
        if notes is not None and notes["read"] == self.end:
            self.start = self.end  # So the file is only as large as the longest backlog.
        if self.end - self.start + len(data) > CAPACITY:
            return False
        os.pwrite(self.file, data, self.end - self.start)
        self.end += len(data)
        return True

    def file_for_last_words(self) -> int:
        """Nothing else writes at the file's own position."""
        os.lseek(self.file, _LAST_WORDS_AT, os.SEEK_SET)
        return self.file

    def last_words(self) -> str:
        return os.pread(self.file, 2**16, _LAST_WORDS_AT).partition(b"\0")[0].decode(errors="replace")

    def facts_since(self, position: int, state: State) -> list[Fact]:
        size = state["end"] - position
        data = memoryview(os.pread(self.file, size, position - state["start"]) if size else b"")
        facts: list[Fact] = []
        while data:
            end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
            facts += marshal.loads(data[_LENGTH.size : end])
            data = data[end:]
        return facts
