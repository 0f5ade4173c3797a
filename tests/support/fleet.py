"""Constructed servers that report to a Hub, on a clock that the test moves."""

import time
from collections.abc import Callable
from typing import Any

from tensorhop_app.history.archive import Archive
from tests.support.batches import MS, START_NS, Clock, Stub, span
from tests.support.hub import Hub, Scope

SECOND_NS = 10**9
DAY_S = 86_400


def tomorrow() -> Clock:
    """At an odd time. ClickHouse deletes rows by its own clock, so they must not seem old to it."""
    clock = Clock()
    clock.now_ns = ((int(time.time()) // DAY_S + 1) * DAY_S + 40_007) * SECOND_NS + 300 * MS
    return clock


class Running:
    """A service without HTTP, which can be restarted on its store."""

    def __init__(self, open_store: Callable[[], Archive | None], clock: Clock | None = None) -> None:
        self.clock, self._open_store = clock or tomorrow(), open_store
        self._start()

    def _start(self) -> None:
        self.store = self._open_store()
        self.hub = Hub(self.store, clock=self.clock)

    @property
    def now_s(self) -> int:
        return self.clock.now_ns // SECOND_NS

    def send(self, stub: Stub, *spans: dict[str, Any], **more: Any) -> bytes:
        """The spans have just ended, if they took up to 100 ms."""
        batch = stub.batch(*spans, sent_ns=START_NS + 100 * MS, **more)
        self.hub.ingest(batch)
        return batch

    def serve(self, stub: Stub, requests: int, ms: float = 2, **fields: Any) -> None:
        probed = {"probed": "gpu" in stub.process}
        self.send(stub, *(span(0, ms, **probed | fields) for _ in range(requests)))

    def wait(self, seconds: float = 1) -> None:
        """And then writes everything."""
        self.hub.tick()
        self.clock.now_ns += int(seconds * SECOND_NS)
        if self.store is not None:
            self.store.flush()
        self.hub.tick()
        if self.store is not None:
            self.store.flush()

    def restart(self, cleanly: bool = True) -> None:
        if cleanly:
            self.hub.close()
        self.close()
        self._start()

    def close(self) -> None:
        if self.store is not None:
            self.store.close()

    def requests(self, **scope: Any) -> dict[str, float]:
        return {node["model"]: node["requests"] for node in self.hub.graph(Scope(**scope))["nodes"] if node["requests"]}

    def findings(self, rule: str, **scope: Any) -> list[dict[str, Any]]:
        return [finding for finding in self.hub.findings(Scope(**scope))["findings"] if finding["rule"] == rule]
