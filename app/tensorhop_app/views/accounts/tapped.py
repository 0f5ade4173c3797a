"""The account of some steps of a window, from the tap's exact counts."""

from functools import cached_property, partial

from tensorhop_app.capacity.account import Account, Clients, Station, between_requests
from tensorhop_app.structs.wire import Config
from tensorhop_app.views.accounts.ledger import ALL, IN_SERVER, ON_GPU, Ledger
from tensorhop_app.views.accounts.stretches import Steps, offered_rate

_PASSING_ON_S = 0.0002  # about what tritonserver spends on a request that it does no work for


class TappedAccount:
    def __init__(self, ledger: Ledger, steps: Steps) -> None:
        self._ledger, self._steps = ledger, steps
        self._total, self._mean = partial(ledger.total, steps=steps.taken), partial(ledger.mean, steps=steps.taken)

    def account(self) -> Account:
        gpu_instances = self._total(ON_GPU, "instances").sum / self._steps.seconds
        return Account(self._station, self._clients, self._ledger.machine(self._steps.taken, gpu_instances))

    def _clients(self) -> dict[str, Clients]:
        found, steps = {}, self._steps
        for name, most in self._ledger.most_clients.items():
            rate, latency, waiting = (
                self._rate(name, "from_clients"),
                self._mean(name, "client_latency"),
                self._mean(name, "clients"),
            )
            if rate and latency:
                at_once = max(waiting, float(most[steps.begun : steps.last + 1].max()))
                offered = offered_rate(self._ledger, name, steps) if at_once > 2 else None
                found[name] = Clients(rate, latency, waiting, at_once, offered and max(rate, offered))
        return found

    def _station(self, model: str) -> Station:
        total, mean, seconds = self._total, self._mean, self._steps.seconds
        config, asked = self._ledger.configs.get(model, Config()), total(model, "requests").count
        requests = asked - total(model, "refused").count * (model in self._ledger.overloaded)
        if requests <= 0:
            return Station(config, 0.0)
        group, work, all_requests = (
            self._ledger.group_of(model),
            self._work(model) / requests,
            total(ALL, "requests").count,
        )
        # tritonserver's own CPU time goes to the models that work in it, and to passing requests on.
        share = (work * (group == IN_SERVER) + _PASSING_ON_S) / (self._work(IN_SERVER) + _PASSING_ON_S * all_requests)
        in_server, in_stubs = share * mean("", "cpu") * all_requests, mean(model, "cpu")
        in_instances = in_stubs + (in_server - share * self._in_frontend) * (group == IN_SERVER)
        on_gpu = self._work(ON_GPU) if group == ON_GPU else 0
        found = Station(
            config,
            self._rate(model, "requests") * requests / asked,
            _instances(config, mean(model, "instances"), total(model, "busy").sum / seconds),
            work=work,
            blocked=total(model, "blocked").sum / requests,
            queue=total(model, "queue").sum / requests,
            latency=mean(model, "latency"),
            calls=self._calls(model, config, requests),
            cpu=in_stubs + in_server,
            cpu_between=between_requests(config, in_instances, total(model, "busy").sum / requests, mean("", "cores")),
            core_wait=in_stubs * mean(model, "core_wait") + in_server * mean("", "core_wait") * (group == IN_SERVER),
            gpu=work * min(1.0, mean("", "gpu") * seconds / on_gpu) if on_gpu else 0.0,
            instance_bytes=mean(model, "memory"),
            turned_away=1 - requests / asked,
        )
        return self._ledger.scheduled(model, found, mean(model, "batches"))

    def _calls(self, model: str, config: Config, requests: float) -> dict[str, float]:
        total, ledger = self._total, self._ledger
        found = {callee: total(model, f"calls {callee}").count / requests for callee in ledger.callees.get(model, ())}
        for step in config.steps:
            # It runs less often after a step that fails, and more often after one that streams.
            ran, called, from_clients = (
                total(step.model, what).count for what in ("requests", "called", "from_clients")
            )
            listed = sum(total(name, "requests").count for name in ledger.ensembles_of[step.model])
            found[step.model] = found.get(step.model, 0) + max(0.0, ran - called - from_clients) / listed
        return {callee: count for callee, count in found.items() if count}

    @cached_property
    def _in_frontend(self) -> float:
        """The time in which tritonserver parsed and encoded for all clients."""
        return sum(
            max(0.0, self._mean(name, "client_latency") - self._mean(name, "latency"))
            * self._total(name, "from_clients").count
            for name in self._ledger.most_clients
        )

    def _work(self, model: str) -> float:
        return max(0.0, self._total(model, "busy").sum - self._total(model, "blocked").sum)

    def _rate(self, model: str, what: str) -> float:
        """Within one long step, it may have had traffic for longer than the pipeline."""
        return self._total(model, what).count / max(self._steps.seconds, self._total(model, "clients").count)


def _instances(config: Config, loaded: float, busy: float) -> float:
    """Those of a version that gets no requests are no help."""
    declared = config.instances or 0
    return declared if config.kind == "CPU" and busy <= 1.02 * declared < loaded else round(loaded)
