"""What a request to each entry model costs."""

from tensorhop_app.model import api
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Total
from tensorhop_app.views.window import Window, number


def summary_view(window: Window) -> api.Summary:
    totals = window.totals
    latency = totals.histograms(keys.EntryLatency, lambda key: not key.tapped)
    recorded_by_taps = totals.histograms(keys.EntryLatency, lambda key: key.tapped)
    trips, host_bytes, copy_time = map(totals.by_model, (keys.EntryRoundTrips, keys.EntryHostBytes, keys.EntryCopyTime))
    tapped = {key.model: Total(count, errors) for key, count, errors in totals.rows(keys.FromClients)}
    untapped = _untapped_entries(window, {*latency, *(trips.keys() - tapped.keys())})
    recorded = {model: cell.count for model, cell in recorded_by_taps.items()}
    for model, requests in untapped.items():
        # An ensemble's request can be in pieces, each with its part of the cost.
        in_pieces = requests * (model in latency or model in trips)
        own = in_pieces if model in window.catalog.ensembles else latency[model].count
        recorded[model] = recorded.get(model, 0) + own
        untapped[model] = requests if requests > 0 else latency[model].count
    for key, count, total in totals.rows(keys.ClientLatency):
        latency[key.model].add(key.bucket, count, total)

    def row(model: str) -> api.SummaryRow:
        def mean(cell: Total, known: bool = True) -> api.Amount | None:
            return number(cell.sum / recorded[model]) if recorded.get(model, 0) > 0 and known else None

        own = tapped.get(model, Total())
        # Without the tap, errors are known only for all of a model's requests together.
        all_requests, errors = window.untapped_requests.get(model, (0, 0)) if model in untapped else (0, 0)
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
        )

    rows = [row(model) for model in sorted({*tapped, *untapped})]
    return api.Summary(sampled=window.sampled, requests=number(sum(row.requests for row in rows)), models=rows)


def _untapped_entries(window: Window, traced: set[str]) -> dict[str, float]:
    """Without the tap, a model's requests from clients are those that no caller accounts for."""
    spans = window.totals.histograms(keys.Latency, lambda key: not key.tapped)
    entries = {}
    for model, (all_requests, _) in window.untapped_requests.items():
        requests = all_requests - window.untapped_calls_to.get(model, 0)
        # A model that ran only as a callee or a step has spans, and no trace of its own.
        if model in traced or not (requests <= 0 or model in spans or model in window.catalog.step_models):
            entries[model] = requests
    return entries
