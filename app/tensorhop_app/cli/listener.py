"""Listens to what a service receives, and knows when the traffic up to a moment has all come.

Triton's processes report within a second while they are busy, and every five seconds while they are not. Nothing
asks them to report, so this waits until each has been heard, and then for what could still be on its way.
"""

import contextlib
import gzip
import socket
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import NamedTuple

import httpx
import msgspec
from msgspec.structs import replace

from tensorhop.cli.public import CommandError
from tensorhop_app.cli.service_client import ServiceClient
from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import ALL_FIGURES, problem
from tensorhop_app.structs.decoding import decode_batch
from tensorhop_app.structs.recording import Event
from tensorhop_app.structs.tap import TapBatch
from tensorhop_app.structs.wire import BadBatch, Batch

CATCH_UP_S = 15.0
_LONGEST_S = 86_400
_POLL_S = 0.1
# The service feeds a recording every 0.2 s.
_FEED_S = 0.3
# Under steady traffic a process sends at the first 0.2 s tick after 0.6 s. Add the feed, and 0.5 s to spare.
_REPORT_S = 1.5
_LONGEST_LULL_WAIT_S = 3.0
# A tap looks once a second for requests that have been open for a second.
_OPEN_SHOWS_S = 2.0 + _REPORT_S
# It holds a tree for this long at most, until the probe has delivered its copies.
_COPIES_WAIT_S = 7.5
_FRESH_NS = 500_000_000


class _Reporter(NamedTuple):
    name: str
    age_s: float  # of its latest report


