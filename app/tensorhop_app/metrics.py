"""Prometheus metrics, read from the same totals as the pages. Recordings are left out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from tensorhop_app.totals.histogram import BUCKETS_PER_DECADE, Histogram
from tensorhop_app.views.window import Json, Window

# name: the kind of total, which of its labels to keep, whether to take its sum in place of its count, and the help.
COUNTERS: dict[str, tuple[str, dict[str, int], bool, str]] = {
    "requests": ("requests", {"model": 0}, False, "Requests that instrumented models ran."),
    "request_errors": ("requests", {"model": 0}, True, "Requests that ended in an error."),
    "bls_calls": ("calls", {"caller": 0, "callee": 1}, False, "BLS calls."),
    "tensor_bytes": ("tensor", {"model": 0, "tensor": 2, "role": 1, "device": 5}, True, "Bytes at model boundaries."),
    "copy_bytes": ("copy", {"model": 0, "direction": 1, "evidence": 2}, True, "Bytes copied to, from or on a GPU."),
    "round_trips": ("trip", {"model": 0, "cause": 1}, False, "Host round trips, under the model with the cause."),
    "pool_fallbacks": ("fallback", {"model": 0}, False, "GPU tensors that a full CUDA pool put on the CPU."),
    "unattributed_copy_bytes": ("unattributed", {"direction": 0}, True, "Measured bytes tied to no recorded request."),
    "dropped_spans": ("dropped", {"reason": 0}, False, "Spans that were lost."),
    "mixin_faults": ("faults", {"model": 0}, False, "Faults in the mixin, which were kept from the model."),
}
# name: the kind of total, its labels, the powers of ten of nanoseconds that its buckets span, and the help.
HISTOGRAMS: dict[str, tuple[str, dict[str, int], tuple[int, int], str]] = {
    "copy_seconds": ("copy_time", {"model": 0, "direction": 1}, (4, 9), "Transfer time of measured copies."),
    "request_seconds": ("latency", {"model": 0}, (5, 10), "Time from the start of execute to the last response."),
}


class _Snapshot(Collector):
    def __init__(self, families: Iterable[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families


def render_metrics(window: Window, tritons: list[Json], store_ok: bool) -> bytes:
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Snapshot([*_counters(window), *_histograms(window), *_gauges(window, tritons, store_ok)]))
    return generate_latest(registry)


def _counters(window: Window) -> Iterator[Metric]:
    for name, (kind, labels, summed, text) in COUNTERS.items():
        values: dict[tuple[Any, ...], float] = defaultdict(float)
        for key, count, total in window.totals.rows(kind):
            values[tuple([key[position] for position in labels.values()])] += total if summed else count
        family = CounterMetricFamily(f"tensorhop_{name}", text, labels=list(labels))
        for key, value in values.items():
            family.add_metric(key, value)
        yield family


def _histograms(window: Window) -> Iterator[Metric]:
    for name, (kind, labels, (low, high), text) in HISTOGRAMS.items():
        histograms: dict[tuple[Any, ...], Histogram] = defaultdict(Histogram)
        for key, count, total in window.totals.rows(kind):
            histograms[key[: len(labels)]].add(key[-1], count, total)
        ends = range(low * BUCKETS_PER_DECADE, high * BUCKETS_PER_DECADE + 1, BUCKETS_PER_DECADE // 3)
        bounds = [f"{10 ** (end / BUCKETS_PER_DECADE - 9):.5g}" for end in ends]
        family = HistogramMetricFamily(f"tensorhop_{name}", text, labels=list(labels))
        for key, histogram in histograms.items():
            *below, count = histogram.cumulative(ends)
            family.add_metric(key, [*zip(bounds, below, strict=True), ("+Inf", count)], histogram.sum / 1e9)
        yield family


def _gauges(window: Window, tritons: list[Json], store_ok: bool) -> Iterator[Metric]:
    states = Counter(state.state(window.now_ns) for source in window.sources for state in source.processes.values())
    instances = GaugeMetricFamily("tensorhop_instances", "Instrumented model instances.", labels=["state"])
    for state in ("reporting", "silent", "unloaded"):
        instances.add_metric([state], states[state])
    yield instances
    up = GaugeMetricFamily("tensorhop_triton_up", "Whether a watched Triton is ready.", labels=["url"])
    for triton in tritons:
        up.add_metric([triton["url"]], triton["state"] == "up")
    yield up
    yield GaugeMetricFamily("tensorhop_store_up", "Whether traces are being stored.", value=store_ok)
