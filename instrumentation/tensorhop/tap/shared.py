"""Reads the memory that the tap shares. shared.h holds the layout, and says what each part is."""

from __future__ import annotations

import mmap
import struct
from typing import Container, Iterator, NamedTuple, Sequence, Tuple

from tensorhop.tap.changes import changed_words

MAGIC = 0x33504154
LOG_BYTES, NAME_BYTES, MAX_RECORD_BYTES, MAX_OUTPUTS = 16 << 20, 256, 2048, 4000
MODELS, CALL_EDGES, CALL_COUNT_BITS, NODES, NOTICES = 2048, 8192, 40, 32768, 65536
BUCKETS, BUCKET_COUNT_SHIFT, BUCKET_STEPS, FIRST_BUCKET = 272, 40, 65535, 90
HISTOGRAMS = ("latency", "client_latency", "queue", "compute", "first_response")
COUNTS = (
    "requests",
    "errors",
    "refused",
    "cancelled",
    "from_clients",
    "client_errors",
    "sequence_starts",
    "sequence_ends",
)
LEVELS = ("loaded", "busy", "blocked", "clients", "most_clients", "first_ns", "last_ns")
LEVEL_COUNT_BITS, LOAD_LINES, LOAD_LINE_BYTES = 16, 256, 1024
NO_MODEL = 2**64 - 1
BEGAN, INPUT, EXECUTION, RETURNED, REQUESTED, OUTPUT, BUFFER, RESPONSE, FAILURE, ENDED, LOOK = range(11)


class Flag:
    """Not an enum, whose members are slow to look up."""

    STEP = 1 << 0
    FROM_FRONTEND = 1 << 1
    PARENT_GUESSED = 1 << 2
    CALLED = 1 << 3
    BY_CALLBACK = 1 << 4
    EXECUTED = 1 << 5
    HAS_STEPS = 1 << 6
    RELEASED = 1 << 7
    ANSWERED = 1 << 8
    FAILED = 1 << 9
    CANCELLED = 1 << 10
    CACHED = 1 << 12
    STREAMED = 1 << 13
    NAMES_OUTPUTS = 1 << 20


class Header(NamedTuple):
    magic: int
    on: int
    salt: int
    collectors: int
    sample: int
    looks: int
    log_written: int
    notices_written: int
    notices_read: int
    untracked: int
    over_limit: int
    ring_full: int
    models: int
    load_lines_written: int


class RequestSlot(NamedTuple):
    """shared.h's `struct node`."""

    holds: int
    id: int
    flags: int
    model: int
    caller: int
    parent: int
    root: int
    weight: int
    arrived_ns: int
    started_ns: int
    input_end_ns: int
    output_start_ns: int
    first_response_ns: int
    active_ns: int
    ended_ns: int
    responses: int
    outputs: int
    executions: int
    factories: int
    instance: int
    thread: int
    parse_ns: int
    encode_ns: int
    blocks: int
    chain: int


# Position, node, time, kind, words and text. A plain tuple, since a request has about ten.
Record = Tuple[int, int, int, int, Tuple[int, ...], str]

_NO_IDS = bytes(8 * NODES)
_RECORD = struct.Struct("=4Q2HI")
_MAX_WORDS = 80
_WORDS = [struct.Struct(f"={count}Q") for count in range(_MAX_WORDS + 1)]
_NAME_WORDS, _NODE_WORDS = NAME_BYTES // 8, len(RequestSlot._fields)
_LOAD_LINE_WORDS, _FIRST_LEVEL = 1 + LOAD_LINE_BYTES // 8, 1 + _NAME_WORDS
_MODEL_WORDS = _FIRST_LEVEL + len(LEVELS) + len(COUNTS) + len(HISTOGRAMS) * BUCKETS


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")


