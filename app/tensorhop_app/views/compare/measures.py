"""What became of the errors and the latency of one model that clients call."""

from collections.abc import Iterator
from typing import NamedTuple

from tensorhop_app import units
from tensorhop_app.structs import api
from tensorhop_app.structs.api.summary import Change, ModelWork
from tensorhop_app.views.compare.load import other_load
from tensorhop_app.views.compare.noise import Sample, chance
from tensorhop_app.views.compare.side import Side

_MS = 1_000_000
_UNLIKELY = 0.02
# Two runs on one machine drift apart by less than these, however many requests they have.
_MEDIAN_FACTOR, _MEDIAN_NS = 1.25, _MS // 2
_TAIL_FACTOR, _TAIL_NS = 2.5, 20 * _MS
_PLAIN_FACTOR = 5
# More instances or larger batches make each request run longer and wait less, so half the story is no story.
_FACTOR_WITHOUT_QUEUE = 2
_ENOUGH_TO_DIFFER, _ENOUGH_TO_AGREE, _STRAYS = 5, 10, 2
# From these error rates on, latency tells how fast requests fail.
_SPOILS_A_GAIN, _EXPLAINS_A_LOSS = 0.1, 0.4


class Evidence(NamedTuple):
    change: Change
    # Of an `unknown`: it may hide a loss, so no gain elsewhere can make the whole `better`.
    suspect: bool = False


def weigh_model(model: str, old: Side, new: Side, was_stuck: bool) -> list[Evidence]:
    before, after = old.entries.get(model), new.entries.get(model)
    if after is None:
        return [Evidence(Change("requests", "unknown", "was not called again"), suspect=True)]
    if before is None:
        return [Evidence(Change("requests", "unknown", "was not called before"), suspect=bool(after.errors))]
    if not (before.requests and after.requests):
        text = f"had answered no request {'before' if after.requests else 'after'} the change"
        return [Evidence(Change("requests", "unknown", text), suspect=not after.requests)]

    errors = weigh_errors(before, after)
    found = [errors, *_hidden_errors(model, errors, old, new), *([] if was_stuck else _hanging(before, after))]
    if _rate(before) == _rate(after) == 1:
        return found
    spoilt = any(item.change.level == "worse" for item in found[1:]) or _rate(after) >= _rate(before) + _SPOILS_A_GAIN
    excused = errors.change.level == "better" and _rate(before) >= _EXPLAINS_A_LOSS
    if differs := other_load(model, old, new):
        found.append(Evidence(Change("load", "unknown", differs), suspect=True))
    elif _rate(after) < 1 and not excused:
        found += [item for item in _times(before, after, old, new) if not (spoilt and item.change.level == "better")]
    return found


def weigh_errors(before: api.SummaryRow | ModelWork, after: api.SummaryRow | ModelWork) -> Evidence:
    if after.errors is None or (before.errors is None and after.errors):
        return Evidence(Change("errors", "unknown", "its errors are not known"), suspect=True)
    old, new = _rate(before), _rate(after)
    if old == new or before.errors is None:
        return Evidence(Change("errors", "same", f"{units.percent(new)} of its requests fail on both sides"))
    text = f"errors went from {units.percent(old)} to {units.percent(new)}"
    (low, fewer), (high, more) = sorted([(old, before), (new, after)], key=lambda side: side[0])
    large = high >= 1.5 * low or high - low >= 0.05
    luck = chance(more.errors or 0, more.requests, fewer.errors or 0, fewer.requests)
    if high - low == 1 or (large and luck < _UNLIKELY):
        return Evidence(Change("errors", "worse" if new > old else "better", text))
    if new > old and (not old or (new >= 2 * old and new - old >= 0.05)):
        return Evidence(Change("errors", "unknown", f"{text}, which may be chance"), suspect=True)
    return Evidence(Change("errors", "same", text))


def _rate(row: api.SummaryRow | ModelWork) -> float:
    return min(1.0, (row.errors or 0) / row.requests)


def failing_more(entry: str, old: Side, new: Side) -> list[str]:
    """The models that `entry` reaches whose errors rose. One that is new had none."""
    return [
        model
        for model in sorted(new.reached(entry).keys() & new.models.keys())
        if (
            weigh_errors(old.models[model], new.models[model]).change.level == "worse"
            if model in old.models
            else old.models and _rate(new.models[model]) == 1
        )
    ]


def _hidden_errors(entry: str, seen: Evidence, old: Side, new: Side) -> Iterator[Evidence]:
    """A caller that swallows its callee's errors looks healthy, and faster."""
    inner = [model for model in failing_more(entry, old, new) if model != entry]
    if inner and seen.change.level != "worse":
        text = f"{units.percent(_rate(new.models[inner[0]]))} of the requests to {inner[0]}, which it calls, now fail"
        yield Evidence(Change("inner_errors", "worse", text))


