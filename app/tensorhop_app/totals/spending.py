"""Adds up what one server's instances, cores and GPUs are spent on. `keys.Spent` lists the amounts."""

from collections import Counter
from collections.abc import Callable

from tensorhop_app.structs.machine import Usage
from tensorhop_app.structs.tap import TapBatch
from tensorhop_app.totals.keys import MostClients, Spent
from tensorhop_app.totals.sums import ByVersion, Sums

_AT_REST, _THIN_S = 0.02, 0.001


class Spending:
    def __init__(self) -> None:
        self._requests = Counter[str]()  # of each model that has been active since the latest usage
        self._was_active = False
        self._settled: set[int] = set()  # the processes that were serving or at rest then

    def add_tap_batch(self, batch: TapBatch, versions: ByVersion, version_of: Callable[[str], str]) -> None:
        for model, one in batch.occupancy.items():
            sums, seconds = versions[version_of(model)], one.active_ns / 1e9
            sums[Spent(model, "loaded")].add(0, one.loaded_ns / 1e9)
            if seconds:
                self.note_requests(model, 0)
                sums[Spent(model, "busy")].add(0, one.busy_ns / 1e9)
                sums[Spent(model, "blocked")].add(0, one.blocked_ns / 1e9)
                sums[Spent(model, "instances")].add(seconds, seconds * one.instances)
                sums[Spent(model, "clients")].add(seconds, one.clients_ns / 1e9)
                if one.clients:
                    sums[MostClients(model, int(float(f"{one.clients:.2g}")))].add(seconds, 0)
        if batch.health and batch.health.free_bytes is not None:
            versions[""][Spent("", "free_bytes")].add(1, batch.health.free_bytes)
        for model, risen in batch.increases.models.items():
            sums = versions[version_of(model)]
            self.note_requests(model, risen.requests)
            for what in ("queue", "latency", "client_latency"):
                for count, total_ns in getattr(risen, what).values():
                    sums[Spent(model, what)].add(count, total_ns / 1e9)
            if risen.sequence_starts or risen.sequence_ends:
                sums[Spent(model, "sequences")].add(risen.sequence_starts, risen.sequence_ends)
        self.add_usage(batch.usage, versions[""])

    def note_requests(self, model: str, requests: int) -> None:
        self._requests[model] += requests

    def add_usage(self, usage: Usage | None, sums: Sums) -> None:
        """Only of a time with traffic, and not of a process that was loading, which is no cost of its requests."""
        if usage is None:
            return
        requests, self._requests = self._requests, Counter()
        if requests:
            requests[""] = requests.total()
        active, was_active, settled = set(requests), self._was_active, self._settled
        self._was_active = bool(active)
        self._settled = {
            one.pid for one in usage.processes if one.model in active or one.cpu_ns < _AT_REST * usage.elapsed_ns
        }
        counted = active - {one.model for one in usage.processes if one.pid not in settled}
        for process in usage.processes:
            if process.model in counted:
                sums[Spent(process.model, "cpu")].add(requests.pop(process.model, 0), process.cpu_ns / 1e9)
                sums[Spent(process.model, "core_wait")].add(process.cpu_ns / 1e9, process.core_wait_ns / 1e9)
                sums[Spent(process.model, "memory")].add(1, process.memory_bytes)
        if not active:
            return
        # A reading that began before the traffic is thinned out, so it hardly counts beside others.
        seconds = usage.elapsed_ns / 1e9 if was_active else _THIN_S
        used = sum(process.cpu_ns for process in usage.processes) / usage.elapsed_ns
        means = {"cores": usage.cores, "used": used, "idle": usage.idle_ns / usage.elapsed_ns}
        if measured := [gpu for gpu in usage.gpus if gpu.busy is not None]:
            gpu = max(measured, key=lambda gpu: (gpu.busy, gpu.memory_bytes))
            means |= {"gpu": gpu.busy or 0, "gpu_memory": gpu.memory_bytes / max(1, gpu.total_bytes)}
        for what, mean in means.items():
            sums[Spent("", what)].add(seconds, seconds * mean)