class Listener:
    def __init__(self, url: str, source: str | None, path: Path, compress: bool = False) -> None:
        self._client = ServiceClient(url)
        self._compress = compress
        self._source = source
        self._path = path
        self._lock = threading.Lock()
        self._held = contextlib.ExitStack()
        self._started = 0.0
        self._failure: CommandError | None = None
        self._heard: dict[Hashable, float] = {}
        self._open_since: dict[str, list[float]] = {}
        # By the tap's id for a request: when its tree came, if a mixin has yet to send its span.
        self._awaited_spans: dict[str, float] = {}
        self._early_spans: set[str] = set()
        self._earlier: set[str] = set()
        self._treeless = 0

    def start(self, after_a_lull: bool = True) -> None:
        with contextlib.ExitStack() as held:
            held.callback(self._client.close)
            if after_a_lull:
                self._wait_for_a_lull()
            raw = held.enter_context(self._path.open("wb"))
            self._file = held.enter_context(gzip.GzipFile("", "wb", 6, raw, mtime=0)) if self._compress else raw
            stream = self._client.stream("record", _LONGEST_S, seconds=_LONGEST_S, source=self._source)
            response = held.enter_context(stream)
            if not response.headers.get("Content-Type", "").startswith("application/x-ndjson"):
                raise CommandError(f"What answers at {self._client.url} is not tensorhop; correct the address.")
            self._started = time.monotonic()
            lines = _lines(response)
            self._file.write(next(lines, b""))
            thread = threading.Thread(target=self._listen, args=(lines,), name="tensorhop-capture", daemon=True)
            thread.start()
            held.callback(thread.join)
            held.callback(_hang_up, response)
            self._held = held.pop_all()

    def stop(self) -> None:
        self._held.close()

    @contextlib.contextmanager
    def paused(self) -> Iterator[Path]:
        """The recording so far, which does not grow meanwhile."""
        with self._lock:
            self._file.flush()
            yield self._path

    def listen_for(self, seconds: float) -> None:
        self._wait(lambda: False, time.monotonic() + seconds)

    def hear_again(self, timeout_s: float) -> list[str]:
        """Waits for the reports of the requests that have ended. Returns a sentence for each process that sent none."""
        moment, reporters = time.monotonic(), self._reporters()

        def unheard() -> list[str]:
            if names := [one.name for key, one in reporters.items() if self._heard.get(key, 0) < moment]:
                return names
            # A report is fed on a little later, so only the service knows whether it came before that moment.
            waited_s = time.monotonic() - moment
            return [one.name for key, one in self._reporters().items() if key in reporters and one.age_s >= waited_s]

        self._wait(lambda: not unheard(), moment + timeout_s)
        self._wait(lambda: False, time.monotonic() + _REPORT_S)
        return [f"{name} did not report within {timeout_s:g} s" for name in dict.fromkeys(unheard())]

    def catch_up(self, timeout_s: float) -> list[api.Problem]:
        """Also waits for open requests and for details. Returns what was still missing when the time ran out."""
        moment = time.monotonic()
        deadline = moment + timeout_s

        def still_open() -> int:
            return sum(since <= moment for times in list(self._open_since.values()) for since in times)

        missing = self.hear_again(timeout_s)
        self._wait(lambda: False, moment + _OPEN_SHOWS_S * bool(self._open_since))
        while True:
            if still_open():
                self._wait(lambda: not still_open(), deadline)
                self._wait(lambda: False, time.monotonic() + _REPORT_S)
            self._wait_for_details(moment, deadline)
            # The latest report may be the first to show a request as open.
            if not still_open() or time.monotonic() >= deadline:
                break
        if count := still_open():
            missing.append(f"{count} request{'s were' if count > 1 else ' was'} still open after {timeout_s:g} s")
        return [problem("timeout", "critical", title, hides=ALL_FIGURES) for title in missing]

    def _wait_for_details(self, moment: float, deadline: float) -> None:
        self._wait(lambda: self._treeless <= 0, moment + _COPIES_WAIT_S)
        trees_came = time.monotonic()
        self._wait(lambda: all(came > trees_came for came in list(self._awaited_spans.values())), deadline)
        # A service that has answered is not behind with what it was sent.
        self._status()
        self._wait(lambda: False, time.monotonic() + _FEED_S)

    def _wait(self, done: Callable[[], bool], deadline: float) -> None:
        while self._failure is None and not done() and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        if self._failure is not None:
            raise self._failure

    def _wait_for_a_lull(self) -> None:
        """Reports of earlier traffic, such as a warm-up, are still on their way."""
        began = changed = time.monotonic()
        requests = None
        while (now := time.monotonic()) - changed < _REPORT_S and now - began < _LONGEST_LULL_WAIT_S:
            counted = self._client.get("summary", api.Summary, source=self._source).most_requests
            if requests not in (None, counted):
                changed = time.monotonic()
            requests = counted
            time.sleep(_POLL_S)

    def _status(self) -> api.Status:
        return self._client.get("status", api.Status, source=self._source)

    def _reporters(self) -> dict[Hashable, _Reporter]:
        """A tap speaks for its whole server. Those of a recording that the service has open will never speak."""
        sources = self._client.get("sources", api.SourceList).sources
        live = {each.name for each in sources if each.kind == "live" and not each.gone}
        status = self._status()
        instances = [each for each in status.instances if each.state == "reporting" and each.source in live]
        # Where models report and the tap does not, it was that of an earlier server.
        taps = [tap for tap in status.taps if tap.state == "silent" and all(tap.source != i.source for i in instances)]
        taps += [tap for tap in status.taps if tap.state == "on"]
        found: dict[Hashable, _Reporter] = {
            tap.source: _Reporter(f"The server {tap.source}", tap.last_seen_s) for tap in taps if tap.source in live
        }
        return found | {
            (each.source, each.pid, each.model): _Reporter(f"The model {each.model}", each.last_seen_s)
            for each in instances
            if each.source not in found
        }

    def _listen(self, lines: Iterator[bytes]) -> None:
        reason = "it stopped"
        try:
            for line in lines:
                with self._lock:
                    self._file.write(self._noted(line))
        except (httpx.HTTPError, OSError, msgspec.DecodeError, BadBatch) as error:
            reason = str(error) or type(error).__name__
        finally:
            self._failure = CommandError(f"The capture from {self._client.url} was cut short ({reason}).")

    def _noted(self, line: bytes) -> bytes:
        event, now = msgspec.json.decode(line, type=Event), time.monotonic()
        if not len(event.batch):
            return line
        batch = decode_batch(event.batch)
        reporter: Hashable = event.source
        if isinstance(batch, Batch):
            reporter = (event.source, batch.process.pid, batch.process.model)
            for call_id in (span.call_id for span in batch.spans if span.call_id and batch.process.sampled_by_tap):
                if self._awaited_spans.pop(call_id, None) is None:
                    self._early_spans.add(call_id)
        else:
            own = self._since_the_start(batch, now)
            self._note_tap(event.source, own, now)
            if (len(own.open), len(own.trees)) != (len(batch.open), len(batch.trees)):
                line = msgspec.json.encode(replace(event, batch=msgspec.Raw(msgspec.json.encode(own)))) + b"\n"
        # One that was sent again and again is old news.
        if batch.sent_ns - batch.made_ns < _FRESH_NS:
            self._heard[reporter] = float("inf") if batch.last else now
        return line

    def _since_the_start(self, batch: TapBatch, now: float) -> TapBatch:
        """A request that hangs since an earlier test is not this capture's. Only ages are compared, never clocks."""
        oldest_ns = (now - self._started + _FEED_S) * 1e9
        # Remembered, because later batches repeat an age until the tap looks again.
        self._earlier.update(request.id for request in batch.open if request.age_ns > oldest_ns)
        still_open = tuple(request for request in batch.open if request.id not in self._earlier)
        trees = tuple(tree for tree in batch.trees if batch.made_ns - tree.requests[0].end_ns <= oldest_ns)
        return replace(batch, open=still_open, open_count=len(still_open), trees=trees)

    def _note_tap(self, source: str, batch: TapBatch, now: float) -> None:
        # An age is already old when its report comes, so each request seems to have begun a little later than it did.
        ages_s = [request.age_ns / 1e9 for request in batch.open if request.parent_id is None]
        self._open_since[source] = [now - age_s - _REPORT_S for age_s in ages_s]
        if batch.tap.probe.state == "on":
            self._treeless += sum(increases.from_clients for increases in batch.increases.models.values()) - len(
                batch.trees
            )
        for served in (served for tree in batch.trees for served in tree.requests):
            if served.id in self._early_spans:
                self._early_spans.remove(served.id)
            elif served.execution and served.execution.mixin_spans and served.error is None:
                self._awaited_spans[served.id] = now


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Not by `iter_lines`, which also splits at characters that a name may hold."""
    unfinished = b""
    for chunk in response.iter_bytes():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)


def _hang_up(response: httpx.Response) -> None:
    """Closing a socket does not wake the thread that waits on it."""
    with contextlib.suppress(OSError):
        response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
