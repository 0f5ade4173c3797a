"""Finds the ensemble, and the other steps, of a span that no instrumented model called.

Triton tells a step nothing of its ensemble. What there is to go on is a shared id, and Triton's own counts.
"""

from collections import Counter, deque
from dataclasses import dataclass, field

from msgspec import Struct

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.structs.wire import SentSpan
from tensorhop_app.witnesses.assembler import Pending

# A collector polls more often when requests come, so each of these needs both its polls and its time.
_POLLS_REMEMBERED, _REMEMBERED_NS = 6, 5_000_000_000
_POLLS_TO_WAIT, _WAIT_NS = 3, 2_000_000_000
_MAX_HELD = 20_000
_MAX_HOLD_NS = 5_000_000_000
# Steps' batches leave their stubs at different moments.
_ARRIVAL_SKEW_NS = 400_000_000
_RUN_TIMEOUT_NS = 10_000_000_000
_QUIET_NS = 2_000_000_000


class Request(Struct, frozen=True):
    id: str
    spans: list[SentSpan]
    ensemble: str | None = None
    join: str | None = None


@dataclass(slots=True)
class _Held:
    pending: Pending
    entry: SentSpan
    polls: int
    since_ns: int

    @property
    def key(self) -> tuple[str, str] | None:
        span = self.entry.span
        if span.otel_trace_id:
            return "trace_context", span.otel_trace_id
        return ("inferred", span.request_id) if span.request_id else None


@dataclass(slots=True)
class _Run:
    """The steps seen so far under one id."""

    steps: list[_Held] = field(default_factory=list)
    changed_ns: int = 0
    ambiguous: bool = False


