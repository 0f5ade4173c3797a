"""What one request costs each model over some stretch of traffic. Times are in seconds, and rates are one server's."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil
from typing import NamedTuple

from tensorhop_app.analysis.catalog import in_flow_order
from tensorhop_app.structs.wire import Config

# From this share of their time, instances, cores or a GPU have no room left.
FULL = 0.85
MOSTLY = 0.7
SEVERAL = 1.2  # requests open at once, in the mean. One client at a time is no load.
_DEEPEST = 16
_AROUND_S = 0.0005  # of CPU time for a request outside its instance, at most


def outlasts_execute(config: Config, running: float, in_execute: float) -> bool:
    """Whether most of a model's work goes on after `execute` has returned, as in an LLM's engine."""
    return config.decoupled and running > 2 * in_execute * max(1, config.max_batch_size)


def between_requests(config: Config, cpu: float, held: float, cores: float) -> float:
    """The CPU time that cannot have been spent in an instance. Pools of threads spin while they wait for more work."""
    return 0.0 if config.decoupled else max(0.0, cpu - held * cores - _AROUND_S)


@dataclass(frozen=True)
class Station:
    """One model. Its times are means for a request, and a batch's time in an instance is shared among its requests."""

    config: Config
    rate: float
    instances: float = 0.0  # An ensemble has none.
    work: float = 0.0
    blocked: float = 0.0
    queue: float = 0.0  # from arrival until an instance begins
    latency: float = 0.0
    calls: Mapping[str, float] = field(default_factory=dict)
    cpu: float = 0.0
    cpu_between: float = 0.0  # the part of `cpu` that more requests would displace
    core_wait: float = 0.0
    gpu: float = 0.0
    held_back: float = 0.0  # the part of `queue` that more instances would not remove
    instance_bytes: float = 0.0  # of a stub
    behind: float = 0.0  # the share of its requests that waited for another to end
    in_full_batches: float | None = 1.0  # the share of its time that a request would take in them, if that is known
    turned_away: float = 0.0  # the share of requests that its queue refused. No other field counts those.

    @property
    def held(self) -> float:
        return self.work + self.blocked

    @property
    def busy(self) -> float:
        return min(1.0, self.rate * self.held / self.instances) if self.instances else 0.0

    @property
    def running(self) -> float:
        return self.latency - self.queue

    @property
    def has_queue(self) -> bool:
        """One eager client also keeps an instance busy, and a scheduler also holds requests back. Neither is one."""
        if (self.in_full_batches or 0) < FULL and self.queue < 1.25 * self.running:
            return False  # A request that comes as a batch begins waits for it, and more clients only fill the next.
        beyond_delay = self.queue - self.config.queue_delay_us / 1e6
        return self.busy >= FULL or (self.behind >= MOSTLY and beyond_delay >= self.running / 2)

    @property
    def hides_its_limit(self) -> bool:
        """It works on after `execute` has returned, or waits for something that is not an instance."""
        config = self.config
        if self.instances and outlasts_execute(config, self.running, self.held):
            return True
        return (config.sequence_batching or config.rate_limited) and self.held_back > self.running

    def gained_nothing_over(self, before: "Station") -> bool:
        """It has more instances, and each takes so much longer for the same work that they must wait for each other."""
        if self.config.dynamic_batching or any(one.busy < FULL or one.blocked > one.work for one in (self, before)):
            return False
        has_more_to_do = self.cpu + self.gpu - before.cpu - before.gpu > (self.work - before.work) / 2
        hoped, gained = self.instances / before.instances - 1, self.rate / before.rate - 1
        return hoped > 0 and gained < hoped / 4 and not has_more_to_do


class Clients(NamedTuple):
    """Those of one pipeline."""

    rate: float
    latency: float
    waiting: float  # how many have a request open, in the mean
    most: float  # and how many had at once
    offered: float | None = None  # their rate, if they send without waiting for answers

    @property
    def pause(self) -> float:
        """Between an answer and the arrival of that client's next request, by Little's law."""
        return max(0.0, (self.most - self.waiting) / self.rate)


class Machine(NamedTuple):
    cores: float
    used: float
    idle: float
    gpu: float | None  # the utilisation of the busiest
    gpu_memory: float  # the share of its memory that is used
    free_bytes: float | None
    gpu_instances: float

    @property
    def available(self) -> float:
        """Where others want the cores too, the kernel shares them out, so some can be had although none is idle."""
        return max(self.used, min(self.cores, max(self.used + self.idle, self.cores / 2)))


