"""Adds critical paths to the totals, apart for each band of a model's latency."""

from bisect import bisect_left

from tensorhop_app.analysis.critical_path import Paths, Stretch, by_model_and_phase, extent
from tensorhop_app.analysis.trace import Trace
from tensorhop_app.totals import keys
from tensorhop_app.totals.allowance import Allowance
from tensorhop_app.totals.histogram import bucket_ends
from tensorhop_app.totals.sums import ByVersion, Sums

BUCKETS_PER_BAND = 6
# A path costs more than the rest of a trace's analysis. Only each band's mean is read, and a histogram weighs the
# bands, so leaving some out of a busy band biases nothing.
_AT_ONCE, _THEN_EVERY_NS = 10, 2_000_000_000


def band_of_bucket(bucket: int) -> int:
    return -(-bucket // BUCKETS_PER_BAND)


class PathTally:
    def __init__(self) -> None:
        self._band_ends = bucket_ends()[::BUCKETS_PER_BAND]
        self._allowance = Allowance(_AT_ONCE, _THEN_EVERY_NS)

    def add(self, trace: Trace, versions: ByVersion, now_ns: int) -> None:
        # Without the tap, a partial trace lacks the calls that came before it was kept.
        if trace.incomplete or trace.tree.fragment or not (trace.id and (trace.weight or trace.nodes[0].served)):
            return
        bands = {}
        for node in trace.observed:
            start_ns, end_ns = extent(node)
            if band := self._wanted(node.model, end_ns - start_ns, now_ns):
                bands[node] = band
        if bands:
            for (node, band), path in zip(bands.items(), Paths(trace).of_nodes(list(bands)), strict=True):
                _add(node.model, band, path, versions[node.version])
        # Without the tap, an ensemble has no span.
        duration_ns = trace.end_ns - trace.start_ns
        if trace.model != trace.nodes[0].model and (band := self._wanted(trace.model, duration_ns, now_ns)):
            _add(trace.model, band, Paths(trace).of_trace(), versions[trace.nodes[0].version])

    def _wanted(self, model: str, duration_ns: int, now_ns: int) -> int:
        """Returns the duration's band if that band is due another path, and otherwise 0."""
        band = bisect_left(self._band_ends, duration_ns)
        return band if self._allowance.take((model, band), now_ns) else 0


def _add(model: str, band: int, path: list[Stretch], sums: Sums) -> None:
    spent = by_model_and_phase(path)
    sums[keys.Paths(model, band)].add(1, sum(spent.values()))
    for (part, phase), spent_ns in spent.items():
        sums[keys.PathTime(model, band, part, phase)].add(1, spent_ns)
