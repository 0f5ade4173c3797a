"""Some sources over some time: what every view reads."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.pipeline.source import Source
from tensorhop_app.totals.keys import KeyTable
from tensorhop_app.totals.timeline import Period, Totals

Json = dict[str, Any]


@dataclass(frozen=True)
class Scope:
    source: str | None = None
    window: float | None = None
    ago: float = 0.0


def number(value: float) -> int | float:
    """Weighted totals are fractions; exact ones should not look it."""
    rounded = round(value, 3)
    return int(rounded) if rounded == int(rounded) else rounded


def source_view(source: Source) -> Json:
    return {"name": source.name, "kind": source.kind, "gpu": source.gpu, "recorded_at": source.recorded_at}


class Window:
    def __init__(self, sources: list[Source], table: KeyTable, scope: Scope, now_ns: int) -> None:
        self.sources = sources
        self.table = table
        self.recording = sources[0] if sources and sources[0].kind == "recording" else None
        self.now_ns = self.recording.last_ns if self.recording else now_ns
        self.until_ns = self.now_ns - int(scope.ago * 1e9)
        self.since_ns = None if scope.window is None else self.until_ns - int(scope.window * 1e9)
        self.is_everything = scope.window is None and not scope.ago

    def periods(self) -> Iterator[tuple[int, Period]]:
        for source in self.sources:
            yield from source.timeline.periods((self.since_ns or 0) // 10**9, self.until_ns // 10**9)

    @cached_property
    def totals(self) -> Totals:
        if self.is_everything:
            return Totals(self.table, [source.timeline.everything() for source in self.sources], [])
        return Totals(self.table, [], [period for _, period in self.periods()])

    @cached_property
    def seconds(self) -> float:
        """A window takes in whole periods, so it can be longer than was asked."""
        start_s, end_s = (self.since_ns or 0) / 1e9, self.until_ns / 1e9
        for period_s, period in () if self.is_everything else self.periods():
            start_s, end_s = min(start_s, period_s), max(end_s, period_s + period.length_s)
        first_s = min((source.first_ns for source in self.sources), default=self.now_ns) / 1e9
        return max(1.0, min(end_s, self.now_ns / 1e9) - max(start_s, first_s))

    @cached_property
    def sampled(self) -> bool:
        return any(self.totals.rows("sampled"))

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
        for (_, callee), count, _ in self.totals.rows("calls"):
            calls[callee] += count
        return calls

    @cached_property
    def requests(self) -> dict[str, tuple[float, float | None]]:
        """Each model's requests and errors, from the best witness: itself, Triton, or its callers."""
        counts: dict[str, tuple[float, float | None]] = {model: (calls, None) for model, calls in self.calls_to.items()}
        counts.update((model, (count, errors)) for (model,), count, errors in self.totals.rows("triton_requests"))
        counts.update((model, (count, errors)) for (model,), count, errors in self.totals.rows("requests"))
        return counts

    def batch_sizes(self) -> dict[str, Json]:
        """Triton counts items, where the mixin can only count requests."""
        sizes: dict[str, Json] = {}
        for kind in ("batch", "triton_batch"):
            found: dict[str, Json] = defaultdict(dict)
            for (model, size), executions, _ in self.totals.rows(kind):
                found[model][str(size)] = number(executions)
            sizes |= found
        return sizes
