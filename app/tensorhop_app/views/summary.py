"""What a request to each entry model costs."""

from collections import defaultdict

from tensorhop_app.structs import api
from tensorhop_app.structs.api.problems import COPY_TIME, HOST_BYTES, ROUND_TRIPS
from tensorhop_app.structs.api.summary import Buckets, ModelWork
from tensorhop_app.structs.tap import OpenRequest
from tensorhop_app.totals import keys
from tensorhop_app.totals.sums import Total
from tensorhop_app.views.accounts import accounts_of
from tensorhop_app.views.clients import UntappedClients
from tensorhop_app.views.compare.side import Side
from tensorhop_app.views.health import deaths_by_model
from tensorhop_app.views.problems import problems_in
from tensorhop_app.views.saturation import headroom_of
from tensorhop_app.views.stuck import stuck_groups
from tensorhop_app.views.window import Window, number


def summary_view(window: Window) -> api.Summary:
    totals = window.totals
    latency = totals.histograms(keys.EntryLatency, lambda key: not key.tapped)
    recorded_by_taps = totals.histograms(keys.EntryLatency, lambda key: key.tapped)
    trips, host_bytes, copy_time = map(totals.by_model, (keys.EntryRoundTrips, keys.EntryHostBytes, keys.EntryCopyTime))
    tapped = {key.model: Total(count, errors) for key, count, errors in totals.rows(keys.FromClients)}
    clients = UntappedClients(window)
    untapped = clients.requests
    unjoined = {key.model: count for key, count, _ in totals.rows(keys.Unmeasured) if key.cause == "unjoined"}
    recorded = {model: cell.count for model, cell in recorded_by_taps.items()}
    for model, requests in untapped.items():
        # An ensemble's request can be in pieces, each with its part of the cost. So is a call that was not joined.
        in_pieces = (requests + unjoined.get(model, 0)) * (model in latency or model in trips)
        own = in_pieces if model in window.catalog.ensembles else latency[model].count
        recorded[model] = recorded.get(model, 0) + own
    for key, count, total in totals.rows(keys.ClientLatency):
        latency[key.model].add(key.bucket, count, total)
    latency_buckets = _buckets(window, keys.ClientLatency, keys.EntryLatency)
    first_response_buckets = _buckets(window, keys.FirstResponse, keys.UntappedFirstResponse)
    still_open = _open_requests(window)
    answers: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for answer, count, _ in totals.rows(keys.Answers):
        answers[answer.model][answer.values] += count

    accounts = accounts_of(window)
    # What a request cost before says nothing of the rate that a dead or stuck model allows.
    halted = {*deaths_by_model(window), *(one.model for one in stuck_groups(window) if one.variant[0] != ("idle",))}

    def row(model: str) -> api.SummaryRow:
        headroom = headroom_of(accounts, model)
        if halted and not halted.isdisjoint(window.reached_from(model)):
            headroom = headroom._replace(bottleneck=None, text=None)

        def mean(cell: Total, known: bool = True) -> api.Amount | None:
            return number(cell.sum / recorded[model]) if recorded.get(model, 0) > 0 and known else None

        own, answered = tapped.get(model, Total()), sum(answers[model].values())
        # Without the tap, errors are known only for all of a model's requests together.
        all_requests, errors = window.counts.untapped_requests.get(model, (0, 0)) if model in untapped else (0, 0)
        errors_known = errors == 0 or (errors is not None and all_requests == untapped[model])
        return api.SummaryRow(
            model=model,
            requests=number(own.count + untapped.get(model, 0)),
            latency_ns=latency[model].percentiles(),
            round_trips=mean(trips[model]),
            host_bytes=mean(host_bytes[model], known=not host_bytes[model].count),
            copy_ns=mean(copy_time[model], known=not copy_time[model].count),
            errors=number(own.sum + (errors or 0)) if errors_known else None,
            compute_ns=window.compute[model].percentiles(),
            first_response_ns=window.first_response[model].percentiles(),
            includes_queue=model not in untapped,
            latency_buckets=latency_buckets[model],
            first_response_buckets=first_response_buckets[model],
            open_ns=[request.age_ns for request in still_open[model]],
            unanswered_ns=[request.age_ns for request in still_open[model] if not request.responses],
            rate=headroom.rate,
            in_flight=headroom.in_flight,
            bottleneck=headroom.bottleneck,
            headroom=headroom.text,
            non_finite=answers[model]["faulty"] / answered if answered > answers[model]["unseen"] else None,
            unchecked=answers[model]["unseen"] / answered if answered else 1.0,
        )

    rows = [row(model) for model in sorted({*tapped, *untapped, *still_open})]
    summary = api.Summary(
        sampled=window.sampled,
        requests=None if clients.possible_callees or clients.possible_steps else number(sum(r.requests for r in rows)),
        models=rows,
        all_models=_all_models(window),
        gpu_seen=window.gpu_seen,
        unseen=[problem for problem in problems_in(window) if problem.hides],
        extent=_extent(window),
    )
    _withdraw_unseen_zeros(summary)
    return summary


