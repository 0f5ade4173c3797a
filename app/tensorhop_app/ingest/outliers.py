"""Finds the requests on which a model's own work took far longer than on those just before."""

from collections import deque
from statistics import median_low

from tensorhop_app.analysis.trace import Node, Trace, Usual

_FACTOR, _GAP, _MARGIN_NS = 5, 3, 50_000_000
_KEPT, _ENOUGH = 31, 15
_MAX_MODELS = 5000


def tensor_bytes(node: Node) -> int:
    return sum((tensor.bytes or 0) * tensor.count for tensor in node.span.tensors if tensor.call is None)


class Outliers:
    def __init__(self) -> None:
        self._work_ns: dict[str, deque[int]] = {}
        self._sizes: dict[str, deque[tuple[int, int]]] = {}  # of batches and tensors, from fewer requests
        self._last_was_slow: set[str] = set()
        self._seen = 0

    def among(self, trace: Trace) -> dict[Node, Usual]:
        found = {}
        self._seen += 1
        for node in trace.observed:
            span, model = node.span, node.model
            # A stream lasts as long as it likes.
            if not node.ran or span.error or span.first_response_ns or span.rescheduled or span.truncated:
                continue
            work_ns = node.work_ns
            if work_ns is None:
                continue
            latest = self._work_ns.get(model)
            if latest is None:
                if len(self._work_ns) >= _MAX_MODELS:
                    continue
                latest = self._work_ns[model] = deque(maxlen=_KEPT)
                self._sizes[model] = deque(maxlen=_KEPT)
            if work_ns > _MARGIN_NS and len(latest) >= _ENOUGH and (usual := self._exceeded(model, work_ns)):
                found[node] = usual
                self._last_was_slow.add(model)
            else:
                self._last_was_slow.discard(model)
            # A trace without weight was kept for being odd.
            if trace.weight:
                latest.append(work_ns)
                sizes = self._sizes[model]
                if len(sizes) < _KEPT or self._seen % 7 == 0:
                    sizes.append((span.batch_size, tensor_bytes(node)))
        return found

    def _exceeded(self, model: str, work_ns: int) -> Usual | None:
        usual_ns = median_low(self._work_ns[model])
        slow_ns = max(_FACTOR * usual_ns, usual_ns + _MARGIN_NS)
        # A busy machine spreads times evenly, where a slow path leaves a gap.
        if work_ns < max(slow_ns, _GAP * max(other_ns for other_ns in self._work_ns[model] if other_ns < slow_ns)):
            return None
        batch_size, size = map(median_low, zip(*self._sizes[model], strict=True))
        return Usual(usual_ns, batch_size, size, model in self._last_was_slow)
