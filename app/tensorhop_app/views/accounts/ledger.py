"""The amounts that accounts are made of, for each step of a window."""

from collections import defaultdict
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from tensorhop_app.capacity.account import Machine, Station
from tensorhop_app.capacity.batches import in_full_batches
from tensorhop_app.rules.failing_requests import is_overload
from tensorhop_app.totals import keys
from tensorhop_app.totals.gathering import Choice
from tensorhop_app.totals.sums import Total
from tensorhop_app.totals.totals import joined
from tensorhop_app.views.window import Window

# Sums over many models go under these names, which no model can have.
ALL, IN_SERVER, ON_GPU = "/all", "/server", "/gpu"
_KINDS = (
    keys.Spent,
    keys.MostClients,
    keys.Served,
    keys.FromClients,
    keys.ServedCalls,
    keys.TritonBatches,
    keys.Refused,
)
_FINE_S, _COARSE_STEPS, _ENOUGH_QUEUED = 120, 60, 10
Values = NDArray[np.float64]


class Ledger:
    """Has `keys.Spent`, and `requests`, `refused`, `from_clients`, `called`, `calls CALLEE` and `batches`."""

    def __init__(self, window: Window) -> None:
        self.window, self.configs = window, window.catalog.configs
        # The last seconds one by one, where they are still kept so.
        fine_s = range(max(window.since_s, window.until_s - _FINE_S, window.horizons.since_s[1]) + 1, window.until_s)
        self.cuts_s = sorted({*window.steps(_COARSE_STEPS).cuts_s, *fine_s, window.between.until_s})
        self.callees: dict[str, set[str]] = defaultdict(set)
        self.most_clients: dict[str, Values] = {}
        self._columns: dict[tuple[str, str], Values] = {}
        self._nothing = np.zeros((2, len(self.cuts_s) - 1))
        if not window.version and any(window.totals.rows(keys.Spent)):
            part = joined(window.history.series(window.origin, self.cuts_s, Choice(_KINDS)))
            for key, counts, sums in zip(part.keys, part.counts.T, part.sums.T, strict=True):
                self._add(key, np.array([counts, sums]))

    def _add(self, key: keys.Key, values: Values) -> None:
        columns: list[tuple[str, str]] = []
        if isinstance(key, keys.ServedCalls):
            columns = [(key.caller, f"calls {key.callee}"), (key.callee, "called")]
            self.callees[key.caller].add(key.callee)
        elif isinstance(key, keys.TritonBatches) and isinstance(key.size, int):
            columns, values = [(key.model, "batches")], values[:1] * [[1], [key.size]]
        elif isinstance(key, keys.MostClients) and isinstance(key.most, int):
            self.most_clients[key.model] = np.maximum(self.most_clients.get(key.model, 0), key.most * (values[0] > 0))
        elif isinstance(key, keys.FromClients):
            columns = [(key.model, "from_clients")]
        elif isinstance(key, keys.Refused):
            columns = [(key.model, "refused")]
        elif isinstance(key, keys.Served):
            columns = [(key.model, "requests"), (ALL, "requests")]
        elif isinstance(key, keys.Spent):
            columns = [(name, key.what) for name in (key.model, self.group_of(key.model)) if name is not None]
        for column in columns:
            self._columns[column] = self.column(*column) + values

    def column(self, model: str, what: str) -> Values:
        """Counts above sums."""
        return self._columns.get((model, what), self._nothing)

    def total(self, model: str, what: str, steps: slice) -> Total:
        return Total(*self.column(model, what)[:, steps].sum(axis=1).tolist())

    def mean(self, model: str, what: str, steps: slice) -> float:
        return self._known(model, what, steps) or 0.0

    def _known(self, model: str, what: str, steps: slice) -> float | None:
        """The machine and Triton's statistics are read only now and then, so a short stretch goes by later readings."""
        cell = self.total(model, what, steps)
        if not cell.count and (not model or what in ("cpu", "core_wait", "memory", "batches")):
            cell = self.total(model, what, slice(steps.start, None))
        return cell.sum / cell.count if cell.count else None

    def group_of(self, model: str) -> str | None:
        """A Python model can use a GPU whatever its config says, and by default has a GPU instance anyway."""
        config = self.configs.get(model)
        if config is None or config.steps:
            return None
        if self._stubs_with_a_gpu.get(model, config.kind in ("GPU", "MODEL")):
            return ON_GPU
        return None if config.is_python else IN_SERVER

    def machine(self, steps: slice, gpu_instances: float) -> Machine | None:
        gpu, free_bytes = (self._known("", what, steps) for what in ("gpu", "free_bytes"))
        cores, used, idle, gpu_memory = (self.mean("", what, steps) for what in ("cores", "used", "idle", "gpu_memory"))
        return Machine(cores, used, idle, gpu, gpu_memory, free_bytes, gpu_instances) if cores else None

    def scheduled(self, model: str, own: Station, batch_size: float) -> Station:
        """With what is known of its queue and its batches over the whole window."""
        config, (noted, _), ran = own.config, self.queued[model], self.own_time[model].count
        own = replace(own, behind=noted.count / ran if ran and noted.sum >= _ENOUGH_QUEUED else 0.0)
        # Batches that stay small while a long queue waits cannot grow.
        if config.dynamic_batching and config.max_batch_size > 1 and own.queue < 2 * own.running:
            own = replace(own, in_full_batches=in_full_batches(self._batches[model], batch_size, config.max_batch_size))
        if config.holder and not own.has_queue:
            return replace(own, held_back=own.queue)
        return replace(own, held_back=min(own.queue, config.queue_delay_us / 1e6))

    @cached_property
    def overloaded(self) -> set[str]:
        """The models whose queue refused requests. Other refusals would be the same with any number of instances."""
        return {key.model for key, _, _ in self.window.totals.rows(keys.Occurrences) if is_overload(key)}

    @cached_property
    def own_time(self) -> defaultdict[str, Total]:
        return self.window.totals.by_model(keys.OwnTime)

    @cached_property
    def queued(self) -> dict[str, tuple[Total, Total]]:
        """The requests that waited for another to end, and those of them whose wait is known, with its sum."""
        found: dict[str, tuple[Total, Total]] = defaultdict(lambda: (Total(), Total()))
        for key, count, total in self.window.totals.rows(keys.Occurrences):
            if key.rule == "queueing" and key.measure in (None, "cost_ns"):
                found[key.model][key.measure is not None].add(count, total)
        return found

    @cached_property
    def ensembles_of(self) -> dict[str, list[str]]:
        """By step, once for each time that it is listed."""
        found = defaultdict(list)
        for name, config in self.configs.items():
            for step in config.steps:
                found[step.model].append(name)
        return found

    @cached_property
    def _batches(self) -> dict[str, dict[int, Total]]:
        found: dict[str, dict[int, Total]] = defaultdict(dict)
        for key, count, total_ns in self.window.totals.rows(keys.TritonBatches):
            if isinstance(key.size, int):
                found[key.model][key.size] = Total(count, total_ns)
        return found

    @cached_property
    def _stubs_with_a_gpu(self) -> dict[str, bool]:
        found: dict[str, bool] = {}
        for source in self.window.sources:
            for process in (state.process for state in source.processes.values()):
                if process.gpu or not process.has_children:
                    found[process.model] = found.get(process.model, False) or process.gpu is not None
        return found
