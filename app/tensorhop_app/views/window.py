"""Some sources over some time: what every view reads."""

from collections import defaultdict
from functools import cached_property

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.history.protocol import Between, History, Interval
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api
from tensorhop_app.model.queries import Scope
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.totals import Totals


def number(value: float) -> api.Amount:
    """Weighted totals are fractions; exact ones should not look it."""
    rounded = round(value, 3)
    return int(rounded) if rounded == int(rounded) else rounded


def listed_shape(shape: keys.Shape) -> list[int] | None:
    """None for the shapes that came after a tensor's limit was reached."""
    return None if isinstance(shape, str) else list(shape)


class Window:
    def __init__(self, history: History, sources: list[SourceRecord], scope: Scope, now_ns: int) -> None:
        self.history = history
        self.sources = sources
        self.recording = sources[0] if sources and sources[0].kind == "recording" else None
        self.now_ns = self.recording.last_ns if self.recording else now_ns
        self.until_ns = self.now_ns - int(scope.ago * 1e9)
        self.since_ns = None if scope.window is None else self.until_ns - int(scope.window * 1e9)
        self.is_everything = scope.window is None and not scope.ago
        self.between = Between((self.since_ns or 0) // 10**9, self.until_ns // 10**9)

    def intervals(self) -> list[Interval]:
        return self.history.intervals(self.sources, self.between)

    @cached_property
    def totals(self) -> Totals:
        return self.history.totals(self.sources, None if self.is_everything else self.between)

    @cached_property
    def seconds(self) -> float:
        """A window takes in whole periods, so it can be longer than was asked."""
        start_s, end_s = (self.since_ns or 0) / 1e9, self.until_ns / 1e9
        for interval in () if self.is_everything else self.intervals():
            start_s, end_s = min(start_s, interval.start_s), max(end_s, interval.start_s + interval.length_s)
        first_s = min((source.first_ns for source in self.sources), default=self.now_ns) / 1e9
        return max(1.0, min(end_s, self.now_ns / 1e9) - max(start_s, first_s))

    @cached_property
    def sampled(self) -> bool:
        return any(self.totals.rows(keys.Sampled))

    @cached_property
    def catalog(self) -> Catalog:
        if len(self.sources) == 1:
            return self.sources[0].catalog
        merged = Catalog()
        for source in self.sources:
            merged.configs |= source.catalog.configs
            merged.instrumented |= source.catalog.instrumented
            merged.code |= source.catalog.code
            merged.ways |= source.catalog.ways
            merged.rewrites |= source.catalog.rewrites
            merged.ensembles |= source.catalog.ensembles
            merged.step_models |= source.catalog.step_models
        return merged

    @cached_property
    def calls(self) -> dict[tuple[str, str], float]:
        """BLS calls, by caller and callee."""
        calls = {(key.caller, key.callee): count for key, count, _ in self.totals.rows(keys.ServedCalls)}
        for key, count, _ in self.totals.rows(keys.Calls):
            edge = (key.caller, key.callee)
            # A call that never reached Triton, as to a model that is not loaded, only the mixin has counted.
            if not key.tapped:
                calls[edge] = calls.get(edge, 0) + count
            elif key.callee not in self.catalog.configs:
                calls.setdefault(edge, count)
        return calls

    @cached_property
    def untapped_calls_to(self) -> defaultdict[str, float]:
        calls: defaultdict[str, float] = defaultdict(float)
        for key, count, _ in self.totals.rows(keys.Calls):
            if not key.tapped:
                calls[key.callee] += count
        return calls

    @cached_property
    def untapped_requests(self) -> dict[str, tuple[float, float | None]]:
        """On servers without a tap, from the best witness: the model itself, Triton, or its callers."""
        counts: dict[str, tuple[float, float | None]] = {
            model: (calls, None) for model, calls in self.untapped_calls_to.items()
        }
        counts.update((key.model, (count, errors)) for key, count, errors in self.totals.rows(keys.TritonRequests))
        own = self.totals.rows(keys.Requests)
        counts.update((key.model, (count, errors)) for key, count, errors in own if not key.tapped)
        return counts

    @cached_property
    def requests(self) -> dict[str, tuple[float, float | None]]:
        """Each model's requests and errors."""
        counts = dict(self.untapped_requests)
        for key, count, errors in self.totals.rows(keys.Served):
            untapped, its_errors = counts.get(key.model, (0, 0))
            counts[key.model] = (untapped + count, None if its_errors is None else its_errors + errors)
        return counts

    @cached_property
    def latency(self) -> defaultdict[str, Histogram]:
        """With the queue, where a tap saw it."""
        return self._exact_or_sampled(keys.ServedLatency, keys.Latency)

    @cached_property
    def compute(self) -> defaultdict[str, Histogram]:
        return self._exact_or_sampled(keys.ComputeTime, keys.Latency)

    @cached_property
    def first_response(self) -> defaultdict[str, Histogram]:
        return self._exact_or_sampled(keys.FirstResponse, keys.UntappedFirstResponse)

    @cached_property
    def mean_queue_ns(self) -> dict[str, float]:
        queued = self.totals.by_model(keys.TritonQueue)
        for key, count, total in self.totals.rows(keys.QueueTime):
            queued[key.model].add(count, total)
        return {model: cell.sum / cell.count for model, cell in queued.items() if cell.count}

    def _exact_or_sampled(
        self, exact: type[keys.HistogramKey], sampled: type[keys.HistogramKey]
    ) -> defaultdict[str, Histogram]:
        histograms = self.totals.histograms(sampled, lambda key: not getattr(key, "tapped", False))
        for key, count, total in self.totals.rows(exact):
            histograms[key.model].add(key.bucket, count, total)
        return histograms

    def batch_sizes(self) -> dict[str, dict[str, api.Amount]]:
        """By model. Triton counts items, where the mixin can only count requests."""
        return self._executions(keys.Batches) | self._executions(keys.TritonBatches)

    def _executions(self, kind: type[keys.Batches | keys.TritonBatches]) -> dict[str, dict[str, api.Amount]]:
        found: dict[str, dict[str, api.Amount]] = {}
        for key, executions, _ in self.totals.rows(kind):
            found.setdefault(key.model, {})[str(key.size)] = number(executions)
        return found
