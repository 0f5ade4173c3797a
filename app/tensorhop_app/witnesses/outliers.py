"""Finds the requests on which a model's own work took far longer than on those just before."""

from collections import deque
from statistics import median_low

from tensorhop_app.analysis.trace import Trace, TraceNode, Usual, WorkTimes

_FACTOR, _GAP, _MARGIN_NS = 5, 3, 50_000_000
_KEPT, _ENOUGH = 31, 15
_MAX_MODELS = 5000


def tensor_bytes(node: TraceNode) -> int:
    return sum([(tensor.bytes or 0) * tensor.count for tensor in node.span.tensors if tensor.call is None])


class _Latest:
    """Of one model."""

    def __init__(self) -> None:
        self.work_ns: deque[int] = deque(maxlen=_KEPT)
        self.sizes: deque[tuple[int, int]] = deque(maxlen=_KEPT)  # of batches and tensors, from fewer requests
        self.last_was_slow = False

    def exceeded_by(self, work_ns: int) -> Usual | None:
        if len(self.work_ns) < _ENOUGH:
            return None
        usual_ns = median_low(self.work_ns)
        slow_ns = max(_FACTOR * usual_ns, usual_ns + _MARGIN_NS)
        # A busy machine spreads times evenly, where a slow path leaves a gap.
        if work_ns < slow_ns or work_ns < _GAP * max(other_ns for other_ns in self.work_ns if other_ns < slow_ns):
            return None
        batch_size, size = map(median_low, zip(*self.sizes, strict=True))
        return Usual(usual_ns, batch_size, size, self.last_was_slow)


class Outliers:
    def __init__(self) -> None:
        self._latest: dict[str, _Latest] = {}
        self._seen = 0

    def among(self, trace: Trace, work_times: WorkTimes) -> dict[TraceNode, Usual]:
        found = {}
        self._seen += 1
        notes_sizes = self._seen % 7 == 0
        for node, work_ns in work_times.items():
            span = node.span
            # A stream lasts as long as it likes.
            if span.error or span.first_response_ns or span.rescheduled or span.truncated:
                continue
            latest = self._latest.get(node.model)
            if latest is None:
                if len(self._latest) >= _MAX_MODELS:
                    continue
                latest = self._latest[node.model] = _Latest()
            if work_ns > _MARGIN_NS and (usual := latest.exceeded_by(work_ns)):
                found[node] = usual
                latest.last_was_slow = True
            else:
                latest.last_was_slow = False
            # A trace without weight was kept for being odd.
            if trace.weight:
                latest.work_ns.append(work_ns)
                if notes_sizes or len(latest.sizes) < _KEPT:
                    latest.sizes.append((span.batch_size, tensor_bytes(node)))
        return found
