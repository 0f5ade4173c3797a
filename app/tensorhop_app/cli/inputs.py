"""One way to read a live service and a recording. Both answer with the structs of the HTTP API."""

import time
from functools import cached_property
from pathlib import Path

from tensorhop.cli.public import CommandError, service_url
from tensorhop_app.cli.history_reach import require_history
from tensorhop_app.cli.service_client import Absent, ServiceClient
from tensorhop_app.history.local import LocalHistory
from tensorhop_app.intake.intake import Intake
from tensorhop_app.intake.recording import BadRecording
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import NotFound, Scope, TraceFilter
from tensorhop_app.views.reader import Reader

_POLL_S = 0.2
# For the service to join and count the traces that have just come.
_SETTLE_S = 1.0


class LiveInput:
    def __init__(self, url: str, scope: Scope) -> None:
        self.name = url
        self._client = ServiceClient(url)
        self._scope = scope
        self.window_s = scope.window

    @cached_property
    def _query(self) -> dict[str, str | float | None]:
        scope = self._scope
        if scope.window is not None:
            require_history(self._client, scope.source, scope.window + scope.ago)
            return {"source": scope.source, "window": scope.window, "ago": scope.ago or None}
        # Without a window, a gate must not judge the earlier runs that the service's history holds.
        return {"source": scope.source, "from": self._client.get("status", api.Status, source=scope.source).resumed_at}

    def catch_up(self) -> None:
        """Waits until each process has been heard again, or has become a problem by staying silent.

        One that froze a moment ago still counts as reporting, and its last figures would pass for the present.
        """
        began = time.monotonic()
        while True:
            waited_s, status = time.monotonic() - began, self.status()
            ages_s = [tap.last_seen_s for tap in status.taps if tap.state == "on"]
            ages_s += [instance.last_seen_s for instance in status.instances if instance.state == "reporting"]
            if all(age_s < waited_s for age_s in ages_s):
                break
            time.sleep(_POLL_S)
        time.sleep(_SETTLE_S if ages_s else 0)
        if self._scope.window is not None:
            self._query["window"] = self._scope.window + time.monotonic() - began  # It still begins where it did.

    def until_s(self) -> float:
        """When the window ends."""
        return time.time() - self._scope.ago

    def graph(self) -> api.Graph:
        return self._client.get("graph", api.Graph, **self._query)

    def findings(self) -> api.Findings:
        return self._client.get("findings", api.Findings, **self._query)

    def summary(self) -> api.Summary:
        return self._client.get("summary", api.Summary, **self._query)

    def pipelines(self) -> api.Pipelines:
        return self._client.get("pipelines", api.Pipelines, **self._query)

    def status(self) -> api.Status:
        return self._client.get("status", api.Status, **self._query)

    def traces(self, limit: int, error: bool | None = None) -> list[api.TraceRow]:
        """Rows of the trace list, newest first."""
        return self._client.get("traces", api.TraceList, limit=limit, error=error, **self._query).traces

    def trace(self, trace_id: str) -> api.Trace | None:
        """None for a trace that is no longer kept."""
        try:
            return self._client.get(f"traces/{trace_id}", api.Trace)
        except Absent:
            return None


class RecordedInput:
    def __init__(self, path: Path, window: float | None = None, ago: float = 0.0) -> None:
        self.name = path.name
        history = LocalHistory()
        self._reader = Reader(history)
        if not path.exists():
            raise CommandError(f"There is no file {path}; name a recording, or a service as http://HOST:PORT.")
        try:
            self._scope = Scope(Intake(history).open_recording(path), window, ago)
        except BadRecording as error:
            raise CommandError(str(error)) from None
        [self._source] = history.sources()
        self.window_s = window

    def until_s(self) -> float:
        return self._source.last_ns / 1e9 - self._scope.ago

    def graph(self) -> api.Graph:
        return self._reader.graph(self._scope)

    def findings(self) -> api.Findings:
        return self._reader.findings(self._scope)

    def summary(self) -> api.Summary:
        return self._reader.summary(self._scope)

    def pipelines(self) -> api.Pipelines:
        return self._reader.pipelines(self._scope)

    def status(self) -> api.Status:
        return self._reader.status(self._scope)

    def traces(self, limit: int, error: bool | None = None) -> list[api.TraceRow]:
        return self._reader.traces(self._scope, TraceFilter(limit=limit, error=error)).traces

    def trace(self, trace_id: str) -> api.Trace | None:
        try:
            return self._reader.trace(trace_id)
        except NotFound:
            return None


Input = LiveInput | RecordedInput


def open_input(given: str | None, source: str | None = None, window: float | None = None, ago: float = 0.0) -> Input:
    # Only an absent argument means the default service: an empty one is a script's unset variable.
    if given == "":
        raise CommandError("The input is an empty string; name a recording or a service's URL.")
    if given is None or "://" in given:
        return LiveInput(service_url(given), Scope(source, window, ago))
    if source is not None:
        raise CommandError(f"A source is chosen among a service's, and {given} is a file; leave that option out.")
    return RecordedInput(Path(given), window, ago)
