"""Saves what a service receives from now on as a recording."""

import signal
import time
from collections.abc import Iterator
from pathlib import Path

from tensorhop.cli.public import CommandError, tell
from tensorhop_app.cli.service_client import ServiceClient
from tensorhop_app.pipeline import recording

_CLOCK_SLACK_S = 1.0


class Capture:
    """Ctrl-C and a broken connection end it early, and what arrived before that is kept."""

    def __init__(self, url: str, seconds: float, source: str | None) -> None:
        self._client = ServiceClient(url)
        self._seconds = seconds
        self._source = source
        self._started = False
        self._receiving = False
        self.interrupted = False
        self.failure: CommandError | None = None

    def save(self, path: Path) -> None:
        handlers = {number: signal.signal(number, self._interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            recording.save(path, self._until_the_end())
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _interrupt(self, *_: object) -> None:
        self.interrupted = True
        # Raised while the file is being written, it would abandon the file.
        if self._receiving:
            self._receiving = False
            raise KeyboardInterrupt

    def _until_the_end(self) -> Iterator[bytes]:
        try:
            self._receiving = True
            for lines in self._whole_lines():
                self._receiving = False
                yield lines
                self._receiving = True
                if self.interrupted:
                    return
        except (KeyboardInterrupt, CommandError) as error:
            if not self._started:
                raise
            self.failure = error if isinstance(error, CommandError) else None
        finally:
            self._receiving = False

    def _whole_lines(self) -> Iterator[bytes]:
        due = time.monotonic() + self._seconds - _CLOCK_SLACK_S
        unfinished = b""
        with self._client.stream("record", self._seconds + 30, seconds=self._seconds, source=self._source) as body:
            if not body.headers.get("Content-Type", "").startswith("application/x-ndjson"):
                raise CommandError(f"What answers at {self._client.url} is not tensorhop; correct the address.")
            for chunk in body.iter_bytes():
                lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                if newline:
                    yield lines + newline
                    if not self._started:
                        self._started = True
                        tell(f"Recording {self._client.url} for {self._seconds:g} s.")
        if time.monotonic() < due:
            raise CommandError(f"The service at {self._client.url} stopped.")
