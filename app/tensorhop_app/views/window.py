"""Some sources over some time: what every view reads."""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tensorhop_app.analysis.catalog import Catalog, merged_catalog
from tensorhop_app.history.protocol import Between, History, Origin
from tensorhop_app.history.source_record import SourceRecord
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import Scope
from tensorhop_app.totals import keys
from tensorhop_app.totals.counts import Counts
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.histogram import Histogram
from tensorhop_app.totals.sums import Total
from tensorhop_app.totals.tiers import DAY_S, ceil_to, floor_to
from tensorhop_app.totals.totals import Totals
from tensorhop_app.witnesses.tap_state import TapState

_LAGS_IN_A_LONG_WINDOW = 100
_STEPS_S = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200, DAY_S)


def number(value: float) -> api.Amount:
    """Weighted totals are fractions; exact ones should not look it."""
    rounded = round(value, 3)
    return int(rounded) if rounded == int(rounded) else rounded


def listed_shape(shape: keys.Shape) -> list[int] | None:
    """None for the shapes that came after a tensor's limit was reached."""
    return None if isinstance(shape, str) else list(shape)


class Steps(NamedTuple):
    """A window in steps of one length, of which the first and the last can be cut short."""

    step_s: int
    times_s: list[int]
    cuts_s: list[int]
    seconds: list[float]


def asked_ns(scope: Scope, now_ns: int) -> tuple[int | None, int | None]:
    """The start and the end, where the scope gives one."""
    since_ns, until_ns = (None if at_s is None else round(at_s * 1e6) * 1000 for at_s in (scope.since, scope.until))
    if until_ns is None and scope.ago:
        until_ns = now_ns - int(scope.ago * 1e9)
    if scope.window is not None and since_ns is None:
        since_ns = (now_ns if until_ns is None else until_ns) - int(scope.window * 1e9)
    elif scope.window is not None and since_ns is not None and until_ns is None:
        until_ns = since_ns + int(scope.window * 1e9)
    return since_ns, until_ns


def asked_seconds(scope: Scope, now_ns: int) -> Between:
    """A window that is counted back from now ends with the second that is under way."""
    since_ns, until_ns = asked_ns(scope, now_ns)
    if scope.since is None and scope.until is None:
        until_s = (now_ns if until_ns is None else until_ns) // 10**9 + 1
        since_s = 0 if scope.window is None else until_s - math.ceil(scope.window)
    else:
        since_s, until_s = (since_ns or 0) // 10**9, now_ns // 10**9 + 1 if until_ns is None else -(-until_ns // 10**9)
    return Between(max(0, since_s), max(0, since_s, until_s))


def lacks_findings(shed: dict[str, api.Amount]) -> bool:
    return "findings" in shed or "models" in shed


