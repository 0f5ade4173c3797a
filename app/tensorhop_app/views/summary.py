"""What a request to each entry model costs."""

from tensorhop_app.model import api
from tensorhop_app.totals import keys
from tensorhop_app.totals.timeline import Total
from tensorhop_app.views.window import Window, number


def summary_view(window: Window) -> api.Summary:
    totals, catalog = window.totals, window.catalog
    latency = totals.histograms(keys.EntryLatency)
    trips, host_bytes, copy_time = map(totals.by_model, (keys.EntryRoundTrips, keys.EntryHostBytes, keys.EntryCopyTime))
    spans = totals.histograms(keys.Latency)
    rows: list[api.SummaryRow] = []
    for model, (all_requests, _) in sorted(window.requests.items()):
        requests = all_requests - window.calls_to.get(model, 0)
        traced = model in latency or model in trips
        # A model that ran only as a callee or a step has spans, and no trace of its own.
        if not traced and (requests <= 0 or model in spans or model in catalog.step_models):
            continue
        # An ensemble's request can be in pieces, each with its part of the cost.
        recorded = latency[model].count if model not in catalog.ensembles else requests * traced

        def mean(cell: Total, known: bool = True, recorded: float = recorded) -> api.Amount | None:
            return number(cell.sum / recorded) if recorded > 0 and known else None

        rows.append(
            api.SummaryRow(
                model=model,
                requests=number(requests if requests > 0 else latency[model].count),
                latency_ns=latency[model].percentiles(),
                round_trips=mean(trips[model]),
                host_bytes=mean(host_bytes[model], known=not host_bytes[model].count),
                copy_ns=mean(copy_time[model], known=not copy_time[model].count),
            )
        )
    return api.Summary(sampled=window.sampled, requests=number(sum(row.requests for row in rows)), models=rows)
