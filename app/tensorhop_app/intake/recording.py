"""Recordings: the events that a service received, as lines of JSON, to be replayed through the same path."""

import gzip
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tensorhop.common.wire import HEARTBEAT_S, RELEASE
from tensorhop_app.intake.source import SourceIntake
from tensorhop_app.structs.cursor import Cursor
from tensorhop_app.structs.decoding import decode_batch
from tensorhop_app.structs.recording import FORMAT, VERSION, Event, Header
from tensorhop_app.structs.tap import TapBatch
from tensorhop_app.structs.wire import BadBatch

_MAX_LINE_BYTES = 64 * 2**20
_MAX_UNREAD_BYTES = 64 * 2**20
_TICK_NS = 50_000_000
_SECOND_NS = 1_000_000_000
_GZIP_MAGIC = b"\x1f\x8b"
# Neither can stand inside a string of JSON.
_START_OF_RECORDING = re.compile(rb'\x1f\x8b\x08|"format"\s*:\s*"%b"' % FORMAT.encode())
_logger = logging.getLogger(__name__)


class BadRecording(ValueError):
    pass


class _Named(msgspec.Struct):
    format: str
    version: int


class Subscription:
    """Gathers the events of a live service for one reader."""

    def __init__(self, source: str | None, recorded_at: str, cursors: dict[str, Cursor]) -> None:
        self.source = source
        self._lines = [msgspec.json.encode(Header(FORMAT, VERSION, RELEASE, recorded_at, cursors))]
        self._unread = 0
        self._heard_ns = self._marked_ns = 0

    def add(self, event: Event) -> None:
        if self.source in (None, event.source):
            self._heard_ns = event.at_ns
            self._append(event)

    def mark_silence(self, now_ns: int) -> None:
        """Without these marks, a recording whose servers fall silent would only seem to end early."""
        overdue = self._heard_ns and now_ns - self._heard_ns > (HEARTBEAT_S + 1) * _SECOND_NS
        if overdue and now_ns - self._marked_ns >= _SECOND_NS:
            self._marked_ns = now_ns
            self._append(Event(now_ns))

    def _append(self, event: Event) -> None:
        if self._unread <= _MAX_UNREAD_BYTES:
            # In JSON a raw line break can only be white space.
            self._lines.append(msgspec.json.encode(event).replace(b"\n", b" "))
            self._unread += len(self._lines[-1])

    def read(self) -> bytes:
        if self._unread > _MAX_UNREAD_BYTES:
            raise BadRecording("The recording's reader fell too far behind the traffic.")
        lines, self._lines, self._unread = self._lines, [], 0
        return b"".join(line + b"\n" for line in lines)


def replay(path: Path, intake: SourceIntake) -> None:
    lines = _lines(path)
    header = _header(path, next(lines, (1, b""))[1])
    intake.record.recorded_at = header.recorded_at
    decode = msgspec.json.Decoder(Event).decode
    now_ns = 0
    for line_number, line in lines:
        try:
            event = decode(line)
            batch = decode_batch(event.batch) if len(event.batch) else None
        except (msgspec.DecodeError, BadBatch, UnicodeError, RecursionError) as error:
            if _START_OF_RECORDING.search(line):
                raise _joined(path, line_number) from None
            if not line.endswith(b"\n"):
                _logger.warning("%s is cut off at line %d; what comes before has been read.", path, line_number)
                break
            raise BadRecording(f"{path} is damaged at line {line_number}: {error}") from None
        if event.at_ns - now_ns >= _TICK_NS:
            now_ns = event.at_ns
            intake.tick(now_ns)
        if isinstance(batch, TapBatch):
            intake.add_tap_batch(batch, event.at_ns, header.cursors.get)
        elif batch is not None:
            intake.add_batch(batch, event.at_ns, header.cursors.get)
        if event.incomplete:
            intake.blind_spots.note_incomplete_end()
        if event.snapshot is not None:
            intake.add_snapshot(event.snapshot, event.source, event.at_ns)
        elif batch is None:
            intake.record.last_ns = max(intake.record.last_ns, event.at_ns)
    intake.tick(intake.record.last_ns, closing=True)


def _header(path: Path, line: bytes) -> Header:
    try:
        named = msgspec.json.decode(line, type=_Named)
        if named.format == FORMAT and 1 <= named.version <= VERSION:
            return msgspec.json.decode(line, type=Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        named = _Named("", 0)
    if named.format != FORMAT:
        raise BadRecording(f"{path} is not a tensorhop recording; `tensorhop record` makes one.")
    raise BadRecording(f"{path} has format version {named.version}; this tensorhop reads 1 to {VERSION}. Upgrade it.")


def _joined(path: Path, line_number: int) -> BadRecording:
    """Read as one, they would count what the processes served in the time between them."""
    return BadRecording(
        f"{path} holds two recordings that were joined, the second from line {line_number}. Each counts from its own "
        "start, so give them as separate files, or record for longer."
    )


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    number = 0
    try:
        with open(path, "rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == _GZIP_MAGIC else raw
            while line := file.readline(_MAX_LINE_BYTES):
                number += 1
                if len(line) == _MAX_LINE_BYTES:
                    raise BadRecording(f"{path} is damaged at line {number}: it is longer than 64 MiB.")
                if line.strip():
                    yield number, line.removeprefix(b"\xef\xbb\xbf")
    except EOFError:
        _logger.warning("%s is cut off after line %d; what comes before has been read.", path, number)
    except (zlib.error, gzip.BadGzipFile) as error:
        # What follows the compressed part begins as a plain recording does, with or without a byte order mark.
        if str(error).endswith((repr(b'{"') + ")", repr(b"\xef\xbb") + ")")):
            raise _joined(path, number + 1) from None
        raise BadRecording(f"{path} is damaged after line {number}: {error}.") from None
    except OSError as error:
        raise BadRecording(f"Cannot read {path}: {error.strerror}.") from None
