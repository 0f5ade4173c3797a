"""A recording, opened as the service opens one."""

from pathlib import Path

from tests.support.batches import traces_of
from tests.support.hub import Hub, Scope
from tests.support.patterns import CheckedPatterns

RECORDINGS = Path(__file__).parent.parent / "recordings"


class Replay:
    def __init__(self, path):
        self.path = path
        self.hub = Hub()
        self.hub._patterns = CheckedPatterns()
        self.scope = Scope(self.hub.open_recording(path))
        self.traces = traces_of(self.hub, self.scope.source)
        assert self.hub.status(self.scope)["dropped"] == {}
        self.findings = self.hub.findings(self.scope)["findings"]

    def of(self, model):
        traces = [trace for trace in self.traces if trace["model"] == model]
        assert traces, f"no trace of {model}"
        return traces