def runs_per_request(entry: str, calls_of: Callable[[str], Mapping[str, float]]) -> dict[str, float]:
    """How often each model runs for one request to `entry`, that one included. Calls may go in a circle."""
    runs = defaultdict(float, {entry: 1.0})
    level = dict(runs)
    for _ in range(_DEEPEST):
        below: defaultdict[str, float] = defaultdict(float)
        for caller, times in level.items():
            for callee, calls in calls_of(caller).items():
                below[callee] += times * calls
                runs[callee] += times * calls
        level = below
    return dict(runs)


class Account:
    """`saved` is time that each request to some models is taken to be spared."""

    def __init__(
        self,
        station: Callable[[str], Station],
        clients: Callable[[], Mapping[str, Clients]],
        machine: Machine | None,
        saved: Mapping[str, float] | None = None,
    ) -> None:
        self.station, self.clients, self.machine, self._saved = cache(station), cache(clients), machine, saved or {}
        self._runs: dict[str, dict[str, float]] = {}
        self._alone: dict[str, float] = {}

    def runs(self, pipeline: str) -> dict[str, float]:
        if pipeline not in self._runs:
            self._runs[pipeline] = runs_per_request(pipeline, lambda model: self.station(model).calls)
        return self._runs[pipeline]

    def with_instances(self, instances: Mapping[str, float]) -> "Account":
        def station(model: str) -> Station:
            own = self.station(model)
            return replace(own, instances=instances.get(model, own.instances))

        return Account(station, self.clients, self.machine)

    def without(self, model: str, saving: float, is_work: bool) -> "Account":
        """As if each request to that model took so much less, in an instance or else before it gets one."""
        own = self.station(model)
        changed = replace(own, work=max(0.0, own.work - saving), cpu=max(0.0, own.cpu - saving)) if is_work else own
        return Account(
            lambda name: changed if name == model else self.station(name), self.clients, self.machine, {model: saving}
        )

    def alone(self, model: str) -> float:
        """A request's latency if it found a free instance everywhere."""
        if model not in self._alone:
            own = self.station(model)
            self._alone[model] = own.latency  # for a model that is called in a circle
            if own.config.steps:
                queued = _longest_way(own, lambda step: self.station(step).latency) - _longest_way(own, self.alone)
            else:
                queued = own.queue - own.held_back + self._calling(own) * (1 - self._unqueued_share(own))
            self._alone[model] = max(0.0, own.latency - queued - self._saved.get(model, 0))
        return self._alone[model]

    def held_alone(self, model: str) -> float:
        """Its time in an instance, without what its calls spend in queues."""
        own = self.station(model)
        return own.work + own.blocked * self._unqueued_share(own)

    def open_in_engine(self, model: str) -> float:
        """How many of its requests are neither in `execute` nor in a call, in the mean. Some may be queued in it."""
        own = self.station(model)
        running = own.running - self._calling(own)
        return own.rate * running if own.instances and outlasts_execute(own.config, running, own.held) else 0.0

    def _in_calls(self, own: Station) -> float:
        return sum(calls * self.station(callee).latency for callee, calls in own.calls.items())

    def _calling(self, own: Station) -> float:
        """The part of its running time in which it waits for calls. A decoupled model need hold no instance then."""
        if own.config.decoupled:
            return min(own.running, self._in_calls(own))
        return own.running * own.blocked / own.held if own.blocked else 0.0

    def _unqueued_share(self, own: Station) -> float:
        """Of its time in calls."""
        now, calling = self._in_calls(own), self._calling(own)
        if not (calling and now):
            return 1.0
        in_turn = sum(calls * self.alone(callee) for callee, calls in own.calls.items()) / now
        # Calls that are made at once take turns at their callee's instances, however few clients there are.
        at_once = max(_turns(calls, self.station(callee)) * self.alone(callee) for callee, calls in own.calls.items())
        return min(1.0, max(in_turn, at_once / calling))


def _turns(calls: float, callee: Station) -> float:
    places = callee.instances * (callee.config.max_batch_size if callee.config.dynamic_batching else 1)
    return min(calls, max(1, ceil(round(calls) / places)) if places else 1)


def _longest_way(ensemble: Station, latency_of: Callable[[str], float]) -> float:
    steps, ready = in_flow_order(list(ensemble.config.steps)), defaultdict[str, float](float)
    for step in steps:
        start = max((ready[name] for name in step.inputs.values()), default=0.0)
        ready.update(dict.fromkeys(step.outputs.values(), start + latency_of(step.model)))
    return max(ready.values(), default=0.0)
