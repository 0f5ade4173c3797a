"""Prometheus metrics, read from the same totals as the pages. Recordings are left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from typing import Any, NamedTuple

from prometheus_client.utils import floatToGoString

from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import BUCKETS_PER_DECADE, Histogram
from tensorhop_app.totals.sums import Total
from tensorhop_app.views.saturation import known_busy
from tensorhop_app.views.window import Window
from tensorhop_app.witnesses.processes import SILENT_AFTER_NS


class _Counter(NamedTuple):
    kind: type[keys.Key]
    labels: tuple[str, ...]
    help: str
    summed: bool = False  # takes the total's sum in place of its count


class _Histogram(NamedTuple):
    kind: type[keys.HistogramKey]
    labels: tuple[str, ...]
    help: str
    decades: tuple[int, int]  # the powers of ten of nanoseconds that its buckets span
    chosen: Callable[[Any], bool] | None = None


_COUNTERS = {
    "requests": _Counter(keys.Requests, ("model",), "Requests that instrumented models ran."),
    "request_errors": _Counter(keys.Requests, ("model",), "Requests that ended in an error.", summed=True),
    "served_requests": _Counter(keys.Served, ("model",), "Requests for models of any backend."),
    "served_errors": _Counter(keys.Served, ("model",), "Those that failed or were refused.", summed=True),
    "refused_requests": _Counter(keys.Refused, ("model",), "Those that failed before any instance got them."),
    "cancelled_requests": _Counter(keys.Cancelled, ("model",), "Requests that their clients cancelled."),
    "bls_calls": _Counter(keys.Calls, ("caller", "callee"), "BLS calls."),
    "tensor_bytes": _Counter(
        keys.Tensors, ("model", "tensor", "role", "device"), "Bytes at model boundaries.", summed=True
    ),
    "checked_tensors": _Counter(keys.NonFinite, ("model", "tensor", "role"), "Float tensors that were looked at."),
    "non_finite_tensors": _Counter(
        keys.NonFinite, ("model", "tensor", "role"), "Those with NaN, or an infinity that is no mask.", summed=True
    ),
    "masked_elements": _Counter(keys.Padding, ("model", "tensor"), "Elements of inputs with a mask or a length."),
    "padding_elements": _Counter(keys.Padding, ("model", "tensor"), "Those that are padding.", summed=True),
    "copy_bytes": _Counter(
        keys.Copies, ("model", "direction", "evidence"), "Bytes copied to, from or on a GPU.", summed=True
    ),
    "round_trips": _Counter(keys.RoundTrips, ("model", "cause"), "Host round trips, under the model with the cause."),
    "pool_fallbacks": _Counter(keys.PoolFallbacks, ("model",), "GPU tensors that a full CUDA pool put on the CPU."),
    "unattributed_copy_bytes": _Counter(
        keys.Unattributed, ("direction",), "Measured bytes tied to no recorded request.", summed=True
    ),
    "dropped_spans": _Counter(keys.Dropped, ("reason",), "Spans that were lost."),
    "shed": _Counter(keys.Shed, ("what",), "Totals that were counted without their detail, for want of room."),
    "cpu_seconds": _Counter(keys.ProcessCpu, ("model",), "CPU time of stubs, or of tritonserver.", summed=True),
    "mixin_faults": _Counter(keys.Faults, ("model",), "Faults in the mixin, which were kept from the model."),
}
_HISTOGRAMS = {
    "copy_seconds": _Histogram(keys.CopyTime, ("model", "direction"), "Transfer time of measured copies.", (3, 10)),
    "request_seconds": _Histogram(
        keys.Latency,
        ("model",),
        "Time from the start of execute to the last response.",
        (4, 12),
        attrgetter("by_mixin"),
    ),
    "latency_seconds": _Histogram(keys.ServedLatency, ("model",), "Time from arrival to the last response.", (4, 12)),
    "client_latency_seconds": _Histogram(
        keys.ClientLatency, ("model",), "Time from arrival to the last response, of clients' requests.", (4, 12)
    ),
    "queue_seconds": _Histogram(keys.QueueTime, ("model",), "Time from arrival until an instance begins.", (3, 12)),
    "first_response_seconds": _Histogram(
        keys.FirstResponse, ("model",), "Time from arrival to the first response of a stream.", (4, 12)
    ),
    "response_gap_seconds": _Histogram(keys.ResponseGap, ("model",), "Time between a stream's responses.", (3, 12)),
    "longest_response_gap_seconds": _Histogram(keys.LongestGap, ("model",), "Each stream's longest gap.", (3, 12)),
    "mean_response_gap_seconds": _Histogram(
        keys.MeanGap, ("model",), "Each stream's mean gap, the inverse of its responses a second.", (3, 12)
    ),
}
_number: Callable[[float], str] = floatToGoString


def render_metrics(window: Window) -> bytes:
    """Not by prometheus_client's generate_latest, which takes several times as long, while ingest waits."""
    return "".join(
        [
            *_counters(window),
            *_histograms(window),
            *_gauges(window),
            *_occupancy(window),
            *_machines(window),
            *_health(window),
        ]
    ).encode()