class Shared:
    def __init__(self, file: int) -> None:
        sizes = [len(Header._fields), _NAME_WORDS, LOAD_LINES * _LOAD_LINE_WORDS, BUCKETS, CALL_EDGES, *[MODELS] * 4]
        sizes += [NOTICES, NODES, NODES * _NODE_WORDS, (LOG_BYTES + MAX_RECORD_BYTES) // 8, MODELS * _MODEL_WORDS]
        rest, parts = memoryview(mmap.mmap(file, 8 * sum(sizes))).cast("Q"), []
        for size in sizes:
            parts.append(rest[:size])
            rest = rest[size:]
        self._header, self._reason, self._load_lines, ends, self.calls, _, self.draws, *later = parts
        self.all_until, self.halvings, self._notices, self._ids, self._nodes, log, self._models = later
        if self.header().magic != MAGIC:
            raise ValueError("the tap is of another release")
        self._log = log.cast("B")
        self.bucket_ends: Sequence[int] = ends.tolist()
        self._names: dict[int, str] = {}

    def header(self) -> Header:
        return Header._make(self._header)

    def reason(self) -> str:
        return _text(self._reason.tobytes())

    def name_of(self, model: int) -> str:
        start = model * _MODEL_WORDS
        if model not in self._names and self._models[start]:
            self._names[model] = _text(self._models[start + 1 : start + 1 + _NAME_WORDS].tobytes())
        return self._names.get(model, "other")

    def model_count(self) -> int:
        return min(self.header().models, MODELS)

    def counts_of(self, model: int) -> memoryview:
        """`COUNTS`, and then each of `HISTOGRAMS`."""
        return self._models[model * _MODEL_WORDS + _FIRST_LEVEL + len(LEVELS) : (model + 1) * _MODEL_WORDS]

    def levels(self) -> dict[str, list[int]]:
        """Each of `LEVELS`, of every model."""
        models = self._models[: self.model_count() * _MODEL_WORDS]
        return {name: models[place::_MODEL_WORDS].tolist() for place, name in enumerate(LEVELS, _FIRST_LEVEL)}

    def begin_interval(self, model: int) -> None:
        for name in ("most_clients", "first_ns"):
            self._models[model * _MODEL_WORDS + _FIRST_LEVEL + LEVELS.index(name)] = 0

    def load_lines_since(self, read: int) -> tuple[list[bytes], int]:
        """Those after so many, and how many have then been read."""
        lines: list[bytes] = []
        written = self.header().load_lines_written
        for number in range(max(read, written - LOAD_LINES), written):
            words = self._load_lines[number % LOAD_LINES * _LOAD_LINE_WORDS :][:_LOAD_LINE_WORDS]
            if words[0] != number + 1:
                return lines, number
            lines.append(words[1:].tobytes().rstrip(b"\0"))
        return lines, written

    def set_sample(self, setting: int) -> None:
        self._header[Header._fields.index("sample")] = setting

    def set_looks(self, wanted: bool) -> None:
        self._header[Header._fields.index("looks")] = wanted

    def take_notice(self) -> int:
        """The chain of the next tree to report, or 0."""
        place = Header._fields.index("notices_read")
        read = self._header[place]
        chain = self._notices[read % NOTICES]
        if chain:
            self._notices[read % NOTICES] = 0
            self._header[place] = read + 1
        return int(chain)

    def nodes(self) -> Iterator[tuple[int, RequestSlot]]:
        """Those that exist, with their indexes. Triton's threads are changing them meanwhile."""
        for index in changed_words(_NO_IDS, self._ids.tobytes()):
            if known := self._ids[index]:
                node = RequestSlot._make(self._nodes[index * _NODE_WORDS : (index + 1) * _NODE_WORDS].tolist())
                if node.holds and node.id == known == self._ids[index]:
                    yield index, node

    def read_chain(self, position: int, known: Container[int]) -> tuple[list[Record], bool, int]:
        """The records back to a `known` position, latest first; whether none was overwritten; and that position."""
        records, log, unpack, head_bytes = [], self._log, _RECORD.unpack_from, _RECORD.size
        while position and position not in known:
            start = position % LOG_BYTES
            own, previous, node, at_ns, kind, count, length = unpack(log, start)
            text_at = start + head_bytes + 8 * count
            if own != position or count > _MAX_WORDS or text_at + length - start > MAX_RECORD_BYTES:
                break
            words = _WORDS[count].unpack_from(log, start + head_bytes)
            text = str(log[text_at : text_at + length], "utf-8", "replace") if length else ""
            records.append((position, node, at_ns, kind, words, text))
            position = previous
        oldest_intact = self.header().log_written - LOG_BYTES
        intact = [record for record in records if record[0] >= oldest_intact]
        return intact, (not position or position in known) and len(intact) == len(records), position
