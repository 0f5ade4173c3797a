"""What each instance has lately run, to tell a request that waited what it waited for."""

from collections import deque
from typing import NamedTuple

from tensorhop_app.analysis.tree import Ahead, Tree
from tensorhop_app.structs.tap import ServedRequest, TapTree

NOTICEABLE_WAIT_NS = 5_000_000
_KEPT = 256
_MAX_INSTANCES = 2000
_LISTED = 5


class _Run(NamedTuple):
    start_ns: int
    end_ns: int
    trace_id: str
    request_id: str
    batch_size: int


def waited(served: ServedRequest) -> bool:
    execution = served.execution
    return execution is not None and execution.idle_since_ns - served.arrived_ns >= NOTICEABLE_WAIT_NS


class Executions:
    def __init__(self) -> None:
        self._runs: dict[tuple[str, str, str], deque[_Run]] = {}

    def add(self, tree: TapTree) -> None:
        root = tree.requests[0]
        for served in tree.requests:
            execution = served.execution
            if execution is None:
                continue
            instance = (served.model, served.version, execution.instance)
            runs = self._runs.get(instance)
            if runs is None:
                if len(self._runs) >= _MAX_INSTANCES:
                    del self._runs[next(iter(self._runs))]
                runs = self._runs[instance] = deque(maxlen=_KEPT)
            runs.append(_Run(execution.start_ns, served.end_ns, root.id, root.request_id, execution.batch_size))

    def name_those_ahead(self, tree: Tree) -> None:
        """Only recorded requests can be named. A slow one always is."""
        for branch in tree.branches:
            if branch.served and waited(branch.served):
                branch.ahead = self._ahead(branch.served)

    def _ahead(self, served: ServedRequest) -> tuple[Ahead, ...]:
        assert served.execution is not None
        arrived_ns, free_ns = served.arrived_ns, served.execution.idle_since_ns
        batches = {
            run.start_ns: run
            for run in self._runs.get((served.model, served.version, served.execution.instance), ())
            if run.start_ns < free_ns and run.end_ns > arrived_ns
        }
        # A decoupled model lets go of its instance before its last response, at the latest when the next one starts.
        ahead = []
        for start_ns, run in sorted(batches.items(), reverse=True):
            waited_ns = min(run.end_ns, free_ns) - max(start_ns, arrived_ns)
            if waited_ns > 0:
                ahead.append(Ahead(run.trace_id, run.request_id, run.batch_size, waited_ns))
            free_ns = start_ns
        return tuple(sorted(ahead, key=lambda batch: -batch.waited_ns)[:_LISTED])
