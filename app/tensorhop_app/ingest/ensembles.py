"""Finds the ensemble, and the other steps, of a span that no instrumented model called.

Triton tells a step nothing of its ensemble. What there is to go on is a shared id, and Triton's own counts.
"""

from collections import Counter, deque
from dataclasses import dataclass, field

from msgspec import Struct

from tensorhop_app.analysis.catalog import Catalog
from tensorhop_app.ingest.assembler import Pending
from tensorhop_app.model.wire import SentSpan

_POLLS_REMEMBERED = 6
_POLLS_TO_WAIT = 3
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
        self._rises: deque[dict[str, int]] = deque(maxlen=_POLLS_REMEMBERED)
        self._polls = 0

    def polled(self, rises: dict[str, int]) -> None:
        """`rises` is each model's requests since the last poll."""
        self._rises.append(rises)
        self._polls += 1

    def hold(self, pending: Pending, now_ns: int) -> bool:
        entry = pending.entry
        if entry is None or entry.process.model not in self._catalog.step_models or len(self._held) >= _MAX_HELD:
            return False
        self._catalog.remember_step(entry.process.model, entry.span)
        self._held.append(_Held(pending, entry, self._polls, now_ns))
        return True

    def take_finished(self, now_ns: int, closing: bool) -> list[Request]:
        if not (self._held or self._runs or self._alone):
            return []
        recent = sum(map(Counter, self._rises), Counter[str]())
        active = self._active(recent)
        finished: list[Request] = []
        self._held.sort(key=lambda held: held.entry.span.start_ns)
        taken = 0
        for held in self._held:
            in_active = any(held.entry.process.model in steps for steps in active.values())
            settled = now_ns - held.since_ns > _ARRIVAL_SKEW_NS and self._polls > held.polls
            if not (closing or self._waited(held, now_ns) or (settled and in_active)):
                break
            taken += 1
            if held.key is None or not in_active:
                self._alone.append(held)
            else:
                self._extend(held.key, held, active, now_ns, finished)
        del self._held[:taken]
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

    def _waited(self, held: _Held, now_ns: int) -> bool:
        return self._polls - held.polls >= _POLLS_TO_WAIT or now_ns - held.since_ns > _MAX_HOLD_NS

    def _active(self, recent: Counter[str]) -> dict[str, Counter[str]]:
        """The outermost ensembles with recent requests, each with its steps that report."""
        catalog = self._catalog
        names = [name for name in catalog.ensembles if recent[name]]
        nested = {step.model for name in names for step in catalog.configs[name].steps}
        return {
            name: Counter(step.model for step in catalog.ensembles[name] if step.model in catalog.instrumented)
            for name in names
            if name not in nested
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
    return names[0] if len(names) == 1 and recent[names[0]] >= 0.9 * recent[model] else None