class Window:
    def __init__(
        self, history: History, sources: list[SourceRecord], scope: Scope, now_ns: int, origin: Origin | None = None
    ) -> None:
        self.history = history
        self.sources = sources
        self.recording = sources[0] if sources and sources[0].kind == "recording" else None
        servers = None if scope.source is None else (scope.source,)
        self.origin = Origin(recording=self.recording.name) if self.recording else origin or Origin(servers)
        self.version = scope.version
        self.now_ns = self.recording.last_ns if self.recording else now_ns
        self.since_ns, until_ns = asked_ns(scope, self.now_ns)
        self.until_ns = self.now_ns if until_ns is None else until_ns
        # What Triton and the taps say of their state is known only for the present.
        self.is_present = self.until_ns >= self.now_ns
        self.is_everything = self.since_ns is None and until_ns is None and scope.version is None
        # The last seconds may still be on their way to the store, and would make a short window's rate too low.
        is_short = scope.window is not None and scope.window < _LAGS_IN_A_LONG_WINDOW * history.lag_s
        lags = is_short and until_ns is None and not self.recording
        self._whole_ns = self.now_ns - int(history.lag_s * 1e9) * lags
        now_s = self.now_ns // 10**9
        self.horizons = history.horizons(self.origin, now_s)
        asked = asked_seconds(scope, self._whole_ns)
        since_s, until_s = self.horizons.within(asked.since_s, max(asked.since_s, min(asked.until_s, now_s + 1)))
        # Nothing has happened after now, and a window that runs on to midnight is made of the fewest periods.
        self.between = Between(since_s, max(since_s, ceil_to(until_s, DAY_S) if until_s > now_s else until_s))
        # As an answer gives them: no longer than the sources have been heard.
        self._first_ns = min((source.first_ns for source in sources), default=self.now_ns)
        self.until_s = min(until_s, now_s + 1)
        self.since_s = min(max(since_s, self._first_ns // 10**9, self.horizons.since_s[DAY_S]), self.until_s)

    @cached_property
    def totals(self) -> Totals:
        return Totals(self.history.series(self.origin, self.between, Choice(version=self.version)))

    @cached_property
    def of_no_version(self) -> Totals:
        """Has the losses of whole servers, which a window of one version leaves out although they touch it."""
        if self.version is None:
            return self.totals
        choice = Choice((keys.Gap, keys.Dropped, keys.Unmeasured), version="")
        return Totals(self.history.series(self.origin, self.between, choice))

    def ever(self, kind: type[keys.Key], models: Collection[str]) -> Totals:
        """Of the same sources, over all of the history."""
        cuts_s = (0, ceil_to(self.now_ns // 10**9 + 1, DAY_S))
        return Totals(self.history.series(self.origin, cuts_s, Choice((kind,), models)))

    def just_before(self, kind: type[keys.Key], seconds: int) -> Totals:
        """Of the same sources, over at least these seconds before the window."""
        until_s = self.between.since_s
        since_s, _ = self.horizons.within(max(0, until_s - seconds), until_s)
        return Totals(self.history.series(self.origin, Between(min(since_s, until_s), until_s), Choice((kind,))))

    @cached_property
    def seconds(self) -> float:
        return self._seconds_in(self.since_s, self.until_s)

    def steps(self, most: int) -> Steps:
        if self.since_s >= self.until_s:
            return Steps(1, [], [self.between.since_s], [])
        finest_s, length_s = self.horizons.resolution_at(self.since_s), self.until_s - self.since_s
        usable_s = (step_s for step_s in _STEPS_S if step_s % finest_s == 0 and length_s <= most * step_s)
        step_s = next(usable_s, ceil_to(length_s // most + 1, DAY_S))
        times_s = list(range(floor_to(self.since_s, step_s), self.until_s, step_s))
        edges_s = pairwise([self.since_s, *times_s[1:], self.until_s])
        # The first step also takes what a server held back from before it was first heard.
        cuts_s = [self.between.since_s, *times_s[1:], self.between.until_s]
        return Steps(step_s, times_s, cuts_s, [self._seconds_in(*edges) for edges in edges_s])

    def _seconds_in(self, since_s: int, until_s: int) -> float:
        end_ns = until_s * 10**9 if self._whole_ns < self.now_ns else min(until_s * 10**9, self.now_ns)
        return max(1.0, (end_ns - max(since_s * 10**9, self._first_ns)) / 1e9)

    @cached_property
    def sampled(self) -> bool:
        return any(self.totals.rows(keys.Sampled))

    @cached_property
    def gpu_seen(self) -> bool:
        return (
            any(source.gpu for source in self.sources)
            or any(self.totals.rows(keys.Copies))
            or any(key.device.startswith("gpu") for key, _, _ in self.totals.rows(keys.Tensors))
        )

    @cached_property
    def taps_on(self) -> list[TapState]:
        return [tap for source in self.sources if (tap := source.tap) and tap.state(self.now_ns) == "on"]

    @cached_property
    def tritons(self) -> list[api.TritonState]:
        """Those that the service polls, or else a recording's last poll."""
        last = self.recording.snapshot if self.recording else None
        last = None if last and last.server else last  # Its own collector's poll says nothing of a watched URL.
        return self.history.tritons() or ([api.TritonState(last.url, last.state, last.error)] if last else [])

    @cached_property
    def shed(self) -> dict[str, api.Amount]:
        """What was counted without its detail, for want of room."""
        return {key.what: number(count) for key, count, _ in self.totals.rows(keys.Shed)}

    @property
    def errors_not_kept(self) -> float:
        """A request that fails is recorded even if it was not sampled, up to a limit. These are the spans beyond it."""
        return sum(spans for key, spans, _ in self.of_no_version.rows(keys.Dropped) if key.reason == "partial_limit")

    @cached_property
    def catalog(self) -> Catalog:
        if len(self.sources) == 1:
            return self.sources[0].catalog
        # Servers that are there keep their order, so that an answer does not flicker between their configs.
        latest_last = sorted(self.sources, key=lambda source: (not source.gone, source.last_ns * source.gone))
        return merged_catalog([source.catalog for source in latest_last])

    @cached_property
    def counts(self) -> Counts[float]:
        return Counts(self.totals.rows, 0.0, self.catalog.configs, bool(self.version))

    @property
    def requests(self) -> dict[str, tuple[float, float | None]]:
        return self.counts.requests

    @property
    def has_requests(self) -> bool:
        return any(count for count, _ in self.requests.values())

    @property
    def calls(self) -> dict[tuple[str, str], float]:
        return self.counts.calls

    @cached_property
    def errors_in_triton(self) -> defaultdict[str, float]:
        """Taps and polls count an ensemble's and its steps' at one moment. Polls miss those that a model returns."""
        errors: defaultdict[str, float] = defaultdict(float)
        for key, _, failed in (*self.totals.rows(keys.Served), *self.totals.rows(keys.TritonRequests)):
            errors[key.model] += failed
        for model, (_, returned) in self.counts.untapped_requests.items():
            errors[model] = max(errors[model], returned or 0)
        for key, refused, _ in self.totals.rows(keys.Refused):
            errors[key.model] -= refused * (key.model in self.catalog.ensembles)  # These reached no step.
        return errors

    def reached_from(self, model: str) -> set[str]:
        """The model, and all that it runs through BLS calls and steps."""
        reached, pending = {model}, [model]
        while pending:
            pending += (new := self._callees.get(pending.pop(), set()) - reached)
            reached |= new
        return reached

    @cached_property
    def _callees(self) -> dict[str, set[str]]:
        callees: dict[str, set[str]] = defaultdict(set)
        for caller, callee in self.calls:
            callees[caller].add(callee)
        for ensemble in self.catalog.ensembles:
            callees[ensemble].update(step.model for step in self.catalog.configs[ensemble].steps)
        return callees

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
        for model, recorded in self.totals.histograms(sampled).items() if self.version else ():
            histograms.setdefault(model, recorded)
        return histograms

    def spent(self, model: str, what: str) -> Total:
        return self._spent.get(keys.Spent(model, what)) or Total()

    @cached_property
    def _spent(self) -> dict[keys.Spent, Total]:
        return {key: Total(count, total) for key, count, total in self.totals.rows(keys.Spent)}

    def batch_sizes(self) -> dict[str, dict[str, api.Amount]]:
        """By model. Triton counts items, where the mixin can only count requests."""
        return self._executions(keys.Batches) | self._executions(keys.TritonBatches)

    def _executions(self, kind: type[keys.Batches | keys.TritonBatches]) -> dict[str, dict[str, api.Amount]]:
        found: dict[str, dict[str, api.Amount]] = {}
        for key, executions, _ in self.totals.rows(kind):
            found.setdefault(key.model, {})[str(key.size)] = number(executions)
        return found