class EnsembleJoiner:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._held: list[_Held] = []
        self._alone: list[_Held] = []
        self._runs: dict[tuple[str, str], _Run] = {}
        self._polls = 0
        self._increases: deque[tuple[int, dict[str, int]]] = deque()
        self._has_statistics = True
        # Traces wait here until the configs are known that were loaded when they began.
        self._early: list[_Held] = []
        self._configs_read_ns: int | None = 0
        self._called_directly: set[str] = set()

    def configs_read(self, at_ns: int | None) -> None:
        """By the server's clock. None if there is no later reading to wait for."""
        self._configs_read_ns = at_ns

    def polled(self, increases: dict[str, int] | None, now_ns: int) -> None:
        """`increases` is each model's requests since the last poll, or None if the statistics cannot be read."""
        self._has_statistics = increases is not None
        self._increases.append((now_ns, increases or {}))
        while len(self._increases) > _POLLS_REMEMBERED and now_ns - self._increases[0][0] > _REMEMBERED_NS:
            self._increases.popleft()
        self._polls += 1

    def hold(self, pending: Pending, now_ns: int) -> bool:
        entry = pending.entry
        if entry is None or len(self._held) + len(self._early) >= _MAX_HELD:
            return False
        held = _Held(pending, entry, self._polls, now_ns)
        if self._hold_if_step(held):
            return True
        if is_early := self._is_early(held):
            self._early.append(held)
        return is_early

    def _hold_if_step(self, held: _Held) -> bool:
        if is_step := held.entry.process.model in self._catalog.step_models:
            self._catalog.remember_step(held.entry.process.model, held.entry.span)
            self._held.append(held)
        return is_step

    def _is_early(self, held: _Held) -> bool:
        read_ns = self._configs_read_ns
        return held.entry.process.sends_snapshots and read_ns is not None and held.entry.span.start_ns > read_ns

    def take_finished(self, now_ns: int, closing: bool) -> list[Request]:
        finished: list[Request] = []
        early, self._early = self._early, []
        for held in early:
            if self._is_early(held) and not closing and now_ns - held.since_ns < _MAX_HOLD_NS:
                self._early.append(held)
            elif not self._hold_if_step(held):
                finished.append(Request(held.pending.id, list(held.pending.spans.values())))
        if not (self._held or self._runs or self._alone):
            return finished
        recent = sum((Counter(increases) for _, increases in self._increases), Counter[str]())
        active = self._active(recent)
        self._take_held(active, now_ns, closing, finished)
        for key, run in list(self._runs.items()):
            if closing or now_ns - run.changed_ns > (_QUIET_NS if run.ambiguous else _RUN_TIMEOUT_NS):
                self._close(key, self._runs.pop(key).steps, active, finished)
        waiting = []
        for held in self._alone:
            ensemble = _only_source(held.entry.process.model, active, recent)
            if ensemble or closing or self._waited(held, now_ns):
                finished.append(Request(held.pending.id, list(held.pending.spans.values()), ensemble))
            else:
                waiting.append(held)
        self._alone = waiting
        return finished

    def _take_held(self, active: dict[str, Counter[str]], now_ns: int, closing: bool, finished: list[Request]) -> None:
        active_steps = {model for steps in active.values() for model in steps}
        # Triton counts an ensemble's request when it ends, which for the first one can be long after its first step.
        awaited = self._catalog.earlier_steps - self._called_directly
        in_order, self._held = sorted(self._held, key=lambda held: held.entry.span.start_ns), []
        for place, held in enumerate(in_order):
            model, age_ns = held.entry.process.model, now_ns - held.since_ns
            waited = closing or self._waited(held, now_ns)
            if not (waited or (age_ns > _ARRIVAL_SKEW_NS and self._polls > held.polls)):
                self._held += in_order[place:]
                break
            if model in active_steps and held.key is not None:
                self._extend(held.key, held, active, now_ns, finished)
            elif model in active_steps:
                self._alone.append(held)
            elif not waited or (held.key and model in awaited and age_ns < _RUN_TIMEOUT_NS and not closing):
                self._held.append(held)
            else:
                self._called_directly |= {model} if held.key else set()
                self._alone.append(held)

    def _waited(self, held: _Held, now_ns: int) -> bool:
        age_ns = now_ns - held.since_ns
        return (self._polls - held.polls >= _POLLS_TO_WAIT and age_ns >= _WAIT_NS) or age_ns > _MAX_HOLD_NS

    def _active(self, recent: Counter[str]) -> dict[str, Counter[str]]:
        """The ensembles with recent requests from outside any other, each with its steps that report."""
        catalog = self._catalog
        own = catalog.without_nested(recent)
        return {
            name: Counter(step.model for step in steps if step.model in catalog.instrumented)
            for name, steps in catalog.ensembles.items()
            # An inner ensemble ends first, so a few of its requests may yet turn out to be an outer one's.
            if own[name] > 0.1 * recent[name] or not self._has_statistics
        }

    def _extend(
        self, key: tuple[str, str], held: _Held, active: dict[str, Counter[str]], now_ns: int, finished: list[Request]
    ) -> None:
        run = self._runs.setdefault(key, _Run())
        run.changed_ns = now_ns
        steps = [*run.steps, held]
        fitting = [] if run.ambiguous else self._fitting(steps, active)
        if not fitting and run.steps and _models(run.steps) in active.values():
            # The earlier steps were a whole request already, of a shorter ensemble.
            self._close(key, run.steps, active, finished)
            steps = [held]
            fitting = self._fitting(steps, active)
        if not fitting:
            # Two requests with this id overlap. Nothing under it is joined until it has gone quiet.
            self._alone += steps
            run.steps, run.ambiguous = [], True
        elif held.entry.span.error or all(active[name] == _models(steps) for name in fitting):
            self._close(key, steps, active, finished)
            del self._runs[key]
        else:
            run.steps = steps

    def _fitting(self, steps: list[_Held], active: dict[str, Counter[str]]) -> list[str]:
        # Under sampling, a step of one request and the next step of another would look just like one request.
        if any(held.entry.span.weight != 1 and held.entry.span.repeated_id for held in steps[1:] and steps):
            return []
        models = _models(steps)
        return [name for name, expected in active.items() if models <= expected and self._in_order(name, steps)]

    def _in_order(self, ensemble: str, steps: list[_Held]) -> bool:
        unplaced = [held.entry for held in steps]
        made_ns: dict[str, int] = {}
        for step in self._catalog.ensembles[ensemble]:
            ready_ns = max((made_ns.get(name, 0) for name in step.inputs.values()), default=0)
            seen = next((seen for seen in unplaced if seen.process.model == step.model), None)
            if seen is not None:
                unplaced.remove(seen)
                if seen.span.start_ns < ready_ns:
                    return False
                ready_ns = seen.span.first_response_ns or seen.span.end_ns
            made_ns.update(dict.fromkeys(step.outputs.values(), ready_ns))
        return True

    def _close(
        self, key: tuple[str, str], steps: list[_Held], active: dict[str, Counter[str]], finished: list[Request]
    ) -> None:
        fitting = self._fitting(steps, active)
        fitting = [name for name in fitting if active[name] == _models(steps)] or fitting
        if len(steps) < 2 or len(fitting) != 1:
            self._alone += steps
            return
        spans = [sent for held in steps for sent in held.pending.spans.values()]
        finished.append(Request(steps[0].pending.id, spans, fitting[0], key[0]))


def _models(steps: list[_Held]) -> Counter[str]:
    return Counter(held.entry.process.model for held in steps)


def _only_source(model: str, active: dict[str, Counter[str]], recent: Counter[str]) -> str | None:
    """The one ensemble that accounts for the model's requests, give or take those in flight."""
    names = [name for name, steps in active.items() if steps[model] == 1]
    return names[0] if len(names) == 1 and recent[names[0]] >= max(1, 0.9 * recent[model]) else None