def _counters(window: Window) -> Iterator[str]:
    for name, (kind, labels, text, summed) in _COUNTERS.items():
        values: dict[tuple[str, ...], float] = defaultdict(float)
        series_of = _label_values(labels)
        for key, count, total in window.totals.rows(kind):
            values[series_of(key)] += total if summed else count
        yield from _family(f"{name}_total", "counter", text, labels, values)


def _histograms(window: Window) -> Iterator[str]:
    for name, (kind, labels, text, (low, high), chosen) in _HISTOGRAMS.items():
        histograms: dict[tuple[str, ...], Histogram] = defaultdict(Histogram)
        series_of = _label_values(labels)
        for key, count, total in window.totals.rows(kind):
            if chosen is None or chosen(key):
                histograms[series_of(key)].add(key.bucket, count, total)
        # A quantile can be off by a bucket's width, which is 8%, and would be 17% with every second bound. Every series
        # has every bound, even where it is empty, or sums over series and their rates would be wrong.
        ends = range(low * BUCKETS_PER_DECADE, high * BUCKETS_PER_DECADE + 1)
        bounds = [*(f"{10 ** (end / BUCKETS_PER_DECADE - 9):.5g}" for end in ends), "+Inf"]
        yield _heading(name, "histogram", text)
        for values, histogram in histograms.items():
            counts, series = histogram.cumulative(ends), _series(labels, values)
            # A value cannot hold an unescaped line break, so that can stand for the bound.
            before, after = _series(labels, values, le="\n").split("\n")
            for bound, count in zip(bounds, counts, strict=True):
                yield f"tensorhop_{name}_bucket{before}{bound}{after} {_number(count)}\n"
            yield _sample(f"{name}_count", series, counts[-1])
            yield _sample(f"{name}_sum", series, histogram.sum / 1e9)


def _gauges(window: Window) -> Iterator[str]:
    states = Counter(state.state(window.now_ns) for source in window.sources for state in source.processes.values())
    instances: dict[tuple[str, ...], float] = {(state,): states[state] for state in ("reporting", "silent", "unloaded")}
    yield from _family("instances", "gauge", "Instrumented model instances.", ["state"], instances)
    taps = Counter(source.tap.state(window.now_ns) for source in window.sources if source.tap)
    by_state: dict[tuple[str, ...], float] = {(state,): taps[state] for state in ("on", "off", "silent", "ended")}
    yield from _family("taps", "gauge", "Taps in tritonserver.", ["state"], by_state)
    oldest: dict[tuple[str, ...], float] = {}
    for tap in window.taps_on:
        for request in tap.open:
            oldest[request.model,] = max(oldest.get((request.model,), 0), request.age_ns / 1e9)
    yield from _family("oldest_open_request_seconds", "gauge", "Its age, if above a second.", ["model"], oldest)
    up: dict[tuple[str, ...], float] = {(triton.url,): triton.state == "up" for triton in window.history.tritons()}
    yield from _family("triton_up", "gauge", "Whether a watched Triton is ready.", ["url"], up)
    store_ok = window.history.store_state().state == "ok"
    yield from _family("store_up", "gauge", "Whether the history is being stored.", [], {(): store_ok})


