"""One way to read a live service and a recording. Both answer with the JSON of the HTTP API."""

from pathlib import Path
from typing import Any, Literal, Protocol

from tensorhop.cli.public import CommandError, service_url
from tensorhop_app.cli.service_client import Absent, ServiceClient
from tensorhop_app.history.sqlite import TraceFilter
from tensorhop_app.hub import Hub, NotFound, Scope
from tensorhop_app.pipeline.recording import BadRecording

View = Literal["graph", "findings", "summary", "status"]


class Input(Protocol):
    @property
    def name(self) -> str: ...

    def read(self, view: View) -> dict[str, Any]: ...

    def traces(self, limit: int) -> list[dict[str, Any]]:
        """Rows of the trace list, newest first."""

    def trace(self, trace_id: str) -> dict[str, Any] | None:
        """None for a trace that is no longer kept."""


def open_input(given: str | None, source: str | None = None, window: float | None = None, ago: float = 0.0) -> Input:
    # Only an absent argument means the default service: an empty one is a script's unset variable.
    if given == "":
        raise CommandError("The input is an empty string; name a recording or a service's URL.")
    if given is None or "://" in given:
        return LiveInput(service_url(given), Scope(source, window, ago))
    if source is not None:
        raise CommandError(f"A source is chosen among a service's, and {given} is a file; leave that option out.")
    return RecordedInput(Path(given), window, ago)


class LiveInput:
    def __init__(self, url: str, scope: Scope) -> None:
        self.name = url
        self._client = ServiceClient(url)
        self._query = {"source": scope.source, "window": scope.window, "ago": scope.ago or None}

    def read(self, view: View) -> dict[str, Any]:
        return self._client.get(view, **self._query)

    def traces(self, limit: int) -> list[dict[str, Any]]:
        return list(self._client.get("traces", limit=limit, **self._query)["traces"])

    def trace(self, trace_id: str) -> dict[str, Any] | None:
        try:
            return self._client.get(f"traces/{trace_id}")
        except Absent:
            return None


class RecordedInput:
    def __init__(self, path: Path, window: float | None = None, ago: float = 0.0) -> None:
        self.name = path.name
        self._hub = Hub()
        if not path.exists():
            raise CommandError(f"There is no file {path}; name a recording, or a service as http://HOST:PORT.")
        try:
            self._scope = Scope(self._hub.open_recording(path), window, ago)
        except BadRecording as error:
            raise CommandError(str(error)) from None

    def read(self, view: View) -> dict[str, Any]:
        return dict(getattr(self._hub, view)(self._scope))

    def traces(self, limit: int) -> list[dict[str, Any]]:
        return list(self._hub.traces(self._scope, TraceFilter(limit=limit))["traces"])

    def trace(self, trace_id: str) -> dict[str, Any] | None:
        try:
            return self._hub.trace(trace_id)
        except NotFound:
            return None
