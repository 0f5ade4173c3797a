"""Summaries and findings, from the few figures that a test cares about."""

from collections import Counter

from tensorhop_app.structs import api
from tensorhop_app.structs.api.summary import ModelWork
from tensorhop_app.totals.histogram import Histogram, bucket_of
from tests.support.answers import answer

MS = 1_000_000


def _timed(times_ms):
    counts = sorted(Counter(round(each * MS) for each in times_ms).items())
    return Histogram((bucket_of(ns), count, ns * count) for ns, count in counts).percentiles(), counts


def entry(times_ms, model="a", first_ms=(), **more):
    """A model that clients call, as a tap sees it."""
    (latency, buckets), (first, first_buckets) = _timed(times_ms), _timed(first_ms)
    given = {"requests": len(times_ms), "errors": 0, "includes_queue": True, **more}
    times = {"latency_buckets": buckets, "first_response_ns": first, "first_response_buckets": first_buckets}
    return answer(api.SummaryRow, model=model, latency_ns=latency, **times, **given)


def work(model, requests, own_ms, queue_ms=0, compute_ms=None, errors=0, calls=()):
    times = (round(ms * MS) for ms in (queue_ms, compute_ms or own_ms, own_ms))
    return ModelWork(model, requests, errors, *times, dict(calls))


def summary(*rows, models=None, **more):
    plain = [ModelWork(row.model, row.requests, row.errors, None, None, None, {}) for row in rows if row.requests]
    return api.Summary(False, sum(row.requests for row in rows), list(rows), models or plain, **more)


def finding(rule, model, count=100, share=1.0, severity="warning"):
    return answer(api.Finding, id=rule + model, rule=rule, model=model, count=count, share=share, severity=severity)
