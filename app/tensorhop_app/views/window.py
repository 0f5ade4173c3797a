"""Some sources over some time: what every view reads."""

from collections import defaultdict
from functools import cached_property

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.history.protocol import Between, History, Interval
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.model import api
from tensorhop_app.model.queries import Scope
from tensorhop_app.totals import keys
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
    def calls_to(self) -> defaultdict[str, float]:
        calls: defaultdict[str, float] = defaultdict(float)
        for key, count, _ in self.totals.rows(keys.Calls):
            calls[key.callee] += count
        return calls

    @cached_property
    def requests(self) -> dict[str, tuple[float, float | None]]:
        """Each model's requests and errors, from the best witness: itself, Triton, or its callers."""
        counts: dict[str, tuple[float, float | None]] = {model: (calls, None) for model, calls in self.calls_to.items()}
        counts.update((key.model, (count, errors)) for key, count, errors in self.totals.rows(keys.TritonRequests))
        counts.update((key.model, (count, errors)) for key, count, errors in self.totals.rows(keys.Requests))
        return counts

    def batch_sizes(self) -> dict[str, dict[str, api.Amount]]:
        """By model. Triton counts items, where the mixin can only count requests."""
        return self._executions(keys.Batches) | self._executions(keys.TritonBatches)

    def _executions(self, kind: type[keys.Batches | keys.TritonBatches]) -> dict[str, dict[str, api.Amount]]:
        found: dict[str, dict[str, api.Amount]] = {}
        for key, executions, _ in self.totals.rows(kind):
            found.setdefault(key.model, {})[str(key.size)] = number(executions)
        return found
