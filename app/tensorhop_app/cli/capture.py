"""Saves what a service receives from now on as a recording."""

import signal
from collections.abc import Iterator
from pathlib import Path

from tensorhop.cli.errors import CommandError
from tensorhop.cli.terminal import tell
from tensorhop_app import recording
from tensorhop_app.cli.service_client import ServiceClient


class Capture:
    """Ctrl-C and a broken connection end it early, and what arrived before that is kept."""

    def __init__(self, url: str, seconds: float, source: str | None) -> None:
        self._client = ServiceClient(url)
        self._seconds = seconds
        self._source = source
        self.interrupted = False
        self.failure: CommandError | None = None

    def save(self, path: Path) -> None:
        recording.save(path, self._whole_lines())

    def _whole_lines(self) -> Iterator[bytes]:
        started = False
        unfinished = b""
        try:
            with self._client.stream("record", self._seconds + 30, seconds=self._seconds, source=self._source) as body:
                for chunk in body.iter_bytes():
                    lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
                    if not newline:
                        continue
                    if not started:
                        tell(f"Recording {self._client.url} for {self._seconds:g} s.")
                        started = True
                    # A Ctrl-C while the file is being written must wait, or it would abandon the file.
                    held = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
                    try:
                        yield lines + newline
                    finally:
                        signal.pthread_sigmask(signal.SIG_SETMASK, held)
        except KeyboardInterrupt:
            if not started:
                raise
            self.interrupted = True
        except CommandError as error:
            if not started:
                raise
            self.failure = error
