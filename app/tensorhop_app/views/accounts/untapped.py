"""Without the tap, an account of the whole window. Recorded requests say what each costs, but not when they came."""

from collections import Counter, defaultdict
from dataclasses import replace

from tensorhop_app.capacity.account import MOSTLY, Account, Clients, Station, between_requests, runs_per_request
from tensorhop_app.structs.wire import Config
from tensorhop_app.totals import keys
from tensorhop_app.views.accounts.ledger import Ledger

_WHOLE = slice(None)


class UntappedAccounts:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._window = ledger, ledger.window
        self._spans = ledger.window.totals.by_model(keys.Latency)
        self._executions = ledger.window.totals.by_model(keys.Batches)
        self._calls: dict[str, dict[str, float]] = defaultdict(dict)
        for (caller, callee), count in ledger.window.calls.items():
            self._calls[caller][callee] = count

    def of(self, pipeline: str, requests: float, servers: int) -> Account | None:
        # A model whose requests nearly all waited was busy for as long as there was traffic.
        stations = [self._station(model, 1.0) for model in self._window.reached_from(pipeline)]
        busy_s = [own.rate * own.held / own.instances for own in stations if own.behind >= MOSTLY]
        seconds = max(busy_s, default=0.0) or self._window.seconds * servers
        if not (latency := self._station(pipeline, seconds).latency):
            return None
        waiting = requests / seconds * latency
        clients = {pipeline: Clients(requests / seconds, latency, waiting, waiting)}
        runs = runs_per_request(pipeline, lambda model: self._station(model, seconds).calls)

        def station(model: str) -> Station:
            """What a model without a queue did for others may have been at any time in the window."""
            own = self._station(model, seconds)
            for_others = max(0.0, own.rate - runs.get(model, 0.0) * requests / seconds)
            elsewhen = 0.0 if own.behind >= MOSTLY else max(0.0, 1 - seconds / (self._window.seconds * servers))
            return replace(own, rate=own.rate - for_others * elsewhen)

        return Account(station, lambda: clients, self._ledger.machine(_WHOLE, 0))

    def _station(self, model: str, seconds: float) -> Station:
        ledger, window = self._ledger, self._window
        config, requests = ledger.configs.get(model, Config()), window.requests.get(model, (0, 0))[0]
        calls: dict[str, float] = {callee: count / requests for callee, count in self._calls[model].items() if requests}
        calls.update(Counter(step.model for step in config.steps))
        own, spans, executions = ledger.own_time[model], self._spans[model], self._executions[model].count
        if not (own.count and spans.count):
            steps = (step.model for step in window.catalog.ensembles.get(model, ()))
            latency = sum(
                self._station(step, seconds).latency for step in steps if step not in window.catalog.ensembles
            )
            return Station(config, requests / seconds, latency=latency, calls=calls)
        running, work, batch_size = (
            spans.sum / spans.count / 1e9,
            own.sum / own.count / 1e9,
            own.count / (executions or own.count),
        )
        queue, cpu = (
            window.mean_queue_ns.get(model, ledger.queued[model][1].sum / own.count) / 1e9,
            ledger.mean(model, "cpu", _WHOLE),
        )
        found = Station(
            config,
            requests / seconds,
            config.instances or 1,
            work=max(0.0, work),
            blocked=max(0.0, running / batch_size - work) if calls else 0.0,
            queue=queue,
            latency=queue + running,
            calls=calls,
            cpu=cpu,
            cpu_between=between_requests(config, cpu, running / batch_size, ledger.mean("", "cores", _WHOLE)),
            core_wait=cpu * ledger.mean(model, "core_wait", _WHOLE),
        )
        return ledger.scheduled(model, found, batch_size)
