"""Without the tap, nothing sees who sent a request. A model's clients sent those that no caller or ensemble did."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from tensorhop_app.history.source_record import RECENT_POLLS_S
from tensorhop_app.totals import keys
from tensorhop_app.views.ensemble_edges import failed_before, feeding
from tensorhop_app.views.window import Window

# Triton's statistics count a request once it has ended, and are read up to this much later.
_LAG_S = 2


class UntappedClients:
    def __init__(self, window: Window) -> None:
        self._window, self._catalog, totals = window, window.catalog, window.totals
        self._earlier_steps = window.catalog.earlier_steps
        self._polled = {key.model: count for key, count, _ in totals.rows(keys.TritonRequests)}
        self._not_run = totals.by_model(keys.CallsNotRun)
        self._timed = totals.histograms(keys.EntryLatency, lambda key: not key.tapped)
        self._traced = {
            *self._timed,
            *(totals.by_model(keys.EntryRoundTrips).keys() - totals.by_model(keys.FromClients)),
        }

    @cached_property
    def requests(self) -> dict[str, float]:
        """Of each model that clients are seen to call."""
        ran = self._window.counts.untapped_requests.keys() | (self._traced & self._catalog.ensembles.keys())
        return {model: count for model in ran if (count := self._from_clients(model)) is not None}

    @cached_property
    def unseen_callers(self) -> set[str]:
        """The Python models that ran without the mixin."""
        configs, unwitnessed = self._catalog.configs, self._polled.keys() - self._catalog.instrumented
        return {model for model in unwitnessed if model in configs and configs[model].is_python}

    @cached_property
    def possible_callees(self) -> set[str]:
        """The models whose clients' requests may be calls by those. No model calls one that it is itself run by."""
        callers = self.unseen_callers
        return {model for model in self.requests if callers and not callers <= self._window.reached_from(model)}

    @cached_property
    def possible_steps(self) -> set[str]:
        """On servers without statistics, the models whose clients' requests may be an ensemble's."""
        found: set[str] = set()
        for source in self._window.sources:
            if (snapshot := source.snapshot) and snapshot.server and not snapshot.counted:
                models = self.requests.keys() & source.catalog.instrumented
                # Where models can be reloaded, their files do not tell which ensembles there are.
                found |= models & source.catalog.step_models if snapshot.never_reloads or len(models) < 2 else models
        return found

    def pipelines_of(self, entry: str, has_failed: bool) -> list[str]:
        """Whose request a trace is known to be, if it begins in that model. A step may be tied to no ensemble."""
        if entry not in self._catalog.step_models or entry not in self._polled or entry in self.requests:
            return [entry]
        ensembles = [
            name
            for name, steps in self._catalog.ensembles.items()
            if name in self.requests and any(step.model == entry for step in steps)
        ]
        if has_failed:
            return [name for name in ensembles if self._window.errors_in_triton[name]]
        return ensembles if len(ensembles) == 1 else []

    def _from_clients(self, model: str) -> float | None:
        window, is_step = self._window, model in self._as_steps
        requests, as_steps = window.counts.untapped_requests.get(model, (0, 0))[0], self._as_steps.get(model, 0)
        internal = window.counts.untapped_calls_to.get(model, 0) + as_steps
        if model in self._traced and not internal:
            return requests or (self._timed[model].count if model in self._timed else 0)
        if model in self._catalog.instrumented and not (is_step and model in self._polled):
            # Its spans tell: one that ran only as a callee has no trace of its own.
            is_entry = model in self._traced or not (is_step or model in self._has_spans)
            if internal and model in self._traced:
                internal -= self._not_run[model].count
            return requests - internal if is_entry and requests > internal else None
        # A step and its ensembles are compared as one poll counted them.
        unexplained = self._polled.get(model, 0) - internal
        if unexplained <= 0 or model in self._after_a_stream or unexplained <= self._unsettled(model):
            return None
        return unexplained

    def _unsettled(self, model: str) -> float:
        """How many of its requests may belong to calls or ensembles that are counted before the window, or not yet."""
        window, unsettled = self._window, self._calls_just_before[model]
        # An ensemble can go on for long after one of its earlier steps has ended.
        may_wait = model in self._earlier_steps and model not in self._traced
        may_be_called = model in self._as_steps or bool(self._catalog.instrumented)
        if may_wait or (may_be_called and not window.recording):
            since_ns = window.until_ns - (RECENT_POLLS_S if may_wait else _LAG_S) * 10**9
            polls = (poll for source in window.sources for poll in source.recent_polls)
            unsettled += sum(
                increases.get(model, 0) for at_ns, increases in polls if since_ns < at_ns <= window.until_ns
            )
        return unsettled

    @cached_property
    def _as_steps(self) -> Mapping[str, float]:
        """Each step's requests from ensembles."""
        found: dict[str, float] = {}
        for ensemble in self._catalog.ensembles:
            traced = self._timed[ensemble].count if ensemble in self._timed else 0
            requests = self._polled.get(ensemble, max(traced, self._window.counts.untapped_calls_to.get(ensemble, 0)))
            steps = self._catalog.configs[ensemble].steps
            for step in steps:
                reached = requests - failed_before(self._window, ensemble, step, steps).least
                found[step.model] = found.get(step.model, 0) + reached
        return found

    @cached_property
    def _after_a_stream(self) -> set[str]:
        """The steps that run once for each response of an earlier one, and so any number of times."""
        streams = {model for model, config in self._catalog.configs.items() if config.decoupled}
        return {
            step.model
            for ensemble, steps in self._catalog.ensembles.items()
            if ensemble in streams and self._polled.get(ensemble)
            for step in steps
            if any(other.model in streams for other in feeding(step, steps))
        }

    @cached_property
    def _has_spans(self) -> set[str]:
        return set(self._window.totals.histograms(keys.Latency, lambda key: not key.tapped))

    @cached_property
    def _calls_just_before(self) -> Mapping[str, float]:
        calls: dict[str, float] = defaultdict(float)
        for key, count, _ in self._window.just_before(keys.Calls, _LAG_S).rows(keys.Calls):
            for model in {key.callee, *(step.model for step in self._catalog.ensembles.get(key.callee, ()))}:
                calls[model] += count * (not key.tapped)
        return calls
