"""The values that limits on latency and errors are held against, with what each leaves out."""

from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.export.reports import wording
from tensorhop_app.structs import api
from tensorhop_app.structs.api.summary import Buckets
from tensorhop_app.views.compare.noise import Sample

_NO_QUEUE = "without the tap, the wait in the queue is not in this time"
# However the waits are spread, at most one in 100 can be 100 times their mean.
_P99_OF_MEAN = 100


class Observed(NamedTuple):
    """What is known of one model that clients call."""

    row: api.SummaryRow
    any_stuck: bool  # in any model, since the finding names the one that is waited for
    total_queue_ns: float | None  # of all the model's requests, if Triton's statistics or a tap tell


class Reading(NamedTuple):
    value: api.Amount | None
    note: str | None = None
    # The true value may be this much larger. A limit between the two is neither kept nor broken.
    unseen: float = 0
    allows_for: str | None = None  # the cause of a problem whose whole effect is in `unseen`


def p99(seen: Observed) -> Reading:
    row = seen.row
    return _time(seen, row.latency_ns, row.latency_buckets, row.open_ns)


def first_response(seen: Observed) -> Reading:
    row = seen.row
    if row.first_response_ns:
        return _time(seen, row.first_response_ns, row.first_response_buckets, row.unanswered_ns)
    reading = _time(seen, row.latency_ns, row.latency_buckets, row.unanswered_ns)
    if reading.value is None or reading.note:
        return reading
    return reading._replace(note="it sent no stream, so its first response is its last.")


def error_rate(seen: Observed) -> Reading:
    rate = wording.error_rate(seen.row)
    if _is_stuck(seen):
        return Reading(rate, "requests are stuck, and have neither failed nor succeeded.", unseen=1 - (rate or 0))
    if not seen.row.requests:
        return Reading(None, "none of its requests has ended.")
    if rate is None:
        return Reading(None, "without the tap, its clients' errors cannot be told from its callers'.")
    return Reading(rate)


def non_finite(seen: Observed) -> Reading:
    row = seen.row
    if row.non_finite is None or row.unchecked:
        note = "its outputs were not all looked at: they are on a GPU, TENSORHOP_TENSOR_CHECKS is 0, or no answer was "
        note += "recorded."
        return Reading(row.non_finite, note, row.unchecked)
    return Reading(row.non_finite, allows_for="no_tap")


def _time(seen: Observed, known: api.Percentiles | None, buckets: Buckets, open_ns: list[int]) -> Reading:
    """A request that is still open takes at least as long as it has taken."""
    row, value = seen.row, known.p99 if known else None
    if open_ns:
        value = max(value or 0, Sample([*buckets, *((age_ns, 1) for age_ns in open_ns)]).quantile(0.99))
    if _is_stuck(seen):
        return Reading(value, "requests are stuck, so their time is not known.", float("inf"))
    if value is None:
        return Reading(None, "none of its requests was timed.")
    if not row.requests:
        return Reading(value, "none of its requests has ended.", float("inf"))
    if row.errors and row.errors >= row.requests:
        return Reading(value, "every request failed, so this is how long it takes to fail.", float("inf"))
    if not row.includes_queue:
        if seen.total_queue_ns is None:
            return Reading(value, f"{_NO_QUEUE}; `tensorhop run` loads the tap.", float("inf"))
        wait_ns = _P99_OF_MEAN * seen.total_queue_ns / row.requests
        slowest_ns = max([value, *(mean_ns for mean_ns, _ in buckets)])
        note = f"{_NO_QUEUE}; by Triton's statistics, it is at most {units.duration(slowest_ns + wait_ns)} with that."
        return Reading(value, note, slowest_ns + wait_ns - value, allows_for="no_tap")
    if row.errors:
        return Reading(value, f"{wording.errors(row)} of its requests failed, and are in this time.")
    return Reading(value)


def _is_stuck(seen: Observed) -> bool:
    return seen.any_stuck and bool(seen.row.open_ns)
