"""Prometheus metrics, read from the same totals as the pages. Recordings are left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from prometheus_client.utils import floatToGoString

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
_number: Callable[[float], str] = floatToGoString


def render_metrics(window: Window, tritons: list[Json], store_ok: bool) -> bytes:
    """Not by prometheus_client's generate_latest, which takes several times as long, while ingest waits."""
    return "".join([*_counters(window), *_histograms(window), *_gauges(window, tritons, store_ok)]).encode()


def _counters(window: Window) -> Iterator[str]:
    for name, (kind, labels, summed, text) in COUNTERS.items():
        values: dict[tuple[Any, ...], float] = defaultdict(float)
        for key, count, total in window.totals.rows(kind):
            values[tuple([key[position] for position in labels.values()])] += total if summed else count
        yield from _family(f"{name}_total", "counter", text, labels, values)


def _histograms(window: Window) -> Iterator[str]:
    for name, (kind, labels, (low, high), text) in HISTOGRAMS.items():
        histograms: dict[tuple[Any, ...], Histogram] = defaultdict(Histogram)
        for key, count, total in window.totals.rows(kind):
            histograms[key[: len(labels)]].add(key[-1], count, total)
        ends = range(low * BUCKETS_PER_DECADE, high * BUCKETS_PER_DECADE + 1, BUCKETS_PER_DECADE // 3)
        bounds = [*(f"{10 ** (end / BUCKETS_PER_DECADE - 9):.5g}" for end in ends), "+Inf"]
        yield _heading(name, "histogram", text)
        for key, histogram in histograms.items():
            counts, series = histogram.cumulative(ends), _series(labels, key)
            # A value cannot hold an unescaped line break, so that can stand for the bound.
            before, after = _series(labels, key, le="\n").split("\n")
            for bound, count in zip(bounds, counts, strict=True):
                yield f"tensorhop_{name}_bucket{before}{bound}{after} {_number(count)}\n"
            yield _sample(f"{name}_count", series, counts[-1])
            yield _sample(f"{name}_sum", series, histogram.sum / 1e9)


def _gauges(window: Window, tritons: list[Json], store_ok: bool) -> Iterator[str]:
    states = Counter(state.state(window.now_ns) for source in window.sources for state in source.processes.values())
    instances = {(state,): states[state] for state in ("reporting", "silent", "unloaded")}
    yield from _family("instances", "gauge", "Instrumented model instances.", ["state"], instances)
    up = {(triton["url"],): triton["state"] == "up" for triton in tritons}
    yield from _family("triton_up", "gauge", "Whether a watched Triton is ready.", ["url"], up)
    yield from _family("store_up", "gauge", "Whether traces are being stored.", [], {(): store_ok})


def _family(name: str, kind: str, text: str, labels: Iterable[str], values: Mapping[Any, float]) -> Iterator[str]:
    yield _heading(name, kind, text)
    for key, value in values.items():
        yield _sample(name, _series(labels, key), value)


def _heading(name: str, kind: str, text: str) -> str:
    return f"# HELP tensorhop_{name} {text}\n# TYPE tensorhop_{name} {kind}\n"


def _sample(name: str, series: str, value: float) -> str:
    return f"tensorhop_{name}{series} {_number(value)}\n"


def _series(labels: Iterable[str], values: tuple[str, ...], **verbatim: str) -> str:
    escaped = [value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"") for value in values]
    pairs = sorted([*zip(labels, escaped, strict=True), *verbatim.items()])
    return "{" + ",".join([f'{label}="{value}"' for label, value in pairs]) + "}" if pairs else ""