def _extent(window: Window) -> api.Extent:
    """A recording's servers go by the names that they had when it was made."""
    servers: set[str] = set()
    for source in window.sources:
        own = {state.process.server for state in source.processes.values()} | (
            {source.tap.tap.server} if source.tap else set()
        )
        servers |= own or {source.name}
    return api.Extent(
        sorted(servers),
        window.version,
        window.since_s,
        min(window.until_s, max((s.last_ns for s in window.sources), default=0) // 10**9 + 1),
    )


def _withdraw_unseen_zeros(summary: api.Summary) -> None:
    """Where copies were not all seen, a figure above 0 is still a floor, but 0 says nothing."""
    side = Side(summary)
    for row in summary.models if summary.gpu_seen else ():
        for figure, name in ((ROUND_TRIPS, "round_trips"), (HOST_BYTES, "host_bytes"), (COPY_TIME, "copy_ns")):
            if getattr(row, name) == 0 and side.unseen(figure, row.model):
                setattr(row, name, None)


def _buckets(
    window: Window, exact: type[keys.HistogramKey], sampled: type[keys.HistogramKey]
) -> defaultdict[str, Buckets]:
    """A sampled trace stands for many requests, and is still one measurement, so its weight is taken out again."""
    totals = window.totals
    cells: defaultdict[str, defaultdict[int, Total]] = defaultdict(lambda: defaultdict(Total))
    for key, count, total in totals.rows(sampled):
        if count > 0 and not getattr(key, "tapped", False):
            cells[key.model][key.bucket].add(count, total)
    if window.sampled and cells:
        # Totals do not keep the number of traces. Each of these two rates is at most the true one.
        weighted = sum(count for _, count, _ in totals.rows(keys.EntryLatency))
        overall = sum(count for _, count, _ in totals.rows(keys.Sampled)) / max(weighted, 1)
        for own in cells.values():
            rate = min(1, max(overall, 1 / min(cell.count for cell in own.values())))
            own.update({bucket: Total(cell.count * rate, cell.sum * rate) for bucket, cell in own.items()})
    for key, count, total in totals.rows(exact):
        if count > 0:
            cells[key.model][key.bucket].add(count, total)
    buckets: defaultdict[str, Buckets] = defaultdict(list)
    for model, own in cells.items():
        buckets[model] = sorted((round(cell.sum / cell.count), number(cell.count)) for cell in own.values())
    return buckets


def _open_requests(window: Window) -> defaultdict[str, list[OpenRequest]]:
    """Clients' requests that have not ended, and so are in no total. They are known only for the present."""
    found: defaultdict[str, list[OpenRequest]] = defaultdict(list)
    for tap in window.taps_on if window.is_present else ():
        for request in tap.open:
            if request.parent_id is None:
                found[request.model].append(request)
    return found


def _all_models(window: Window) -> list[ModelWork]:
    own, ensembles = window.totals.by_model(keys.OwnTime), window.catalog.ensembles
    unrecorded = window.totals.by_model(keys.Unrecorded)
    calls: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for (caller, callee), count in window.calls.items():
        calls[caller][callee] += count / max(window.requests.get(caller, (0, None))[0], 1)
    for ensemble, steps in ensembles.items():
        for step in steps:
            calls[ensemble][step.model] += 1

    def mean(count: float, total: float) -> int | None:
        return round(total / count) if count else None

    return [
        ModelWork(
            model=model,
            requests=number(requests),
            errors=None if errors is None else number(errors),
            queue_ns=round(window.mean_queue_ns[model]) if model in window.mean_queue_ns else None,
            compute_ns=mean(window.compute[model].count, window.compute[model].sum),
            own_ns=None if model in ensembles else mean(own[model].count, own[model].sum),
            calls={callee: number(count) for callee, count in calls[model].items() if count},
            sample_rate=1 - unrecorded[model].count / own[model].count if own[model].count else None,
        )
        for model, (requests, errors) in sorted(window.requests.items())
        if requests
    ]