def _hanging(before: api.SummaryRow, after: api.SummaryRow) -> Iterator[Evidence]:
    """A request that never ends is in no histogram, and takes a while to become a finding."""
    longest_ns = max([(before.latency_ns and before.latency_ns.p99) or 0, *before.open_ns])
    if (oldest_ns := max(after.open_ns, default=0)) > _PLAIN_FACTOR * longest_ns:
        text = f"a request is still open after {units.duration(oldest_ns)}"
        yield Evidence(Change("open", "unknown", text), suspect=True)


def _times(before: api.SummaryRow, after: api.SummaryRow, old: Side, new: Side) -> Iterator[Evidence]:
    queues = [missing_queue_ns(before, old), missing_queue_ns(after, new)]
    blind = None in queues
    latency = [Sample(row.latency_buckets) for row in (before, after)]
    first = [Sample(row.first_response_buckets) for row in (before, after)]
    kinds = [("latency", "latency", latency)]
    if all(sample.size for sample in first):
        kinds.append(("first_response", "first response", first))
    for measure, label, samples in kinds:
        if not all(sample.size for sample in samples):
            yield Evidence(Change(f"{measure}_p50", "unknown", f"its {label} was not measured on both sides"))
            continue
        one, other = (each if blind else each.shifted(ns or 0) for each, ns in zip(samples, queues, strict=True))
        for item in (_median(measure, label, one, other), _tail(measure, label, one, other)):
            yield _without_queue(item, one, other, before, after) if blind else item


def missing_queue_ns(row: api.SummaryRow, side: Side) -> int | None:
    """Without the tap, Triton's statistics may still give the mean."""
    if row.includes_queue:
        return 0
    return side.models[row.model].queue_ns if row.model in side.models else None


def _without_queue(item: Evidence, old: Sample, new: Sample, before: api.SummaryRow, after: api.SummaryRow) -> Evidence:
    change = item.change
    if change.level not in ("better", "worse"):
        return item
    rank = 0.5 if change.measure.endswith("p50") else 0.99
    fast, slow = sorted([old.quantile(rank), new.quantile(rank)])
    faster, slower = (after, before) if change.level == "better" else (before, after)
    if faster.includes_queue:
        return item
    text = f"{change.text} without the queue{' on one side' if slower.includes_queue else ''}"
    if slow >= _FACTOR_WITHOUT_QUEUE * fast and not slower.includes_queue:
        return Evidence(Change(change.measure, change.level, text))
    return Evidence(Change(change.measure, "unknown", text), suspect=change.level == "worse")


def _median(measure: str, label: str, old: Sample, new: Sample) -> Evidence:
    measure, before_ns, after_ns = f"{measure}_p50", old.quantile(0.5), new.quantile(0.5)
    text = f"median {label} went from {units.duration(before_ns)} to {units.duration(after_ns)}"
    fast, slow = (old, new) if after_ns > before_ns else (new, old)
    fast_ns, slow_ns = sorted([before_ns, after_ns])
    size = round(min(old.size, new.size))
    differs = slow_ns >= _MEDIAN_FACTOR * fast_ns and slow_ns - fast_ns >= _MEDIAN_NS
    gap = slow.median_range()[0] / max(fast.median_range()[1], 1)
    if differs and ((size >= _ENOUGH_TO_DIFFER and gap > 1.1) or (size > _STRAYS and gap > _PLAIN_FACTOR)):
        return Evidence(Change(measure, "worse" if slow is new else "better", text))
    if size < _ENOUGH_TO_AGREE:
        reason = f"{units.count(size)} timed request{'s are' if size != 1 else ' is'} too few to tell"
    elif differs and slow_ns >= 1.5 * fast_ns:
        reason = "requests vary too much to tell"
    else:
        return Evidence(Change(measure, "same", text))
    return Evidence(Change(measure, "unknown", f"{text}, but {reason}"), suspect=differs and slow is new)


def _tail(measure: str, label: str, old: Sample, new: Sample) -> Evidence:
    """A p99 is one or two requests in a short run, so this counts those that lie far beyond the other side's."""
    measure, before_ns, after_ns = f"{measure}_p99", old.quantile(0.99), new.quantile(0.99)
    text = f"p99 {label} went from {units.duration(before_ns)} to {units.duration(after_ns)}"
    fast, slow = (old, new) if after_ns > before_ns else (new, old)
    fast_ns, slow_ns = sorted([before_ns, after_ns])
    far_ns = max(_TAIL_FACTOR * fast_ns, fast_ns + _TAIL_NS)
    far = slow.count_above(far_ns)
    if slow_ns <= far_ns or round(far) <= _STRAYS:
        return Evidence(Change(measure, "same", text))
    if chance(far, slow.size, fast.count_above(far_ns), fast.size) < _UNLIKELY:
        return Evidence(Change(measure, "worse" if slow is new else "better", text))
    return Evidence(Change(measure, "unknown", f"{text}, on too few requests to tell"), suspect=slow is new)
