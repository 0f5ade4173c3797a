"""A model's latency, with its slow requests set against its typical ones."""

from collections import defaultdict

from tensorhop_app import units
from tensorhop_app.structs import api
from tensorhop_app.structs.queries import NotFound
from tensorhop_app.totals import keys
from tensorhop_app.totals.histogram import BUCKETS_PER_DECADE, Histogram, bucket_of
from tensorhop_app.totals.paths import BUCKETS_PER_BAND, band_of_bucket
from tensorhop_app.views.window import Window, number

_PLACES = {
    "queue": "in the queue of {}",
    "batch_wait": "waiting for a batch of {} to fill",
    "sequence_wait": "waiting for a sequence slot of {}",
    "rate_limit": "in the rate limiter, for {}",
    "inputs": "in Triton's handling of the inputs of {}",
    "own": "in {} itself",
    "rest_of_batch": "waiting for the rest of the batch in {}",
    "bls": "in Triton's handling of the calls that {} makes",
    "copies": "in the copies of {}",
    "outputs": "in Triton's handling of the outputs of {}",
    "ensemble": "between the steps of {}",
    "cache": "in the response cache of {}",
}


def latency_view(window: Window, model: str) -> api.Latency:
    # Without the tap, an ensemble has no span.
    histogram = window.latency.get(model) or window.totals.histograms(keys.EntryLatency)[model]
    if not histogram.count and model not in window.catalog.configs and model not in window.requests:
        raise NotFound(f"No model is called {model!r}.")
    exact = window.totals.histograms(keys.ServedLatency, lambda key: key.model == model)[model].count
    typical, slow = _bands(window, model, histogram)
    return api.Latency(
        model=model,
        sampled=window.sampled and exact < histogram.count,
        includes_queue=bool(exact) and exact == histogram.count,
        requests=number(histogram.count),
        latency_ns=histogram.percentiles(),
        histogram=[api.Bucket(_end(bucket - 1), _end(bucket), number(count)) for bucket, count, _ in histogram.rows()],
        typical=typical,
        slow=slow,
        summary=_summary(model, typical, slow),
        streams=_streams(window, model),
    )


def _end(bucket: int) -> int:
    return int(10 ** (bucket / BUCKETS_PER_DECADE))


def _bands(window: Window, model: str, histogram: Histogram) -> tuple[api.Band | None, api.Band | None]:
    if not histogram.count:
        return None, None
    requests: dict[int, Histogram] = defaultdict(Histogram)
    for bucket, count, total in histogram.rows():
        requests[band_of_bucket(bucket)].add(bucket, count, total)
    median, p95 = (band_of_bucket(bucket_of(histogram.quantile(share) or 0)) for share in (0.5, 0.95))
    # The band next to the median's may hold requests that are hardly slower.
    slow = [band for band in requests if band >= max(p95, median + 2)]
    return (
        _band(window, model, {median: requests[median]}),
        _band(window, model, {band: requests[band] for band in slow}) if slow else None,
    )


def _band(window: Window, model: str, requests: dict[int, Histogram]) -> api.Band:
    """Each band's traces give the shares, and its requests the time to be shared."""
    paths = {
        key.band: (count, total)
        for key, count, total in window.totals.rows(keys.Paths)
        if key.model == model and key.band in requests and total
    }
    count = sum(band.count for band in requests.values())
    spent: dict[tuple[str, str], float] = defaultdict(float)
    for key, _, total in window.totals.rows(keys.PathTime):
        if key.model == model and key.band in paths:
            spent[key.part, key.phase] += total / paths[key.band][1] * requests[key.band].sum / count
    for band in requests.keys() - paths.keys():
        spent[model, "unseen"] += requests[band].sum / count
    return api.Band(
        from_ns=_end((min(requests) - 1) * BUCKETS_PER_BAND),
        to_ns=_end(max(requests) * BUCKETS_PER_BAND),
        requests=number(count),
        traced=number(sum(traced for traced, _ in paths.values())),
        mean_ns=round(sum(band.sum for band in requests.values()) / count),
        breakdown=[api.Spent(*part, round(ns)) for part, ns in sorted(spent.items(), key=lambda item: -item[1])],
    )


def _place(spent: api.Spent) -> str:
    return _PLACES.get(spent.phase, "in {}, where no trace shows how").format(spent.model)


def _summary(model: str, typical: api.Band | None, slow: api.Band | None) -> str:
    if typical is None:
        return f"No request of {model} was timed."
    text = f"A typical request takes {units.duration(typical.mean_ns)}"
    text += "".join(f", {units.duration(most.duration_ns)} of it {_place(most)}" for most in typical.breakdown[:1])
    if slow is None:
        return f"{text}. None is much slower."
    usual = {(spent.model, spent.phase): spent.duration_ns for spent in typical.breakdown}
    rises = sorted((one.duration_ns - usual.get((one.model, one.phase), 0), _place(one)) for one in slow.breakdown)
    reasons = [f"{units.duration(ns)} more {place}" for ns, place in rises[:-3:-1] if 4 * ns >= rises[-1][0] > 0]
    return f"{text}. A slow one takes {units.duration(slow.mean_ns)}, with {' and '.join(reasons)}."


def _streams(window: Window, model: str) -> api.Streams | None:
    first = window.first_response[model]
    gaps, longest, mean = (
        window.totals.histograms(kind, lambda key: key.model == model)[model]
        for kind in (keys.ResponseGap, keys.LongestGap, keys.MeanGap)
    )
    if not first.count and not gaps.count:
        return None
    rates = [round(1e9 / max(1, mean.quantile(share) or 0), 2) for share in (0.5, 0.95, 0.99)]
    per_second = api.Rates(*rates) if mean.count else None
    return api.Streams(first.percentiles(), gaps.percentiles(), longest.percentiles(), per_second)
