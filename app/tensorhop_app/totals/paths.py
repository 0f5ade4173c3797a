"""Adds critical paths to the totals, apart for each band of a model's latency."""

from bisect import bisect_left

from tensorhop_app.analysis.critical_path import Paths, Stretch, by_model_and_phase, extent
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import bucket_ends
from tensorhop_app.totals.sums import ByVersion, Sums

BUCKETS_PER_BAND = 6
# A path costs more than the rest of a trace's analysis. Only each band's mean is read, and a histogram weighs the
# bands, so leaving some out of a busy band biases nothing.
_PER_BAND, _PERIOD_NS = 10, 5_000_000_000


def band_of_bucket(bucket: int) -> int:
    return -(-bucket // BUCKETS_PER_BAND)


class PathTally:
    def __init__(self) -> None:
        self._band_ends = bucket_ends()[::BUCKETS_PER_BAND]
        self._period = 0
        self._taken: dict[tuple[str, int], int] = {}

    def add(self, trace: Trace, versions: ByVersion, now_ns: int) -> None:
        # Without the tap, a partial trace lacks the calls that came before it was kept.
        if trace.incomplete or trace.tree.fragment or not (trace.id and (trace.weight or trace.nodes[0].served)):
            return
        if now_ns // _PERIOD_NS > self._period:
            self._period, self._taken = now_ns // _PERIOD_NS, {}
        bands = {}
        for node in trace.observed:
            start_ns, end_ns = extent(node)
            if band := self._wanted(node.model, end_ns - start_ns):
                bands[node] = band
        if bands:
            for (node, band), path in zip(bands.items(), Paths(trace).of_nodes(list(bands)), strict=True):
                _add(node.model, band, path, versions[node.version])
        # Without the tap, an ensemble has no span.
        if trace.model != trace.nodes[0].model and (band := self._wanted(trace.model, trace.end_ns - trace.start_ns)):
            _add(trace.model, band, Paths(trace).of_trace(), versions[trace.nodes[0].version])

    def _wanted(self, model: str, duration_ns: int) -> int:
        """Returns the duration's band if that band needs another path in this period, and otherwise 0."""
        band = bisect_left(self._band_ends, duration_ns)
        taken = self._taken.get((model, band), 0)
        if taken >= _PER_BAND:
            return 0
        self._taken[model, band] = taken + 1
        return band


def _add(model: str, band: int, path: list[Stretch], sums: Sums) -> None:
    spent = by_model_and_phase(path)
    sums[keys.Paths(model, band)].add(1, sum(spent.values()))
    for (part, phase), spent_ns in spent.items():
        sums[keys.PathTime(model, band, part, phase)].add(1, spent_ns)