def _occupancy(window: Window) -> Iterator[str]:
    seconds: dict[tuple[str, ...], float] = defaultdict(float)
    for model in {key.model for key, _, _ in window.totals.rows(keys.Spent) if key.what == "loaded"}:
        for state in ("loaded", "busy", "blocked"):
            seconds[model, state] = window.spent(model, state).sum
    yield from _family("instance_seconds_total", "counter", "Time of a model's instances.", ["model", "state"], seconds)
    latest: dict[str, Total] = defaultdict(Total)
    for tap in window.taps_on:
        for model, recent in tap.recent_busy.items():
            latest[model].add(*recent)
    shares = {model: known_busy(window, model, cell.sum / cell.count) for model, cell in latest.items()}
    busy: dict[tuple[str, ...], float] = {(model,): share for model, share in shares.items() if share is not None}
    yield from _family("busy", "gauge", "The share of its instances' recent time that was busy.", ["model"], busy)


def _machines(window: Window) -> Iterator[str]:
    latest = {
        source.name: source.usage
        for source in window.sources
        if source.usage and not source.has_ended and window.now_ns - source.last_ns < SILENT_AFTER_NS
    }
    cores: dict[tuple[str, ...], float] = {(server,): usage.cores for server, usage in latest.items()}
    yield from _family("cores", "gauge", "The cores that a server may use.", ["server"], cores)
    memory: dict[tuple[str, ...], float] = defaultdict(float)
    for process in (process for usage in latest.values() for process in usage.processes):
        memory[process.model,] += process.memory_bytes
    yield from _family("memory_bytes", "gauge", "Resident memory of stubs, or of tritonserver.", ["model"], memory)
    gpus = [((server, str(gpu.number)), gpu) for server, usage in latest.items() for gpu in usage.gpus]
    for name, text in ("busy", "The share of time in which it runs kernels."), ("memory_bytes", "Its used memory."):
        values: dict[tuple[str, ...], float] = {key: n for key, gpu in gpus if (n := getattr(gpu, name)) is not None}
        yield from _family(f"gpu_{name}", "gauge", text, ["server", "gpu"], values)


def _health(window: Window) -> Iterator[str]:
    shared, waiting, dead = (defaultdict[tuple[str, ...], float](float) for _ in range(3))
    for reading in filter(None, (source.health_reading for source in window.sources if not source.has_ended)):
        for stub in (process for process in reading.processes if process.model):
            shared[stub.model,] += stub.shared_bytes
            dead[stub.model,] += 0
        for model, (_, size) in reading.waiting.items():
            waiting[model,] += size
        for death in reading.dead:
            dead[death.model,] += 1
    yield from _family("shared_memory_bytes", "gauge", "Its stubs' regions in /dev/shm.", ["model"], shared)
    yield from _family("waiting_bytes", "gauge", "The inputs of the requests in its queue.", ["model"], waiting)
    yield from _family("dead_stubs", "gauge", "Its stubs that have died.", ["model"], dead)


def _label_values(labels: tuple[str, ...]) -> Callable[[keys.Key], tuple[str, ...]]:
    """Each label is the key's field of the same name."""
    read: Callable[[keys.Key], Any] = attrgetter(*labels)
    return read if len(labels) > 1 else lambda key: (read(key),)


def _family(
    name: str, kind: str, text: str, labels: Iterable[str], values: Mapping[tuple[str, ...], float]
) -> Iterator[str]:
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
